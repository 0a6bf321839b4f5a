"""How far an iterate is from optimal, and what follows for the status and for μ (section 2.1)."""

from typing import NamedTuple

import numpy as np

from batchnlp.loops import is_late, repeat, stop_if
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.extremes import largest
from batchnlp.solver.interior_point.formulation import Merit
from batchnlp.solver.interior_point.iterate import RUNNING, Path
from batchnlp.solver.optimality import Errors, Point, errors_at
from batchnlp.solver.solution import Status

NEARLY = 100.0  # times the tolerance
MOST_FAILED_RESTORATIONS, MOST_TINY_STEPS = 3, 4
_TYPICAL_MULTIPLIER = 100.0  # larger ones make the barrier problem's dual errors relative
_BARRIER_TOLERANCE, _MU_FACTOR, _MU_POWER = 10.0, 0.2, 1.5
_GAP_SHARE = 0.3  # of the tolerance, that the last barrier problem leaves
_SETTLED, _LEAST_MU = 0.1, 1e-30
_DIVERGED = 1e20
_NEAR_STEPS, _FLAT_STEPS = 20, 4


class Measures(NamedTuple):
    """The problem at the iterate. The fields from `residual` on are of the barrier problem."""

    point: Point
    errors: Errors
    residual: Expr
    merit: Merit
    primal_error: Expr
    dual_error: Expr
    largest_product: Expr  # of a bound's multiplier and its distance
    smallest_product: Expr
    mean_multiplier: Expr
    bound_count: Expr

    def barrier_error(self, mu: Expr | float) -> Expr:
        """E_μ of equation 5."""
        centrality = fn.maximum(self.largest_product - mu, mu - self.smallest_product)
        size = fn.maximum(1, self.mean_multiplier / _TYPICAL_MULTIPLIER)
        return fn.maximum(self.primal_error, fn.maximum(self.dual_error, centrality) / size)


def measure(path: Path) -> Measures:
    problem, it, at, n = path.setup.problem, path.iterate, path.position(), path.form.nvar
    point = Point.of(problem, it.w[:n], it.y, it.z_lower[:n], it.z_upper[:n], path.form.weight)
    residual = at.residual(point.constraints)
    dual = at.lagrangian_slope(it.y, point.lagrangian_gradient) + at.pull(it.mu) - it.z_lower + it.z_upper
    sides = [(at.has_lower, it.z_lower * at.below), (at.has_upper, it.z_upper * at.above)]
    count = fn.sum(fn.where(at.has_lower, 1, 0) + fn.where(at.has_upper, 1, 0))
    multipliers = fn.sum(abs(it.y)) + fn.sum(it.z_lower + it.z_upper)
    return Measures(
        point,
        errors_at(problem, point, path.setup.stopping.tol),
        residual,
        at.merit(point.objective, residual),
        primal_error=largest(abs(residual)),
        dual_error=largest(fn.where(at.is_free, abs(dual), 0)),
        largest_product=largest(fn.maximum(*(fn.where(has, product, 0) for has, product in sides))),
        smallest_product=fn.min(fn.minimum(*(fn.where(has, product, np.inf) for has, product in sides))),
        mean_multiplier=multipliers / fn.maximum(path.form.ncon + count, 1),
        bound_count=count,
    )


def conclude(path: Path, now: Measures) -> Expr:
    """The status at the iterate, or `RUNNING`."""
    it, history, (tol, max_iter) = path.iterate, path.history, path.setup.stopping
    is_near = now.errors.worst <= NEARLY * tol
    is_closer = ~is_near | (history.near_steps == 0) | (now.errors.worst < 0.5 * history.near_error)
    history.set_where(is_closer, near_steps=0, near_error=now.errors.worst)
    is_stalled = (history.tiny_steps >= MOST_TINY_STEPS) | (
        history.failed_restorations >= MOST_FAILED_RESTORATIONS
    )
    is_number = abs(now.point.objective + now.merit.infeasibility + now.dual_error) < np.inf
    cases = [
        (is_late(), Status.TIME_LIMIT),
        (it.iterations >= max_iter, Status.ITERATION_LIMIT),
        (is_stalled, Status.STALLED),
        (is_near & is_stalled | (history.near_steps >= _NEAR_STEPS), Status.NEARLY_SOLVED),
        (now.errors.worst <= tol, Status.SOLVED),
        (~is_number, Status.INVALID_NUMBER),
        (largest(abs(now.point.x)) > _DIVERGED, Status.UNBOUNDED),
    ]
    status: Expr | int = RUNNING
    for applies, code in cases:  # the last that applies wins
        status = fn.where(applies, int(code), status)
    return fn.where(it.verdict == RUNNING, status, it.verdict)


def least_mu(path: Path, now: Measures) -> Expr:
    """What the tolerance needs."""
    if path.form.is_elastic:
        return path.setup.stopping.tol / (_BARRIER_TOLERANCE + 1)
    each = now.errors.objective_size / fn.maximum(now.bound_count, 1)
    return _GAP_SHARE * path.setup.stopping.tol * fn.minimum(each, now.errors.product_size)


def lower_mu(path: Path, now: Measures) -> None:
    """Lower μ while its barrier problem is solved (equation 7), no further than the tolerance needs."""
    it, history, tol = path.iterate, path.history, path.setup.stopping.tol

    def is_drifting() -> Expr:
        """The barrier alone pulls the iterate along a valley of optima."""
        return (history.flat_steps >= _FLAT_STEPS) & (now.primal_error <= _BARRIER_TOLERANCE * it.mu)

    lacks_only_gap: Expr | bool
    if path.form.is_elastic:
        floor, lacks_only_gap = least_mu(path, now), False
    else:
        floor = least_mu(path, now)
        # The barrier's damping, or large multipliers, may need a smaller μ than the count of bounds does.
        is_settled = (now.barrier_error(it.mu) <= _SETTLED * it.mu) | is_drifting()
        floor = fn.where(is_settled & (it.mu > _LEAST_MU), fn.minimum(floor, _MU_FACTOR * it.mu), floor)
        lacks_only_gap = fn.maximum(now.errors.primal, now.errors.dual) <= fn.maximum(tol, it.mu)

    @repeat(ends_when_late=False)
    def _() -> None:
        def is_due() -> Expr:
            is_solved = now.barrier_error(it.mu) <= _BARRIER_TOLERANCE * it.mu
            # The barrier problem's errors are absolute, and may be lost in rounding before the gap is closed.
            is_solved |= lacks_only_gap & (now.largest_product <= _BARRIER_TOLERANCE * it.mu)
            return ((history.tiny_steps >= 2) | is_solved | is_drifting()) & (it.mu > 1.5 * floor)

        lowers = is_due()
        it.set_where(lowers, mu=fn.maximum(floor, fn.minimum(_MU_FACTOR * it.mu, it.mu**_MU_POWER)))
        history.set_where(lowers, tiny_steps=0, flat_steps=0, steps_at_mu=0)
        path.filter.clear(lowers)
        stop_if(~is_due())
