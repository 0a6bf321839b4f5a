"""The rows that are active at a solution, and the solution of the optimality conditions on them.

Nothing here depends on the method that solved, or on the model's units.
"""

from typing import Any, NamedTuple

import numpy as np

from batchnlp.loops import Problem, State, repeat, stop_if
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.sensitivity.system import Pattern, System, largest

_INFINITE_BOUND = 1e19
_LARGEST_COMPLIANCE = 1e8
_MOST_PASSES = 12
_ROUNDING, _LAST_STEP = 1e-13, 1e-5  # relative to the scaled w
_KEPT_GAP, _LEAST_GAP = 1e-6, 1e-14  # of a variable's distance to its bound, and of its magnitude


class Point(NamedTuple):
    """Where derivatives are taken. Methods pass it on as one vector.

    Attributes:
        side: For each row, −1 if its lower bound is active, 1 if its upper bound is, and else 0.
        scale: The units of w.
    """

    is_solved: Expr
    w: Expr
    side: Expr
    scale: Expr

    @staticmethod
    def size(nvar: int, ncon: int) -> int:
        return 1 + 5 * nvar + 3 * ncon

    @classmethod
    def of(cls, vector: Expr, nvar: int, ncon: int) -> "Point":
        size = 2 * nvar + ncon
        return cls(vector[0], vector[1 : 1 + size], vector[1 + size : -size], vector[-size:])

    def vector(self) -> Expr:
        return fn.concatenate([self.is_solved.reshape(1), *self[1:]])


class Rows:
    """C = (x, c) at x, and its bounds."""

    def __init__(self, problem: Problem, x: Expr) -> None:
        x_lower, x_upper, c_lower, c_upper = problem.bounds()
        self.values = fn.concatenate([x, problem.constraints(x)])
        self.lower, self.upper = fn.concatenate([x_lower, c_lower]), fn.concatenate([x_upper, c_upper])
        self.is_equality = self.lower == self.upper

    def to_bound(self, side: Expr) -> Expr:
        """bound − C where `side` picks a bound, and else 0."""
        return fn.where(side == 0, 0, fn.where(side > 0, self.upper, self.lower) - self.values)


def locate(pattern: Pattern, w: Expr) -> tuple[Expr, Expr, Expr]:
    """The `Point`'s w, side and scale, from the solver's w.

    Newton's method on the active rows removes the solver's tolerance from w, and corrects the set where a
    multiplier has the wrong sign or a step crosses a bound. If that does not settle, the solver's x stays.
    """
    problem, n = pattern.problem, pattern.problem.nvar
    rows = Rows(problem, w[:n])
    side = _first_sides(pattern, w, pattern.scale(w, w[n:] != 0), rows)
    first = fn.concatenate([w[:n], fn.where(side == 0, 0, w[n:])])
    scale = pattern.scale(first, side != 0)
    size = largest(first / scale)
    violation = fn.maximum(rows.lower - rows.values, rows.values - rows.upper) * scale[n:]
    allowance = 10 * fn.maximum(fn.max(violation), _ROUNDING * size)
    now, best = State(w=first, side=side), State(w=first, side=side, is_checked=0.0)

    @repeat(most=_MOST_PASSES)
    def _() -> None:
        x, rows = now.w[:n], Rows(problem, now.w[:n])
        step = _newton_step(pattern, now.w, now.side, scale, rows)
        is_slack = ~(now.side * step.multipliers > _ROUNDING * size * scale[n:]) | step.is_pinned
        is_dropped = (now.side != 0) & ~rows.is_equality & is_slack
        added = _blocking_sides(problem, rows, step.dx + step.ray, now.side, allowance / scale[n:])
        is_settled = ~fn.max(is_dropped | (added != 0)) & (largest(step.dx) < np.inf)

        multipliers = fn.where(is_dropped, 0, step.multipliers)
        moved = fn.concatenate([fn.where(is_settled, _inside(x + step.dx, x, rows), x), multipliers])
        is_done = is_settled & (largest((moved - now.w) / scale) <= _LAST_STEP * size)
        kept = fn.where(rows.is_equality, _sides_of(multipliers), fn.where(is_dropped, 0, now.side + added))
        best.set_where(
            is_settled & ~best.is_checked, w=fn.concatenate([x, multipliers]), side=kept, is_checked=1
        )
        best.set_where(is_done, w=moved, side=kept)
        now.w, now.side = moved, kept
        stop_if(is_done)

    return best.w, best.side, scale


