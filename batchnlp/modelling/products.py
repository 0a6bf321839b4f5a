"""`@` between expressions, NumPy arrays and SciPy sparse matrices."""

from typing import Any

import numpy as np

from batchnlp.graph import build
from batchnlp.kernels.sparse.adjacency import canonical_csr, entry_rows
from batchnlp.modelling.blocks import newest
from batchnlp.modelling.expression import Expr, as_expr


def matmul(left: Any, right: Any) -> Expr:
    """The matrix product, with NumPy's rules for vectors and for stacks of matrices."""
    if not hasattr(left, "tocsr"):
        left = as_expr(left, "the left side of @")
    if not hasattr(right, "tocsr"):
        right = as_expr(right, "the right side of @")
    if not left.ndim or not right.ndim or left.shape[-1] != right.shape[-min(right.ndim, 2)]:
        raise ValueError(f"the shapes {left.shape} and {right.shape} do not fit a matrix product")
    if not isinstance(left, Expr):
        return _sparse_times(left, right)
    if not isinstance(right, Expr):
        return _sparse_times(right.T, left.reshape(-1, left.shape[-1]).T).T.reshape(
            left.shape[:-1] + right.shape[1:]
        )
    if right.ndim > 2:
        stacked = (left[..., None] * right[..., None, :, :]).sum(-2)
        return stacked if left.ndim > 1 else stacked[..., 0, :]
    m, k, n = int(np.prod(left.shape[:-1])), left.shape[-1], int(np.prod(right.shape[1:]))
    node = build.product(left.node, right.node, m, k, n)
    return Expr(node, left.shape[:-1] + right.shape[1:], newest(left.block, right.block))


def spmm(A: Any, X: Any, values: Any = None) -> Expr:
    """The sparse matrix `A` times the vector or matrix `X`.

    `values`, which may hold variables and parameters, replaces A's own. It follows A's canonical CSR
    order: sorted by row and then column, with repeats summed and stored zeros kept.
    """
    csr, X = canonical_csr(A), as_expr(X, "X")
    if X.ndim not in (1, 2) or X.shape[0] != csr.shape[1]:
        raise ValueError(
            f"a sparse matrix of shape {csr.shape} multiplies a vector or a matrix of {csr.shape[1]} rows, "
            f"got shape {X.shape}"
        )
    if values is None:
        csr.eliminate_zeros()
    values = as_expr(csr.data if values is None else values, "values")
    if values.shape != (csr.nnz,):
        raise ValueError(f"values must have shape ({csr.nnz},), one for each entry of A, got {values.shape}")
    m, n = csr.shape[0], int(np.prod(X.shape[1:]))
    node = build.sparse_product(values.node, entry_rows(csr), csr.indices.astype(np.int64), X.node, m, n)
    return Expr(node, (m, *X.shape[1:]), newest(values.block, X.block))


def _sparse_times(matrix: Any, right: Expr) -> Expr:
    product = spmm(matrix.reshape(1, -1) if matrix.ndim == 1 else matrix, right)
    return product.reshape(matrix.shape[:-1] + right.shape[1:])
