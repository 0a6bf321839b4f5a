"""Sparse products and graph convolutions as terms of a model."""

from typing import Any

from batchnlp.kernels.sparse.shapes import check_layer
from batchnlp.modelling.expression import Expr, as_expr
from batchnlp.modelling.products import matmul, sparse_times


def spmm(A: Any, X: Any, values: Any = None) -> Expr:
    """The sparse matrix `A` times the vector or matrix `X`.

    `values`, which may hold variables and parameters, replaces A's own. It follows A's canonical CSR
    order: sorted by row and then column, with repeats summed and stored zeros kept.
    """
    return sparse_times(A, as_expr(X, "X"), values)


def gcn(A: Any, X: Any, W: Any) -> Expr:
    """A·X·W for a graph's matrix `A[target, source]`, which is used as given."""
    A, X, W = _operands(A, X, W, is_square=False)
    return matmul(Expr, A, X) @ W if _aggregates_first(X, W) else matmul(Expr, A, X @ W)


def gin(A: Any, X: Any, W: Any, eps: Any = 0) -> Expr:
    """((1 + eps)·X + A·X)·W; `eps` is a number or a scalar expression."""
    A, X, W = _operands(A, X, W, is_square=True)
    eps = as_expr(eps, "eps")
    if eps.size != 1:
        raise ValueError(f"eps must be a scalar, got shape {eps.shape}")

    def aggregate(features: Expr) -> Expr:
        return (1 + eps.reshape(())) * features + matmul(Expr, A, features)

    return aggregate(X) @ W if _aggregates_first(X, W) else aggregate(X @ W)


def _operands(A: Any, X: Any, W: Any, is_square: bool) -> tuple[Any, Expr, Expr]:
    A, X, W = A if hasattr(A, "tocsr") else as_expr(A, "A"), as_expr(X, "X"), as_expr(W, "W")
    check_layer(A.shape, X.shape, W.shape, is_square)
    return A, X, W


def _aggregates_first(X: Expr, W: Expr) -> bool:
    """Constant features are aggregated once, as the model is built; otherwise the narrower side is."""
    return not X.node.reads or W.shape[0] <= W.shape[1]
