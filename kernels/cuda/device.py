"""A GPU through CuPy, and Numba's simulator in its place: arrays, and loading and launching kernels."""

import contextlib
import ctypes
import functools
import operator
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from batchnlp.kernels.cuda import adapter
from batchnlp.kernels.device import Array, Executor, HostDevice, check_real
from batchnlp.kernels.program import Program

# Takes the grid, the block, and the arguments with an address for each pointer.
Launcher = Callable[[tuple[int, ...], tuple[int, ...], Sequence[Any]], None]


class CudaDevice(HostDevice):
    name = "cuda"

    def executor(self, program: Callable[[bool], Program], dtype: np.dtype) -> Executor:
        from batchnlp.kernels.cuda.executor import CudaExecutor

        return CudaExecutor(self, program(False), dtype)

    def kernel(self, kernel: adapter.Kernel) -> Launcher:
        """The kernel, ready to launch on the caller's current stream."""
        raise NotImplementedError


class _Gpu(CudaDevice):
    def __init__(self, cupy: Any, number: int) -> None:
        self.xp, self.number, self.name = cupy, number, f"cuda:{number}"
        self.capability = divmod(int(cupy.cuda.Device(number).compute_capability), 10)
        self._launchers: dict[adapter.Kernel, Launcher] = {}

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return self.xp.cuda.Device(self.number)

    def is_resident(self, value: Any) -> bool:
        return isinstance(value, self.xp.ndarray) or hasattr(value, "__cuda_array_interface__")

    def adopt(self, value: Any, dtype: np.dtype, what: str) -> Array:
        if not self.is_resident(value):
            return self.xp.asarray(super().adopt(value, dtype, what))
        array = value if isinstance(value, self.xp.ndarray) else self.xp.asarray(value)
        if array.device.id != self.number:
            raise ValueError(f"{what} is on cuda:{array.device.id}, but the device is {self.name}")
        check_real(array, what)
        return array.astype(dtype, copy=any(stride % dtype.itemsize for stride in array.strides))

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        return self.xp.empty(shape, dtype)

    def address(self, array: Array) -> int:
        return array.data.ptr

    def to_host(self, array: Array) -> np.ndarray:
        return array.get()

    def upload(self, array: np.ndarray) -> Array:
        return self.xp.asarray(array, order="C", blocking=True)

    def sparse(self) -> Any:
        import cupyx.scipy.sparse

        return cupyx.scipy.sparse

    def kernel(self, kernel: adapter.Kernel) -> Launcher:
        if kernel not in self._launchers:
            # CuPy launches in a few microseconds; Numba's own launch converts each argument in Python.
            ptx = adapter.compile_ptx(kernel, self.capability)
            module = self.xp.cuda.Module()
            module.load(ptx.encode())
            function = module.get_function(re.findall(r"\.entry\s+([\w$]+)", ptx)[0])
            kinds = [kernel.dtype.type if kind is float else np.int64 for kind in kernel.signature]
            self._launchers[kernel] = lambda grid, block, args: function(
                grid, block, tuple(map(operator.call, kinds, args))
            )
        return self._launchers[kernel]


class _SimulatedPointer:
    def __init__(self, address: int, dtype: np.dtype) -> None:
        self.dtype = dtype
        self.values = ctypes.cast(address, ctypes.POINTER(np.ctypeslib.as_ctypes_type(dtype)))

    def __getitem__(self, position: int) -> Any:
        value = self.values[position]
        return self.dtype.type(value) if self.dtype.kind == "f" else value

    def __setitem__(self, position: int, value: Any) -> None:
        self.values[position] = value


class _Simulator(CudaDevice):
    """Host memory stands in for the card's."""

    _one_at_a_time = threading.Lock()  # the simulator keeps the running kernel in a global

    def kernel(self, kernel: adapter.Kernel) -> Launcher:
        function = adapter.simulate(kernel)

        def launch(grid: tuple[int, ...], block: tuple[int, ...], args: Sequence[Any]) -> None:
            pairs = zip(args, kernel.signature, strict=True)
            with self._one_at_a_time:
                function[grid, block](
                    *(a if isinstance(t, type) else _SimulatedPointer(a, t) for a, t in pairs)
                )

        return launch


def open_cuda(number: int | None) -> CudaDevice:
    if adapter.IS_SIMULATED:
        return _Simulator()
    try:
        import cupy

        count = cupy.cuda.runtime.getDeviceCount()
    except ImportError:
        message = "device='cuda' needs an NVIDIA GPU and CuPy; install batchnlp with its `cuda` extra"
        raise RuntimeError(message) from None
    except RuntimeError as error:
        raise RuntimeError(f"device='cuda' found no usable NVIDIA GPU ({error}); use device='cpu'") from None
    if number is not None and number >= count:
        raise ValueError(f"there is no device cuda:{number}; this machine has {count} GPU(s)")
    return _gpu(cupy, cupy.cuda.runtime.getDevice() if number is None else number)


_gpu = functools.cache(_Gpu)
