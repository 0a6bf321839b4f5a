"""`@` between expressions, NumPy arrays and SciPy sparse matrices."""

from typing import Any

import numpy as np

from batchnlp.graph import build
from batchnlp.modelling.blocks import newest
from batchnlp.modelling.expression import Expr, as_expr, real_array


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


def _sparse_times(matrix: Any, right: Expr) -> Expr:
    if right.ndim > 2:
        raise ValueError(f"a sparse matrix multiplies a vector or a matrix, got shape {right.shape}")
    entries = matrix.reshape(1, -1).tocsr(copy=True) if matrix.ndim == 1 else matrix.tocsr(copy=True)
    entries.data = real_array(entries.data, "a sparse matrix")
    entries.sum_duplicates()
    entries.eliminate_zeros()
    m, n = entries.shape[0], int(np.prod(right.shape[1:]))
    rows, columns = np.repeat(np.arange(m), np.diff(entries.indptr)), entries.indices.astype(np.int64)
    node = build.sparse_product(build.constant(entries.data), rows, columns, right.node, m, n)
    return Expr(node, matrix.shape[:-1] + right.shape[1:], right.block)
