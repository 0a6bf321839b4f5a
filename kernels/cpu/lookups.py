"""The indexed load of a body, for traced code: each element of a vector reads a row of its own."""

from typing import NamedTuple

from llvmlite import ir

from batchnlp.kernels.cpu import memory
from batchnlp.kernels.cpu.vector import Vector, splat
from batchnlp.kernels.tracing.scalars import WORD


class Table(NamedTuple):
    """`first` is the address of row 0: one word, or a vector of them. `stride` is in bytes."""

    first: ir.Value
    stride: ir.Value


def take(table: Table, position: Vector) -> Vector:
    builder, width = position.builder, position.width

    def spread(word: ir.Value) -> ir.Value:
        return word if isinstance(word.type, ir.VectorType) else splat(builder, word, width).value

    rows = builder.fptosi(position.value, ir.VectorType(ir.IntType(32), width))
    offsets = builder.mul(builder.sext(rows, ir.VectorType(WORD, width)), spread(table.stride))
    return memory.gather(builder, position.value.type, builder.add(spread(table.first), offsets))
