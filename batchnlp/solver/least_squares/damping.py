"""Levenberg-Marquardt steps on a quadratic model, projected on the bounds.

A step solves (A + λD)·s = −g in the variables that no bound holds. D is the largest diagonal of A so far, as
in MINPACK, so the iterates do not depend on units. λ follows the ratio of the actual to the predicted
decrease (Nielsen, 1999). A fit that takes many steps is probably in a curved valley, and so its later ones
bend by the geodesic acceleration (Transtrum and Sethna, 2012).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from batchnlp.graph.nodes import Constant
from batchnlp.loops import Factor, State, repeat, stop_if, when
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.extremes import clip
from batchnlp.solver.instance import Instance
from batchnlp.solver.optimality import ROUNDING
from batchnlp.solver.units import Bounds, model_bounds

FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING = 1e-3, 1e-15, 1e16
_FASTEST_FALL = 0.1  # of the damping, in one step
_ACCEPTED_RATIO = 1e-4
_MOST_CORRECTIONS = 5  # of a step that crosses bounds
_STRAIGHT_STEPS, _MOST_BEND = 8, 0.75


class Quadratic(NamedTuple):
    """The sum of squares after a step s is about value + 2·gradientᵀs + sᵀ·matrix·s."""

    value: Expr
    gradient: Expr
    matrix: Expr


class QuadraticModel(NamedTuple):
    """The matrix has the entries (`rows`, `columns`) of a triangle. The first are the whole diagonal.

    `bending(x, v)` is Jᵀ times the residuals' second derivative along v.
    """

    rows: np.ndarray
    columns: np.ndarray
    at: Callable[[Expr], Quadratic]
    bending: Callable[[Expr, Expr], Expr] | None = None

    def times(self, matrix: Expr, v: Expr) -> Expr:
        n, rows, columns = v.size, self.rows, self.columns
        below = fn.segment_sum(matrix * v[columns], rows, n)
        return below + fn.segment_sum(matrix[n:] * v[rows[n:]], columns[n:], n)

    def curvature(self, matrix: Expr, step: Expr) -> Expr:
        copies = np.where(self.rows == self.columns, 1.0, 2.0)
        return fn.sum(copies * matrix * step[self.rows] * step[self.columns])


def diagonal_first(rows: np.ndarray, columns: np.ndarray, size: int) -> tuple[np.ndarray, ...]:
    """A `QuadraticModel`'s rows and columns for these entries of a lower triangle, and the place of each."""
    keys = (rows - columns) * size + columns
    entries = np.union1d(np.arange(size), keys)
    return entries % size + entries // size, entries % size, np.searchsorted(entries, keys)


