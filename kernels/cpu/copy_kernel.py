"""The kernels that move a tile between an array of any strides and scratch rows of adjacent columns."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from batchnlp.kernels.cpu import memory
from batchnlp.kernels.cpu.native import helper, lane_count, native
from batchnlp.kernels.cpu.records import step_at, tile_at, view_of
from batchnlp.kernels.cpu.vector import Vector, transposed
from batchnlp.kernels.cpu.words import pointer
from batchnlp.kernels.runtime.device import Strides
from batchnlp.kernels.tracing.scalars import WORD


def copy_kernel(dtype: np.dtype, rows: int, strides: Strides, is_output: bool) -> tuple[int, int]:
    """The KERNEL and CHUNKS of a step that copies `rows` rows, from its INDEX on, from slot 0 to slot 1."""
    if strides == (dtype.itemsize, rows * dtype.itemsize) and 2 * rows <= lane_count(dtype):
        return native(_make_dealer, dtype, rows, is_output), 0
    return native(_make_transposer, dtype), rows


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
            for i, line in enumerate(transposed(loaded)):
                memory.store(line, *access(i, args[2], args[3], args[5], args[4]))

        return types.void(*[types.int64] * 6), emit

    return transpose


def _make_transposer(dtype: np.dtype) -> Callable[..., None]:
    lanes, size, real = lane_count(dtype), dtype.itemsize, dtype.type
    whole, partial = _block_transposer(dtype, False), _block_transposer(dtype, True)

    def copy(step: int, tile: int, first: int, last: int) -> None:
        source, source_row, source_column = view_of(step, tile, 0)
        target, target_row, target_column = view_of(step, tile, 1)
        offset, width = step_at(step, 0).index, tile_at(tile, 0).width
        first, last = first + offset, last + offset
        inward = source_row == size and target_column == size
        is_worth_blocks = width > 1 and 4 * (last - first) > lanes
        if is_worth_blocks and (inward or (source_column == size and target_row == size)):
            for column in range(0, width, lanes):
                for row in range(first, last, lanes):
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
            _one_by_one(step, tile, range(first, last), range(width), real)

    return copy


@helper
def _one_by_one(step: int, tile: int, rows: range, columns: range, real: Any) -> None:
    source, source_row, source_column = view_of(step, tile, 0)
    target, target_row, target_column = view_of(step, tile, 1)
    for row in rows:
        for column in columns:
            value = pointer(source + row * source_row + column * source_column, real)[0]
            pointer(target + row * target_row + column * target_column, real)[0] = value


def _make_dealer(dtype: np.dtype, rows: int, is_output: bool) -> Callable[..., None]:
    """For instances too short to transpose, with no gap between them: `rows` vectors hold a block."""
    lanes, size, real = lane_count(dtype), dtype.itemsize, dtype.type
    kind, dense = memory.vector_type(dtype, lanes), memory.vector_type(dtype, lanes * rows)
    picks = np.arange(lanes * rows).reshape((rows, lanes) if is_output else (lanes, rows)).T.ravel().tolist()

    @intrinsic
    def deal(_: Any, instances: Any, first_row: Any, pitch: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, _: Any, args: Any) -> None:
            def shuffled(a: ir.Value, b: ir.Value, numbers: list[int]) -> ir.Value:
                return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), len(numbers))(numbers))

            places = [builder.add(args[1], builder.mul(args[2], WORD(row))) for row in range(rows)]
            if is_output:
                parts = [memory.load(builder, kind, place).value for place in places]
                while len(parts) > 1:  # join them in pairs; an odd one is paired with the first
                    pairs = zip(parts[::2], [*parts[1::2], parts[0]], strict=False)
                    parts = [shuffled(a, b, list(range(2 * a.type.count))) for a, b in pairs]
                memory.store(Vector(builder, shuffled(parts[0], parts[0], picks)), args[0])
            else:
                block = memory.load(builder, dense, args[0]).value
                for row, place in enumerate(places):
                    line = shuffled(block, block, picks[row * lanes : (row + 1) * lanes])
                    memory.store(Vector(builder, line), place)

        return types.void(*[types.int64] * 3), emit

    def copy(step: int, tile: int, first: int, last: int) -> None:
        offset, width = step_at(step, 0).index, tile_at(tile, 0).width
        array, (scratch, pitch, _) = (
            view_of(step, tile, int(is_output))[0],
            view_of(step, tile, 1 - is_output),
        )
        whole = width - width % lanes
        for column in range(0, whole, lanes):
            deal(array + (offset + column * rows) * size, scratch + offset * pitch + column * size, pitch)
        _one_by_one(step, tile, range(offset, offset + rows), range(whole, width), real)

    return copy
