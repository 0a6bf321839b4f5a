"""Solve the KKT system of the equalities and some held rows, on the shared factors."""

from typing import Any, NamedTuple

import numpy as np

from batchnlp.kernels.active_set.tables import Tables
from batchnlp.loops.pivots import Operands, pivot
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.active_set.program import Program
from batchnlp.solver.active_set.reduction import Reduction
from batchnlp.solver.extremes import largest
from batchnlp.solver.matrix_products import product

_ANY_SIZE = 1e200  # beside this `size` every error is rounding, so the method ends after one step


class Factors(NamedTuple):
    program: Program
    reduction: Reduction
    tables: Tables

    def by_variable(self, values: Expr) -> Expr:
        return fn.segment_sum(values, self.program.free, len(self.program.origin))

    def by_row(self, of_inequalities: Expr, of_equalities: Any) -> Expr:
        """The multipliers of G's rows and of the equalities, as those of the program's rows."""
        program, reduction = self.program, self.reduction
        rows = np.concatenate([reduction.rows, len(program.origin) + program.equalities])
        values = fn.concatenate([of_inequalities * (1 / reduction.lengths), of_equalities])
        return fn.segment_sum(values, rows, len(program.is_bounded))


def solve_held(
    factors: Factors, held: Expr, gradient: Expr, changes: Expr, is_proximal: bool
) -> tuple[Expr, Expr]:
    """Minimise ½ xᵀH x + gradientᵀx, while the equalities and the held rows change by `changes`.

    Returns x and the multipliers.

    Args:
        held: Not zero for each of the program's rows that is held.
        is_proximal: Whether to take one proximal step, which exists even if the objective is flat.
    """
    (program, reduction, tables), count = factors, len(factors.program.free)
    gradient, sides = gradient[program.free], changes[len(program.origin) + program.equalities]

    def times(matrix: np.ndarray) -> Expr:  # in parts, as one of them is often known to be zero
        return product(matrix[:, :count], gradient) + product(matrix[:, count:], sides)

    values, held = times(reduction.start_values), held[reduction.rows]
    target = changes[reduction.rows] * (1 / reduction.lengths) - values
    lower, upper = (fn.where(held == 0, infinity, target) for infinity in (-np.inf, np.inf))
    size = _ANY_SIZE if is_proximal else largest(abs(values))
    found = pivot(
        tables, Operands(lower, upper, held, times(reduction.slope), np.zeros(reduction.flat), 1, 1, size)
    )
    x = factors.by_variable(times(reduction.start) + found.primal)
    return x, factors.by_row(found.multipliers, times(reduction.start_multipliers) + found.dual)


def count_independent(factors: Factors, held: Expr) -> Expr:
    """The rank of those of G's rows for which `held` is not zero."""
    zeros, flat = np.zeros(held.size), np.zeros(factors.reduction.flat)
    return pivot(factors.tables, Operands(zeros, zeros, held, flat, flat, 1, 0, 0)).held
