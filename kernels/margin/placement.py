"""The former home of `device_of`."""

from batchnlp.kernels.device import device_of

__all__ = ["device_of"]
