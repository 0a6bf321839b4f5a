"""Inequalities that the equalities pin, such as the bounds of an initial state.

They constrain θ and not x, so they are never active. On one of them θ is at the edge of the feasible
parameters, and the derivatives that exist are those into the feasible side.
"""

import numpy as np

from batchnlp.loops import choose
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.sensitivity.rows import Rows
from batchnlp.solver.sensitivity.system import Pattern, System

_NEGLIGIBLE = 1e-9  # of a scaled slope


def pinned_rows(pattern: Pattern, rows: Rows, w: Expr, scale: Expr, reach: Expr) -> tuple[Expr, Expr]:
    """Which rows are pinned, and a step of θ that frees those within `reach` of a bound by about as much.

    A row is pinned if a random direction, projected on the equalities' null space, does not move it.
    """
    n, count = rows.x.size, rows.values.size
    random = np.random.default_rng(0).uniform(1, 2, n + count)
    gradients = pattern.entries(rows.problem, w) * (pattern.rows >= n)
    identity = np.concatenate([np.ones(n), np.zeros(count)])
    projection = System(pattern, gradients, scale, rows.is_equality, rows.is_equality, identity)

    def project(top: Expr | np.ndarray) -> Expr:
        return scale * projection.solve(fn.concatenate([top, np.zeros(count)]), is_at_solution=False)[0]

    is_pinned = ~rows.is_equality & (abs(rows.change(project(random[:n])[:n])) * scale[n:] < _NEGLIGIBLE)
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
