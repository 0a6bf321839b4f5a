"""Conversions between a set of lanes and a row of the state, and copies of rows in some lanes only.

A row is whole vectors, unless the worker has a single lane.
"""

from typing import Any

import numpy as np
from llvmlite import ir

from batchnlp.kernels.cpu import memory
from batchnlp.kernels.cpu.native import lane_count
from batchnlp.kernels.cpu.vector import Mask, Vector, transposed
from batchnlp.kernels.tracing.scalars import WORD, Word, Words, chosen
from batchnlp.kernels.tracing.statements import traced

_REAL = np.dtype(np.float64)
_ONE = int(np.float64(1).view(np.int64))


def _kind() -> ir.VectorType:
    return memory.vector_type(_REAL, lane_count(_REAL))


def _load(address: Word) -> Vector:
    return memory.load(address.builder, _kind(), address.value)


def _mask(lanes: Word) -> Mask:
    """Of the first vector's lanes."""
    builder, count = lanes.builder, lane_count(_REAL)
    bits = builder.trunc(lanes.value, ir.IntType(count))
    return Mask(builder, builder.bitcast(bits, ir.VectorType(ir.IntType(1), count)))


def _lanes(mask: Mask) -> Any:
    builder = mask.builder
    return Word(builder, builder.zext(builder.bitcast(mask.value, ir.IntType(mask.width)), WORD))


def copy_vector(source: Word, target: Word) -> None:
    memory.store(_load(source), target.value)


def transpose_block(block: Word, pitch: Word, columns: list[Word], offset: Any, is_outward: bool) -> None:
    """Copy between a square block of the state and `offset` bytes into each lane's own column."""
    inner, outer = [block + row * pitch for row in range(len(columns))], [at + offset for at in columns]
    sources, targets = (inner, outer) if is_outward else (outer, inner)
    for target, vector in zip(targets, transposed([*map(_load, sources)]), strict=True):
        memory.store(vector, target.value)


@traced
def mark(worker: Any, row: int, lanes: Any) -> None:
    """Set a row to 1 in these lanes, and to 0 in the others."""
    start, zero = worker.state + 8 * row * worker.width, Vector(worker.builder, _kind()(None))
    if worker.width == 1:
        Words(start)[0] = lanes * _ONE
    else:
        for column in range(0, worker.width, lane_count(_REAL)):
            memory.store(zero.replace(_mask(lanes >> column), zero.constant(1)), (start + 8 * column).value)


@traced
def nonzero(worker: Any, row: Any) -> Any:
    """The lanes in which a row is not 0."""
    start, lanes = worker.state + 8 * row * worker.width, 0
    if worker.width == 1:
        lanes = chosen(Words(start)[0] << 1 != 0, 1, 0)  # without the sign
    else:
        for column in range(0, worker.width, lane_count(_REAL)):
            lanes |= _lanes(_load(start + 8 * column) != 0.0) << column
    return lanes


@traced
def copy_rows(worker: Any, copies: Any, origin: Any, first: Any, stop: Any, lanes: Any) -> None:
    """Carry out a list of `Copy` from the array at `origin` to the state, in these lanes of a range."""
    words, state, width, vector = Words(copies), worker.state, worker.width, lane_count(_REAL)
    for item in range(words[0]):
        source, target = origin + 8 * width * words[3 * item + 1], state + 8 * width * words[3 * item + 2]
        size = width * words[3 * item + 3]
        if lanes == (1 << width) - 1:
            for at in range(0, size & -vector, vector):
                memory.store(_load(source + 8 * at), (target + 8 * at).value)
            for at in range(size & -vector, size):
                Words(target)[at] = Words(source)[at]
        else:
            for start in range(0, size, width):
                for column in range(first, stop, vector):
                    old, new = target + 8 * (start + column), source + 8 * (start + column)
                    memory.store(_load(old).replace(_mask(lanes >> column), _load(new)), old.value)
