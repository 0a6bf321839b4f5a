"""The rows that are active at a solution, and the solution of the optimality conditions on them.

Nothing here depends on the method that solved, or on the model's units.
"""

from typing import NamedTuple

import numpy as np

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.loops import Problem, State, repeat, stop_if
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.sensitivity.pinning import pinned_rows
from batchnlp.solver.sensitivity.rows import Rows, side_of
from batchnlp.solver.sensitivity.system import Pattern, System, largest

_LARGEST_GAP, _LARGEST_COMPLIANCE = 1e18, 1e8
_FIRST_PASSES, _MOST_PASSES = 24, 32
_LEAST_RAY, _RAY_STRETCH, _RAY_ROUNDING = 1e-3, 1e9, 1e-6
_ROUNDING, _LEAST_NUDGE, _LAST_STEP = 1e-13, 1e-8, 1e-5  # relative to the scaled w


class Point(NamedTuple):
    """Where derivatives are taken. Methods pass it on as one vector.

    Attributes:
        scale: The units of w.
        side: For each row, −1 if its lower bound is active, 1 if its upper bound is, and else 0.
        barrier: Zero, or the product of multiplier and gap that the row keeps as θ moves.
    """

    w: Expr
    scale: Expr
    side: Expr
    barrier: Expr

    @staticmethod
    def size(nvar: int, ncon: int) -> int:
        return 6 * nvar + 4 * ncon

    @classmethod
    def of(cls, vector: Expr, nvar: int, ncon: int) -> "Point":
        size, rows = 2 * nvar + ncon, nvar + ncon
        return cls(vector[:size], vector[size : 2 * size], vector[2 * size : -rows], vector[-rows:])


def locate(bm: BatchModel, theta: Expr, given: Expr) -> Point:
    """From the solver's w.

    Newton's method on the active rows removes the solver's tolerance from w, and corrects the set on the way.
    At the edge of the feasible θ, the set is that of a θ just inside. If the iteration does not converge, the
    solver's x stays. If the set never settles, the point is that of the barrier problem which `given` solves.
    """
    n, pattern, rows = bm.nvar, Pattern(bm), Rows(Problem(bm, theta), given[: bm.nvar])
    side, pressed = _first_sides(pattern, rows, given)
    w = fn.concatenate([given[:n], fn.where(side == 0, 0, given[n:])])
    scale = pattern.scale(rows.problem, w, side != 0)
    size = _typical_size(rows, side, scale)
    violation = fn.max(fn.maximum(rows.lower - rows.values, rows.values - rows.upper) * scale[n:])
    tolerances = _Tolerances.of(size, violation)
    is_pinned, nudge = pinned_rows(pattern, rows, w, scale, tolerances.reach)
    first = fn.where(is_pinned, 0, side)
    now = State(w=w, side=first, nudge=nudge, is_final=0.0, passes=0, is_second_try=0.0)
    best = State(w=w, side=first, is_checked=0.0)

    @repeat(most=_MOST_PASSES)
    def _() -> None:
        x = now.w[:n]
        rows = Rows(Problem(bm, theta + now.nudge), x)
        step = _newton_step(pattern, rows, now.w, now.side, scale, size, now.is_second_try)
        is_open = ~(now.is_final | is_pinned | rows.is_equality)
        side = _corrected_sides(rows, step, first, now.side, is_open, scale[n:], tolerances)
        is_settled = ~fn.max(side != now.side) & (largest(step.dx) < np.inf)

        # Equal bounds may part as θ moves, and the row then follows the one that it presses on.
        side = fn.where(rows.is_equality, side_of(step.multipliers), side)
        multipliers = fn.where(side == 0, 0, step.multipliers)
        moved = fn.concatenate([fn.where(is_settled, rows.inside(x + step.dx), x), multipliers])
        small = _LAST_STEP * fn.maximum(size, largest(moved / scale))
        has_converged = is_settled & (largest((moved - now.w) / scale) <= small)
        checked = fn.concatenate([x, multipliers])
        best.set_where(is_settled & ~best.is_checked, w=checked, side=side, is_checked=1)
        best.set_where(has_converged, w=moved, side=side)
        stop_if(has_converged & (fn.sum(abs(now.nudge)) == 0))
        now.w, now.side = moved, side
        now.set_where(has_converged, nudge=0, is_final=1)
        # The least multipliers of dependent rows may have wrong signs in every set. The solver's have not.
        now.passes += 1
        now.set_where((now.passes == _FIRST_PASSES) & ~best.is_checked, w=w, side=first, is_second_try=1)

    pressed = fn.where(is_pinned, 0, pressed)
    products = fn.where(rows.is_equality, 0, fn.relu(given[n:] * rows.to_bound(pressed)))
    best.set_where(~best.is_checked, w=given, side=pressed)
    return Point(best.w, scale, best.side, fn.where(best.is_checked, 0, products))


