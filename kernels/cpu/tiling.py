"""How one call is cut into tasks: tiles of columns, pieces of rows, and where its scratch lives."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from batchnlp.kernels.cpu import records as at
from batchnlp.kernels.cpu.routes import Route, is_streamed
from batchnlp.kernels.cpu.shares import shared_out
from batchnlp.kernels.program import Program

_CACHED_BYTES = 768 << 10
_MOST_SCRATCH_BYTES = 32 << 20
# Of each row: shorter stretches waste the prefetchers, and make threads fight over neighbouring lines.
_STRETCH_BYTES = 1024
_CYCLES_FOR_A_SHORT_INPUT, _CYCLES_FOR_A_SHORT_OUTPUT = 6, 200
_CYCLES_FOR_A_SPLIT_ROW = 400
_CYCLES_PER_THREAD = 10_000
_CYCLES_FOR_A_COMMON_SCRATCH = 600_000
_CYCLES_FOR_A_COMMON_ROW = 32
_MANY_OUTPUT_BYTES = 16 << 20
_TASKS_PER_THREAD = 4


class Tiling(NamedTuple):
    """With `per_worker`, a task goes through all stages in its thread's own scratch; else threads meet."""

    program: Program
    tile: int
    tiles: int
    pieces: int
    threads: int
    per_worker: bool


def choose_tiling(
    programs: Callable[[bool], Program], dtype: np.dtype, route: Route, columns: int, threads: int
) -> Tiling:
    size, lanes, vectors = dtype.itemsize, route.width, route.vectors(columns)
    threads = min(threads, 1 + int(vectors * route.cost // _CYCLES_PER_THREAD))
    narrowest = _narrowest(programs(True), route, size)
    program, threads, per_worker = _divide(programs, route, columns, threads, narrowest, size)
    if program.products:  # they take the scratch as one matrix
        return Tiling(program, columns, 1, 1 if threads == 1 else 2 * threads, threads, False)

    # Wide tiles stream best through memory; narrow ones keep the scratch and the sums in cache.
    kept_rows = program.scratch_rows + program.summed_rows // (program.shares or 1) + route.copied
    row_bytes = max(1, kept_rows * size)
    widest = min(
        max(_CACHED_BYTES // row_bytes, narrowest, 2 * lanes),
        _MOST_SCRATCH_BYTES // row_bytes,
        at.WIDEST_TILE if lanes > 1 else 1,
    )
    tiles = -(-vectors // max(1, widest // lanes))
    if per_worker and not program.shares:
        tiles = -(-tiles // threads) * threads
    tile = -(-vectors // tiles) * lanes
    tiles = -(-columns // tile)
    per_worker |= _has_scratch(program, route) and tiles >= threads  # only then is the scratch bounded
    pieces = (program.shares or 1) if per_worker else -(-threads * _TASKS_PER_THREAD // tiles)
    return Tiling(program, tile, tiles, pieces, min(threads, tiles * pieces), per_worker)


def _has_scratch(program: Program, route: Route) -> bool:
    return bool(program.scratch_rows or program.is_ordered or route.copied)


def _narrowest(program: Program, route: Route, size: int) -> int:
    """The fewest columns that are worth a thread: a single vector, if arithmetic outweighs the arrays."""
    read = sum(len(span) for span in program.spans[: len(program.inputs)])
    traffic = _CYCLES_FOR_A_SHORT_INPUT * read + _CYCLES_FOR_A_SHORT_OUTPUT * sum(program.output_rows)
    return _STRETCH_BYTES // size if route.is_direct and traffic > route.cost else route.width


def _divide(
    programs: Callable[[bool], Program], route: Route, columns: int, threads: int, narrowest: int, size: int
) -> tuple[Program, int, bool]:
    """The program, threads and `per_worker` of the first way to divide the work that suits."""
    program, cycles = programs(True), route.vectors(columns) * route.cost
    has_scratch, has_columns = _has_scratch(program, route), columns >= threads * narrowest
    if threads == 1:
        return program, threads, True
    # Threads that take columns of their own still meet in each row of the outputs.
    fought_over = 3 * program.summed_rows + sum(program.output_rows) * (
        not is_streamed(program, size, columns)
    )
    meeting = _CYCLES_FOR_A_SPLIT_ROW * fought_over * (narrowest > route.width)
    by_columns = cycles / threads + meeting if has_columns else 0.8 * cycles
    is_simple = (
        route.copied or not (has_scratch or len(program.terms) > 1) or by_columns < 1.1 * cycles / threads
    )
    if not is_simple and (shares := shared_out(program, threads, cycles, by_columns)):
        return shares, threads, True
    if not has_scratch or (has_columns and not program.products):
        return program, threads, has_scratch

    # Threads can take rows of each stage in turn, but what one stores, another must fetch from its cache.
    common = programs(False)
    crossing = _CYCLES_FOR_A_COMMON_ROW * (common.scratch_rows + route.copied)
    if route.cost >= crossing or (threads > 2 and cycles >= _CYCLES_FOR_A_COMMON_SCRATCH):
        return common, threads, False
    if sum(program.output_rows) * columns * size < _MANY_OUTPUT_BYTES or program.products:
        return program, max(1, 1 if program.products else columns // narrowest), True
    return program, threads, False  # one thread does the sums, while the others help to write the rest
