"""How far an iterate is from optimal, and what follows for the status and for μ (section 2.1)."""

from typing import NamedTuple

import numpy as np

from batchnlp.loops import is_late, repeat, stop_if
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.interior_point.formulation import Merit, largest
from batchnlp.solver.interior_point.iterate import RUNNING, Path
from batchnlp.solver.solution import Status

NEARLY = 100.0  # times the tolerance
MOST_FAILED_RESTORATIONS, MOST_TINY_STEPS = 3, 4
TYPICAL_SIZE = 100.0  # larger gradients and multipliers make the dual tolerances relative
_LARGEST_DUAL_ERROR, _LARGEST_PRODUCT = 1.0, 1e-4  # unscaled, however large those are
_BARRIER_TOLERANCE, _MU_FACTOR, _MU_POWER = 10.0, 0.2, 1.5
_DIVERGED = 1e20
_NEAR_STEPS = 15


class Measures(NamedTuple):
    """The model at the iterate, and the errors there."""

    objective: Expr
    gradient: Expr
    constraints: Expr
    jacobian: Expr
    lagrangian_gradient: Expr
    hessian: Expr
    residual: Expr
    merit: Merit
    primal_error: Expr  # scaled
    violation: Expr  # of the model's own constraints and bounds
    dual_error: Expr
    largest_product: Expr  # of a bound's multiplier and its distance
    smallest_product: Expr
    mean_multiplier: Expr
    dual_size: Expr  # what the dual errors are relative to, in the scaled objective's units
    magnitude: Expr  # of x

    def barrier_error(self, mu: Expr | float) -> Expr:
        """E_μ of equation 5."""
        centrality = fn.maximum(self.largest_product - mu, mu - self.smallest_product)
        size = fn.maximum(1, self.mean_multiplier / TYPICAL_SIZE)
        return fn.maximum(self.primal_error, fn.maximum(self.dual_error, centrality) / size)


def measure(path: Path) -> Measures:
    problem, it, at, n = path.setup.problem, path.iterate, path.position(), path.form.nvar
    x = it.w[:n]
    objective, gradient = problem.objective(x), problem.objective_gradient(x)
    constraints = problem.constraints(x)
    lagrangian_gradient = problem.lagrangian_gradient(x, y=it.y, obj_weight=it.weight)
    residual = at.residual(constraints)

    dual = at.lagrangian_slope(it.y, lagrangian_gradient) + at.pull(it.mu) - it.z_lower + it.z_upper
    sides = [(at.has_lower, it.z_lower * at.below), (at.has_upper, it.z_upper * at.above)]
    count = path.form.ncon + fn.sum(fn.where(at.has_lower, 1, 0) + fn.where(at.has_upper, 1, 0))
    mean_multiplier = (fn.sum(abs(it.y) * at.unit) + fn.sum(it.z_lower + it.z_upper)) / fn.maximum(count, 1)
    steepness = abs(it.weight) * largest(fn.where(at.is_free[:n], abs(gradient), 0))
    outside = fn.where(at.is_free, path.region.relaxation - fn.minimum(at.below, at.above), 0)
    return Measures(
        objective,
        gradient,
        constraints,
        problem.constraints_jacobian(x),
        lagrangian_gradient,
        problem.lagrangian_hessian(x, y=it.y, obj_weight=it.weight),
        residual,
        at.merit(it.weight * objective, residual),
        primal_error=largest(abs(residual) / at.unit),
        violation=largest(fn.maximum(at.c_lower - constraints, constraints - at.c_upper), outside[:n]),
        dual_error=largest(fn.where(at.is_free, abs(dual), 0)),
        largest_product=largest(fn.maximum(*(fn.where(has, product, 0) for has, product in sides))),
        smallest_product=fn.min(fn.minimum(*(fn.where(has, product, np.inf) for has, product in sides))),
        mean_multiplier=mean_multiplier,
        dual_size=fn.maximum(abs(it.weight), fn.maximum(steepness, mean_multiplier) / TYPICAL_SIZE),
        magnitude=largest(fn.where(at.is_free, abs(it.w), 0)[:n]),
    )


def conclude(path: Path, now: Measures) -> Expr:
    """The status at the iterate, or `RUNNING`."""
    it, history, (tol, max_iter) = path.iterate, path.history, path.setup.stopping
    error = fn.maximum(now.violation, fn.maximum(now.dual_error, now.largest_product) / now.dual_size)
    is_solved = (error <= tol) & (now.dual_error <= _LARGEST_DUAL_ERROR * abs(it.weight))
    is_solved &= now.largest_product <= fn.maximum(_LARGEST_PRODUCT, tol) * abs(it.weight)
    is_near = error <= NEARLY * tol
    history.near_steps *= is_near
    is_stalled = (history.tiny_steps >= MOST_TINY_STEPS) | (
        history.failed_restorations >= MOST_FAILED_RESTORATIONS
    )
    cases = [
        (is_late(), Status.TIME_LIMIT),
        (it.iterations >= max_iter, Status.ITERATION_LIMIT),
        (is_stalled, Status.STALLED),
        (is_near & is_stalled | (history.near_steps >= _NEAR_STEPS), Status.NEARLY_SOLVED),
        (is_solved, Status.SOLVED),
        (~(abs(now.objective + now.merit.infeasibility + now.dual_error) < np.inf), Status.INVALID_NUMBER),
        (now.magnitude > _DIVERGED, Status.UNBOUNDED),
    ]
    status: Expr | int = RUNNING
    for applies, code in cases:  # the last that applies wins
        status = fn.where(applies, int(code), status)
    return fn.where(it.verdict == RUNNING, status, it.verdict)


def lower_mu(path: Path, now: Measures) -> None:
    """Lower μ while its barrier problem is solved (equation 7), no further than the tolerance needs."""
    it, history, tol = path.iterate, path.history, path.setup.stopping.tol

    @repeat(ends_when_late=False)
    def _() -> None:
        product = fn.minimum(
            tol * fn.minimum(now.dual_size, 1), fn.maximum(_LARGEST_PRODUCT, tol) * abs(it.weight)
        )
        floor = (tol if path.form.is_elastic else product) / (_BARRIER_TOLERANCE + 1)

        def is_due() -> Expr:
            is_solved = now.barrier_error(it.mu) <= _BARRIER_TOLERANCE * it.mu
            return ((history.tiny_steps >= 2) | is_solved) & (it.mu > 1.1 * floor)

        lowers = is_due()
        it.set_where(lowers, mu=fn.maximum(floor, fn.minimum(_MU_FACTOR * it.mu, it.mu**_MU_POWER)))
        history.set_where(lowers, tiny_steps=0, near_steps=0)
        path.filter.clear(lowers)
        stop_if(~is_due())
