"""The problem as the method sees it.

    minimise  f(x) + penalty(w) + √μ·proximity(w)   over w = (x, slacks) within bounds
    subject to  c(x) − target = the signed sum of the row's slacks

All of it is in the instance's own units. Restoration is the *elastic* form, which drops f and gives every row
two more slacks, which are penalised. A variable with equal bounds is fixed, and so is an equality's slack.
"""

from typing import Any, NamedTuple

import numpy as np

from batchnlp.loops import State
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr

PENALTY = 1000.0
_DAMPING = 1e-5  # keeps a variable with one bound from running away
_LARGEST_GROWTH = 100.0  # beyond it, a variable that nothing holds would run away
_EPSILON = float(np.finfo(float).eps)


class Formulation:
    """Which slacks there are. `has_slack` marks the rows that are not equalities in every instance."""

    def __init__(self, nvar: int, has_slack: np.ndarray, is_elastic: bool = False) -> None:
        self.nvar, self.ncon, self.has_slack, self.is_elastic = nvar, len(has_slack), has_slack, is_elastic
        self.weight = 0.0 if is_elastic else 1.0  # of the objective
        self.slack_rows, elastic = np.flatnonzero(has_slack), np.arange(self.ncon * is_elastic)
        self.rows = np.concatenate([self.slack_rows, elastic, elastic])
        self.signs = np.repeat([1.0, -1.0], [len(self.rows) - len(elastic), len(elastic)])
        self.outer_size, self.size = nvar + len(self.slack_rows), nvar + len(self.rows)
        self.prices = np.repeat([0.0, PENALTY], [len(self.slack_rows), 2 * len(elastic)])  # of the slacks

    def row_sums(self, slacks: Expr) -> Expr:
        """For each row, the sum over its slacks. Any that are left off the end count as zero."""
        return fn.segment_sum(slacks, self.rows[: slacks.size], self.ncon)


class Region(State):
    """What an instance's problem holds fixed."""

    lower: Expr  # the bounds of w
    upper: Expr
    target: Expr  # an equality's value, and zero for other rows
    caution: Expr  # if not zero, a step changes no variable by more than its size over this
    anchor: Expr  # in the elastic form, the w to stay near
    tether: Expr  # and the weight of doing so


class Merit(NamedTuple):
    """The infeasibility θ of a point, and the parts of its barrier objective φ."""

    infeasibility: Expr  # the 1-norm of the residual
    objective: Any  # or the penalty
    barrier: Expr
    proximity: Expr | None

    def value(self, mu: Expr) -> Expr:
        nearness = 0.0 if self.proximity is None else fn.sqrt(mu) * self.proximity
        return self.objective + nearness + mu * self.barrier


class Aim(NamedTuple):
    """What a step aims each product of a multiplier and its distance at: μ, or that with a corrector."""

    mu: Any
    lower: Any
    upper: Any

    @classmethod
    def at(cls, mu: Any) -> "Aim":
        return cls(mu, mu, mu)


class Position:
    """Where `w` lies: relative to its bounds, to the constraints and to the anchor."""

    def __init__(self, form: Formulation, region: Region, w: Expr) -> None:
        self.form, self.w = form, w
        self.lower, self.upper, self.target = region.lower, region.upper, region.target
        self.is_free = self.lower != self.upper
        self.has_lower = self.is_free & (self.lower > -np.inf)
        self.has_upper = self.is_free & (self.upper < np.inf)
        least = _EPSILON * abs(w) + 1e-100  # rounding can put w on a bound
        self.below = fn.where(self.is_free, fn.maximum(w - self.lower, least), np.inf)
        self.above = fn.where(self.is_free, fn.maximum(self.upper - w, least), np.inf)
        self.per_below, self.per_above = 1 / self.below, 1 / self.above
        # Regularisation bears on relative changes.
        self.metric = 1 / fn.minimum(fn.maximum(1, w**2), _LARGEST_GROWTH**2)
        if form.is_elastic:
            is_variable = np.arange(form.size) < form.nvar
            self.stiffness = region.tether * is_variable / fn.maximum(1, region.anchor**2)
            self.offset = w - region.anchor

    def residual(self, constraints: Expr, size: int | None = None) -> Expr:
        """The residual of the rows, with the slacks among the first `size` entries of w."""
        slacks = self.w[self.form.nvar : size]
        return constraints - self.target - self.form.row_sums(self.form.signs[: slacks.size] * slacks)

    def barriers(self) -> Expr:
        """Each entry's share of what μ multiplies."""
        product = fn.where(self.has_lower, self.below, 1) * fn.where(self.has_upper, self.above, 1)
        return fn.where(self.has_lower != self.has_upper, _DAMPING * product, 0) - fn.log(product)

    def merit(self, objective: Expr, residual: Expr) -> Merit:
        infeasibility, barrier = fn.sum(abs(residual)), fn.sum(self.barriers())
        if not self.form.is_elastic:
            return Merit(infeasibility, objective, barrier, None)
        penalty = PENALTY * fn.sum(self.w[self.form.outer_size :])
        return Merit(infeasibility, penalty, barrier, 0.5 * fn.sum(self.stiffness * self.offset**2))

    def pull(self, mu: Expr) -> Any:
        """The gradient of the proximity term."""
        return fn.sqrt(mu) * self.stiffness * self.offset if self.form.is_elastic else 0.0

    def barrier_gradient(self, aim: Aim) -> Expr:
        """The gradient of the terms that depend on μ."""
        damping = fn.where(self.has_lower, _DAMPING, 0) - fn.where(self.has_upper, _DAMPING, 0)
        return aim.upper * self.per_above - aim.lower * self.per_below + aim.mu * damping + self.pull(aim.mu)

    def lagrangian_slope(self, y: Expr, lagrangian_gradient: Expr) -> Expr:
        """The Lagrangian's gradient in w, without the bounds and the proximity term."""
        form = self.form
        return fn.concatenate([lagrangian_gradient, form.prices - form.signs * y[form.rows]])
