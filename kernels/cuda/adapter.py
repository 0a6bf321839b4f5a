"""The only module that imports Numba's CUDA target: it compiles kernel source to PTX, or simulates it."""

import functools
import importlib.metadata
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import cuda

from batchnlp.kernels.cuda import pointers
from batchnlp.kernels.cuda.access import with_access
from batchnlp.kernels.cuda.traced_kernel import traced_kernel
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
        is_traced: Whether its Python is what `tracing.statements` takes, which is far quicker than Numba.
    """

    make: Callable[..., Callable[..., None]]
    dtype: np.dtype
    signature: tuple[Kind, ...]
    options: tuple[Any, ...] = ()
    bounds: tuple[int, int] | None = None
    is_traced: bool = False


if not hasattr(np, "row_stack"):
    np.row_stack = np.vstack  # type: ignore[attr-defined, unused-ignore]  # numba-cuda 0.30 still asks for it


def _where(condition: Any, a: Any, b: Any) -> Any:
    return cuda.selp(condition, a, b)


def _minimum(a: Any, b: Any) -> Any:
    return cuda.selp((a < b) | (a != a), a, b)


def _maximum(a: Any, b: Any) -> Any:
    return cuda.selp((a > b) | (a != a), a, b)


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
        names |= {"from_text": _executed, "chosen": names["where"], "whole": int}
        names |= pointers.simulated_operations() | {"uint32": lambda number: int(number) & 0xFFFFFFFF}
    else:
        from numba.cuda.extending import intrinsic

        inline = cuda.jit(device=True, inline="always")
        names = {name: getattr(math, name.replace("arc", "a"), None) for name in (*NUMPY_FUNCTIONS, "erf")}
        names |= {"absolute": math.fabs, "power": math.pow, "real": numba.from_dtype(dtype)}
        names |= {"where": inline(_where), "minimum": inline(_minimum), "maximum": inline(_maximum)}
        names |= {"cuda": cuda, "function": inline, "intrinsic": intrinsic, "uint32": numba.uint32}
        names |= pointers.compiled_operations(intrinsic)
    return with_access(names)


def from_source(operations: SimpleNamespace, source: str) -> Callable[..., None]:
    """The `make` of a traced `Kernel` that is generated text, with a function `kernel`."""
    return operations.from_text(source, vars(operations) | {"inf": math.inf, "nan": math.nan})


def _executed(source: str, names: dict[str, Any]) -> Callable[..., None]:
    exec(source, names := names | {"__name__": __name__})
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
    key = content_key(_toolchain_key(), maker_key(kernel.make), kernel[1:], capability)
    return cached(key, lambda: (_by_tracing if kernel.is_traced else _by_numba)(kernel, capability)).decode()


def _by_numba(kernel: Kernel, capability: tuple[int, int]) -> bytes:
    kinds = [numba_type(kind, kernel.dtype) for kind in kernel.signature]
    function = kernel.make(thread_operations(kernel.dtype), *kernel.options)
    ptx, _ = cuda.compile_ptx(function, numba.void(*kinds), cc=capability, launch_bounds=kernel.bounds)
    return ptx.encode()


def _by_tracing(kernel: Kernel, capability: tuple[int, int]) -> bytes:
    from numba.cuda.codegen import CUDA_TRIPLE
    from numba.cuda.cudadrv import nvrtc, nvvm

    module = ir.Module()
    module.triple, module.data_layout = CUDA_TRIPLE, nvvm.NVVM().data_layout
    function = traced_kernel(
        module, lambda ops: kernel.make(ops, *kernel.options), kernel.dtype, kernel.signature
    )
    nvvm.add_ir_version(module)
    nvvm.set_cuda_kernel(function)
    nvvm.set_launch_bounds(function, kernel.bounds)
    return nvvm.compile_ir(str(module), arch=nvrtc.get_arch_option(*capability), opt=3).rstrip(b"\0")


def simulate(kernel: Kernel) -> Any:
    """The kernel for Numba's simulator."""
    function = kernel.make(thread_operations(kernel.dtype), *kernel.options)

    def quiet(*args: Any) -> None:
        with np.errstate(all="ignore"):
            function(*args)

    return cuda.jit(quiet)
