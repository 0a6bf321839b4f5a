"""Sparse ReLU and its backward pass, on COO and CSR matrices of SciPy or CuPy, or on their bare values."""

from typing import Any

import numpy as np

from batchnlp.kernels.devices import device_of, precision_of
from batchnlp.kernels.relu.gate import apply_gate
from batchnlp.kernels.runtime.device import Array, Device

_INDEX_ARRAYS = {"coo": ("row", "col"), "csr": ("indptr", "indices")}


def sparse_relu(matrix: Any, *, device: str | None = None) -> Any:
    """max(value, 0) for each stored value. The pattern stays, zeros included; repeats are summed first."""
    with (place := device_of(_values(matrix), device)).scope():
        matrix = _without_repeats(matrix, "matrix")
        return _gate(place, matrix, _values(matrix))


def sparse_relu_backward(matrix: Any, grad: Any, *, device: str | None = None) -> Any:
    """`grad` where `matrix` is positive, and zero elsewhere.

    `grad` has the pattern of `sparse_relu(matrix)`, in the same order, or is just the values on it.
    """
    with (place := device_of(_values(matrix), device)).scope():
        matrix = _without_repeats(matrix, "matrix")
        if _is_sparse(grad) and not _same_pattern(matrix, grad):
            grad = _without_repeats(grad, "grad")
            if not _same_pattern(matrix, grad):
                raise ValueError(
                    "grad has another pattern than the matrix: it needs the same format and shape, "
                    "and the same entries in the same order"
                )
        return _gate(place, matrix, _values(grad))


def _is_sparse(matrix: Any) -> bool:
    return hasattr(matrix, "tocsr")


def _values(matrix: Any) -> Array:
    return matrix.data if _is_sparse(matrix) else matrix


def _without_repeats(matrix: Any, what: str) -> Any:
    if not _is_sparse(matrix):
        return matrix
    if matrix.format not in _INDEX_ARRAYS or matrix.ndim != 2:
        raise TypeError(
            f"{what} must be a 2-D COO or CSR matrix, got {matrix.ndim}-D {matrix.format.upper()}"
        )
    if matrix.has_canonical_format:
        return matrix
    merged = matrix.copy()
    merged.sum_duplicates()
    return merged if merged.nnz < matrix.nnz else matrix


def _same_pattern(matrix: Any, other: Any) -> bool:
    if not _is_sparse(matrix):
        return False
    if (matrix.format, matrix.shape, matrix.nnz) != (other.format, other.shape, other.nnz):
        return False
    return all((getattr(matrix, name) == getattr(other, name)).all() for name in _INDEX_ARRAYS[matrix.format])


def _gate(device: Device, matrix: Any, values: Array) -> Any:
    given = _values(matrix)
    dtype = precision_of(given, np.float16, np.float32)
    gates = device.adopt(given, dtype, "matrix", is_contiguous=True)
    values = gates if values is given else device.adopt(values, dtype, "grad", is_contiguous=True)
    if values.shape != gates.shape:
        raise ValueError(
            f"grad must have one value per stored entry, {gates.shape}, got shape {values.shape}"
        )
    result = apply_gate(device, gates, values)
    result = result if device.is_resident(given) else device.to_host(result)
    if not _is_sparse(matrix):
        return result
    twin = matrix.copy()  # with its own indices, which eliminate_zeros() would rewrite
    twin.data = result
    return twin
