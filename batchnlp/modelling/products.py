"""`@` between expressions, NumPy arrays and SciPy sparse matrices."""

from typing import Any

import numpy as np

from batchnlp.graph import build
from batchnlp.kernels.sparse.adjacency import canonical_csr, entry_rows
from batchnlp.modelling.blocks import newest
from batchnlp.modelling.symbolic import S


def matmul(cls: type[S], left: Any, right: Any) -> S:
    """The matrix product, with NumPy's rules for vectors and for stacks of matrices, as a `cls`."""
    if not hasattr(left, "tocsr"):
        left = cls.lift(left, "the left side of @")
    if not hasattr(right, "tocsr"):
        right = cls.lift(right, "the right side of @")
    if not left.ndim or not right.ndim or left.shape[-1] != right.shape[-min(right.ndim, 2)]:
        raise ValueError(f"the shapes {left.shape} and {right.shape} do not fit a matrix product")
    if hasattr(left, "tocsr"):
        return _sparse_matmul(left, right)
    if hasattr(right, "tocsr"):
        return _sparse_matmul(right.T, left.reshape(-1, left.shape[-1]).T).T.reshape(
            left.shape[:-1] + right.shape[1:]
        )
    if right.ndim > 2:
        stacked = (left[..., None] * right[..., None, :, :]).sum(-2)
        return stacked if left.ndim > 1 else stacked[..., 0, :]
    m, k, n = int(np.prod(left.shape[:-1])), left.shape[-1], int(np.prod(right.shape[1:]))
    node = build.product(left.node, right.node, m, k, n)
    return cls.of(node, left.shape[:-1] + right.shape[1:], newest(left.block, right.block))


def sparse_times(A: Any, X: S, values: Any = None) -> S:
    """See `spmm`."""
    csr = canonical_csr(A)
    if X.ndim not in (1, 2) or X.shape[0] != csr.shape[1]:
        raise ValueError(
            f"a sparse matrix of shape {csr.shape} multiplies a vector or a matrix of {csr.shape[1]} rows, "
            f"got shape {X.shape}"
        )
    if values is None:
        csr.eliminate_zeros()
    values = X.lift(csr.data if values is None else values, "values")
    if values.shape != (csr.nnz,):
        raise ValueError(f"values must have shape ({csr.nnz},), one for each entry of A, got {values.shape}")
    m, n = csr.shape[0], int(np.prod(X.shape[1:]))
    node = build.sparse_product(values.node, entry_rows(csr), csr.indices.astype(np.int64), X.node, m, n)
    return X.of(node, (m, *X.shape[1:]), newest(values.block, X.block))


def _sparse_matmul(matrix: Any, right: S) -> S:
    product = sparse_times(matrix.reshape(1, -1) if matrix.ndim == 1 else matrix, right)
    return product.reshape(matrix.shape[:-1] + right.shape[1:])
