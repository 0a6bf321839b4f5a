"""A GPU through CuPy, and Numba's simulator in its place: arrays, and loading and launching kernels."""

import contextlib
import ctypes
import functools
import math
import operator
import re
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from batchnlp.kernels.cuda import adapter
from batchnlp.kernels.cuda.device import CudaDevice, Launcher
from batchnlp.kernels.cuda.executor import CudaExecutor
from batchnlp.kernels.cuda.scope import Scope, is_capturing
from batchnlp.kernels.ir.program import Program
from batchnlp.kernels.runtime.device import Array, Choice, Executor, HostMemory, Readers, check_real
from batchnlp.kernels.runtime.launch import Kind, flat_kinds, rebuilt
from batchnlp.kernels.runtime.resources import usable_cores


class _Card(CudaDevice):
    """What a GPU and the simulator share."""

    runs_in_order = False
    capability = (9, 0)

    def select(self, *, cpu: Choice, cuda: Choice) -> Choice:
        return cuda

    def readers(self) -> Readers:
        return (
            lambda *arrays: tuple(
                [None if array is None else (array.shape, array.strides) for array in arrays]
            ),
            lambda *arrays: list(map(self.address, arrays)),
        )

    def executor(self, program: Callable[[bool], Program], dtype: np.dtype) -> Executor:
        return CudaExecutor(self, program(False), dtype)

    def scratch(self, size: int, dtype: np.dtype) -> Array:
        with self.temporaries():
            return self.empty((size,), dtype)


class _Gpu(_Card):
    has_own_memory = True

    def __init__(self, cupy: Any, number: int) -> None:
        self.xp, self.number, self.name = cupy, number, f"cuda:{number}"
        self._scope = Scope(cupy, number)
        self._card = self._scope.card
        self.capability = divmod(int(self._card.compute_capability), 10)
        self._launchers: dict[adapter.Kernel, Launcher] = {}

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return self._scope

    def is_resident(self, value: Any) -> bool:
        return isinstance(value, self.xp.ndarray) or hasattr(value, "__cuda_array_interface__")

    def card_of(self, value: Any) -> int:
        """`asarray` would copy it to the current card."""
        if isinstance(value, self.xp.ndarray):
            return value.data.device_id
        address = value.__cuda_array_interface__["data"][0]
        return self.xp.cuda.runtime.pointerGetAttributes(address).device if address else self.number

    def view(self, value: Any) -> Array:
        if self.is_resident(value) and not isinstance(value, self.xp.ndarray):
            self._scope.borrow(value)
        return self.xp.asarray(value)

    def adopt(self, value: Any, dtype: np.dtype, what: str, is_contiguous: bool = False) -> Array:
        is_plain = type(value) is self.xp.ndarray and value.dtype == dtype and not _is_skewed(value)
        if (
            is_plain
            and value.data.device_id == self.number
            and (not is_contiguous or value.flags.c_contiguous)
        ):
            return value
        with self._card, self.temporaries():
            if not self.is_resident(value):
                return self._uploaded(HostMemory().adopt(value, dtype, what, is_contiguous), what)
            if (card := self.card_of(value)) != self.number:
                raise ValueError(f"{what} is on cuda:{card}, but the device is {self.name}")
            array = self.view(value)
            check_real(array, what)
            return array.astype(dtype, "C" if is_contiguous else "K", copy=_is_skewed(array))

    def _uploaded(self, array: np.ndarray, what: str) -> Array:
        if not is_capturing(self.xp.cuda.get_current_stream()):
            return self.xp.asarray(array)
        if array.ndim:  # each replay would read a staging buffer that has long been reused
            raise ValueError(
                f"{what} is on the host, where a graph cannot keep it; copy it to the card first"
            )
        return self.xp.full((), array[()], array.dtype)

    def temporaries(self) -> contextlib.AbstractContextManager[Any]:
        # CuPy's pool lends memory again only to later work on the same stream, but a replay is later still.
        if is_capturing(self.xp.cuda.get_current_stream()):
            return self.xp.cuda.using_allocator(self.xp.cuda.malloc_async)  # the graph then owns the memory
        return contextlib.nullcontext()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        return self.xp.ndarray(shape, dtype)

    def address(self, array: Array) -> int:
        return array.data.ptr

    def to_host(self, array: Array) -> np.ndarray:
        with self._card:  # `get` waits for the current card's stream
            return array.get()

    def upload(self, array: np.ndarray) -> Array:
        with self._card:
            copy = self.xp.asarray(array, order="C")
            self.xp.cuda.get_current_stream().synchronize()  # `blocking=True` does not wait for a 0-d array
        return copy

    def matmul(self, left: Array, right: Array, out: Array | None = None) -> Array:
        return self.xp.matmul(left, right, out=out)

    def sparse(self) -> Any:
        import cupyx.scipy.sparse

        return cupyx.scipy.sparse

    def captured(self, launches: Callable[[], Any]) -> Callable[[], Any]:
        with self.xp.cuda.Stream(non_blocking=True) as stream:  # the default stream cannot capture
            stream.begin_capture()
            try:
                launches()
            finally:
                graph = stream.end_capture()
        return graph.launch

    def load(self, kernels: Iterable[adapter.Kernel]) -> None:
        # NVVM and the driver's assembler run without Python's lock.
        if len(missing := set(kernels) - self._launchers.keys()) > 1:
            with ThreadPoolExecutor(usable_cores()) as pool:
                list(pool.map(self.kernel, missing))

    def kernel(self, kernel: adapter.Kernel) -> Launcher:
        launcher = self._launchers.get(kernel)
        return launcher or self._launchers.setdefault(kernel, self._load(kernel))

    def _load(self, kernel: adapter.Kernel) -> Launcher:
        """CuPy launches in a few microseconds; Numba's own launch converts each argument in Python."""
        ptx, module = adapter.compile_ptx(kernel, self.capability), self.xp.cuda.Module()
        with self._card:
            module.load(ptx.encode())
            function = module.get_function(re.findall(r"\.entry\s+([\w$]+)", ptx)[0])
        # CuPy passes a Python integer in 64 bits, and a NumPy scalar in its own width.
        flat = flat_kinds(kernel.signature, kernel.dtype)
        kinds = [kernel.dtype.type if kind is float else int for kind in flat]
        return lambda grid, block, args, shared=0: function(
            grid, block, [*map(operator.call, kinds, args)], shared
        )


