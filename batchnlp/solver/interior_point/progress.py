"""How far an iterate is from optimal, and what follows for the status (section 2.1)."""

from typing import Any, NamedTuple

import numpy as np

from batchnlp.loops import choose, is_late
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.extremes import clip, largest
from batchnlp.solver.interior_point.formulation import Merit
from batchnlp.solver.interior_point.iterate import RUNNING, Path
from batchnlp.solver.optimality import Errors, Point, errors_at
from batchnlp.solver.solution import Status

NEARLY = 100.0  # times the tolerance
MOST_FAILED_RESTORATIONS, MOST_TINY_STEPS = 3, 4
_TYPICAL_MULTIPLIER = 100.0  # larger ones make the barrier problem's dual errors relative
BARRIER_TOLERANCE = 10.0  # times μ
_GAP_SHARE = 0.3  # of the tolerance, that the last barrier problem leaves
_ELASTIC_SHARE, _LEAST_ELASTIC_MU = 1e-6, 1e-18  # √μ pulls against a penalty that may be slight
_DOUBTING_MU = 1e-10  # the barrier's own slopes must be below those in doubt
_FAR, _SMALL_SIZE = 100.0, 1e-4
MOST_SETBACKS = 3.0  # of probing for μ
_DIVERGED = 1e20
_NEAR_STEPS = 20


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
    primal_error = largest(abs(residual))
    largest_product = largest(fn.maximum(*(fn.where(has, product, 0) for has, product in sides)))

    # The test of optimality costs a fifth of an iteration, and most iterates are plainly far from passing.
    tol, max_iter = path.setup.stopping
    is_far = (largest_product > _FAR * tol * fn.maximum(abs(point.objective), 1)) | (
        primal_error > _FAR**2 * tol
    )
    may_end = (it.iterations >= max_iter) | is_late() | (it.verdict != RUNNING)
    is_far &= (path.history.setbacks < MOST_SETBACKS) & (count > 0) & ~may_end
    outside = at.residual(point.constraints, path.form.outer_size)  # without the elastic slacks
    violation = largest(abs(outside) * fn.maximum(problem.units.rows, 1))
    rough: Any = Errors(
        violation,
        1.0,
        1.0,
        violation,
        objective_size=_SMALL_SIZE,
        product_size=1.0,
        variation=1.0,
    )
    errors = choose(is_far, lambda: rough, lambda: errors_at(problem, point, tol))
    return Measures(
        point,
        errors,
        residual,
        at.merit(point.objective, residual),
        primal_error=primal_error,
        dual_error=largest(fn.where(at.is_free, abs(dual), 0)),
        largest_product=largest_product,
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
    history.set_where(now.errors.primal <= tol, was_feasible=1)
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
        most = fn.minimum(path.setup.stopping.tol / 10, fn.where(path.history.doubts > 0, _DOUBTING_MU, 1))
        return clip(_ELASTIC_SHARE * now.merit.objective**2, _LEAST_ELASTIC_MU, most)
    each = now.errors.objective_size / fn.maximum(now.bound_count, 1)
    return _GAP_SHARE * path.setup.stopping.tol * fn.minimum(each, now.errors.product_size)
