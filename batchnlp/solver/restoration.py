"""Feasibility restoration: the same method on the elastic problem, in lanes of its own (section 3.3)."""

import numpy as np

from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver import formulas, method
from batchnlp.solver.formulas import Results
from batchnlp.solver.formulation import PENALTY, Formulation, Position, largest
from batchnlp.solver.lanes import EVERY_LANE, Lanes, Mask, Scalars
from batchnlp.solver.line_search import add_to_filter, clear_filter, filter_accepts
from batchnlp.solver.method import Limits
from batchnlp.solver.pool import Pool
from batchnlp.solver.solution import Status

# An instance that crawled, or that keeps coming back, is restored thoroughly or found infeasible.
_REDUCTION, _THOROUGH_REDUCTION, _QUICK_RESTORATIONS = 0.9, 0.02, 3
_LARGEST_KEPT_MULTIPLIER = 1e3


def restore(outer: Lanes, outer_form: Formulation, pool: Pool, limits: Limits) -> None:
    """Move each of the `outer` lanes to a less infeasible point that its filter accepts, or say why not."""
    add_to_filter(outer, np.ones(outer.width, bool))
    form, s = pool.workspace(outer.width).form, outer.scalars
    ends = form.allocate({"restored": outer_form.size}, outer.width)["restored"]
    pool.waiting.push(_enter(outer, pool))
    while pool.refill():
        method.measure(pool.work, pool.lanes, pool.live)
        _release(pool, _outcomes(outer, pool.lanes, pool.live, limits), outer, ends)
        if pool.live.any():
            stuck = method.step(pool.work, pool.lanes, pool.live, limits.tol)
            s.failed_restorations[pool.lanes.scalars.instance[stuck].astype(int)] += 1
            _release(pool, stuck, outer, ends)
    arrays = (
        outer.arrays
        | {"restored": ends}
        | form.allocate({"next_point": len(outer.arrays["point"])}, outer.width)
    )
    outer_form.run(_leave, arrays, s, EVERY_LANE)
    outer.arrays["point"], s.short_steps = arrays["next_point"], 0
    s.restorations += 1


def _enter(outer: Lanes, pool: Pool) -> Lanes:
    work = pool.workspace(outer.width)
    form, theta = work.form, outer.arrays["theta"]
    lanes = Lanes.fresh(form.allocate(form.carried, outer.width) | {"theta": theta}, outer.width)
    s = lanes.scalars
    s.instance, s.iterations, s.relaxation = (
        np.arange(outer.width),
        outer.scalars.iterations,
        outer.scalars.relaxation,
    )
    s.mu = np.maximum(outer.scalars.mu, outer.scalars.primal_error)
    work.bm.constraints(outer.arrays["point"][: form.nvar], theta, out=work.arrays["constraints"])
    work.apply(_stretch, lanes, outer_point=outer.arrays["point"], outer_data=outer.arrays["data"])
    return lanes


def _stretch(
    form: Formulation, outer_point: Expr, outer_data: Expr, constraints: Expr, scalars: Scalars
) -> Results:
    """The elastic problem's start: its new slacks absorb the residual, and are optimal for μ."""
    size, m, mu = form.outer_size, form.ncon, scalars.mu
    w, z_lower, z_upper = (
        outer_point[:size],
        outer_point[size + m : 2 * size + m],
        outer_point[2 * size + m :],
    )
    zeros = np.zeros(2 * m)
    anchor = fn.concatenate([w, zeros])
    data = fn.concatenate([outer_data[:size], zeros, outer_data[size : 2 * size], zeros + np.inf])
    data = fn.concatenate([data, outer_data[2 * size :], anchor])
    at = Position(form, anchor, data)
    residual, least = at.residual(constraints) / at.unit, mu / PENALTY
    smaller = 0.5 * (least + least**2 / (fn.sqrt(least**2 + residual**2) + abs(residual)))
    elastic = fn.concatenate([smaller + fn.relu(residual), smaller + fn.relu(-residual)])
    duals = [np.zeros(m), fn.minimum(z_lower, PENALTY), mu / elastic, fn.minimum(z_upper, PENALTY), zeros]
    return {"point": fn.concatenate([w, elastic, *duals]), "data": data}


def _outcomes(outer: Lanes, lanes: Lanes, live: Mask, limits: Limits) -> Mask:
    """The lanes whose restoration is over. Those that failed get a verdict or a mark in `outer`."""
    s, parents = lanes.scalars, (lanes.scalars.instance * live).astype(int)
    before = Scalars(outer.scalars.block[:, parents])
    value = before.weight * s.objective + before.mu * s.outer_barrier
    is_thorough = (before.short_steps >= method.SHORT_STEPS) | (before.restorations >= _QUICK_RESTORATIONS)
    reduction = np.where(is_thorough, _THOROUGH_REDUCTION, _REDUCTION)
    is_restored = (s.outer_infeasibility <= reduction * before.infeasibility) & (
        s.iterations > before.iterations
    )
    is_restored &= filter_accepts(outer.filter[:, :, parents], s.outer_infeasibility, value)
    is_stationary = live & ~is_restored & (method.barrier_error(s, 0.0) <= limits.tol)
    has_failed = live & ~is_restored & (is_stationary | (s.tiny_steps >= 4) | ~np.isfinite(s.dual_error))
    outer.scalars.failed_restorations[parents[has_failed]] += 1
    # A slight violation counts as proof only once the method has kept coming back to it.
    is_last = before.failed_restorations + 1 >= method.MOST_FAILED_RESTORATIONS
    is_infeasible = is_stationary & (s.violation > np.where(is_last, 1, method.NEARLY) * limits.tol)
    outer.scalars.verdict[parents[is_infeasible]] = Status.INFEASIBLE
    clear_filter(outer, np.isin(np.arange(outer.width), parents[has_failed]))
    return live & (is_restored | has_failed | (s.iterations >= limits.max_iter) | limits.is_late)


def _release(pool: Pool, mask: Mask, outer: Lanes, ends: np.ndarray) -> None:
    if mask.any():
        lanes = pool.release(mask)
        parents = lanes.scalars.instance.astype(int)
        ends[:, parents] = lanes.arrays["point"][: len(ends)]
        outer.scalars.iterations[parents] = lanes.scalars.iterations


def _leave(form: Formulation, point: Expr, data: Expr, restored: Expr, scalars: Scalars) -> Results:
    """The restored point, with the bounds' multipliers moved as if it had been one Newton step."""
    w, _, z_lower, z_upper = form.split_point(point)
    along = (Position(form, w, data), z_lower, z_upper, restored - w, scalars.mu)
    alpha = fn.minimum(1, 0.99 / formulas.dual_reach(*along))
    moved = [
        z + alpha * dz for z, dz in zip((z_lower, z_upper), formulas.multiplier_steps(*along), strict=True)
    ]
    is_kept = largest(*moved) <= _LARGEST_KEPT_MULTIPLIER
    duals = [
        fn.where(is_kept, z, fn.where(old > 0, 1, 0))
        for z, old in zip(moved, (z_lower, z_upper), strict=True)
    ]
    return {"next_point": fn.concatenate([restored, np.zeros(form.ncon), *duals])}
