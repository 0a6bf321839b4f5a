"""Factorising and solving with a matrix that is not symmetric, inside a traced method."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from batchnlp.compiler.pipeline import BUILDING
from batchnlp.kernels.ir.commands import Evaluate, Evaluation
from batchnlp.kernels.ldl.pattern import checked_pattern
from batchnlp.loops.lu.pivots import Triangles, factorise_typical, with_fill
from batchnlp.loops.lu.sweeps import elimination, substitution
from batchnlp.loops.trace import Operation, Variable, current_trace, shaped_expression
from batchnlp.modelling.expression import Expr

MOST_PRODUCTS = 1 << 23  # of one factorisation


class LUFactors(NamedTuple):
    """One instance's factors, or those that all share."""

    triangles: Triangles
    values: Expr | np.ndarray

    def solve(self, rhs: Any, *, transposed: bool = False) -> Expr:
        """x with A x = `rhs`, or with Aᵀx = `rhs`. After a pivot of zero it is not finite."""
        lu, values = self
        b = shaped_expression(rhs, (lu.size,), "rhs")
        if lu.size == 1:
            return b * values[:1]
        if isinstance(values, np.ndarray):
            return _perform(lambda *rows: substitution(lu, values, transposed, *rows), [b], lu.size)
        return _perform(lambda own, *rows: substitution(lu, own, transposed, *rows), [values, b], lu.size)


class LU:
    """LU of sparse matrices with one pattern, in which repeats add up. All get the pivots of a typical one.

    Args:
        typical: A value for each entry. If they make a singular matrix, `SingularError` is raised.

    Attributes:
        typical: The factors of that matrix. They are constants, and take no memory in a lane.
    """

    def __init__(self, size: int, rows: ArrayLike, cols: ArrayLike, typical: ArrayLike) -> None:
        self._pattern, values = checked_pattern(rows, cols, size), np.asarray(typical, float)
        if values.shape != (shape := self._pattern.rows.shape):
            raise ValueError(f"typical must have shape {shape}, got {values.shape}")
        self.typical = LUFactors(*factorise_typical(self._pattern, values))
        self._triangles = with_fill(self._pattern, self.typical.triangles, MOST_PRODUCTS)

    def factorise(self, values: Any) -> LUFactors:
        """`values` has one for each entry of the pattern."""
        lu, matrix = self._triangles, shaped_expression(values, self._pattern.rows.shape, "values")
        if lu.size == 1:  # plain arithmetic, which fuses with the rest of the method
            return LUFactors(lu, 1 / matrix.sum(keepdims=True))
        places = lu.places_of(self._pattern)
        factors = _perform(lambda *rows: elimination(lu, places, *rows), [matrix], len(lu.rows) + 1, True)
        return LUFactors(lu, factors)


def _perform(
    program: Callable[..., Evaluation], operands: list[Expr], size: int, is_scattered: bool = False
) -> Expr:
    """`program` takes the rows of the operands and then of the result."""

    def lower(*rows: Any) -> Evaluate:
        def compile(may_be_ordered: bool) -> Evaluation:
            with BUILDING:
                return program(*rows)

        return Evaluate(compile)

    result = Variable("lu", (size,), is_result=True)
    operation = Operation(lower, [operand.node for operand in operands], [result], is_scattered)
    return current_trace("LU").perform(operation)[0]