def _is_skewed(array: Array) -> bool:
    """Whether a stride is no whole number of elements, as in a field of a record."""
    return math.gcd(*array.strides) % array.itemsize != 0


class _SimulatedPointer:
    def __init__(self, address: int, dtype: np.dtype) -> None:
        self.address, self.dtype = address, dtype
        self.values = ctypes.cast(address, ctypes.POINTER(np.ctypeslib.as_ctypes_type(dtype)))

    def shifted(self, count: int) -> "_SimulatedPointer":
        return _SimulatedPointer(self.address + int(count) * self.dtype.itemsize, self.dtype)

    def __getitem__(self, position: int) -> Any:
        value = self.values[position]
        return self.dtype.type(value) if self.dtype.kind == "f" else value

    def __setitem__(self, position: int, value: Any) -> None:
        self.values[position] = value


class _Simulator(HostMemory, _Card):
    """Host memory stands in for the card's."""

    name = "cuda"
    _one_at_a_time = threading.Lock()  # the simulator keeps the running kernel in a global

    def captured(self, launches: Callable[[], Any]) -> Callable[[], Any]:
        return launches

    def load(self, kernels: Iterable[adapter.Kernel]) -> None:
        pass

    def kernel(self, kernel: adapter.Kernel) -> Launcher:
        function = adapter.simulate(kernel)

        def launch(
            grid: tuple[int, ...], block: tuple[int, ...], args: Sequence[Any], shared: int = 0
        ) -> None:
            words = iter(args)

            def next_field(kind: Kind) -> Any:
                return next(words) if isinstance(kind, type) else _SimulatedPointer(next(words), kind)

            values = [rebuilt(kind, kernel.dtype, next_field) for kind in kernel.signature]
            with self._one_at_a_time:
                function[grid, block, 0, shared](*values)

        return launch


def open_cuda(number: int | None) -> CudaDevice:
    """The card with this number, or else the current one."""
    if adapter.IS_SIMULATED:
        return _Simulator()
    cupy, count = _cupy()
    if number is not None and number >= count:
        raise ValueError(f"there is no device cuda:{number}; this machine has {count} GPU(s)")
    return _gpu(cupy, cupy.cuda.runtime.getDevice() if number is None else number)


@functools.cache
def _cupy() -> tuple[Any, int]:
    """The module, and the number of cards."""
    try:
        import cupy

        return cupy, cupy.cuda.runtime.getDeviceCount()
    except ImportError:
        message = "device='cuda' needs an NVIDIA GPU and CuPy; install batchnlp with its `cuda` extra"
        raise RuntimeError(message) from None
    except RuntimeError as error:
        raise RuntimeError(f"device='cuda' found no usable NVIDIA GPU ({error}); use device='cpu'") from None


_gpu = functools.cache(_Gpu)
