"""`spmm`, and the graph layers that are made of it.

The dense updates are torch's, so that a training loop keeps to one BLAS and one pool of its threads.
"""

from typing import Any

import torch
from torch import Tensor

from batchnlp import kernels
from batchnlp.kernels.sparse.matrix import SparseMatrix
from batchnlp.kernels.sparse.shapes import check_layer
from batchnlp.torch.graphs import Planner
from batchnlp.torch.tensors import call_on_arrays, check_alike, check_tensor, current_stream


class _FixedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, S: SparseMatrix, X: Tensor) -> Tensor:
        ctx.matrix = S
        return call_on_arrays(kernels.spmm, S, X)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        with current_stream(grad):
            return None, _FixedProduct.apply(ctx.matrix.T, grad)


class _LearnedProduct(torch.autograd.Function):
    """S(values)·X, or its transpose's product. It and `_SampledProduct` are each other's derivatives."""

    @staticmethod
    def forward(ctx: Any, S: SparseMatrix, X: Tensor, values: Tensor, is_transposed: bool) -> Tensor:
        def multiply(array: Any, entries: Any) -> Any:
            matrix = S.with_values(entries)
            return kernels.spmm(matrix.T if is_transposed else matrix, array)

        ctx.matrix, ctx.is_transposed = S, is_transposed
        ctx.save_for_backward(X, values)
        return call_on_arrays(multiply, X, values)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (X, values), (_, needs_x, needs_values, _) = ctx.saved_tensors, ctx.needs_input_grad
        factors = (X, grad) if ctx.is_transposed else (grad, X)
        return (
            None,
            _LearnedProduct.apply(ctx.matrix, grad, values, not ctx.is_transposed) if needs_x else None,
            _SampledProduct.apply(ctx.matrix, *factors) if needs_values else None,
            None,
        )


class _SampledProduct(torch.autograd.Function):
    """A·Bᵀ at the stored entries of S."""

    @staticmethod
    def forward(ctx: Any, S: SparseMatrix, A: Tensor, B: Tensor) -> Tensor:
        ctx.matrix = S
        ctx.save_for_backward(A, B)
        return call_on_arrays(kernels.sddmm, S, A, B)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (A, B), (_, needs_a, needs_b) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            None,
            _LearnedProduct.apply(ctx.matrix, B, grad, False) if needs_a else None,
            _LearnedProduct.apply(ctx.matrix, A, grad, True) if needs_b else None,
        )


def _multiply(S: SparseMatrix, X: Tensor, values: Tensor | None) -> Tensor:
    if values is None:
        return _FixedProduct.apply(S, X)
    check_alike(X=X, values=values)
    return _LearnedProduct.apply(S, X, values, False)


@torch.compiler.disable
def spmm(S: Any, X: Tensor, values: Tensor | None = None) -> Tensor:
    """S·X, differentiable in X and in the values: those of a sparse tensor, or `values` in their place.

    `S` is a `SparseMatrix`, or else a SciPy or torch sparse matrix or an `edge_index`, which is planned at
    each call. `values` are in canonical CSR order.
    """
    check_tensor("X", X)
    matrix, learned = Planner()(S, X)
    return _multiply(matrix, X, learned if values is None else values)


class _GraphLayer(torch.nn.Module):
    """Aggregation over a graph, and an affine update with `weight` of (in_features, out_features)."""

    def __init__(self, planner: Planner, shape: tuple[int, int], bias: bool, **place: Any) -> None:
        super().__init__()
        self._planner = planner
        self.weight = torch.nn.Parameter(torch.empty(shape, **place))
        self.bias = torch.nn.Parameter(torch.empty(shape[1], **place)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.xavier_uniform_(self.weight)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    @torch.compiler.disable
    def _convolve(self, x: Tensor, graph: Any, own_share: Tensor | None) -> Tensor:
        check_alike(x=x, weight=self.weight)
        S, values = self._planner(graph, x)
        check_layer(S.shape, tuple(x.shape), tuple(self.weight.shape), own_share is not None)
        narrows = self.weight.shape[1] <= self.weight.shape[0]  # aggregate on the narrower side
        with torch.autocast(x.device.type, enabled=False):  # the sparse kernels have no half precision
            features = x @ self.weight if narrows else x
            result = _multiply(S, features, values)
            if own_share is not None:
                result = torch.addcmul(result, own_share, features)
            if not narrows:
                result = result @ self.weight
        return result if self.bias is None else result + self.bias

    def extra_repr(self) -> str:
        return f"{self.weight.shape[0]}, {self.weight.shape[1]}, bias={self.bias is not None}"


class GCNConv(_GraphLayer):
    """A·x·W + b. A matrix is used as given; an `edge_index` gets self-loops and symmetric normalisation."""

    def __init__(
        self, in_features: int, out_features: int, *, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        planner = Planner(normalises_edges=True)
        super().__init__(planner, (in_features, out_features), bias, device=device, dtype=dtype)

    def forward(self, x: Tensor, graph: Any) -> Tensor:
        return self._convolve(x, graph, None)


class GINConv(_GraphLayer):
    """((1 + eps)·x + A·x)·W + b, where each edge of an `edge_index` has weight 1."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        eps: float = 0.0,
        *,
        train_eps: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(Planner(), (in_features, out_features), bias, device=device, dtype=dtype)
        self.eps = torch.nn.Parameter(self.weight.new_tensor(eps), requires_grad=train_eps)

    def forward(self, x: Tensor, graph: Any) -> Tensor:
        return self._convolve(x, graph, 1 + self.eps)
