"""Checks of arguments that the adapters, the solver and `check_derivatives` share."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.kernels.runtime.masks import unmasked

Vector: TypeAlias = ArrayLike | Mapping[str, ArrayLike]


def one_point(
    bm: BatchModel, x: Vector | None, theta: Vector | None, x_name: str = "x"
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """x and θ of one instance. What they leave out is the default θ, and the model's start for that θ."""
    theta = one_instance(bm, "theta", theta, bm.theta, "theta")
    return one_instance(bm, "x", x, bm.start_at(theta) if bm.start_varies else bm.start, x_name), theta


def one_instance(
    bm: BatchModel, kind: str, values: Vector | None, default: np.ndarray, name: str
) -> NDArray[np.float64]:
    """A float64 copy on the host of a vector, one column or a dict of blocks, or else of the `default`."""
    if isinstance(values, Mapping):
        values = bm.stacker(kind, default)(values, name)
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
