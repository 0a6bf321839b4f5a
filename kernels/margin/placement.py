"""Which device an array lives on."""

from batchnlp.kernels.device import Array, HostDevice, open_device


def device_of(array: Array, name: str | None = None) -> HostDevice:
    """The device called `name`, or else the one that holds `array`."""
    if name is None and hasattr(array, "__cuda_array_interface__"):
        name = f"cuda:{open_device('cuda').xp.asarray(array).device.id}"
    return open_device("cpu" if name is None else name)
