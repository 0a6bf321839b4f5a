"""The only module that imports Numba's CUDA target: it compiles kernel source to PTX, or simulates it."""

import functools
import importlib.metadata
import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import cuda

from batchnlp.kernels.cache import cached, content_key, source_key
from batchnlp.kernels.operators import NUMPY_FUNCTIONS, numpy_namespace

IS_SIMULATED = bool(numba.config.ENABLE_CUDASIM)

# A kernel's parameters: a dtype for a pointer to such values, `int` for a 64-bit integer, `float` for a real.
Signature = tuple[np.dtype | type, ...]

if not hasattr(np, "row_stack"):
    np.row_stack = np.vstack  # type: ignore[attr-defined, unused-ignore]  # numba-cuda 0.30 still asks for it


def _where(condition: Any, a: Any, b: Any) -> Any:
    return cuda.selp(condition, a, b)


def _minimum(a: Any, b: Any) -> Any:
    return cuda.selp((a < b) | (a != a), a, b)


def _maximum(a: Any, b: Any) -> Any:
    return cuda.selp((a > b) | (a != a), a, b)


def _device_namespace(dtype: np.dtype) -> dict[str, Any]:
    """The names that `Operator.code` uses, in compiled kernels."""
    inline = cuda.jit(device=True, inline="always")
    names = {name: getattr(math, name.replace("arc", "a"), None) for name in (*NUMPY_FUNCTIONS, "erf")}
    names |= {"absolute": math.fabs, "power": math.pow, "where": inline(_where)}
    return names | {"minimum": inline(_minimum), "maximum": inline(_maximum), "real": numba.from_dtype(dtype)}


def _function(source: str, names: dict[str, Any]) -> Callable[..., None]:
    names = names | {"cuda": cuda, "inf": math.inf, "nan": math.nan, "__name__": __name__}
    exec(source, names)
    return names["kernel"]


@functools.cache
def _toolchain_key() -> str:
    if "numba_cuda" not in cuda.__file__:
        raise RuntimeError("device='cuda' needs numba-cuda; install batchnlp with its `cuda` extra")
    from numba.cuda.cudadrv.nvvm import NVVM

    versions = [importlib.metadata.version(name) for name in ("numba", "numba-cuda", "llvmlite")]
    return content_key(source_key("cuda/adapter.py"), versions, NVVM().get_version())


def compile_ptx(source: str, signature: Signature, dtype: np.dtype, capability: tuple[int, int]) -> str:
    """The PTX of the function `kernel` in `source`, through the disk cache. It needs no GPU."""

    def build() -> bytes:
        scalars = {int: numba.int64, float: numba.from_dtype(dtype)}
        kinds = [
            scalars[kind] if isinstance(kind, type) else numba.types.CPointer(numba.from_dtype(kind))
            for kind in signature
        ]
        ptx, _ = cuda.compile_ptx(
            _function(source, _device_namespace(dtype)), numba.void(*kinds), cc=capability
        )
        return ptx.encode()

    return cached(content_key(_toolchain_key(), source, signature, dtype, capability), build).decode()


def simulate(source: str, dtype: np.dtype) -> Any:
    """The function `kernel` in `source` for Numba's simulator. Python's `math` would raise for a NaN."""
    names = numpy_namespace(dtype.type) | {"where": lambda test, a, b: a if test else b}
    kernel = _function(source, names)
    # The simulator swaps `cuda` in the globals of the function that it is given.
    wrapper = "def quiet(*args):\n    with errstate(all='ignore'):\n        kernel(*args)"
    kernel.__globals__["errstate"] = np.errstate
    exec(wrapper, kernel.__globals__)
    return cuda.jit(kernel.__globals__["quiet"])