def descend(instance: Instance, model: QuadraticModel, fit: State, precision: Expr, most: Expr) -> Expr:
    """Take steps until one has the relative size `precision`, or they no longer lower the sum.

    `fit` has the fields x, value, damping and iterations, of which there will be at most `most`.
    Returns whether the steps came to their own end.
    """
    n, bounds = instance.problem.nvar, model_bounds(instance.problem)[0]
    lower, upper = bounds
    factor = Factor(n, model.rows, model.columns)
    best = State(value=np.inf, gradient=np.zeros(n), matrix=np.zeros(len(model.rows)))
    fit.damping = fn.minimum(fit.damping, FIRST_DAMPING)
    search = State(x=fit.x, metric=np.zeros(n), predicted=0.0, noise=0.0, growth=2.0, zero=0.0)

    @repeat
    def has_settled() -> Expr:
        trial, is_first = model.at(search.x), best.value == np.inf
        is_finite = trial.value + fn.sum(abs(trial.matrix[:n])) < np.inf
        ratio = (best.value - trial.value + search.noise) / (search.predicted + search.noise)
        is_better = is_finite & (is_first | (search.predicted > 0) & (ratio > _ACCEPTED_RATIO))
        change = fn.where(is_better, fn.maximum(_FASTEST_FALL, 1 - (2 * ratio - 1) ** 3), search.growth)
        fit.set_where(~is_first, damping=fn.maximum(fit.damping * change, _LEAST_DAMPING))
        fit.iterations += is_better & ~is_first
        search.growth = fn.where(is_better, 2, 2 * search.growth)
        search.set_where(is_first, zero=precision**4 * trial.value)
        fit.set_where(is_better, x=search.x)
        best.set_where(is_better, **trial._asdict())
        search.metric = fn.maximum(search.metric, abs(best.matrix[:n]))

        now, x = Quadratic(best.value, best.gradient, best.matrix), fit.x
        diagonal = abs(now.matrix[:n])
        is_free = ~((x <= lower) & (now.gradient >= 0) | (x >= upper) & (now.gradient <= 0))
        is_free &= diagonal > 0
        shift = fit.damping * search.metric
        target, is_free = _step_within(bounds, model, factor, now, shift, x, is_free)
        step = clip(target, lower, upper) - x

        curvature = model.curvature(now.matrix, step)
        predicted = -2 * fn.sum(now.gradient * step) - curvature
        size = now.value + fn.sum(diagonal * x * x)  # about the square of the data's
        noise = ROUNDING * fn.sqrt(now.value) * fn.sqrt(size)
        is_undamped = fn.sum(shift * step * step) <= curvature
        is_small = fn.sum(diagonal * (target - x) ** 2) <= precision**2 * size
        is_noise = is_better & ~is_first & (predicted <= noise) & (abs(predicted) >= search.predicted)
        is_spent = (fit.iterations >= most) | (fit.damping > _MOST_DAMPING) | ~(now.value < np.inf)
        is_last = is_undamped & is_small & ~is_spent
        search.x, search.predicted, search.noise = clip(target, lower, upper), predicted, noise
        fit.set_where(is_last, x=search.x)  # too short to need a trial
        fit.set_where(is_better, value=now.value)
        is_settled = is_undamped & (is_small | is_noise) | (now.value <= search.zero) & (now.value < np.inf)
        # Short steps with much damping: λ stands in for curvature that the model lacks.
        is_unsuited = is_small & (fit.damping > FIRST_DAMPING)
        stop_if(is_settled | is_spent | is_unsuited)
        if (bending := model.bending) is not None:

            @when(fit.iterations >= _STRAIGHT_STEPS, rarely=True)
            def _() -> None:
                bend = factor.solve(fn.where(is_free, bending(x, step), 0))[0]
                is_slight = fn.sum(search.metric * bend**2) <= _MOST_BEND**2 * fn.sum(search.metric * step**2)
                search.set_where(is_slight, x=clip(x + step - bend / 2, lower, upper))

        return is_settled

    return has_settled


def _step_within(
    bounds: Bounds, model: QuadraticModel, factor: Factor, now: Quadratic, shift: Expr, x: Expr, is_free: Expr
) -> tuple[Expr, Expr]:
    """Where the step leads, and what is free in it. A variable that would cross a bound stops there.

    The others are then solved for again, since just clipping it would ruin a step along a valley.
    """

    def target(is_free: Expr, gradient: Expr, otherwise: Expr) -> Expr:
        factor.factorise(
            fn.where(is_free[model.rows] & is_free[model.columns], now.matrix, 0), fn.where(is_free, shift, 1)
        )
        found = x - factor.solve(fn.where(is_free, gradient, 0))[0]
        return fn.where(is_free & (abs(found) < np.inf), found, otherwise)

    first = target(is_free, now.gradient, x)
    if all(isinstance(bound.node, Constant) and np.isinf(bound.node.values).all() for bound in bounds):
        return first, is_free
    s = State(target=first, is_free=is_free)

    @repeat(most=_MOST_CORRECTIONS, ends_when_late=False)
    def _() -> None:
        inside = clip(s.target, *bounds)
        stop_if(fn.sum(inside != s.target) == 0)
        s.is_free &= inside == s.target
        pushed = now.gradient + model.times(now.matrix, fn.where(s.is_free, 0, inside - x))
        s.target = target(s.is_free, pushed, inside)

    return s.target, s.is_free
