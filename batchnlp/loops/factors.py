"""Factorising and solving inside a traced method."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from batchnlp.kernels.ir.commands import Factorise, Solve
from batchnlp.kernels.ldl.batched import SparseLDL
from batchnlp.kernels.ldl.pattern import check_refinement, checked_pattern
from batchnlp.loops.trace import Operation, Variable, current_trace, own_expression, shaped_expression
from batchnlp.modelling.expression import Expr


class Inertia(NamedTuple):
    """The numbers of positive and of negative pivots. The rest are zero or not finite."""

    positive: Expr
    negative: Expr


class Factor:
    """Each instance's latest LDLᵀ of a symmetric matrix. The pivots have a fixed order, as in `SparseLDL`.

    Args:
        size: The number of rows.
        rows, cols: One triangle of a sparse pattern, in which repeats add up. By default it is dense.
        weak: A mask of the rows whose diagonal is zero or tiny.
    """

    def __init__(
        self,
        size: int,
        rows: ArrayLike | None = None,
        cols: ArrayLike | None = None,
        *,
        weak: ArrayLike | None = None,
    ) -> None:
        trace = current_trace("Factor")
        if (rows is None) != (cols is None):
            raise TypeError("give both rows and cols for a sparse matrix, or neither for a dense one")
        self._is_dense = rows is None
        if rows is None or cols is None:
            rows, cols = np.tril_indices(size)
        self._trace, self._pattern = trace, checked_pattern(rows, cols, size)
        self._number, self._held = len(trace.factors), Variable("factor", (0,))
        trace.factors.append(functools.partial(SparseLDL, *self._pattern, weak=weak))

    def factorise(self, values: Any, shift: Any = 0.0) -> Inertia:
        """Factorise the matrix plus the diagonal `shift`, which `solve` takes out again by refinement.

        `values` has one for each entry of the pattern, or is the dense matrix, whose lower triangle counts.
        """
        rows, cols, size = self._pattern
        matrix = shaped_expression(values, (size, size) if self._is_dense else rows.shape, "values")
        matrix = matrix[rows, cols] if self._is_dense else matrix
        diagonal = own_expression(shift, "shift")
        diagonal = shaped_expression(
            diagonal if diagonal.shape else diagonal.broadcast_to((size,)), (size,), "shift"
        )
        signs = Variable("signs", (2,), is_result=True)
        lower = functools.partial(Factorise, self._number)
        operation = Operation(
            lower, [matrix.node, diagonal.node], [signs], is_scattered=True, sets=self._held
        )
        return Inertia(*self._perform(operation)[0])

    def solve(self, rhs: Any, *, refine: int = 0, tol: float = 1e-14) -> tuple[Expr, Expr]:
        """x with A x = `rhs`, and its backward error, which at most `refine` steps bring towards `tol`."""
        check_refinement(refine, tol)
        b = shaped_expression(rhs, (self._pattern.size,), "rhs")
        results = [Variable("solution", b.shape, is_result=True), Variable("error", (), is_result=True)]
        lower = functools.partial(Solve, self._number, refine=int(refine), tol=float(tol))
        optional = None if refine else results[1]
        x, error = self._perform(Operation(lower, [b.node], results, uses=self._held, optional=optional))
        return x, error

    def _perform(self, operation: Operation) -> list[Expr]:
        if current_trace("A Factor") is not self._trace:
            raise RuntimeError("this Factor belongs to another Method; make each method its own")
        return self._trace.perform(operation)
