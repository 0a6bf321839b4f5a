"""What a device that launches CUDA kernels offers besides a `Device`'s methods. `cards` implements it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from batchnlp.kernels.cuda.adapter import Kernel
from batchnlp.kernels.runtime.device import Array, Device


class Launcher(Protocol):
    def __call__(
        self, grid: tuple[int, ...], block: tuple[int, ...], args: Sequence[Any], shared: int = 0
    ) -> None:
        """`args` is flat, with addresses for pointers. Each block gets `shared` bytes of shared memory."""


class CudaDevice(Device, Protocol):
    capability: tuple[int, int]

    def scratch(self, size: int, dtype: np.dtype) -> Array:
        """Room for launches on the current stream. It may be dropped as soon as the last one is queued."""

    def captured(self, launches: Callable[[], Any]) -> Callable[[], Any]:
        """What repeats these launches on the current stream, as one graph where the device has graphs."""

    def load(self, kernels: Iterable[Kernel]) -> None:
        """Have these ready for `kernel`. Together they compile on all cores."""

    def kernel(self, kernel: Kernel) -> Launcher:
        """The kernel, ready to launch on the caller's current stream."""
