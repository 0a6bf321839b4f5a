"""Compile functions of machine words, in Python or LLVM's IR, through the disk cache to function pointers."""

import functools
import os
import pickle
from collections.abc import Callable
from typing import Any, TypeAlias

import llvmlite
import numba
import numpy as np
from llvmlite import binding, ir
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from batchnlp.kernels.runtime.cache import cached, content_key, is_cached, maker_key

# For helpers of native functions: NumPy's arithmetic errors, and no reference counting.
helper = functools.partial(
    numba.njit, error_model="numpy", _nrt=False, no_cpython_wrapper=True, forceinline=True
)

# Those of Numba's settings that change the machine code.
_CODE_SETTINGS = ("OPT", "BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "USING_SVML")

Function: TypeAlias = Callable[..., int | None] | ir.Function  # Python for Numba to compile, or finished IR

_loaded: dict[str, tuple[int, Any]] = {}

if hasattr(os, "register_at_fork"):
    # A child must not inherit the lock from a thread that it does not have.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def _codegen() -> Any:
    return cpu_target.target_context.codegen()


@functools.cache
def vector_bytes() -> int:
    """The size of a vector on the processor that Numba compiles for; two registers where they are short."""
    return 64 if "+avx512f" in _codegen().magic_tuple()[2].split(",") else 32


def lane_count(dtype: np.dtype) -> int:
    return vector_bytes() // dtype.itemsize


@functools.cache
def _toolchain_key() -> str:
    settings = [getattr(numba.config, name) for name in _CODE_SETTINGS]
    return content_key(numba.__version__, llvmlite.__version__, _codegen().magic_tuple(), settings)


def _key(make: Callable[..., Any], args: tuple[Any, ...]) -> str:
    return content_key(_toolchain_key(), maker_key(make), args)


def is_compiled(make: Callable[..., Any], *args: Any) -> bool:
    """Whether `native` would return without compiling."""
    key = _key(make, args)
    return key in _loaded or is_cached(key)


@functools.cache
def native(make: Callable[..., Function], *args: Any) -> int:
    """The address of the function `make(*args)`, which takes 64-bit integers and may return one.

    `make` lives in a subpackage of `batchnlp.kernels`, and the `repr` of `args` tells its variants apart.
    """
    key = _key(make, args)
    if key not in _loaded:
        with global_compiler_lock:
            if key not in _loaded:
                payload = cached(key, lambda: _compile(make(*args), key))
                if key not in _loaded:
                    symbol, state = pickle.loads(payload)
                    library = _codegen().unserialize_library(state)
                    _loaded[key] = library.get_pointer_to_function(symbol), library
    return _loaded[key][0]


def _compile(function: Function, key: str) -> bytes:
    if isinstance(function, ir.Function):
        return _compile_ir(function, key)
    # Libraries share one symbol table, so each kernel needs a name of its own.
    function.__name__ = function.__qualname__ = f"{function.__name__}_{key}"
    result = numba.int64 if function.__annotations__.get("return") is int else numba.void
    signature = result(*[numba.int64] * function.__code__.co_argcount)
    compiled = numba.cfunc(signature, error_model="numpy", _nrt=False)(function)
    _loaded[key] = compiled.address, compiled
    return pickle.dumps((compiled.native_name, compiled._library.serialize_using_object_code()))


def _compile_ir(function: ir.Function, key: str) -> bytes:
    function.name, function.module.triple = f"{function.name}_{key}", binding.get_process_triple()
    library = _codegen().create_library(function.name)
    library.enable_object_caching()
    library.add_ir_module(function.module)
    _loaded[key] = library.get_pointer_to_function(function.name), library
    return pickle.dumps((function.name, library.serialize_using_object_code()))
