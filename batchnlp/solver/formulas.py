"""The arithmetic of an iteration, written for one instance. `Formulation.run` compiles and runs each."""

from typing import Any

import numpy as np

from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.formulation import Formulation, Position, largest
from batchnlp.solver.lanes import Scalars

RIGID = 1e40  # the curvature that holds a fixed variable still
LIMP = 1e-20  # the least curvature of a slack, which has none if its row is free
STATIC_SHIFT = 1e-8  # makes every pivot order possible; refinement takes it out again
_LARGE_MULTIPLIER = 1e4
_MULTIPLIER_SPREAD = 1e10

Results = dict[str, Any]


def lagrangian_slope(form: Formulation, at: Position, y: Expr, lagrangian_gradient: Expr) -> Expr:
    """The Lagrangian's gradient in w, without the bounds and the proximity term."""
    slacks = form.prices[form.nvar :] - form.signs * (at.unit * y)[form.rows]
    return fn.concatenate([lagrangian_gradient, slacks])


def measure(
    form: Formulation,
    point: Expr,
    data: Expr,
    gradient: Expr,
    lagrangian_gradient: Expr,
    constraints: Expr,
    scalars: Scalars,
) -> Results:
    """The residuals and errors at the iterate."""
    w, y, z_lower, z_upper = form.split_point(point)
    at, n = Position(form, w, data), form.nvar
    residual = at.residual(constraints)
    dual = lagrangian_slope(form, at, y, lagrangian_gradient) + at.pull(scalars.mu) - z_lower + z_upper
    sides = [(at.has_lower, z_lower * at.below), (at.has_upper, z_upper * at.above)]
    count = form.ncon + fn.sum(fn.where(at.has_lower, 1, 0) + fn.where(at.has_upper, 1, 0))
    outside = fn.where(at.is_free, scalars.relaxation - fn.minimum(at.below, at.above), 0)
    results = at.measures(residual) | {
        "residual": residual,
        "primal_error": largest(abs(residual) / at.unit),
        "dual_error": largest(fn.where(at.is_free, abs(dual), 0)),
        "largest_product": largest(fn.maximum(*(fn.where(has, p, 0) for has, p in sides))),
        "smallest_product": fn.min(fn.minimum(*(fn.where(has, p, np.inf) for has, p in sides))),
        "violation": largest(fn.maximum(at.c_lower - constraints, constraints - at.c_upper), outside[:n]),
        "steepness": abs(scalars.weight) * largest(fn.where(at.is_free[:n], abs(gradient), 0)),
        "mean_multiplier": (fn.sum(abs(y) * at.unit) + fn.sum(z_lower + z_upper)) / fn.maximum(count, 1),
        "magnitude": largest(fn.where(at.is_free, abs(w), 0)[:n]),
    }
    if form.is_elastic:
        results["outer_infeasibility"] = fn.sum(abs(at.residual(constraints, form.outer_size)) / at.unit)
        results["outer_barrier"] = fn.sum(at.barriers()[: form.outer_size])
    return results


class Condensed:
    """The system for (dw, dy) with `curvature` on w's diagonal and `force` on its right, less the slacks."""

    def __init__(self, form: Formulation, at: Position, curvature: Expr, force: Expr) -> None:
        n = form.nvar
        self.form, self.at, self.curvature = form, at, curvature
        self.force = fn.where(at.is_free, force, 0)
        self.compliance = fn.where(at.is_free[n:], 1 / fn.maximum(curvature[n:], LIMP), 0)

    def system(self, residual: Any, dual_delta: Any, shift: Any = STATIC_SHIFT, size: Any = 1.0) -> Results:
        """`size` is the Hessian's: a rows' shift that dwarfed its inverse would hide the constraints."""
        form, unit, n = self.form, self.at.unit, self.form.nvar
        rows = unit**2 * (form.row_sums(self.compliance) + dual_delta)
        carried = unit * form.row_sums(form.signs * self.compliance * self.force[n:])
        return {
            "diagonal": fn.concatenate([fn.where(self.at.is_free[:n], self.curvature[:n], RIGID), -rows]),
            "shift": shift * fn.concatenate([size / fn.maximum(1, abs(self.at.w[:n])), -(unit**2) / size]),
            "rhs": fn.concatenate([self.force[:n], carried - residual]),
        }

    def step(self, solution: Expr) -> Expr:
        form, n = self.form, self.form.nvar
        slacks = self.compliance * (self.force[n:] + form.signs * (self.at.unit * solution[n:])[form.rows])
        return fn.concatenate([fn.where(self.at.is_free[:n], solution[:n], 0), slacks])