def _sides_of(multipliers: Expr) -> Expr:
    """Equal bounds may part as θ moves, and the row then follows the one that it presses on."""
    return fn.where(multipliers < 0, -1, 1)


def _first_sides(pattern: Pattern, w: Expr, scale: Expr, rows: Rows) -> Expr:
    """Tapia's indicator: a Newton step on λ·gap = 0 takes an active row's gap to 0, and another row's λ."""
    problem, n = pattern.problem, pattern.problem.nvar
    multipliers, side = w[n:], _sides_of(w[n:])
    to_bound = rows.to_bound(side)
    gap = fn.maximum(side * to_bound, 0)
    compliance = fn.where(rows.is_equality, 0, gap * scale[n:] ** 2 / abs(multipliers))
    is_candidate = (compliance < _LARGEST_COMPLIANCE) & (gap < _INFINITE_BOUND / 10)
    system = System(pattern, w, scale, is_candidate, rows.is_equality, compliance)
    slope = stationarity(problem, w[:n], fn.where(is_candidate, multipliers, 0))
    change = scale * system.solve_shifted(
        scale * fn.concatenate([-slope, fn.where(is_candidate, to_bound, 0)])
    )
    is_active = is_candidate & ((compliance == 0) | (change[n:] / multipliers > -0.5))
    return fn.where(is_active, side, 0)


def stationarity(problem: Problem, x: Expr, multipliers: Expr) -> Expr:
    n = problem.nvar
    return problem.lagrangian_gradient(x, y=multipliers[n:], obj_weight=problem.sense) + multipliers[:n]


class _Step(NamedTuple):
    """
    Attributes:
        ray: A direction without curvature in which the objective falls, or zero.
        is_pinned: The inequalities whose multipliers the equalities can take over.
    """

    dx: Expr
    ray: Expr
    multipliers: Expr
    is_pinned: Expr


def _newton_step(pattern: Pattern, w: Expr, side: Expr, scale: Expr, rows: Rows) -> _Step:
    """Where active rows are dependent, it gives the inequalities the least multipliers.

    A bound that the equalities pin then has none. Without it, the derivatives are those into the feasible side.
    """
    problem, n = pattern.problem, pattern.problem.nvar
    system = System(pattern, w, scale, side != 0, rows.is_equality)
    kept = fn.where(rows.is_equality, w[n:], 0)
    residual = fn.concatenate([-stationarity(problem, w[:n], kept), rows.to_bound(side)])
    step, null = system.solve(scale * residual, is_at_solution=False)
    # The shifts' ratio leaves a pinned bound a thousandth of its multiplier, and projecting again shows it.
    pushes = fn.concatenate([np.zeros(n), fn.where(rows.is_equality | (side == 0), 0, step[n:])])
    needed = system.solve(system.times(pushes), is_at_solution=False)[0]
    multipliers = fn.where(side == 0, 0, kept + (scale * (step - pushes + needed))[n:])
    return _Step((scale * step)[:n], (scale * null)[:n], multipliers, abs(needed[n:]) < abs(pushes[n:]) / 2)


def _blocking_sides(problem: Problem, rows: Rows, dx: Expr, side: Expr, allowance: Expr) -> Expr:
    """The inactive bounds that dx crosses first, by the ratio test."""
    change = fn.concatenate([dx, problem.constraints_jprod(rows.values[: problem.nvar], v=dx)])
    heading = _sides_of(change)
    room = fn.maximum(heading * rows.to_bound(heading), 0) + allowance
    reach = fn.where((side == 0) & (abs(change) > room), abs(change) / room, 0)
    return fn.where(reach > fn.max(reach) / 2, heading, 0)


def _inside(target: Expr, x: Expr, rows: Rows) -> Any:
    """A variable only nears its bound, at which the model's derivatives may be infinite."""
    for sign, bound in ((1, rows.lower[: x.size]), (-1, rows.upper[: x.size])):
        gap = fn.maximum(sign * (x - bound), 0)
        nearest = bound + sign * fn.minimum(gap, _KEPT_GAP * gap + _LEAST_GAP * abs(x))
        target = fn.where(sign * (target - nearest) < 0, nearest, target)
    return target
