"""A symmetric scaling of a matrix whose result does not depend on the units of its rows and columns."""

import numpy as np

from batchnlp.loops import Factor, State, repeat, stop_if
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr

_RIDGE = 1e-12  # leaves at 1 the units that no entry decides
_NEGLIGIBLE = -4.0  # the logarithm of a scaled entry that may be a rounded zero
_FITS, _SWEEPS = 3, 4


def unit_free_scale(
    factor: Factor, rows: np.ndarray, cols: np.ndarray, values: Expr, guess: Expr, trust: Expr
) -> Expr:
    """s for which sᵢ·Kᵢⱼ·sⱼ has an entry near 1 in each row, and none much larger.

    Equilibration has many answers, and finds one near its start. So it starts from the least-squares fit of
    the logarithms (Curtis and Reid, 1972), in which a change of units cancels exactly.

    Args:
        factor: For the entries `rows` and `cols` of one triangle, and then the diagonal.
        guess: A further diagonal that enters only the fit, with the small weights `trust`.
    """
    size, count = guess.size, len(rows)
    rows, cols = (np.concatenate([index, np.arange(size)]) for index in (rows, cols))

    def line_sums(entries: Expr) -> Expr:
        by_row, by_column = (fn.segment_sum(entries, index[: entries.size], size) for index in (rows, cols))
        return by_row + by_column

    magnitudes = abs(fn.concatenate([values, guess]))
    is_present = (magnitudes > 0) & (magnitudes < np.inf)
    logs = fn.log(fn.where(is_present, magnitudes, 1))
    full = fn.where(is_present, fn.concatenate([np.ones(count), trust]), 0)
    fit = State(weights=full)

    @repeat(most=_FITS)
    def log_scale() -> Expr:
        weights = fit.weights
        diagonal = fn.concatenate([np.zeros(count), line_sums(weights) + _RIDGE])
        factor.factorise(weights * np.where(rows == cols, 2, 1) + diagonal)
        found = factor.solve(-line_sums(weights * logs))[0]
        # Entries far below the others have pulled the fit towards themselves, and count less in the next.
        misfit = fn.minimum(logs + found[rows] + found[cols] - _NEGLIGIBLE, 0)
        fit.weights = full / (1 + misfit**2) ** 2
        stop_if(fn.max(weights - fit.weights) < 0.5)
        return found

    s = State(scale=fn.exp(log_scale))

    @repeat(most=_SWEEPS)
    def _() -> None:
        # Ruiz's (2001) iteration, with the 8-norm for the largest entry.
        norms = line_sums((values * s.scale[rows[:count]] * s.scale[cols[:count]]) ** 8)
        s.scale *= fn.where((norms > 0) & (norms < np.inf), norms, 1) ** (-1 / 16)

    return s.scale
