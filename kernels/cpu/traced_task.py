"""A task for the thread pool, whose body on vectors `statements` traces."""

import functools
import itertools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from llvmlite import ir

from batchnlp.kernels.cpu import memory
from batchnlp.kernels.cpu.elementary import FUNCTIONS
from batchnlp.kernels.cpu.vector import Mask, Vector, splat
from batchnlp.kernels.runtime.launch import Kind, rebuilt
from batchnlp.kernels.tracing.scalars import WORD, Flag, Scalar, Table, Word, typed, word
from batchnlp.kernels.tracing.statements import inlined


def traced_task(
    make: Callable[[SimpleNamespace], Callable[..., None]], job: type, dtype: np.dtype, width: int
) -> ir.Function:
    """The task `make(operations)(job, phase, index, worker)`, for `native` to compile.

    The operations are a part of `lanes.lane_operations`, with `any_lane(mask)`, and `load_splat(pointer,
    position)` for one element in every lane. The job's reals arrive in every lane too.
    """
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), [WORD] * 4), "task")
    builder, positions = ir.IRBuilder(function.append_basic_block()), itertools.count()
    vector = memory.vector_type(dtype, width)

    def next_field(kind: Kind) -> Any:
        stored = ir.DoubleType() if kind is float else WORD
        value = memory.element(builder, function.args[0], next(positions), stored)
        if kind is float:
            return splat(builder, builder.fptrunc(value, vector.element), width)
        if not isinstance(kind, np.dtype):
            return Word(builder, value)
        if kind == dtype:
            return Scalar(builder, typed(builder, value, vector.element))
        return Table(builder, typed(builder, value, ir.IntType(8 * kind.itemsize)))

    numbers = [Word(builder, argument) for argument in function.args[1:]]
    make(_operations(builder, vector))(rebuilt(job, dtype, next_field), *numbers)
    builder.ret_void()
    return function


def _operations(builder: ir.IRBuilder, vector: ir.VectorType) -> SimpleNamespace:
    width, function = vector.count, functools.partial(inlined, builder)

    def place(values: Scalar, position: Word | int) -> ir.Value:
        return builder.gep(values.value, [word(position)])

    def load(values: Scalar, position: Word | int, mask: Mask | None = None) -> Vector:
        return memory.load(builder, vector, place(values, position), mask)

    def store(values: Scalar, position: Word | int, lanes: Vector, mask: Mask | None = None) -> None:
        memory.store(lanes, place(values, position), mask)

    def first(count: Word) -> Mask:
        return memory.lanes_between(builder, width, WORD(0), count.value)

    @function
    def store_first(values: Scalar, position: Word | int, lanes: Vector, count: Word) -> None:
        if count < width:
            store(values, position, lanes, first(count))
        else:  # a masked store takes several times as long on some processors
            store(values, position, lanes)

    return SimpleNamespace(
        **FUNCTIONS,
        width=width,
        function=function,
        load=load,
        store=store,
        load_first=lambda values, position, count: load(values, position, first(count)),
        store_first=store_first,
        load_splat=lambda values, position: splat(builder, builder.load(place(values, position)), width),
        splat=Vector(builder, vector(None)).constant,
        prefetch=lambda values, position: memory.prefetch(builder, place(values, position)),
        any_lane=lambda mask: Flag(builder, mask.any()),
    )
