"""Checks of arguments that the adapters, the solver and `check_derivatives` share."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.kernels.runtime.masks import unmasked


def one_instance(values: ArrayLike | None, default: np.ndarray, name: str) -> NDArray[np.float64]:
    """A float64 copy on the host of `values`, a vector or one column, or else of their `default`."""
    given: Any = default if values is None else unmasked(values, name)
    array = np.array(given.get() if hasattr(given, "__cuda_array_interface__") else given, np.float64)
    if array.shape not in (default.shape, (*default.shape, 1)):
        raise ValueError(f"{name} must be one instance, of shape {default.shape}, got {array.shape}")
    return array.ravel()


def require_float64(bm: BatchModel, solver: str) -> None:
    if bm.dtype != np.float64:
        raise ValueError(
            f"{solver} works in float64, but the BatchModel is {bm.dtype}; build one with the default dtype"
        )
