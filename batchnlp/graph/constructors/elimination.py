"""Gaussian elimination with partial pivoting, written out in elementwise operators.

Each entry of the matrix is a node with one element for each matrix of the stack, and rows are exchanged by
`where`, so that every instance has pivots of its own. Only the step of a scan is differentiated in this form.
"""

import functools

import numpy as np

from batchnlp.graph.constructors.arrays import filled, gather
from batchnlp.graph.constructors.elementwise import apply
from batchnlp.graph.nodes import Node, number_of

# A larger trailing matrix is stored after each step: it has more entries than one loop stores.
_LARGEST_FUSED = 8


class Elimination:
    """The factors of A, as LAPACK's `gbtrf` leaves them: later exchanges do not move the multipliers.

    Attributes:
        entries: U, and below its diagonal the multipliers. A zero by structure is the number 0.
        pivots: The row that step k exchanged with row k.
        candidates: The rows other than k that it may be.
    """

    def __init__(self, entries: list[list[Node]]) -> None:
        self.entries, self.n, self.count = entries, len(entries), entries[0][0].size
        self.pivots: list[Node] = []
        self.candidates: list[list[int]] = []
        for k in range(self.n):
            self._choose_pivot(k)
            self._eliminate(k)

    def determinant(self) -> Node:
        diagonal = [self.entries[k][k] for k in range(self.n)]
        return functools.reduce(functools.partial(apply, "mul"), diagonal, self._sign())

    def solve(self, right: list[Node]) -> list[Node]:
        """The rows of A⁻¹·B from those of B. Each holds that row of all the stack's matrices."""
        rows = self._forward(right)
        for k in reversed(range(self.n)):
            rows[k] = apply("div", rows[k], self._spread(self.entries[k][k], rows))
            for i in range(k):
                rows[i] = _less_product(rows[i], self._spread(self.entries[i][k], rows), rows[k])
        return rows

    def times_adjugate(self, right: list[Node]) -> list[Node]:
        """The same for det(A)·A⁻¹·B. It divides by no pivot, so A may be singular."""
        rows = self._forward(right)
        diagonal = [self._spread(self.entries[k][k], rows) for k in range(self.n)]
        for k in reversed(range(self.n)):
            for i in range(k):
                scaled = apply("mul", diagonal[k], rows[i])
                rows[i] = _less_product(scaled, self._spread(self.entries[i][k], rows), rows[k])
        scale = self._spread(self._sign(), rows)
        for k in range(self.n):
            rows[k], scale = apply("mul", scale, rows[k]), apply("mul", scale, diagonal[k])
        return rows

    def _choose_pivot(self, k: int) -> None:
        candidates = [i for i in range(k + 1, self.n) if number_of(self.entries[i][k]) != 0]
        pivot: Node = filled(k, self.count)
        largest = apply("abs", self.entries[k][k])
        for i in candidates:
            magnitude = apply("abs", self.entries[i][k])
            is_larger = apply("lt", largest, magnitude)
            pivot, largest = (
                apply("where", is_larger, i, pivot),
                apply("where", is_larger, magnitude, largest),
            )
        self.pivots.append(pivot)
        self.candidates.append(candidates)

    def _eliminate(self, k: int) -> None:
        a, is_pivot = self.entries, self._is_pivot(k, self.pivots[k])
        for j in range(k, self.n):
            for row, entry in zip(a, _exchanged([row[j] for row in a], k, is_pivot), strict=True):
                row[j] = entry
        # Under a zero pivot all is zero already, and the determinant must not become NaN. Its slope must.
        reciprocal = apply("div", 1, a[k][k])
        reciprocal = apply("with_slope", apply("where", apply("eq", a[k][k], 0), 0, reciprocal), reciprocal)
        for i in self.candidates[k]:
            a[i][k] = apply("mul", a[i][k], reciprocal)
            for j in range(k + 1, self.n):
                a[i][j] = _less_product(a[i][j], a[i][k], a[k][j])
                if self.n - k > _LARGEST_FUSED:
                    a[i][j] = apply("stored", a[i][j])

    def _forward(self, right: list[Node]) -> list[Node]:
        """The exchanges and eliminations, on the rows of B."""
        rows = right
        for k in range(self.n):
            rows = _exchanged(rows, k, self._is_pivot(k, self._spread(self.pivots[k], rows)))
            for i in self.candidates[k]:
                rows[i] = _less_product(rows[i], self._spread(self.entries[i][k], rows), rows[k])
        return rows

    def _is_pivot(self, k: int, pivot: Node) -> dict[int, Node]:
        return {i: apply("eq", pivot, i) for i in self.candidates[k]}

    def _sign(self) -> Node:
        sign: Node = filled(1, self.count)
        for k, pivot in enumerate(self.pivots):
            sign = apply("where", apply("eq", pivot, k), sign, apply("neg", sign))
        return sign

    def _spread(self, entry: Node, rows: list[Node]) -> Node:
        """`entry` again for each column of B."""
        return gather(entry, np.arange(self.count).repeat(rows[0].size // self.count))


def _exchanged(column: list[Node], k: int, is_pivot: dict[int, Node]) -> list[Node]:
    """`column` with its entries k and i exchanged where `is_pivot[i]`."""
    result = list(column)
    for i, condition in is_pivot.items():
        result[k] = apply("where", condition, column[i], result[k])
        result[i] = apply("where", condition, column[k], column[i])
    return result


def _less_product(a: Node, b: Node, c: Node) -> Node:
    """a − b·c."""
    return a if 0 in (number_of(b), number_of(c)) else apply("sub", a, apply("mul", b, c))
