"""Running on a framework's CUDA stream, so that neither side has to wait for the card."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from batchnlp.kernels.devices import open_device

_REMEMBERED_STREAMS = 256


class _Foreign(NamedTuple):
    """A stream's handle in the CUDA stream protocol."""

    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


@contextlib.contextmanager
def on_stream(name: str, handle: int) -> Iterator[None]:
    """Make the device "cuda:N" and its stream `handle` CuPy's current ones, on which all kernels launch."""
    card, stream = _contexts(name, handle)
    with card, stream:
        yield


@functools.lru_cache(_REMEMBERED_STREAMS)
def _contexts(name: str, handle: int) -> tuple[Any, Any]:
    """Both only name what they stand for, so threads may share them and they may outlive the stream."""
    device = open_device(name)
    return device.scope(), device.xp.cuda.Stream.from_external(_Foreign(handle))
