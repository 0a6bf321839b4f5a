"""The first iterate: inside the bounds, scaled, and with least-squares or given multipliers (section 3.6)."""

from typing import Any, NamedTuple

import numpy as np

from batchnlp.loops import when
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.interior_point.formulation import Formulation, Position, Region, clip, largest
from batchnlp.solver.interior_point.iterate import RUNNING, Filter, History, Iterate, Path, Setup
from batchnlp.solver.interior_point.newton import Condensed
from batchnlp.solver.solution import Status

INFINITE_BOUND = 1e19

_RELAXATION = 1e-8
_COLD_MU, _WARM_MU = 0.1, 1e-4
_COLD_PUSH, _WARM_PUSH = 1e-2, 1e-4
_STEEPEST, _SMALLEST_SCALE = 100.0, 1e-8
_LARGEST_ESTIMATE = 1e3


class Guess(NamedTuple):
    """Where to start. Multipliers that are not known are zero."""

    x: Expr
    y: Expr
    z_lower: Expr
    z_upper: Expr


def start(setup: Setup, form: Formulation, guess: Guess) -> Path:
    problem, rows = setup.problem, form.slack_rows
    x_lower, x_upper, c_lower, c_upper = problem.bounds()
    largest_multiplier = largest(abs(guess.y), guess.z_lower, guess.z_upper)
    is_warm = (largest_multiplier > 0) & (largest_multiplier < np.inf)
    relaxation, mu = (
        fn.minimum(_RELAXATION, setup.stopping.tol / 10),
        fn.where(is_warm, _WARM_MU, _COLD_MU),
    )
    x_bounds, push = _relaxed(x_lower, x_upper, relaxation), fn.where(is_warm, _WARM_PUSH, _COLD_PUSH)
    x = _pushed_inside(guess.x, x_bounds, push)
    gradient, jacobian = problem.objective_gradient(x), problem.constraints_jacobian(x)

    # Scale the objective and the rows so that no slope exceeds `_STEEPEST` (section 3.8).
    is_free, (entry_rows, entry_columns) = x_lower != x_upper, problem.jacobian_structure()
    scale = 1 / _unit(largest(fn.where(is_free, abs(gradient), 0)))
    unit = _unit(_row_maxima(fn.where(is_free[entry_columns], abs(jacobian), 0), entry_rows, form.ncon))
    is_equality = (c_lower == c_upper)[rows]
    s_bounds = [
        fn.where(is_equality, 0, b / unit[rows]) for b in _relaxed(c_lower[rows], c_upper[rows], relaxation)
    ]
    lower, upper = map(fn.concatenate, zip(x_bounds, s_bounds, strict=True))
    region = Region(
        lower=lower, upper=upper, relaxation=relaxation, unit=unit, c_lower=c_lower, c_upper=c_upper
    )
    at = Position(
        form,
        region,
        fn.concatenate([x, _pushed_inside((problem.constraints(x) / unit)[rows], s_bounds, push)]),
    )

    def multipliers(has: Expr, of_x: Expr, of_rows: Expr, per_distance: Expr) -> Expr:
        earlier = scale * fn.concatenate([of_x, (unit * of_rows)[rows]])
        return fn.where(has, fn.where(is_warm, fn.maximum(earlier, mu * fn.minimum(per_distance, 1)), 1), 0)

    iterate = Iterate(
        w=at.w,
        y=fn.where(is_warm, scale * guess.y, 0),
        z_lower=multipliers(at.has_lower, guess.z_lower, -guess.y, at.per_below),
        z_upper=multipliers(at.has_upper, guess.z_upper, guess.y, at.per_above),
        mu=mu,
        weight=scale * problem.sense,
        iterations=0,
        verdict=_verdict(fn.concatenate([x_lower, c_lower]), fn.concatenate([x_upper, c_upper])),
    )
    path = Path(setup, form, region, iterate, History(), Filter())
    if form.ncon:
        when(~is_warm & (iterate.verdict == RUNNING))(lambda: _estimate_multipliers(path, gradient, jacobian))
    return path


def _verdict(lower: Expr, upper: Expr) -> Expr:
    is_crossed = largest((lower > upper) | (lower == np.inf) | (upper == -np.inf))
    is_invalid = largest(~((lower == lower) & (upper == upper)))
    return fn.where(
        is_invalid, int(Status.INVALID_NUMBER), fn.where(is_crossed, int(Status.INFEASIBLE), RUNNING)
    )


def _relaxed(lower: Expr, upper: Expr, relaxation: Expr) -> list[Expr]:
    """Bounds with a little more room, so that the problem has an interior."""
    room = fn.where(lower == upper, 0, relaxation)
    return [
        fn.where((lower <= -INFINITE_BOUND) & (lower != upper), -np.inf, lower - room),
        fn.where((upper >= INFINITE_BOUND) & (lower != upper), np.inf, upper + room),
    ]


def _pushed_inside(value: Expr, bounds: list[Expr], push: Expr) -> Expr:
    lower, upper = bounds
    low, high = (push * fn.minimum(fn.maximum(1, abs(bound)), upper - lower) for bound in bounds)
    return clip(
        value, fn.where(lower > -np.inf, lower + low, lower), fn.where(upper < np.inf, upper - high, upper)
    )


def _unit(slope: Any) -> Expr:
    return fn.where(slope < np.inf, clip(slope / _STEEPEST, 1, 1 / _SMALLEST_SCALE), 1)


def _row_maxima(values: Expr, rows: np.ndarray, count: int) -> Any:
    """The largest of each row's values, which are adjacent. Rows of about one length are padded to one."""
    lengths = np.bincount(rows, minlength=count)
    firsts, powers = np.cumsum(lengths) - lengths, np.frexp(lengths)[1]
    maxima: Any = np.zeros(count)
    for power in np.unique(powers[lengths > 0]):
        which = np.flatnonzero(powers == power)
        padded = firsts[which, None] + np.minimum(np.arange(lengths[which].max()), lengths[which, None] - 1)
        maxima = maxima + fn.segment_sum(fn.max(values[padded], axis=1), which, count)
    return maxima


def _estimate_multipliers(path: Path, gradient: Expr, jacobian: Expr) -> None:
    """The y that leaves the least of the Lagrangian's gradient (equation 36), unless it is huge."""
    it, at, kkt = path.iterate, path.position(), path.setup.kkt
    force = it.z_lower - it.z_upper - at.lagrangian_slope(it.y, it.weight * gradient)
    condensed = Condensed(at, fn.where(at.is_free, 1, 0), force)
    rhs = condensed.rhs(0.0)
    matrix = condensed.matrix(np.zeros(len(path.setup.problem.hessian_structure()[0])), jacobian, rhs)
    kkt.factorise(matrix)
    estimate = kkt.solve(matrix, rhs, refine=False)[0][path.form.nvar :]
    it.set_where(largest(abs(estimate) * path.region.unit) <= _LARGEST_ESTIMATE, y=estimate)