def _newton(form: Formulation, point: Expr, data: Expr, lagrangian_gradient: Expr, s: Scalars) -> Condensed:
    w, y, z_lower, z_upper = form.split_point(point)
    at = Position(form, w, data)
    curvature = z_lower * at.per_below + z_upper * at.per_above + s.delta
    if form.is_elastic:
        curvature += fn.sqrt(s.mu) * at.stiffness
    force = -lagrangian_slope(form, at, y, lagrangian_gradient) - at.barrier_gradient(s.mu)
    return Condensed(form, at, curvature, force)


def assemble(
    form: Formulation, point: Expr, data: Expr, lagrangian_gradient: Expr, residual: Expr, scalars: Scalars
) -> Results:
    """What the Newton system holds beside the Hessian and the Jacobian."""
    newton = _newton(form, point, data, lagrangian_gradient, scalars)
    size = fn.maximum(1, scalars.mean_multiplier / _LARGE_MULTIPLIER)
    return newton.system(residual, scalars.dual_delta, STATIC_SHIFT * 0.1**scalars.shift_cuts, size)


def multiplier_steps(at: Position, z_lower: Expr, z_upper: Expr, step: Expr, mu: Expr) -> tuple[Expr, Expr]:
    return (mu - z_lower * step) * at.per_below - z_lower, (mu + z_upper * step) * at.per_above - z_upper


def dual_reach(at: Position, z_lower: Expr, z_upper: Expr, step: Expr, mu: Expr) -> Expr:
    """The largest share of its value that the step takes from a bound's multiplier."""
    lower, upper = multiplier_steps(at, z_lower, z_upper, step, mu)
    shares = fn.where(at.has_lower, -lower / z_lower, 0), fn.where(at.has_upper, -upper / z_upper, 0)
    return largest(fn.maximum(*shares))


def expand(
    form: Formulation,
    point: Expr,
    data: Expr,
    gradient: Expr,
    lagrangian_gradient: Expr,
    solution: Expr,
    scalars: Scalars,
) -> Results:
    """The step in all of w, and how far it may be followed."""
    newton = _newton(form, point, data, lagrangian_gradient, scalars)
    at, step, (z_lower, z_upper) = newton.at, newton.step(solution), form.split_point(point)[2:]
    slope = fn.concatenate([scalars.weight * gradient, form.prices[form.nvar :]])
    return {
        "step": step,
        "descent": fn.sum(fn.where(at.is_free, (slope + at.barrier_gradient(scalars.mu)) * step, 0)),
        "primal_reach": largest(fn.maximum(-step * at.per_below, step * at.per_above)),
        "dual_reach": dual_reach(at, z_lower, z_upper, step, scalars.mu),
        "relative_step": largest(abs(step) / (1 + abs(at.w))),
    }


def _moved(start: Expr, alpha: Expr, step: Expr) -> Expr:
    return fn.where(alpha > 0, start + alpha * step, start)  # a lane that stays may have no valid step


def move(form: Formulation, point: Expr, step: Expr, scalars: Scalars) -> Results:
    return {"trial": _moved(point[: form.size], scalars.alpha, step)}


def judge(form: Formulation, trial: Expr, data: Expr, trial_constraints: Expr) -> Results:
    """What the filter needs to know of the trial point."""
    at = Position(form, trial, data)
    return {f"trial_{name}": value for name, value in at.measures(at.residual(trial_constraints)).items()}


def correct(
    form: Formulation, trial: Expr, data: Expr, trial_constraints: Expr, residual: Expr, scalars: Scalars
) -> Results:
    """The residual that a second-order correction aims at."""
    return {"residual": scalars.alpha * residual + Position(form, trial, data).residual(trial_constraints)}


def update(
    form: Formulation, point: Expr, data: Expr, step: Expr, solution: Expr, scalars: Scalars
) -> Results:
    """The next iterate, with the bounds' multipliers kept within reach of μ over their distances."""
    w, y, z_lower, z_upper = form.split_point(point)
    mu, alpha = scalars.mu, scalars.alpha
    steps = multiplier_steps(Position(form, w, data), z_lower, z_upper, step, mu)
    there = Position(form, _moved(w, alpha, step), data)
    multipliers = []
    for z, dz, per_distance in zip(
        (z_lower, z_upper), steps, (there.per_below, there.per_above), strict=True
    ):
        low, high = mu / _MULTIPLIER_SPREAD * per_distance, mu * _MULTIPLIER_SPREAD * per_distance
        multipliers.append(fn.where(alpha > 0, clip(z + scalars.dual_alpha * dz, low, high), z))
    return {"next_point": fn.concatenate([there.w, _moved(y, alpha, solution[form.nvar :]), *multipliers])}


def clip(value: Any, low: Any, high: Any) -> Expr:
    return fn.minimum(fn.maximum(value, low), high)
