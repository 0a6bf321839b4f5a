"""Estimating the rows' multipliers, and keeping them small where they are not unique."""

import numpy as np

from batchnlp.loops import State, repeat
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.extremes import largest
from batchnlp.solver.interior_point.iterate import Path
from batchnlp.solver.interior_point.newton import Condensed, newton_matrix
from batchnlp.solver.interior_point.progress import Measures
from batchnlp.solver.optimality import ROUNDING

_LARGEST_ESTIMATE = 1e3
_LARGE, _STRAY = 30.0, 1e4  # times the objective's steepest slope
_PROJECTIONS = 4


def estimate_multipliers(path: Path) -> None:
    """The y that leaves the least of the Lagrangian's gradient (equation 36), unless it is huge."""
    it, at, kkt, problem = path.iterate, path.position(), path.setup.kkt, path.setup.problem
    x = it.w[: path.form.nvar]
    force = it.z_lower - it.z_upper - at.lagrangian_slope(0 * it.y, problem.objective_gradient(x))
    condensed = Condensed(at, fn.where(at.is_free, 1, 0), force)
    rhs = condensed.rhs(0.0)
    matrix = condensed.matrix(np.zeros(len(problem.hessian_structure[0])), problem.constraints_jacobian(x))
    kkt.factorise(matrix)
    estimate = kkt.solve(matrix, rhs, refine=False)[0][path.form.nvar :]

    def error(y: Expr) -> Expr:
        slope = at.lagrangian_slope(y, problem.lagrangian_gradient(x, y, 1.0))
        return largest(fn.where(at.is_free, abs(slope - it.z_lower + it.z_upper), 0))

    is_better = (largest(abs(it.y)) == 0) | (error(estimate) <= error(it.y) + ROUNDING * largest(abs(it.y)))
    it.set_where(is_better & (largest(abs(estimate)) <= _LARGEST_ESTIMATE), y=estimate)


def has_stray_multipliers(path: Path, now: Measures) -> Expr:
    """Redundant rows leave y free in some directions, along which an inconsistent step throws it far."""
    it = path.iterate
    return largest(abs(it.y)) > _STRAY * fn.maximum(
        largest(abs(now.point.gradient), it.z_lower, it.z_upper), 1
    )


def has_large_multipliers(path: Path, now: Measures) -> Expr:
    return ~path.history.has_shrunk & (largest(abs(path.iterate.y)) > _large(now))


def shrink_multipliers(path: Path, now: Measures) -> None:
    """Take from the large multipliers of a solution what only cancels against others.

    Where an equality pins a variable to its bound, both multipliers can grow together without limit, and the
    barrier drives them up. Such directions are those in which the Schur complement S is far below the rows'
    shift δ, so repeating y ← δ (S + δ)⁻¹ y keeps them alone.
    """
    it, at, kkt, n = path.iterate, path.position(), path.setup.kkt, path.form.nvar
    system = Condensed.regularised(path, path.history.delta)
    matrix = newton_matrix(path, now, path.history.delta)
    kkt.factorise(matrix)
    excess = State(y=fn.where(abs(it.y) > _large(now), it.y, 0))

    @repeat(most=_PROJECTIONS, ends_when_late=False)
    def solution() -> Expr:
        found = kkt.solve(matrix, system.rhs(matrix.shift[n:] * excess.y), refine=False)[0]
        excess.y = -found[n:]
        return found

    dw = system.step(solution)
    falls, rises = dw * at.per_below, dw * at.per_above  # shares of z_lower and z_upper
    alpha = fn.minimum(1, (1 - 1e-12) / largest(falls, -rises))
    it.set_where(
        alpha * largest(abs(excess.y)) > _large(now),
        y=it.y - alpha * excess.y,
        z_lower=it.z_lower * (1 - alpha * falls),
        z_upper=it.z_upper * (1 + alpha * rises),
    )
    path.history.set_where(True, has_shrunk=1)


def _large(now: Measures) -> Expr:
    return _LARGE * fn.maximum(largest(abs(now.point.gradient)), 1)
