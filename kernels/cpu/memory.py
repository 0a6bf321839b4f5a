"""Scratch space on the host, and vector access to memory for traced code."""

import threading

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from batchnlp.kernels.cpu.native import vector_bytes
from batchnlp.kernels.cpu.vector import Mask, Vector
from batchnlp.kernels.runtime.host_arrays import aligned_empty
from batchnlp.kernels.runtime.resources import memory_share
from batchnlp.kernels.tracing.scalars import WORD, typed

_INT = ir.IntType(32)
_KEPT_SCRATCH_BYTES = 256 << 20

_local = threading.local()


def scratch(size: int) -> tuple[int, NDArray[np.uint8]]:
    """The address and the array of at least `size` aligned bytes, which this thread's next call reuses."""
    space = getattr(_local, "space", None)
    if space is None or len(space[1]) < size:
        array = aligned_empty((max(size, 1 << 16),), np.dtype(np.uint8))
        space = array.ctypes.data, array
        if size <= min(_KEPT_SCRATCH_BYTES, memory_share(size)):
            _local.space = space
    return space


def vector_type(dtype: np.dtype, width: int) -> ir.VectorType:
    return ir.VectorType(ir.DoubleType() if dtype == np.float64 else ir.FloatType(), width)


def _element_bytes(kind: ir.VectorType) -> int:
    return 8 if isinstance(kind.element, ir.DoubleType) else 4


def lanes_between(builder: ir.IRBuilder, width: int, start: ir.Value, stop: ir.Value) -> Mask:
    """The elements from `start` up to `stop`, which are words of small magnitude."""
    kind = ir.VectorType(_INT, width)

    def spread(word: ir.Value) -> ir.Value:
        first = builder.insert_element(kind(ir.Undefined), builder.trunc(word, _INT), _INT(0))
        return builder.shuffle_vector(first, first, kind(None))

    numbers = kind(list(range(width)))
    from_start = Mask(builder, builder.icmp_signed(">=", numbers, spread(start)))
    return from_start & Mask(builder, builder.icmp_signed("<", numbers, spread(stop)))


def _masked(
    builder: ir.IRBuilder,
    name: str,
    kind: ir.VectorType,
    result: ir.Type,
    *args: ir.Value,
    pointers: str = "p0",
) -> ir.Value:
    symbol = f"llvm.masked.{name}.v{kind.count}{kind.element.intrinsic_name}.{pointers}"
    function = builder.module.declare_intrinsic(symbol, fnty=ir.FunctionType(result, [a.type for a in args]))
    return builder.call(function, args)


def load(builder: ir.IRBuilder, kind: ir.VectorType, address: ir.Value, mask: Mask | None = None) -> Vector:
    """Adjacent elements at any alignment. Those outside `mask` are zero and touch no memory."""
    place, alignment = typed(builder, address, kind), _element_bytes(kind)
    if mask is None:
        return Vector(builder, builder.load(place, align=alignment))
    return Vector(
        builder, _masked(builder, "load", kind, kind, place, _INT(alignment), mask.value, kind(None))
    )


def gather(builder: ir.IRBuilder, kind: ir.VectorType, addresses: ir.Value) -> Vector:
    """The element at each of a vector of addresses."""
    places = builder.inttoptr(addresses, ir.VectorType(kind.element.as_pointer(), kind.count))
    every = ir.VectorType(ir.IntType(1), kind.count)([1] * kind.count)
    arguments = places, _INT(_element_bytes(kind)), every, kind(None)
    return Vector(builder, _masked(builder, "gather", kind, kind, *arguments, pointers=f"v{kind.count}p0"))


def store(vector: Vector, address: ir.Value, mask: Mask | None = None) -> None:
    builder, kind = vector.builder, vector.value.type
    place, alignment = typed(builder, address, kind), _element_bytes(kind)
    if mask is None:
        builder.store(vector.value, place, align=alignment)
    else:
        _masked(builder, "store", kind, ir.VoidType(), vector.value, place, _INT(alignment), mask.value)


def stream(vector: Vector, address: ir.Value) -> None:
    """Store past the caches, to an address that is a multiple of the vector's or a register's size."""
    builder, kind = vector.builder, vector.value.type
    alignment = min(kind.count * _element_bytes(kind), vector_bytes())
    instruction = builder.store(vector.value, typed(builder, address, kind), alignment)
    instruction.set_metadata("nontemporal", builder.module.add_metadata([_INT(1)]))


def prefetch(builder: ir.IRBuilder, address: ir.Value, locality: int = 3) -> None:
    """Ask for the cache line at `address`; any address is harmless. Locality 3 is the nearest cache."""
    place = typed(builder, address, ir.IntType(8))
    kind = ir.FunctionType(ir.VoidType(), [place.type, _INT, _INT, _INT])
    function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
    builder.call(function, [place, _INT(0), _INT(locality), _INT(1)])


def field(builder: ir.IRBuilder, address: ir.Value, record: np.dtype, name: str) -> ir.Value:
    """Load a field of the record of words at `address`."""
    return element(builder, address, (record.names or ()).index(name))


def element(
    builder: ir.IRBuilder, address: ir.Value, position: ir.Value | int, kind: ir.Type = WORD
) -> ir.Value:
    """Load element `position` of the array of `kind` at `address`."""
    offset = WORD(position) if isinstance(position, int) else position
    return builder.load(builder.gep(typed(builder, address, kind), [offset]))
