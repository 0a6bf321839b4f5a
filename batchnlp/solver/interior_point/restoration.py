"""Feasibility restoration: the same iteration on the elastic problem (section 3.3)."""

import numpy as np

from batchnlp.loops import is_late, repeat, stop_if
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.interior_point.formulation import PENALTY, Formulation, Region, largest
from batchnlp.solver.interior_point.iterate import RUNNING, Filter, History, Iterate, Path
from batchnlp.solver.interior_point.log import log_iteration
from batchnlp.solver.interior_point.newton import dual_reach, multiplier_steps
from batchnlp.solver.interior_point.optimality import (
    MOST_FAILED_RESTORATIONS,
    MOST_TINY_STEPS,
    NEARLY,
    Measures,
    measure,
)
from batchnlp.solver.interior_point.stepping import SHORT_STEPS, advance
from batchnlp.solver.solution import Status

# An instance that crawled, or that keeps coming back, is restored thoroughly or found infeasible.
_REDUCTION, _THOROUGH_REDUCTION, _QUICK_RESTORATIONS = 0.9, 0.02, 3
_LARGEST_KEPT_MULTIPLIER = 1e3


def restore(outer: Path, before: Measures) -> None:
    """Move the iterate to a less infeasible point that its filter accepts, or say why not."""
    outer.filter.add(before.merit, outer.iterate.mu)
    elastic = _stretch(outer, before)

    @repeat(ends_when_late=False)
    def _() -> None:
        now = measure(elastic)
        stop_if(_is_over(outer, before, elastic, now))
        log_iteration(elastic, now)
        is_stuck = advance(elastic, now)
        outer.history.failed_restorations += is_stuck
        stop_if(is_stuck)

    _leave(outer, elastic.iterate.w[: outer.form.size])
    outer.iterate.iterations = elastic.iterate.iterations
    outer.history.restorations += 1
    outer.history.short_steps = 0  # type: ignore[assignment]


def _stretch(outer: Path, before: Measures) -> Path:
    """The elastic problem's start: its new slacks absorb the residual, optimally for μ (equation 33)."""
    it, region, zeros = outer.iterate, outer.region, np.zeros(2 * outer.form.ncon)
    mu = fn.maximum(it.mu, before.primal_error)
    residual, least = before.residual / region.unit, mu / PENALTY
    smaller = 0.5 * (least + least**2 / (fn.sqrt(least**2 + residual**2) + abs(residual)))
    slacks = fn.concatenate([smaller + fn.relu(residual), smaller + fn.relu(-residual)])
    stretched = Region(
        lower=fn.concatenate([region.lower, zeros]),
        upper=fn.concatenate([region.upper, zeros + np.inf]),
        anchor=fn.concatenate([it.w, zeros]),
        **{name: getattr(region, name) for name in ("relaxation", "unit", "c_lower", "c_upper")},
    )
    iterate = Iterate(
        w=fn.concatenate([it.w, slacks]),
        y=np.zeros(outer.form.ncon),
        z_lower=fn.concatenate([fn.minimum(it.z_lower, PENALTY), mu / slacks]),
        z_upper=fn.concatenate([fn.minimum(it.z_upper, PENALTY), zeros]),
        mu=mu,
        weight=0.0,
        iterations=it.iterations,
        verdict=RUNNING,
    )
    form = Formulation(outer.form.nvar, outer.form.has_slack, is_elastic=True)
    return Path(outer.setup, form, stretched, iterate, History(), Filter())


def _is_over(outer: Path, before: Measures, elastic: Path, now: Measures) -> Expr:
    """A restoration that fails leaves a mark or a verdict in `outer`."""
    history, at, (tol, max_iter) = outer.history, elastic.position(), outer.setup.stopping
    infeasibility = fn.sum(abs(at.residual(now.constraints, outer.form.size)) / at.unit)
    value = outer.iterate.weight * now.objective + outer.iterate.mu * fn.sum(at.barriers()[: outer.form.size])
    is_thorough = (history.short_steps >= SHORT_STEPS) | (history.restorations >= _QUICK_RESTORATIONS)
    is_restored = (
        infeasibility <= fn.where(is_thorough, _THOROUGH_REDUCTION, _REDUCTION) * before.merit.infeasibility
    )
    is_restored &= (elastic.iterate.iterations > outer.iterate.iterations) & outer.filter.accepts(
        infeasibility, value
    )

    is_stationary = ~is_restored & (now.barrier_error(0.0) <= tol)
    is_lost = (elastic.history.tiny_steps >= MOST_TINY_STEPS) | ~(abs(now.dual_error) < np.inf)
    has_failed = is_stationary | ~is_restored & is_lost
    history.failed_restorations += has_failed
    outer.filter.clear(has_failed)
    # A slight violation counts as proof only once the method has kept coming back to it.
    proof = fn.where(history.failed_restorations >= MOST_FAILED_RESTORATIONS, 1, NEARLY) * tol
    outer.iterate.set_where(is_stationary & (now.violation > proof), verdict=int(Status.INFEASIBLE))
    return is_restored | has_failed | (elastic.iterate.iterations >= max_iter) | is_late()


def _leave(outer: Path, restored: Expr) -> None:
    """Take the restored point, with the bounds' multipliers moved as if it had been one Newton step."""
    it = outer.iterate
    along = outer.position(), it.z_lower, it.z_upper, restored - it.w, it.mu
    alpha, (dz_lower, dz_upper) = fn.minimum(1, 0.99 / dual_reach(*along)), multiplier_steps(*along)
    z_lower, z_upper = it.z_lower + alpha * dz_lower, it.z_upper + alpha * dz_upper
    is_kept = largest(z_lower, z_upper) <= _LARGEST_KEPT_MULTIPLIER
    it.z_lower, it.z_upper = (
        fn.where(is_kept, z_lower, it.z_lower > 0),
        fn.where(is_kept, z_upper, it.z_upper > 0),
    )
    it.w, it.y = restored, 0  # type: ignore[assignment]
