"""Derivatives on the factors of the active-set method, at the solutions that need no care.

A solution is *plain* if its multipliers tell its active set beyond doubt, and the optimum is unique.
The method that finds such multipliers holds only independent rows.
"""

from collections.abc import Sequence

import numpy as np

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.active_set.held import Factors, count_independent, solve_held
from batchnlp.solver.active_set.method import shared_for
from batchnlp.solver.extremes import largest
from batchnlp.solver.sensitivity.rows import Rows, side_of
from batchnlp.solver.specialists import Unfit
from batchnlp.solver.tracing import traced_for

_ON, _CLEAR = 1e-10, 1e-8  # relative: what counts as zero, and what as not zero


def shared_factors(bm: BatchModel) -> Factors | None:
    """None unless the model has them, and its equalities are independent."""
    try:
        factors = shared_for(bm, traced_for(bm).has_slack(bm, bm.theta)).factors
    except Unfit:
        return None
    program, freedom = factors.program, factors.reduction.basis.shape[1]
    return factors if len(program.free) - len(program.equalities) == freedom else None


def plain_sides(factors: Factors, rows: Rows, multipliers: Expr) -> tuple[Expr, Expr]:
    """Whether the solution is plain, and if so each row's side."""
    (program, reduction, _), n = factors, rows.x.size
    moved, widths, equalities = reduction.rows, reduction.widths, n + program.equalities
    values, held = rows.values[moved], multipliers[moved]
    above, below, size = values - rows.lower[moved], rows.upper[moved] - values, abs(values) + widths
    slopes = abs(rows.problem.objective_gradient(rows.x))[program.free] * program.sizes
    force = largest(slopes, abs(held) * widths) + (np.diag(program.hessian) * program.sizes**2).max()
    is_held = (abs(fn.where(held > 0, below, above)) <= _ON * size) & (abs(held) * widths > _CLEAR * force)
    is_clear = fn.where(held == 0, fn.minimum(above, below) > _CLEAR * size, is_held)
    is_plain = ~largest(~is_clear, ~rows.is_equality[equalities])
    if reduction.flat:  # only at a vertex is it known to be unique
        is_plain &= count_independent(factors, held) == reduction.basis.shape[1]
    is_always_held = np.isin(np.arange(multipliers.size), [*equalities, *_fixed(factors)])
    is_active = is_always_held | (np.isin(np.arange(multipliers.size), moved) & (multipliers != 0))
    is_plain &= ~largest(~is_active & (multipliers != 0))
    return is_plain, fn.where(is_active, side_of(multipliers), 0)


def solve_plain(factors: Factors, rows: Rows, side: Expr, b: Expr) -> Expr:
    """K⁻¹b. The factors leave out the fixed variables."""
    n, problem, is_fixed = rows.x.size, rows.problem, np.isin(np.arange(rows.x.size), _fixed(factors))

    def curvature(dx: Expr) -> Expr:
        return problem.lagrangian_hprod(rows.x, y=np.zeros(problem.ncon), v=dx, obj_weight=problem.sense)

    gradient, changes = -b[:n], b[n:]
    forced = fn.where(is_fixed, changes[:n], 0)
    if is_fixed.any():
        gradient, changes = gradient + curvature(forced), changes - rows.change(forced)
    dx, multipliers = solve_held(factors, side, gradient, changes, is_proximal=False)
    if is_fixed.any():
        slope = gradient + curvature(dx) + problem.constraints_jtprod(rows.x, v=multipliers[n:])
        multipliers = fn.concatenate([fn.where(is_fixed, -slope, multipliers[:n]), multipliers[n:]])
    return fn.concatenate([dx + forced, multipliers])


def _fixed(factors: Factors) -> Sequence[int]:
    return np.setdiff1d(np.arange(len(factors.program.origin)), factors.program.free).tolist()
