"""One kernel, compiled once, that runs any term from its bytecode on blocks of rows and columns."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from batchnlp.kernels.cpu import memory
from batchnlp.kernels.cpu.native import lane_count, vector_bytes
from batchnlp.kernels.cpu.records import step_at, tile_at, view_of
from batchnlp.kernels.cpu.tracing import trace
from batchnlp.kernels.cpu.vector import Vector, splat
from batchnlp.kernels.cpu.words import pointer
from batchnlp.kernels.ir import bytecode as code
from batchnlp.kernels.ir.program import CARRY, Body
from batchnlp.kernels.runtime.host_arrays import CACHE_LINE
from batchnlp.kernels.tracing.scalars import WORD

REGISTER_BYTES = 2048
_LENGTH, _REGISTERS, _SUMS, _IS_RECURRENT, _HEADER = range(5)
_PITCH = REGISTER_BYTES + CACHE_LINE  # not a power of two, whose multiples collide in the cache


def encode(body: Body) -> tuple[NDArray[np.int64], int]:
    """The words that a step's CODE points to, and the bytes of registers that running them needs."""
    bytecode = code.assemble(body)
    header = [len(bytecode.instructions), bytecode.registers, bytecode.sums, body.is_recurrent]
    literals = np.array(bytecode.literals, np.float64).view(np.int64)
    words = np.concatenate([header, bytecode.instructions.ravel(), literals], dtype=np.int64)
    return words, (bytecode.registers + bytecode.sums) * _PITCH


def _arithmetic(dtype: np.dtype) -> Any:
    """An intrinsic that applies one primitive operator to `size` bytes of registers."""
    kind = memory.vector_type(dtype, lane_count(dtype))

    @intrinsic
    def execute(_: Any, opcode: Any, size: Any, result: Any, a: Any, b: Any, c: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
            done = builder.append_basic_block()
            switch = builder.switch(args[0], done)
            for number, operator in enumerate(code.PRIMITIVES):
                builder.position_at_end(builder.append_basic_block(operator.name))
                switch.add_case(WORD(number), builder.block)
                with cgutils.for_range_slice(builder, WORD(0), args[1], WORD(vector_bytes())) as (offset, _):
                    places = [builder.add(start, offset) for start in args[2 : 3 + operator.arity]]
                    operands = [memory.load(builder, kind, place) for place in places[1:]]
                    memory.store(trace(operator.name, *operands), places[0])
                builder.branch(done)
            builder.position_at_end(done)

        return types.void(*[types.int64] * 6), emit

    return execute


def _mover(dtype: np.dtype) -> Any:
    """An intrinsic that copies `count` adjacent elements, or repeats one if `source_step` is zero."""
    lanes = lane_count(dtype)
    kind = memory.vector_type(dtype, lanes)

    @intrinsic
    def move(_: Any, target: Any, source: Any, source_step: Any, count: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
            target, source, step, count = args

            def each_vector(fetch: Callable[..., Vector]) -> None:
                whole = builder.and_(count, WORD(-lanes))
                with cgutils.for_range_slice(builder, WORD(0), whole, WORD(lanes)) as (column, _):
                    offset = builder.mul(column, WORD(dtype.itemsize))
                    memory.store(fetch(offset, None), builder.add(target, offset))
                with builder.if_then(builder.icmp_signed("<", whole, count)):
                    mask = memory.lanes_between(builder, lanes, WORD(0), builder.sub(count, whole))
                    offset = builder.mul(whole, WORD(dtype.itemsize))
                    memory.store(fetch(offset, mask), builder.add(target, offset), mask)

            with builder.if_else(builder.icmp_signed("==", step, WORD(0))) as (repeat, copy):
                with repeat:
                    value = splat(builder, memory.element(builder, source, 0, kind.element), lanes)
                    each_vector(lambda offset, mask: value)
                with copy:
                    each_vector(
                        lambda offset, mask: memory.load(builder, kind, builder.add(source, offset), mask)
                    )

        return types.void(*[types.int64] * 4), emit

    return move


def make_interpreter(dtype: np.dtype) -> Callable[..., None]:
    execute, move = _arithmetic(dtype), _mover(dtype)
    size, real, capacity = dtype.itemsize, dtype.type, REGISTER_BYTES // dtype.itemsize

    def interpret(step: int, tile: int, first: int, last: int) -> None:
        fields, width = step_at(step, 0), tile_at(tile, 0).width
        rows, index, words = (
            fields.rows,
            pointer(fields.index, np.int32),
            pointer(fields.code, np.int64),
        )
        literals = pointer(fields.code + 8 * (_HEADER + code.INSTRUCTION_WORDS * words[_LENGTH]), np.float64)
        registers = tile_at(tile, 0).registers
        sums = registers + words[_REGISTERS] * _PITCH
        for column in range(0, width, capacity):
            columns = min(capacity, width - column)
            line, height = columns * size, 1 if words[_IS_RECURRENT] else capacity // columns
            for top in range(first, last, height):
                count = min(height, last - top)
                for i in range(
                    _HEADER, _HEADER + code.INSTRUCTION_WORDS * words[_LENGTH], code.INSTRUCTION_WORDS
                ):
                    opcode, here, a = words[i], registers + words[i + 1] * _PITCH, words[i + 2]
                    if opcode >= 0:
                        b, c = registers + words[i + 3] * _PITCH, registers + words[i + 4] * _PITCH
                        execute(opcode, count * line, here, registers + a * _PITCH, b, c)
                    elif opcode == code.LITERAL:
                        pointer(here, real)[0] = literals[a]
                        move(here, here, 0, count * columns)
                    elif opcode == code.DATUM:
                        for row in range(count):
                            move(here + row * line, fields.data + (a * rows + top + row) * size, 0, columns)
                    elif opcode == code.TAKE_CONSTANT:
                        table = pointer(pointer(fields.tables, np.int64)[a], real)
                        positions = pointer(registers + words[i + 3] * _PITCH, real)
                        for item in range(count * columns):
                            pointer(here, real)[item] = table[int(positions[item])]
                    elif opcode == code.TAKE_ROW:
                        start, row_stride, column_stride = view_of(step, tile, a)
                        positions = pointer(registers + words[i + 3] * _PITCH, real)
                        for item in range(count * columns):
                            target = index[a * rows + top + item // columns] + int(positions[item])
                            place = start + target * row_stride + (column + item % columns) * column_stride
                            pointer(here, real)[item] = pointer(place, real)[0]
                    else:
                        start, row_stride, column_stride = view_of(step, tile, a)
                        for row in range(count):
                            target = index[a * rows + top + row]
                            place = start + target * row_stride + column * column_stride
                            value = here + row * line
                            if opcode == code.LOAD:
                                move(value, place, column_stride, columns)
                                continue
                            total = sums + words[i + 3] * _PITCH
                            if opcode == code.ADD_INTO and target >= 0:
                                move(total, place, size, columns)
                                execute(code.FOLD_OPCODES[0], line, total, total, value, value)
                                value = total
                            elif opcode >= code.FOLD_ADD:
                                if top + row == first or index[a * rows + top + row - 1] != CARRY:
                                    move(total, value, size, columns)
                                else:
                                    fold = code.FOLD_OPCODES[opcode - code.FOLD_ADD]
                                    execute(fold, line, total, total, value, value)
                                value = total
                            if target >= 0:
                                move(place, value, size, columns)

    return interpret
