"""The first iterate: inside the bounds, scaled, and with least-squares or given multipliers."""

from typing import Any

import numpy as np

from batchnlp.kernels.runtime.device import Array
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.formulas import Condensed, Results, clip, lagrangian_slope
from batchnlp.solver.formulation import Formulation, Position, largest
from batchnlp.solver.lanes import NO_VERDICT, Lanes, Scalars
from batchnlp.solver.solution import Status
from batchnlp.solver.workspace import Workspace

BOUNDS = ("x_lower", "x_upper", "c_lower", "c_upper")
DUALS = ("y0", "z_lower0", "z_upper0")
INFINITE_BOUND = 1e19

_COLD_MU, _WARM_MU = 0.1, 1e-4
_COLD_PUSH, _WARM_PUSH = 1e-2, 1e-4
_STEEPEST, _SMALLEST_SCALE = 100.0, 1e-8
_LARGEST_ESTIMATE = 1e3


def start(work: Workspace, given: dict[str, Array], is_warm: Any, relaxation: float) -> Lanes:
    """Lanes for the instances in `given`, which holds `theta`, `x0` and the `DUALS` of the warm ones."""
    form, bm = work.form, work.bm
    lanes = Lanes.fresh(form.allocate(form.carried, work.width), work.width)
    s, theta = lanes.scalars, lanes.arrays["theta"]
    theta[...] = given["theta"]
    given = given | dict(zip(BOUNDS, bm.bounds(theta), strict=True))
    s.is_warm, s.relaxation, s.weight = is_warm, relaxation, bm.sense
    s.mu = np.where(is_warm, _WARM_MU, _COLD_MU)

    work.advance(_place, lanes, **given)
    work.evaluate_point(lanes)
    work.advance(_scale, lanes, **given)
    is_cold = (s.is_warm == 0) & (s.verdict == NO_VERDICT)
    if form.ncon and is_cold.any():
        work.arrays["hessian"].fill(0)
        work.apply(_least_squares, lanes)
        work.kkt.factor(is_cold)
        work.kkt.solve(is_cold, refine=False)
        work.advance(_estimate, lanes)
    return lanes


def _relaxed(lower: Expr, upper: Expr, scalars: Scalars) -> tuple[Expr, Expr]:
    """Bounds with a little more room, so that the problem has an interior."""
    room = fn.where(lower == upper, 0, scalars.relaxation)
    return (
        fn.where((lower <= -INFINITE_BOUND) & (lower != upper), -np.inf, lower - room),
        fn.where((upper >= INFINITE_BOUND) & (lower != upper), np.inf, upper + room),
    )


def _pushed_inside(value: Expr, lower: Expr, upper: Expr, scalars: Scalars) -> Expr:
    push = fn.where(scalars.is_warm, _WARM_PUSH, _COLD_PUSH)
    low, high = (push * fn.minimum(fn.maximum(1, abs(bound)), upper - lower) for bound in (lower, upper))
    return clip(
        value, fn.where(lower > -np.inf, lower + low, lower), fn.where(upper < np.inf, upper - high, upper)
    )


def _place(
    form: Formulation, x0: Expr, x_lower: Expr, x_upper: Expr, c_lower: Expr, c_upper: Expr, scalars: Scalars
) -> Results:
    x = _pushed_inside(x0, *_relaxed(x_lower, x_upper, scalars), scalars)
    lower, upper = fn.concatenate([x_lower, c_lower]), fn.concatenate([x_upper, c_upper])
    is_crossed = largest(fn.where((lower > upper) | (lower == np.inf) | (upper == -np.inf), 1, 0))
    is_invalid = largest(fn.where((lower == lower) & (upper == upper), 0, 1))
    return {
        "next_point": fn.concatenate([x, np.zeros(form.carried["point"] - form.nvar)]),
        "verdict": fn.where(
            is_invalid, int(Status.INVALID_NUMBER), fn.where(is_crossed, int(Status.INFEASIBLE), NO_VERDICT)
        ),
    }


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


def _scale(
    form: Formulation,
    point: Expr,
    gradient: Expr,
    jacobian: Expr,
    constraints: Expr,
    x_lower: Expr,
    x_upper: Expr,
    c_lower: Expr,
    c_upper: Expr,
    y0: Expr,
    z_lower0: Expr,
    z_upper0: Expr,
    scalars: Scalars,
) -> Results:
    """Scale the objective and the rows so that no slope exceeds `_STEEPEST`, and fill in the slacks."""
    is_free, rows = x_lower != x_upper, form.slack_rows
    scale = 1 / _unit(largest(fn.where(is_free, abs(gradient), 0)))
    slopes = fn.where(is_free[form.jacobian_columns], abs(jacobian), 0)
    unit = _unit(_row_maxima(slopes, form.jacobian_rows, form.ncon))

    is_equality = (c_lower == c_upper)[rows]
    s_lower, s_upper = (
        fn.where(is_equality, 0, bound / unit[rows])
        for bound in _relaxed(c_lower[rows], c_upper[rows], scalars)
    )
    slacks = _pushed_inside((constraints / unit)[rows], s_lower, s_upper, scalars)
    lower, upper = map(
        fn.concatenate, zip(_relaxed(x_lower, x_upper, scalars), (s_lower, s_upper), strict=True)
    )
    data = fn.concatenate([lower, upper, unit, c_lower, c_upper])
    at = Position(form, fn.concatenate([point[: form.nvar], slacks]), data)

    def multipliers(has: Expr, of_x: Expr, of_rows: Expr, per_distance: Expr) -> Expr:
        earlier = scale * fn.concatenate([of_x, (unit * of_rows)[rows]])
        warm = fn.maximum(earlier, scalars.mu * fn.minimum(per_distance, 1))
        return fn.where(has, fn.where(scalars.is_warm, warm, 1), 0)

    z_lower = multipliers(at.has_lower, z_lower0, -y0, at.per_below)
    z_upper = multipliers(at.has_upper, z_upper0, y0, at.per_above)
    y = fn.where(scalars.is_warm, scale * y0, 0)
    return {
        "next_point": fn.concatenate([at.w, y, z_lower, z_upper]),
        "data": data,
        "weight": scale * scalars.weight,
    }


def _least_squares(form: Formulation, point: Expr, data: Expr, gradient: Expr, scalars: Scalars) -> Results:
    w, y, z_lower, z_upper = form.split_point(point)
    at = Position(form, w, data)
    force = z_lower - z_upper - lagrangian_slope(form, at, y, scalars.weight * gradient)
    return Condensed(form, at, fn.where(at.is_free, 1, 0), force).system(0.0, 0.0)


def _estimate(form: Formulation, point: Expr, data: Expr, solution: Expr, scalars: Scalars) -> Results:
    w, y, z_lower, z_upper = form.split_point(point)
    estimate = solution[form.nvar :]
    is_sensible = largest(abs(estimate) * Position(form, w, data).unit) <= _LARGEST_ESTIMATE
    y = fn.where(is_sensible & (scalars.is_warm == 0), estimate, y)
    return {"next_point": fn.concatenate([w, y, z_lower, z_upper])}
