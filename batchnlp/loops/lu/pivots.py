"""The order of an LU's pivots, and the entries that its factors then have."""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching, structural_rank
from scipy.sparse.linalg import splu

from batchnlp.kernels.ldl.ordering import inverse
from batchnlp.kernels.ldl.pattern import Pattern

_LEAST_PIVOT = 1e-3  # relative to its column; a smaller one gives way to another row


class SingularError(ValueError):
    """A matrix has no LU."""


class Triangles(NamedTuple):
    """A[row_order][:, column_order] = L·D·U, with unit diagonals in L and U.

    The entries (`rows`, `columns`) of all three are sorted, and count in the order of the pivots. They hold
    −L, D⁻¹ and −U, with a 1 after the last, so that a substitution is only sums of products.
    """

    row_order: np.ndarray
    column_order: np.ndarray
    rows: np.ndarray
    columns: np.ndarray

    @property
    def size(self) -> int:
        return len(self.row_order)

    def places(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.rows * self.size + self.columns, rows * self.size + columns)

    def places_of(self, pattern: Pattern) -> np.ndarray:
        """Of entries that count as the matrix does."""
        return self.places(inverse(self.row_order)[pattern.rows], inverse(self.column_order)[pattern.cols])


def factorise_typical(pattern: Pattern, values: np.ndarray) -> tuple[Triangles, np.ndarray]:
    """The factors of one matrix by SuperLU, after a matching has put large entries on the diagonal."""
    shape = pattern.size, pattern.size
    matrix = scipy.sparse.csr_array((values, (pattern.rows, pattern.cols)), shape)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    matrix.eliminate_zeros()
    if not np.isfinite(matrix.data).all() or structural_rank(matrix) < pattern.size:
        raise SingularError("the matrix is singular, or not finite")
    costs = matrix.copy()  # the largest product of pivots, which no choice of units changes
    costs.data = np.round(4 * (np.log(abs(matrix.data).max()) - np.log(abs(matrix.data)))) + 1
    matched = inverse(min_weight_full_bipartite_matching(costs)[1])
    unit = matrix[matched].diagonal()
    try:
        lu = splu(
            (scipy.sparse.diags(1 / unit) @ matrix[matched]).tocsc(),
            "MMD_AT_PLUS_A",
            _LEAST_PIVOT,
            options={"SymmetricMode": True, "Equil": False},
        )
    except RuntimeError:
        raise SingularError("the matrix is singular") from None
    order, pivots = inverse(lu.perm_r), lu.U.diagonal()
    unit, diagonal = unit[order], scipy.sparse.diags
    lower = diagonal(unit) @ scipy.sparse.tril(lu.L, -1) @ diagonal(1 / unit)
    upper = diagonal(1 / pivots) @ scipy.sparse.triu(lu.U, 1)
    stored = (diagonal(1 / (unit * pivots)) - lower - upper).tocsr().sorted_indices().tocoo()
    rows, columns = stored.row.astype(np.int64), stored.col.astype(np.int64)
    return Triangles(matched[order], inverse(lu.perm_c), rows, columns), np.append(stored.data, 1.0)


def with_fill(pattern: Pattern, typical: Triangles, most_products: int) -> Triangles:
    """The entries for any values. The typical matrix lacks those that happen to be zero in it."""
    n = pattern.size
    in_row: list[set[int]] = [{k} for k in range(n)]
    in_column: list[set[int]] = [{k} for k in range(n)]
    rows, columns = inverse(typical.row_order)[pattern.rows], inverse(typical.column_order)[pattern.cols]
    for i, j in zip(rows.tolist(), columns.tolist(), strict=True):
        in_row[i].add(j)
        in_column[j].add(i)
    products = 0
    for k in range(n):
        right, below = {j for j in in_row[k] if j > k}, {i for i in in_column[k] if i > k}
        if (products := products + len(right) * len(below)) > most_products:
            raise ValueError(f"its LU takes more than {most_products:,} products")
        for i in below:
            in_row[i] |= right
        for j in right:
            in_column[j] |= below
    return typical._replace(
        rows=np.repeat(np.arange(n), [len(row) for row in in_row]),
        columns=np.concatenate([sorted(row) for row in in_row]),
    )
