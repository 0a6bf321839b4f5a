"""New host arrays: aligned to cache lines, and if large, made of memory that a dropped one left behind."""

import collections
import contextlib
import ctypes
import math
import weakref
from types import SimpleNamespace

import numpy as np

from batchnlp.kernels.runtime.resources import memory_share, usable_memory

CACHE_LINE = 64

_SMALL_BYTES = 16 << 10
RECYCLED_BYTES = 1 << 20  # from here the allocator returns memory to the system, to be faulted in again
_MOST_SPARE_BYTES = 1 << 30
_MOST_SPARES = 8
_ALWAYS_FITTING_BYTES = 1 << 26

# Only atomic operations touch this, as a lease may end in any thread, and in the middle of anything.
_spares: collections.deque[np.ndarray] = collections.deque(maxlen=_MOST_SPARES)

_word_at = ctypes.c_size_t.from_address
_DATA_OFFSET = object.__basicsize__  # `data` is the first field of NumPy's PyArrayObject


def address_of(array: np.ndarray) -> int:
    """`array.ctypes.data`, at a fraction of the cost."""
    return _word_at(id(array) + _DATA_OFFSET).value


def view_at(address: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A read-only array on memory that the caller keeps alive."""
    interface = {
        "version": 3,
        "shape": shape,
        "strides": strides,
        "typestr": dtype.str,
        "data": (address, True),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


class _Lease:
    """The base of a large array and of all its views; it dies with the last of them."""

    def __init__(self, memory: np.ndarray, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.memory = memory
        start = address_of(memory) + -address_of(memory) % CACHE_LINE
        self.__array_interface__ = {
            "version": 3,
            "shape": shape,
            "typestr": dtype.str,
            "data": (start, False),
        }
        # Unlike `__del__`, this is not called while the interpreter takes its modules apart.
        weakref.finalize(self, _keep, memory, memory_share(_MOST_SPARE_BYTES)).atexit = False


def _keep(memory: np.ndarray, most: int) -> None:
    if len(memory) <= most:
        _spares.append(memory)
        with contextlib.suppress(IndexError):
            while sum(map(len, _spares.copy())) > most:
                _spares.popleft()


def _spare(size: int) -> np.ndarray | None:
    with contextlib.suppress(IndexError):
        for _ in range(len(_spares)):
            memory = _spares.pop()
            if len(memory) == size:
                return memory
            _spares.appendleft(memory)
    return None


def check_room(size: int) -> None:
    """Refuse results of more bytes than there are. The system may grant each array, and kill the process."""
    if size > _ALWAYS_FITTING_BYTES and size > (total := usable_memory()):
        raise MemoryError(
            f"the results need {size / 2**30:,.2f} GiB, and this process may use {total / 2**30:,.2f}"
        )


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An uninitialised array that starts on a cache line, unless it is too small for that to matter."""
    size = math.prod(shape) * dtype.itemsize + CACHE_LINE
    if size < _SMALL_BYTES:
        return np.empty(shape, dtype)
    memory = _spare(size) if size >= RECYCLED_BYTES else None
    if memory is None:
        try:
            memory = np.empty(size, np.uint8)
        except MemoryError:
            raise MemoryError(f"an array of shape {shape} needs {size / 2**30:,.1f} GiB of memory") from None
    if size >= RECYCLED_BYTES:
        return np.asarray(_Lease(memory, shape, dtype))
    return np.ndarray(shape, dtype, memory, -address_of(memory) % CACHE_LINE)
