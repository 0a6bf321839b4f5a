"""The kernel that moves a tile between an array of any strides and scratch rows of adjacent columns."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from batchnlp.kernels.cpu import memory, records as at
from batchnlp.kernels.cpu.native import helper, lane_count
from batchnlp.kernels.cpu.vector import Vector
from batchnlp.kernels.cpu.words import WORD, pointer


@helper
def view_of(step: int, tile: int, slot: int) -> tuple[int, int, int]:
    """The address, row stride and column stride of the buffer in a step's `slot`."""
    buffer = pointer(step, np.int64)[at.STEP_BUFFERS + slot]
    view = pointer(tile + 8 * (at.TILE_VIEWS + at.VIEW_WORDS * buffer), np.int64)
    return view[at.ADDRESS], view[at.ROW_STRIDE], view[at.COLUMN_STRIDE]


def _transposed(lines: list[Vector]) -> list[Vector]:
    builder, width = lines[0].builder, len(lines)
    picks = ir.VectorType(ir.IntType(32), width)
    span = 1
    while span < width:  # swap the off-diagonal blocks of size `span`
        low = picks([width + i - span if i & span else i for i in range(width)])
        high = picks([width + i if i & span else i + span for i in range(width)])
        pairs = [(lines[i & ~span].value, lines[i | span].value) for i in range(width)]
        lines = [
            Vector(builder, builder.shuffle_vector(*pairs[i], high if i & span else low))
            for i in range(width)
        ]
        span *= 2
    return lines


def _block_transposer(dtype: np.dtype, is_partial: bool) -> Any:
    """An intrinsic that turns `lines` lines of `length` adjacent elements into `length` lines of `lines`."""
    width = lane_count(dtype)
    kind = memory.vector_type(dtype, width)

    @intrinsic
    def transpose(
        _: Any, source: Any, source_gap: Any, target: Any, target_gap: Any, lines: Any, length: Any
    ) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
            def access(i: int, start: Any, gap: Any, count: Any, size: Any) -> tuple[Any, Any]:
                if not is_partial:
                    return builder.add(start, builder.mul(gap, WORD(i))), None
                # A missing line points at the first: even masked out, an unmapped address is slow.
                exists = builder.icmp_signed("<", WORD(i), count)
                mask = memory.lanes_between(builder, width, WORD(0), builder.select(exists, size, WORD(0)))
                return builder.add(start, builder.mul(gap, builder.select(exists, WORD(i), WORD(0)))), mask

            loaded = [memory.load(builder, kind, *access(i, *args[:2], *args[4:])) for i in range(width)]
            for i, line in enumerate(_transposed(loaded)):
                memory.store(line, *access(i, args[2], args[3], args[5], args[4]))

        return types.void(*[types.int64] * 6), emit

    return transpose


def make_copy_kernel(dtype: np.dtype) -> Callable[..., None]:
    """It copies from slot 0 to slot 1; the step's INDEX word holds the first row to copy."""
    lanes, size, real = lane_count(dtype), dtype.itemsize, dtype.type
    whole, partial = _block_transposer(dtype, False), _block_transposer(dtype, True)

    def copy(step: int, tile: int, first: int, last: int) -> None:
        source, source_row, source_column = view_of(step, tile, 0)
        target, target_row, target_column = view_of(step, tile, 1)
        offset, width = pointer(step, np.int64)[at.INDEX], pointer(tile, np.int64)[at.WIDTH]
        first, last = first + offset, last + offset
        inward = source_row == size and target_column == size
        is_worth_blocks = width > 1 and 4 * (last - first) > lanes
        if is_worth_blocks and (inward or (source_column == size and target_row == size)):
            for row in range(first, last, lanes):
                for column in range(0, width, lanes):
                    rows, columns = min(lanes, last - row), min(lanes, width - column)
                    a = source + row * source_row + column * source_column
                    b = target + row * target_row + column * target_column
                    gaps = (source_column, target_row) if inward else (source_row, target_column)
                    lines, length = (columns, rows) if inward else (rows, columns)
                    if rows == lanes and columns == lanes:
                        whole(a, gaps[0], b, gaps[1], lines, length)
                    else:
                        partial(a, gaps[0], b, gaps[1], lines, length)
        else:
            for row in range(first, last):
                for column in range(width):
                    value = pointer(source + row * source_row + column * source_column, real)[0]
                    pointer(target + row * target_row + column * target_column, real)[0] = value

    return copy
