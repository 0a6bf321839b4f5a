"""The covariance of the variables that a least-squares fit estimates."""

import numpy as np

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.kernels.runtime.device import Array
from batchnlp.loops import Factor, Method, Problem, State, repeat
from batchnlp.modelling import functions as fn
from batchnlp.modelling.blocks import choices
from batchnlp.modelling.expression import Expr
from batchnlp.solver.least_squares.normal_equations import NormalEquations
from batchnlp.solver.solution import Solution
from batchnlp.solver.specialists import Unfit
from batchnlp.solver.tracing import traced_for

_SINGULAR = 1e14  # a variance inflation at which rounding leaves no digit
_MOST_VARIABLES = 1000


def covariance(
    bm: BatchModel, solution: Solution, *, absolute_sigma: bool = False, of: str | None = None
) -> Array:
    """s²·(JᵀWJ)⁻¹ for an objective Σ wᵢ·rᵢ², as `(nvar, nvar, B)`. It is what SciPy's `curve_fit` gives.

    s² is Σ wᵢ·rᵢ² over the number of residuals less the number of free variables. A fixed variable has zeros,
    and other bounds are ignored. An instance has NaN if it is not solved, and ∞ if the data do not determine
    its variables.

    Args:
        absolute_sigma: The weights are the residuals' inverse variances as they stand, so that s² is 1.
        of: A variable's name, for its part alone: its shape twice, and then the batch axis.
    """
    if not isinstance(bm, BatchModel) or not isinstance(solution, Solution):
        given = f"{type(bm).__name__} and {type(solution).__name__}"
        raise TypeError(f"covariance takes a BatchModel and its Solution, got {given}")
    if bm.nvar > _MOST_VARIABLES:
        raise ValueError(f"a covariance is dense, and so limited to {_MOST_VARIABLES:,} variables")
    variables = bm.blocks["x"]
    if of is not None and of not in variables.spans:
        raise ValueError(f"of must name a variable, got {of!r}: {choices(of, variables.spans)}")
    try:
        method = traced_for(bm).method(covariance, lambda: _trace(bm))
    except Unfit as unfit:
        raise ValueError(f"covariance needs a least-squares fit, but {unfit}") from None
    flat = method(solution.x, solution.theta, np.asarray(solution.solved, float), float(absolute_sigma))
    whole = flat.reshape(bm.nvar, bm.nvar, *flat.shape[1:])
    return whole if of is None else variables.pick(of, variables.pick(of, whole, axis=1))


def _trace(bm: BatchModel) -> Method:
    equations, n = NormalEquations(bm), bm.nvar
    rows, columns = equations.rows, equations.columns

    def function(x: Expr, theta: Expr, is_solved: Expr, is_absolute: Expr) -> Expr:
        fit, (lower, upper) = equations.at(x, theta), Problem(bm, theta).bounds()[:2]
        is_free = lower != upper
        unit = fn.where(is_free, 1 / fn.sqrt(fit.matrix[:n]), 0)  # for a diagonal of ones
        factor = Factor(n, rows, columns)
        scaled = fn.where(is_free[rows] & is_free[columns], fit.matrix * unit[rows] * unit[columns], 0)
        inertia = factor.factorise(scaled, ~is_free)
        found = State(inverse=np.zeros((n, n)), column=0)

        @repeat(most=n)
        def _() -> None:
            is_next = found.column == np.arange(n)
            found.set_where(is_next, inverse=factor.solve(is_next)[0][:, None])
            found.column += 1

        freedom = equations.residual_count(theta) - fn.sum(is_free)
        variance = fn.where(is_absolute, 1, fit.value / freedom)
        is_determined = (inertia.positive == n) & (fn.max(found.inverse) < _SINGULAR)
        is_determined &= is_absolute | (freedom > 0)
        result = (found.inverse + found.inverse.T) / 2 * (unit[:, None] * unit) * variance
        return fn.where(is_solved, fn.where(is_determined, result, np.inf), np.nan)

    shapes: dict = {"x": n, "theta": bm.npar, "solved": (), "absolute_sigma": ()}
    return Method(function, shapes, bm.resolved_device)
