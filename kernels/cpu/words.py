"""Numba intrinsics on raw addresses: pointers, calls, atomics and stack space."""

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic

from batchnlp.kernels.tracing.scalars import WORD, typed

_FULL_SYSTEM = 15  # the only option of ARM's `isb`


@intrinsic
def pointer(_: Any, address: Any, dtype: Any) -> Any:
    """`address` as a pointer to values of the NumPy scalar type `dtype`."""
    result = types.CPointer(dtype.instance_type)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(result))

    return result(types.int64, dtype), emit


@functools.cache
def record_reader(dtype: np.dtype) -> Any:
    """The intrinsic `(address, position)` that gives a record of a structured array, to read and to write."""
    kind = from_dtype(dtype)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = builder.add(args[0], builder.mul(args[1], WORD(dtype.itemsize)))
        return builder.inttoptr(address, context.get_value_type(kind))

    return intrinsic(lambda _, address, position: (kind(types.int64, types.int64), emit))


@intrinsic
def call(_: Any, address: Any, words: Any) -> Any:
    """Call the C function at `address` with a tuple of words, and ignore its result."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        function = typed(builder, args[0], ir.FunctionType(ir.VoidType(), [WORD] * len(words)))
        builder.call(function, cgutils.unpack_tuple(builder, args[1]))

    return types.void(types.int64, types.UniTuple(types.int64, len(words))), emit


def python_function(name: str) -> Any:
    """An intrinsic that calls this function of CPython with a tuple of words. The caller holds the GIL."""

    @intrinsic
    def invoke(_: Any, words: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
            kind = ir.FunctionType(WORD, [WORD] * len(words))
            function = cgutils.get_or_insert_function(builder.module, kind, name)
            return builder.call(function, cgutils.unpack_tuple(builder, args[0]))

        return types.int64(types.UniTuple(types.int64, len(words))), emit

    return invoke


@intrinsic
def stack_words(_: Any, count: Any) -> Any:
    """The address of `count` words that last until the function returns."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.ptrtoint(builder.alloca(WORD, args[0]), WORD)

    return types.int64(types.int64), emit


@intrinsic
def atomic_load(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load_atomic(typed(builder, args[0], WORD), "seq_cst", 8)

    return types.int64(types.int64), emit


def _atomic(operation: str) -> Any:
    @intrinsic
    def update(_: Any, address: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
            return builder.atomic_rmw(operation, typed(builder, args[0], WORD), args[1], "seq_cst")

        return types.int64(types.int64, types.int64), emit

    return update


# Both return the old value. On x86 they also drain the thread's non-temporal stores.
atomic_add = _atomic("add")
atomic_exchange = _atomic("xchg")


def emit_pause(builder: ir.IRBuilder) -> None:
    """The instruction that idles the module's processor for some tens of cycles."""
    module, option = builder.module, ir.IntType(32)
    if module.triple.startswith("x86_64"):
        kind = ir.FunctionType(ir.VoidType(), [])
        builder.call(module.declare_intrinsic("llvm.x86.sse2.pause", fnty=kind), [])
    elif module.triple.startswith(("aarch64", "arm64")):
        # Not `yield`, which takes no time on a core with one hardware thread, as nearly all of ARM's are.
        kind = ir.FunctionType(ir.VoidType(), [option])
        builder.call(module.declare_intrinsic("llvm.aarch64.isb", fnty=kind), [option(_FULL_SYSTEM)])


@intrinsic
def pause(_: Any) -> Any:
    """Tell the processor that this is a waiting loop."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        emit_pause(builder)

    return types.void(), emit
