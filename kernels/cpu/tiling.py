"""How one call is cut into tasks: tiles of columns, pieces of rows, and where its scratch lives."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from batchnlp.kernels.cpu.records import WIDEST_TILE
from batchnlp.kernels.cpu.routes import Route, exceeds_caches, is_streamed
from batchnlp.kernels.cpu.shares import shared_out
from batchnlp.kernels.ir.program import Program
from batchnlp.kernels.runtime.caches import CACHES

_CACHED_BYTES = CACHES.private * 3 // 4
_UNCACHED_BYTES, _UNCACHED_LOSS = 4 * CACHES.private, 1.5
_MOST_SCRATCH_BYTES = 32 << 20
# The bytes of each row that a tile should span.
# Shorter stretches waste the prefetchers, and make threads fight over neighbouring lines.
_STRETCH_BYTES, _STRETCH_BYTES_FROM_MEMORY = 1024, 2048
_CYCLES_FOR_A_SHORT_INPUT, _CYCLES_FOR_A_SHORT_OUTPUT = 6, 200
_CYCLES_FOR_A_SPLIT_ROW = 400
_CYCLES_PER_THREAD = 10_000
_CYCLES_FOR_A_COMMON_SCRATCH = 600_000
_CYCLES_FOR_A_COMMON_ROW = 32
_MANY_OUTPUT_BYTES = CACHES.shared // 2
_TASKS_PER_THREAD = 4


class Tiling(NamedTuple):
    """There are `tiles` × `pieces` tasks: each takes `tile` columns, and one piece of every term's rows.

    With `per_worker`, a task goes through all stages in its thread's own scratch. Otherwise the scratch is
    common, and threads wait for each other after each stage.
    """

    program: Program
    tile: int
    tiles: int
    pieces: int
    threads: int
    per_worker: bool


class _Work(NamedTuple):
    """A call. `narrowest` is the fewest columns that are worth a thread, and `size` an element's bytes."""

    route: Route
    columns: int
    threads: int
    narrowest: int
    size: int

    def cycles(self, program: Program) -> float:
        return self.route.vectors(self.columns) * self.route.cost_of(program)

    def has_scratch(self, program: Program) -> bool:
        return bool(program.scratch_rows or program.is_ordered or self.route.copied)


def useful_threads(program: Program, route: Route, columns: int) -> int:
    return 1 + int(route.vectors(columns) * route.cost_of(program) // _CYCLES_PER_THREAD)


def choose_tiling(
    programs: Callable[[bool], Program], dtype: np.dtype, route: Route, columns: int, threads: int
) -> Tiling:
    size, lanes, vectors = dtype.itemsize, route.width, route.vectors(columns)
    threads = min(threads, useful_threads(programs(True), route, columns))
    work = _Work(route, columns, threads, _narrowest(programs(True), route, size, columns), size)
    program, threads, per_worker = _divide(programs, work)
    if program.products:  # they take the scratch as one matrix
        return Tiling(program, columns, 1, 1 if threads == 1 else 2 * threads, threads, False)

    # Wide tiles stream best through memory; narrow ones keep the scratch and the sums in cache.
    kept_rows = program.scratch_rows + program.summed_rows // (program.shares or 1) + route.copied
    row_bytes = max(1, kept_rows * size)
    widest = min(
        max(_CACHED_BYTES // row_bytes, work.narrowest, lanes),
        _MOST_SCRATCH_BYTES // row_bytes,
        WIDEST_TILE if lanes > 1 else 1,
    )
    tiles = -(-vectors // max(1, widest // lanes))
    if per_worker and not program.shares:
        tiles = -(-tiles // threads) * threads
    tile = -(-vectors // tiles) * lanes
    tiles = -(-columns // tile)
    per_worker |= work.has_scratch(program) and tiles >= threads  # only then is the scratch bounded
    pieces = (program.shares or 1) if per_worker else -(-threads * _TASKS_PER_THREAD // tiles)
    return Tiling(program, tile, tiles, pieces, min(threads, tiles * pieces), per_worker)


def _narrowest(program: Program, route: Route, size: int, columns: int) -> int:
    """The fewest columns that are worth a tile.

    A narrow tile touches only a short stretch of each row of the arrays, which defeats the prefetchers. That
    matters only if it would cost more cycles than the arithmetic; otherwise one vector is wide enough.
    """
    read = sum(len(span) for span in program.spans[: len(program.inputs)])
    traffic = _CYCLES_FOR_A_SHORT_INPUT * read + _CYCLES_FOR_A_SHORT_OUTPUT * sum(program.output_rows)
    stretch = _STRETCH_BYTES_FROM_MEMORY if exceeds_caches(program, size, columns) else _STRETCH_BYTES
    return stretch // size if route.is_by_rows and traffic > route.cost_of(program) else route.width


def _divide(programs: Callable[[bool], Program], work: _Work) -> tuple[Program, int, bool]:
    """The program, threads and `per_worker`: by shares if they pay, else by columns, else by rows."""
    program, (route, columns, threads, narrowest, size) = programs(True), work
    if not route.copied and (
        shares := _shares_for_the_cache(program, work) or _shares_for_threads(program, work)
    ):
        return shares, threads, True
    if threads == 1 or not work.has_scratch(program):
        return program, threads, threads == 1
    if columns >= threads * narrowest and not program.products:
        return program, threads, True

    # Threads can take rows of each stage in turn, but what one stores, another must fetch from its cache.
    common = programs(False)
    is_heavy = route.cost_of(program) >= _CYCLES_FOR_A_COMMON_ROW * (common.scratch_rows + route.copied)
    if is_heavy or (threads > 2 and work.cycles(program) >= _CYCLES_FOR_A_COMMON_SCRATCH):
        return common, threads, False
    if sum(program.output_rows) * columns * size < _MANY_OUTPUT_BYTES or program.products:
        return program, max(1, 1 if program.products else columns // narrowest), True
    return program, threads, False  # one thread does the sums, while the others help to write the rest


def _shares_for_the_cache(program: Program, work: _Work) -> Program | None:
    """The program in shares, if even a narrow tile's scratch and sums would not fit the cache."""
    route, columns, threads, narrowest, size = work
    column_bytes = (program.scratch_rows + program.summed_rows) * size
    if column_bytes * min(narrowest, columns) <= _UNCACHED_BYTES:
        return None
    tile_bytes = column_bytes * (min(columns, WIDEST_TILE) if route.width > 1 else 1)
    count = threads << (tile_bytes // threads // _CACHED_BYTES).bit_length()
    return shared_out(program, count, threads, work.cycles, _UNCACHED_LOSS * work.cycles(program) / threads)


def _shares_for_threads(program: Program, work: _Work) -> Program | None:
    """The program in shares, if threads would have too few columns or write the same cache lines."""
    route, columns, threads, narrowest, size = work
    if threads == 1 or not (work.has_scratch(program) or len(program.terms) > 1):
        return None
    if columns < threads * narrowest:
        return shared_out(program, threads, threads, work.cycles, 0.8 * work.cycles(program))
    rows = 3 * program.summed_rows + sum(program.output_rows) * (not is_streamed(program, size, columns))
    meeting, ideal = (
        _CYCLES_FOR_A_SPLIT_ROW * rows * (narrowest > route.width),
        work.cycles(program) / threads,
    )
    return (
        shared_out(program, threads, threads, work.cycles, ideal + meeting) if meeting > ideal / 10 else None
    )
