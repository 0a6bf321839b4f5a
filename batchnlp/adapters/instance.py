"""Checks that the adapters share."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from batchnlp.evaluation.batch_model import BatchModel


def one_instance(values: ArrayLike | None, default: np.ndarray, name: str) -> NDArray[np.float64]:
    """A float64 copy of `values` or of their `default`, which they must match in shape."""
    array = np.array(default if values is None else values, np.float64)
    if array.shape != default.shape:
        raise ValueError(f"{name} must be one instance, of shape {default.shape}, got {array.shape}")
    return array


def require_float64(bm: BatchModel, solver: str) -> None:
    if bm.dtype != np.float64:
        raise ValueError(
            f"{solver} works in float64, but the BatchModel is {bm.dtype}; build one with the default dtype"
        )
