"""`spmm` and `sddmm` on plain arrays."""

from typing import Any

import numpy as np

from batchnlp.kernels.runtime.device import Array
from batchnlp.kernels.sparse.matrix import SparseMatrix


def spmm(S: SparseMatrix, X: Any, out: Array | None = None) -> Array:
    """S·X for a matrix or a vector `X`. The gradient in `X` is `spmm(S.T, grad)`."""
    with checked_matrix(S).memory.scope():
        x = _rows(S, X, "X", S.shape[1])
        if out is None:
            return delivered(S, multiply(S, x), X)
        _check_out(S, out, (S.shape[0], *x.shape[1:]))
        is_here = not S.memory.has_own_memory or S.memory.is_resident(out)
        if is_here and _is_plain(out) and not S.memory.xp.may_share_memory(x, out):
            return multiply(S, x, out)
        with S.memory.temporaries():
            out[...] = delivered(S, multiply(S, x), out)
        return out


def sddmm(S: SparseMatrix, G: Any, X: Any) -> Array:
    """G·Xᵀ at the entries of `S`, in canonical CSR order: the gradient of Σ G∘(S·X) in S's values."""
    with checked_matrix(S).memory.scope():
        g, x = _rows(S, G, "G", S.shape[0]), _rows(S, X, "X", S.shape[1])
        if g.shape[1:] != x.shape[1:]:
            raise ValueError(f"G and X must have the same width, got shapes {g.shape} and {x.shape}")
        result, address = S.memory.empty((S.nnz,), S.dtype), S.memory.address
        if S.nnz and x.size:
            S.products.sample(address(g), address(x), address(result), x.size // len(x))
        else:
            result.fill(0)
        return delivered(S, result, G, X)


def multiply(S: SparseMatrix, x: Array, out: Array | None = None, shift: float = 0.0) -> Array:
    """(S + shift·I)·x, unchecked: the arrays are contiguous, apart, and of S's device and dtype."""
    if out is None:
        out = S.memory.empty((S.shape[0], *x.shape[1:]), S.dtype)
    if out.size:
        address = S.memory.address
        S.products.multiply(S.addresses, address(x), address(out), out.size // S.shape[0], shift)
    return out


def checked_matrix(S: Any) -> SparseMatrix:
    if not isinstance(S, SparseMatrix):
        raise TypeError(f"S must be a SparseMatrix, got {type(S).__name__}; build one with SparseMatrix(A)")
    return S


def operand(S: SparseMatrix, value: Any, what: str) -> Array:
    """`value` as a contiguous array of S's device and dtype."""
    return S.memory.adopt(value, S.dtype, what, is_contiguous=True)


def delivered(S: SparseMatrix, result: Array, *inputs: Any) -> Array:
    """`result` on the card if one of `inputs` is there, and else on the host."""
    return result if any(map(S.memory.is_resident, inputs)) else S.memory.to_host(result)


def _is_plain(array: Array) -> bool:
    flags = array.flags
    return flags.c_contiguous and getattr(flags, "aligned", True)


def _rows(S: SparseMatrix, value: Any, what: str, rows: int) -> Array:
    array = operand(S, value, what)
    if array.ndim not in (1, 2) or array.shape[0] != rows:
        raise ValueError(
            f"{what} must have shape ({rows}, width) or ({rows},) for S of shape {S.shape}, got {array.shape}"
        )
    return array


def _check_out(S: SparseMatrix, out: Any, shape: tuple[int, ...]) -> None:
    is_array = isinstance(out, (np.ndarray, S.memory.xp.ndarray))
    if not is_array or out.dtype != S.dtype:
        got = out.dtype if is_array else type(out).__name__
        raise TypeError(f"out must be an array of {S.dtype}, got {got}")
    if out.shape != shape:
        raise ValueError(f"out must have shape {shape}, got {out.shape}")
    if not isinstance(out, np.ndarray):
        S.memory.adopt(out, S.dtype, "out")  # it must be on the same card
    elif not out.flags.writeable:
        raise ValueError("out is read-only")
