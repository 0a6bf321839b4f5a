"""Graph convolutions on plain arrays. BLAS does the dense update, on whichever side costs less."""

from typing import Any

from batchnlp.kernels.runtime.device import Array
from batchnlp.kernels.sparse.matrix import SparseMatrix
from batchnlp.kernels.sparse.products import checked_matrix, delivered, multiply, operand
from batchnlp.kernels.sparse.shapes import check_layer

# Dense multiply-adds that take as long as a sparse one.
_SPARSE_COST = 8


def gcn(S: SparseMatrix, X: Any, W: Any) -> Array:
    """S·X·W, for X of shape (nodes, inputs) and W of shape (inputs, outputs)."""
    with checked_matrix(S).memory.scope():
        return delivered(S, _forward(S, *_operands(S, X, W, is_square=False), 0.0), X, W)


def gcn_backward(S: SparseMatrix, X: Any, W: Any, grad: Any) -> tuple[Array, Array]:
    """The gradients of Σ grad∘gcn(S, X, W) in X and W. That in S's values is `sddmm(S, grad, X @ W)`."""
    with checked_matrix(S).memory.scope():
        x, w = _operands(S, X, W, is_square=False)
        g = _gradient(S, grad, w)
        if _aggregates_first(S, w, products=2):
            dx, dw = multiply(S.T, S.memory.matmul(g, w.T)), S.memory.matmul(multiply(S, x).T, g)
        else:
            spread = multiply(S.T, g)
            dx, dw = S.memory.matmul(spread, w.T), S.memory.matmul(x.T, spread)
        return delivered(S, dx, X, W, grad), delivered(S, dw, X, W, grad)


def gin(S: SparseMatrix, X: Any, W: Any, eps: float = 0) -> Array:
    """((1 + eps)·X + S·X)·W. The sparse kernel adds a node's own features as it goes."""
    with checked_matrix(S).memory.scope():
        return delivered(S, _forward(S, *_operands(S, X, W, is_square=True), _shift(eps)), X, W)


def gin_backward(S: SparseMatrix, X: Any, W: Any, grad: Any, eps: float = 0) -> tuple[Array, Array, Array]:
    """The gradients of Σ grad∘gin(S, X, W, eps) in X, W and eps. That in S's values is as for `gcn`."""
    with checked_matrix(S).memory.scope():
        x, w = _operands(S, X, W, is_square=True)
        g, shift = _gradient(S, grad, w), _shift(eps)
        if _aggregates_first(S, w):
            pulled = S.memory.matmul(g, w.T)
            dx, dw = multiply(S.T, pulled, shift=shift), S.memory.matmul(multiply(S, x, shift=shift).T, g)
            deps = S.memory.xp.einsum("ij,ij->i", pulled, x).sum()
        else:
            spread = multiply(S.T, g, shift=shift)
            dx, dw = S.memory.matmul(spread, w.T), S.memory.matmul(x.T, spread)
            deps = (S.memory.matmul(x.T, g) * w).sum()
        dx, dw, deps = (delivered(S, result, X, W, grad) for result in (dx, dw, deps))
        return dx, dw, deps


def _forward(S: SparseMatrix, x: Array, w: Array, shift: float) -> Array:
    if _aggregates_first(S, w):
        return S.memory.matmul(multiply(S, x, shift=shift), w)
    return multiply(S, S.memory.matmul(x, w), shift=shift)


def _aggregates_first(S: SparseMatrix, w: Array, products: int = 1) -> bool:
    """Whether that many sparse products on the inputs' side cost less than one on the outputs'."""
    (targets, nodes), (inputs, outputs), sparse = S.shape, w.shape, _SPARSE_COST * S.nnz
    return products * (sparse * inputs + targets * w.size) < sparse * outputs + products * nodes * w.size


def _operands(S: SparseMatrix, X: Any, W: Any, is_square: bool) -> tuple[Array, Array]:
    x, w = operand(S, X, "X"), operand(S, W, "W")
    check_layer(S.shape, x.shape, w.shape, is_square)
    return x, w


def _gradient(S: SparseMatrix, grad: Any, w: Array) -> Array:
    g, shape = operand(S, grad, "grad"), (S.shape[0], w.shape[1])
    if g.shape != shape:
        raise ValueError(f"grad must have the layer's shape {shape}, got {g.shape}")
    return g


def _shift(eps: Any) -> float:
    try:
        return 1.0 + (eps.item() if hasattr(eps, "item") else eps)
    except (TypeError, ValueError):
        raise TypeError(f"eps must be a number, got {eps!r}") from None
