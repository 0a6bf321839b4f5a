"""Which device an array lives on, and in which precision to work on it."""

import numpy as np

from batchnlp.kernels.device import Array, HostDevice, open_device


def device_of(array: Array, name: str | None = None) -> HostDevice:
    """The device called `name`, or else the one that holds `array`."""
    if name is None and hasattr(array, "__cuda_array_interface__"):
        name = f"cuda:{open_device('cuda').xp.asarray(array).device.id}"
    return open_device("cpu" if name is None else name)


def precision_of(array: Array, *narrow: type) -> np.dtype:
    """The array's dtype if that is one of `narrow`, and otherwise float64."""
    with (device := device_of(array)).scope():
        dtype = device.xp.asarray(array).dtype if hasattr(array, "dtype") else None
    return np.dtype(dtype if dtype in narrow else np.float64)