def _typical_size(rows: Rows, side: Expr, scale: Expr) -> Expr:
    """Of the scaled w. ∇f stands in for the multipliers, which are huge if they are not unique."""
    n = rows.x.size
    slope, values = rows.problem.objective_gradient(rows.x), fn.where(side == 0, 0, rows.values)
    size = largest(fn.concatenate([rows.x / scale[:n], slope * scale[:n], values * scale[n:]]))
    return fn.where(size > 0, size, 1)


def _first_sides(pattern: Pattern, rows: Rows, w: Expr) -> tuple[Expr, Expr]:
    """The sides that seem active, and those of all rows whose multipliers count.

    By Tapia's indicator, a Newton step on λ·gap = 0 takes an active row's gap to 0, and another row's λ.
    """
    n = rows.x.size
    multipliers, side = w[n:], side_of(w[n:])
    scale = pattern.scale(rows.problem, w, rows.is_equality | (multipliers != 0))
    to_bound = rows.to_bound(side)
    gap = fn.where(rows.is_equality, 0, fn.maximum(side * to_bound, 0))
    compliance = fn.where(rows.is_equality, 0, gap * scale[n:] ** 2 / abs(multipliers))
    is_candidate = (compliance < _LARGEST_COMPLIANCE) & (gap < _LARGEST_GAP)
    entries, diagonal = pattern.entries(rows.problem, w), fn.concatenate([np.zeros(n), -compliance])
    system = System(pattern, entries, scale, is_candidate, rows.is_equality, diagonal)
    slope = rows.stationarity(fn.where(is_candidate, multipliers, 0))
    step = scale * system.solve_shifted(scale * fn.concatenate([-slope, fn.where(is_candidate, to_bound, 0)]))
    pressed = fn.where(is_candidate, side, 0)
    return fn.where((gap == 0) | (step[n:] / multipliers > -0.5), pressed, 0), pressed


class _Step(NamedTuple):
    """`ray` is a long step in a direction without curvature in which the objective falls, or zero."""

    dx: Expr
    ray: Expr
    multipliers: Expr


class _Tolerances(NamedTuple):
    """In scaled units.

    Attributes:
        violation: How far a bound may be crossed, going by the solver's answer.
        reach: Within this a row touches its bound.
    """

    zero: Expr
    violation: Expr
    reach: Expr

    @classmethod
    def of(cls, size: Expr, violation: Expr) -> "_Tolerances":
        allowed = fn.maximum(3 * violation, 10 * _ROUNDING * size)
        return cls(_ROUNDING * size, allowed, fn.maximum(30 * allowed, _LEAST_NUDGE * size))


def _newton_step(
    pattern: Pattern, rows: Rows, w: Expr, side: Expr, scale: Expr, size: Expr, keeps: Expr
) -> _Step:
    """Where active rows are dependent, it gives the inequalities the least multipliers.

    If it `keeps` them, it changes them least instead.
    """
    n = rows.x.size
    system = System(pattern, pattern.entries(rows.problem, w), scale, side != 0, rows.is_equality)
    kept = fn.where(rows.is_equality | keeps, w[n:], 0)
    residual = fn.concatenate([-rows.stationarity(kept), rows.to_bound(side)])
    step, null = system.solve(scale * residual, is_at_solution=False)
    ray = fn.where(largest(null[:n]) > _LEAST_RAY * size, _RAY_STRETCH * null[:n], 0)  # less is rounding
    return _Step((scale * step)[:n], scale[:n] * ray, kept + (scale * step)[n:])


def _corrected_sides(
    rows: Rows, step: _Step, first: Expr, side: Expr, is_open: Expr, scale: Expr, tolerances: _Tolerances
) -> Expr:
    """Drop the dependent rows that the step leaves slack. Failing those, drop the rows that do not press on
    their bound, and add the bounds that the step crosses first: by the ratio test, or as `first` has them."""
    is_active = is_open & (side != 0)
    is_slack = is_active & (
        side * (rows.to_bound(side) - rows.change(step.dx)) * scale > 100 * tolerances.zero
    )
    is_idle = is_active & ~(side * step.multipliers / scale > tolerances.zero)
    along = rows.change(step.ray)
    is_real = abs(along) * scale > _RAY_ROUNDING * largest(along * scale)
    change = rows.change(step.dx) + fn.where(is_real, along, 0)
    heading = side_of(change)
    room = fn.maximum(heading * rows.to_bound(heading), 0) + tolerances.violation / scale
    excess = fn.where(is_open & (side == 0) & (abs(change) > room), abs(change) / room, 0)
    is_first = (excess > fn.max(excess) / 2) | ((excess > 0) & (heading == first))
    swapped = fn.where(is_first, heading, fn.where(is_idle, 0, side))
    return fn.where(fn.max(is_slack), fn.where(is_slack, 0, side), swapped)
