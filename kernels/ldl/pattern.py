"""The checked pattern of a symmetric matrix, and checks of the arrays that go with it."""

import numbers
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from batchnlp.kernels.runtime.device import Array, Device
from batchnlp.kernels.runtime.masks import unmasked

REAL = np.dtype(np.float64)
MOST_INDICES = 2**31 - 1  # tables hold 32-bit integers


class Pattern(NamedTuple):
    """An entry stands for itself and its mirror image, and repeated entries add up."""

    rows: np.ndarray
    cols: np.ndarray
    size: int


def checked_pattern(rows: ArrayLike, cols: ArrayLike, size: int) -> Pattern:
    if not isinstance(size, numbers.Integral) or not 0 <= int(size) <= MOST_INDICES:
        raise ValueError(f"size must be an integer from 0 to {MOST_INDICES}, got {size!r}")
    pattern = Pattern(_indices(rows, size, "rows"), _indices(cols, size, "cols"), int(size))
    if len(pattern.rows) != len(pattern.cols):
        raise ValueError(f"rows has {len(pattern.rows)} entries, but cols has {len(pattern.cols)}")
    return pattern


def _indices(given: ArrayLike, size: int, what: str) -> np.ndarray:
    indices = np.asarray(unmasked(given, what))
    if indices.size and indices.dtype.kind not in "iu":
        raise TypeError(f"{what} must hold integers, got values of type {indices.dtype}")
    if indices.ndim != 1:
        raise ValueError(f"{what} must have one axis, got shape {indices.shape}")
    outside = indices[(indices < 0) | (indices >= size)]
    if len(outside):
        raise IndexError(f"{what} holds {outside[0]}, which is outside a matrix of size {size}")
    return indices.astype(np.int64)


def checked_columns(device: Device, given: Any, rows: int, batch: int | None, what: str) -> Array:
    """`given` on the device, as `(rows,)` or `(rows, batch)`; with `batch=None`, any number of columns."""
    array = device.adopt(given, REAL, what)
    if array.shape not in ((rows,), (rows, batch)) and (batch is not None or array.shape[:-1] != (rows,)):
        columns = "B" if batch is None else batch
        raise ValueError(f"{what} must have shape ({rows}, {columns}) or ({rows},), got {array.shape}")
    return array


def check_refinement(refine: int, tol: float) -> None:
    if not isinstance(refine, numbers.Integral) or refine < 0:
        raise ValueError(f"refine must be a number of steps, 0 or more, got {refine!r}")
    if not tol >= 0:
        raise ValueError(f"tol must be 0 or more, got {tol!r}")
