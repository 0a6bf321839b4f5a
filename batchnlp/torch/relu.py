"""`sparse_relu`: ReLU on the stored values of a sparse tensor."""

from typing import Any

import torch
from torch import Tensor

from batchnlp import kernels
from batchnlp.torch.tensors import call_on_arrays, refuse_graph_of_sparse_gradient

_LAYOUTS = (torch.sparse_coo, torch.sparse_csr, torch.strided)
_DTYPES = (torch.float64, torch.float32, torch.float16)


def _values(matrix: Tensor) -> Tensor:
    return matrix if matrix.layout == torch.strided else matrix.values()


def _pattern(matrix: Tensor) -> list[Tensor]:
    return [matrix.indices()] if matrix.is_sparse else [matrix.crow_indices(), matrix.col_indices()]


def _with_values(matrix: Tensor, values: Tensor) -> Tensor:
    if matrix.layout == torch.strided:
        return values
    arguments = (*_pattern(matrix), values, matrix.shape)
    if matrix.is_sparse:
        return torch.sparse_coo_tensor(*arguments, is_coalesced=True, check_invariants=False)
    return torch.sparse_csr_tensor(*arguments, check_invariants=False)


def _values_on(matrix: Tensor, grad: Tensor) -> Tensor:
    """`grad` at the stored entries of `matrix`; autograd may hand it over in any layout and pattern."""
    if matrix.layout == torch.strided:
        return grad.to_dense()
    if grad.layout != torch.strided:
        grad = grad.coalesce() if grad.is_sparse else grad
        if grad.layout == matrix.layout and all(map(torch.equal, _pattern(grad), _pattern(matrix))):
            return grad.values()
        grad = grad.to_sparse_coo()
    return grad.sparse_mask(matrix.to_sparse_coo()).coalesce().values()


class _SparseRelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Tensor) -> Tensor:
        ctx.save_for_backward(matrix)
        return _with_values(matrix, call_on_arrays(kernels.sparse_relu, _values(matrix)))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (matrix,) = ctx.saved_tensors
        if matrix.layout != torch.strided:
            refuse_graph_of_sparse_gradient()
        return _with_values(matrix, _Gate.apply(_values(matrix), _values_on(matrix, grad)))


class _Gate(torch.autograd.Function):
    """`grad` where `values` are positive. It is its own derivative in `grad`, and constant in `values`."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, grad: Tensor) -> Tensor:
        ctx.save_for_backward(values)
        return call_on_arrays(kernels.sparse_relu_backward, values, grad)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, _Gate.apply(*ctx.saved_tensors, grad)


@torch.compiler.disable
def sparse_relu(matrix: Tensor) -> Tensor:
    """max(value, 0) for each stored value of a COO or CSR tensor, or of bare values. The pattern stays."""
    if not isinstance(matrix, Tensor) or matrix.layout not in _LAYOUTS or matrix.dtype not in _DTYPES:
        got = f"{matrix.layout} of {matrix.dtype}" if isinstance(matrix, Tensor) else type(matrix).__name__
        raise TypeError(
            f"matrix must be a COO, CSR or dense tensor of float64, float32 or float16, got {got}"
        )
    return _SparseRelu.apply(matrix.coalesce() if matrix.is_sparse else matrix)
