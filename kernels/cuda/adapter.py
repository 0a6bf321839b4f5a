"""The only module that imports Numba's CUDA target: it compiles kernel source to PTX, or simulates it."""

import functools
import importlib.metadata
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import cuda

from batchnlp.kernels.cuda import pointers
from batchnlp.kernels.cuda.subroutines import subroutine
from batchnlp.kernels.ir.operators import NUMPY_FUNCTIONS, numpy_namespace
from batchnlp.kernels.runtime.cache import cached, content_key, maker_key
from batchnlp.kernels.runtime.launch import Kind, numba_type

IS_SIMULATED = bool(numba.config.ENABLE_CUDASIM)


class Kernel(NamedTuple):
    """The CUDA kernel that `make(thread_operations(dtype), *options)` returns.

    Attributes:
        signature: For each parameter, a dtype for a pointer to such values, `int` for a 64-bit integer,
            `float` for a real of `dtype`, or the class of a job (`runtime.launch`).
        options: Plain values, whose `repr` tells the variants apart.
        bounds: The most threads in a block, and the blocks that a multiprocessor must have registers for.
    """

    make: Callable[..., Callable[..., None]]
    dtype: np.dtype
    signature: tuple[Kind, ...]
    options: tuple[Any, ...] = ()
    bounds: tuple[int, int] | None = None


if not hasattr(np, "row_stack"):
    np.row_stack = np.vstack  # type: ignore[attr-defined, unused-ignore]  # numba-cuda 0.30 still asks for it


def _where(condition: Any, a: Any, b: Any) -> Any:
    return cuda.selp(condition, a, b)


def _minimum(a: Any, b: Any) -> Any:
    return cuda.selp((a < b) | (a != a), a, b)


def _maximum(a: Any, b: Any) -> Any:
    return cuda.selp((a > b) | (a != a), a, b)


def _load(values: Any, position: int) -> Any:
    return values[position]


def _store(values: Any, position: int, value: Any) -> None:
    values[position] = value


class _RunningKernel:
    """The simulator swaps `cuda` only in this module's globals; this forwards to whatever is there now."""

    def __getattr__(self, name: str) -> Any:
        return getattr(cuda, name)


def thread_operations(dtype: np.dtype) -> SimpleNamespace:
    """What a kernel computes with: `cuda`, and the scalar twins of `cpu.lanes.lane_operations`."""
    names: dict[str, Any]
    if IS_SIMULATED:  # with NumPy's functions, as Python's `math` raises instead of giving NaN
        names = numpy_namespace(dtype.type) | {"where": lambda test, a, b: a if test else b}
        names |= {"cuda": _RunningKernel(), "function": lambda function: function}
        names["subroutine"] = names["function"]
        names |= pointers.simulated_operations() | {"uint32": lambda number: int(number) & 0xFFFFFFFF}
    else:
        from numba.cuda.extending import intrinsic

        inline = cuda.jit(device=True, inline="always")
        names = {name: getattr(math, name.replace("arc", "a"), None) for name in (*NUMPY_FUNCTIONS, "erf")}
        names |= {"absolute": math.fabs, "power": math.pow, "real": numba.from_dtype(dtype)}
        names |= {"where": inline(_where), "minimum": inline(_minimum), "maximum": inline(_maximum)}
        names |= {"cuda": cuda, "function": inline, "intrinsic": intrinsic, "uint32": numba.uint32}
        names["subroutine"] = functools.partial(subroutine, intrinsic)
        names |= pointers.compiled_operations(intrinsic)
    access = {"load": names["function"](_load), "store": names["function"](_store), "splat": names["real"]}
    return SimpleNamespace(width=1, **names, **access)


def from_source(operations: SimpleNamespace, source: str) -> Callable[..., None]:
    """The `make` of a `Kernel` that is generated text, with a function `kernel`."""
    names: dict[str, Any] = vars(operations) | {"inf": math.inf, "nan": math.nan, "__name__": __name__}
    exec(source, names)
    return names["kernel"]


@functools.cache
def _toolchain_key() -> str:
    if "numba_cuda" not in cuda.__file__:
        raise RuntimeError("device='cuda' needs numba-cuda; install batchnlp with its `cuda` extra")
    from numba.cuda.cudadrv.nvvm import NVVM

    versions = [importlib.metadata.version(name) for name in ("numba", "numba-cuda", "llvmlite")]
    return content_key(versions, NVVM().get_version())


def compile_ptx(kernel: Kernel, capability: tuple[int, int]) -> str:
    """The kernel's PTX, through the disk cache. It needs no GPU."""

    def build() -> bytes:
        kinds = [numba_type(kind, kernel.dtype) for kind in kernel.signature]
        function = kernel.make(thread_operations(kernel.dtype), *kernel.options)
        ptx, _ = cuda.compile_ptx(function, numba.void(*kinds), cc=capability, launch_bounds=kernel.bounds)
        return ptx.encode()

    return cached(
        content_key(_toolchain_key(), maker_key(kernel.make), kernel[1:], capability), build
    ).decode()


def simulate(kernel: Kernel) -> Any:
    """The kernel for Numba's simulator."""
    function = kernel.make(thread_operations(kernel.dtype), *kernel.options)

    def quiet(*args: Any) -> None:
        with np.errstate(all="ignore"):
            function(*args)

    return cuda.jit(quiet)
