"""Inequalities that the equalities pin, such as the bounds of an initial state.

They constrain θ and not x, so they are never active. On one of them θ is at the edge of the feasible
parameters, and the derivatives that exist are those into the feasible side.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.loops import Method, Problem, choose
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.sensitivity.rows import Rows
from batchnlp.solver.sensitivity.system import Pattern, System
from batchnlp.solver.tracing import traced_for
from batchnlp.solver.units import model_bounds

_NEGLIGIBLE = 1e-9  # of a scaled slope


def usually_pinned(bm: BatchModel) -> np.ndarray:
    """The rows that are pinned at the default θ and a random x near the start."""

    def function(theta: Expr, guess: Expr) -> Expr:
        problem, pattern = Problem(bm, theta), Pattern(bm)
        rows = Rows(problem, model_bounds(problem)[0].inside(guess, 0.1))
        w = fn.concatenate([rows.x, np.zeros(rows.values.size)])
        return _projection(pattern, rows, w, pattern.scale(problem, w, rows.is_equality))[0]

    def find() -> np.ndarray:
        guess = bm.start + np.random.default_rng(0).uniform(0, 0.1, bm.nvar)
        return Method(function, {"theta": bm.npar, "x": bm.nvar})(bm.theta, guess) > 0

    return traced_for(bm).method("pinned", find)


def _projection(pattern: Pattern, rows: Rows, w: Expr, scale: Expr) -> tuple[Expr, Callable[[Any], Expr]]:
    """The rows that a random direction in the equalities' null space does not move, and the map onto it."""
    n, count = rows.x.size, rows.values.size
    gradients = pattern.entries(rows.problem, w) * (pattern.rows >= n)
    identity = np.concatenate([np.ones(n), np.zeros(count)])
    projection = System(pattern, gradients, scale, rows.is_equality, rows.is_equality, identity)

    def project(top: Any) -> Expr:
        return scale * projection.solve(fn.concatenate([top, np.zeros(count)]), is_at_solution=False)[0]

    direction = project(np.random.default_rng(0).uniform(1, 2, n))[:n]
    return ~rows.is_equality & (abs(rows.change(direction)) * scale[n:] < _NEGLIGIBLE), project


def pinned_rows(pattern: Pattern, rows: Rows, w: Expr, scale: Expr, reach: Expr) -> tuple[Expr, Expr]:
    """Which rows are pinned, and a step of θ that frees those within `reach` of a bound by about as much."""
    n, random = rows.x.size, np.random.default_rng(0).uniform(1, 2, pattern.size)
    is_pinned, project = _projection(pattern, rows, w, scale)
    side = fn.where(rows.upper - rows.values < rows.values - rows.lower, 1, -1)
    is_touching = is_pinned & (side * rows.to_bound(side) * scale[n:] <= reach)

    def inwards() -> Expr:
        weights = fn.where(is_touching, -side * scale[n:], 0)
        carried = project(scale[:n] * rows.stationarity(weights, 0.0))[n:]
        opening = rows.theta_slope(weights - carried, side)  # of the sum of their gaps, along the equalities
        effect = abs(rows.theta_slope((is_touching | rows.is_equality) * random[n:] * scale[n:], side))
        return fn.where(abs(opening) > _NEGLIGIBLE * effect, reach * fn.sign(opening) / effect, 0)

    still = np.zeros(rows.problem.npar)
    return is_pinned, choose(fn.max(is_touching), inwards, lambda: still, rarely=True)
