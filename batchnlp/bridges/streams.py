"""Running on a framework's CUDA stream, so that neither side has to wait for the card."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from batchnlp.kernels.device import open_device


class _Foreign(NamedTuple):
    """A stream's handle in the CUDA stream protocol."""

    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


@contextlib.contextmanager
def on_stream(name: str, handle: int) -> Iterator[None]:
    """Make the device `name` and its stream `handle` CuPy's current ones, on which all kernels launch."""
    device = open_device(name)
    with device.scope(), device.xp.cuda.Stream.from_external(_Foreign(handle)):
        yield
