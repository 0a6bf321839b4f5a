"""Opening a device by its name, or by an array that it holds."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from batchnlp.kernels.cpu.device import HostDevice
from batchnlp.kernels.runtime.device import Array, Device


def open_device(name: str) -> Device:
    """The device "cpu", "cuda" (the current GPU) or "cuda:N"."""
    match = re.fullmatch(r"cpu|cuda(?::(\d+))?", str(name))
    if match is None:
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', got {name!r}")
    if match[0] == "cpu":
        return HostDevice()
    from batchnlp.kernels.cuda.cards import open_cuda

    return open_cuda(None if match[1] is None else int(match[1]))


def device_of(array: Array, name: str | None = None) -> Device:
    """The device called `name`, or else the one that holds `array`."""
    if name is None and hasattr(array, "__cuda_array_interface__"):
        name = f"cuda:{open_device('cuda').card_of(array)}"
    return open_device("cpu" if name is None else name)


def home_of(values: Iterable[Any], device: Device) -> Device:
    """Where a call on `device` keeps its arrays: there if any of the values is, and else on the host."""
    return device if not device.has_own_memory or any(map(device.is_resident, values)) else open_device("cpu")


def precision_of(array: Array, *narrow: type) -> np.dtype:
    """The array's dtype if that is one of `narrow`, and otherwise float64."""
    with (device := device_of(array)).scope():
        dtype = device.view(array).dtype if hasattr(array, "dtype") else None
    return np.dtype(dtype if dtype in narrow else np.float64)
