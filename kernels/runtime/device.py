"""Devices: where arrays live, and what runs a program on them."""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from batchnlp.kernels.ir.program import Program
from batchnlp.kernels.runtime.host_arrays import CACHE_LINE, address_of, aligned_empty
from batchnlp.kernels.runtime.masks import unmasked

Array = Any  # of NumPy or of CuPy
Strides = tuple[int, int]  # bytes from row to row, and from column to column
Runner = Callable[[Sequence[int]], None]  # takes the address of each input and output
# Two functions of a call's arrays: one gives what tells their layouts apart, and the other their addresses.
Readers = tuple[Callable[..., Hashable], Callable[..., Sequence[int]]]
Choice = TypeVar("Choice")


class Executor(Protocol):
    def prepare(self, columns: int, strides: list[Strides]) -> Runner:
        """What evaluates `columns` columns of inputs and outputs that have these strides."""

    def source(self) -> str:
        """The generated Python source."""


class Device(Protocol):
    """All that code above the back ends may ask of the CPU or of a GPU."""

    name: str
    xp: Any  # NumPy or CuPy
    has_own_memory: bool  # whether its arrays are elsewhere than in the host's memory
    runs_in_order: bool  # whether one thread takes a column through all terms, so that sums may add in place

    def select(self, *, cpu: Choice, cuda: Choice) -> Choice:
        """Of two implementations or settings, the one for this kind of device."""

    def executor(self, program: Callable[[bool], Program], dtype: np.dtype) -> Executor:
        """`program` is told whether the one that it gives may be ordered."""

    def readers(self) -> Readers:
        """The fastest way to look at many arrays at once."""

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """The context in which to allocate and run."""

    def temporaries(self) -> contextlib.AbstractContextManager[Any]:
        """The context in which to allocate what a call drops before it returns."""

    def is_resident(self, value: Any) -> bool:
        """Whether `value` is an array in a memory other than the host's, which results then stay in."""

    def card_of(self, value: Any) -> int:
        """The number of the card that holds a resident array."""

    def view(self, value: Any) -> Array:
        """`value` as an array of `xp`, of any dtype. Within a `scope`, it may be another library's."""

    def adopt(self, value: Any, dtype: np.dtype, what: str, is_contiguous: bool = False) -> Array:
        """`value` as an array of this device: a temporary copy if its type, place or order differs."""

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        """An uninitialised contiguous array."""

    def upload(self, array: np.ndarray) -> Array:
        """A contiguous copy that any stream may read from now on."""

    def address(self, array: Array) -> int:
        """Where the array's first element is."""

    def to_host(self, array: Array) -> np.ndarray:
        """The array as NumPy's, once the work that writes it has finished."""

    def matmul(self, left: Array, right: Array, out: Array | None = None) -> Array:
        """The product of two matrices of one dtype. `out` is apart from them, and contiguous."""

    def sparse(self) -> Any:
        """The sparse-matrix module that goes with this device's arrays."""


class HostMemory:
    """The methods of a `Device` whose arrays are NumPy's."""

    name = "cpu"
    xp: Any = np
    has_own_memory = False

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def temporaries(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def is_resident(self, value: Any) -> bool:
        return False

    def card_of(self, value: Any) -> int:
        raise TypeError(f"the array is on a GPU, but the device is {self.name!r}")

    def view(self, value: Any) -> Array:
        return np.asarray(value)

    def adopt(self, value: Any, dtype: np.dtype, what: str, is_contiguous: bool = False) -> Array:
        is_plain = type(value) is np.ndarray and value.dtype is dtype and value.flags.aligned
        if is_plain and (not is_contiguous or value.flags.c_contiguous):
            return value
        if value is None:
            raise TypeError(f"{what} is missing")
        if hasattr(value, "__cuda_array_interface__"):
            raise TypeError(
                f"{what} is on a GPU, but the device is {self.name!r}; use device='cuda' or copy it"
            )
        try:
            array = np.asarray(unmasked(value, what))
        except ValueError as error:
            raise ValueError(f"{what} is not an array: {error}") from None
        check_real(array, what)
        with np.errstate(over="ignore"):
            return array.astype(dtype, "C" if is_contiguous else "K", copy=not array.flags.aligned)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        return aligned_empty(shape, dtype)

    def upload(self, array: np.ndarray) -> Array:
        return np.array(array, order="C")

    def address(self, array: Array) -> int:
        return address_of(array)

    def to_host(self, array: Array) -> np.ndarray:
        return array

    def matmul(self, left: Array, right: Array, out: Array | None = None) -> Array:
        return np.matmul(left, right, out=out)

    def sparse(self) -> Any:
        import scipy.sparse

        return scipy.sparse


def aligned_zeros(device: Device, size: int) -> Array:
    """float64 zeros that start on a cache line. The host zeroes each page only when it is first used."""
    memory = device.xp.zeros(size + CACHE_LINE // 8)
    return memory[-device.address(memory) % CACHE_LINE // 8 :][:size]


def check_real(array: Array, what: str) -> None:
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{what} must hold real numbers, got values of type {array.dtype}")


def real_dtype(dtype: DTypeLike) -> np.dtype:
    """`dtype` as float64 or float32, or an error."""
    if dtype is not None and np.dtype(dtype) in (np.float64, np.float32):
        return np.dtype(np.dtype(dtype).type)  # the one object that NumPy's own arrays have
    raise ValueError(f"dtype must be float64 or float32, got {dtype!r}")
