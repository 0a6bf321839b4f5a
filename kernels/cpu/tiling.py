"""How one call is cut into tasks: tiles of columns, pieces of rows, and where its scratch lives."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from batchnlp.kernels.cpu import records as at
from batchnlp.kernels.cpu.native import lane_count
from batchnlp.kernels.cpu.words import call, pointer, stack_words
from batchnlp.kernels.program import Program

# A job is a plan's address, the scratch's address, the number of columns, then each array's address.
PLAN, SCRATCH, COLUMNS, ARRAYS = range(4)

# A plan holds these words and then its views. PHASES points to each phase's first position in STEPS.
TILE, TILES, SHIFT, AHEAD, PIECES, PER_WORKER = range(6)
SLOT_BYTES, REGISTER_BYTES, REGISTERS, STEPS, PHASES, VIEWS, PLAN_WORDS = range(6, 13)

# A plan's view has a tile's words, where ADDRESS is an offset, and then its array's number or −1.
ARRAY, IN_SCRATCH = at.VIEW_WORDS, -1

_CACHED_BYTES = 768 << 10
_MOST_SCRATCH_BYTES = 32 << 20
# Of each row: shorter stretches waste the prefetchers, and make threads fight over neighbouring lines.
_STRETCH_BYTES = 1024
_CYCLES_PER_THREAD = 12_000
_CYCLES_FOR_A_SHARED_SCRATCH = 600_000
_CYCLES_FOR_A_SHARED_ROW = 32
_MANY_OUTPUT_BYTES = 16 << 20
_TASKS_PER_THREAD = 4


class Tiling(NamedTuple):
    """With `per_worker`, one task takes a tile through all stages; else each stage is cut into pieces."""

    program: Program
    tile: int
    tiles: int
    pieces: int
    threads: int
    per_worker: bool


def choose_tiling(
    programs: Callable[[bool], Program],
    dtype: np.dtype,
    columns: int,
    copied: int,
    is_direct: bool,
    threads: int,
) -> Tiling:
    """`copied` rows pass through the scratch on their way in or out; `is_direct` says that most do not."""
    program, lanes, size = programs(True), lane_count(dtype), dtype.itemsize
    vectors, cost = -(-columns // lanes), program.cost + 4 * copied
    threads = max(1, min(threads, vectors * cost // _CYCLES_PER_THREAD))
    has_scratch = bool(program.scratch_rows or program.is_ordered or copied)
    writes_little = sum(program.output_rows) * 1000 <= cost
    narrowest = _STRETCH_BYTES // size if is_direct and not writes_little else lanes
    per_worker = threads == 1 or (has_scratch and columns >= threads * narrowest and not program.products)
    if has_scratch and not per_worker:
        # Threads can share the rows instead, but what one stores, another must fetch from its cache.
        shared = programs(False)
        crossing = _CYCLES_FOR_A_SHARED_ROW * (shared.scratch_rows + copied)
        if cost >= crossing or (threads > 2 and vectors * cost >= _CYCLES_FOR_A_SHARED_SCRATCH):
            program = shared
        elif sum(program.output_rows) * columns * size < _MANY_OUTPUT_BYTES or program.products:
            threads, per_worker = max(1, 1 if program.products else columns // narrowest), True
        # Otherwise one thread does the sums, while the others help to write the rest.
    if program.products:  # they take the scratch as one matrix
        return Tiling(program, columns, 1, 1 if threads == 1 else 2 * threads, threads, False)

    # Wide tiles stream best through memory; narrow ones keep the scratch and the sums in cache.
    row_bytes = max(1, (program.scratch_rows + program.summed_rows + copied) * size)
    widest = min(
        max(_CACHED_BYTES // row_bytes, narrowest, 2 * lanes),
        _MOST_SCRATCH_BYTES // row_bytes,
        at.WIDEST_TILE,
    )
    tiles = -(-vectors // max(1, widest // lanes))
    if per_worker:
        tiles = -(-tiles // threads) * threads
    tile = -(-vectors // tiles) * lanes
    tiles = -(-columns // tile)
    per_worker |= has_scratch and tiles >= threads  # only then is the scratch bounded
    pieces = 1 if per_worker else -(-threads * _TASKS_PER_THREAD // tiles)
    return Tiling(program, tile, tiles, pieces, min(threads, tiles * pieces), per_worker)


def make_task() -> Callable[..., None]:
    def task(job_address: int, phase: int, number: int, worker: int) -> None:
        job = pointer(job_address, np.int64)
        plan = pointer(job[PLAN], np.int64)
        pieces = plan[PIECES]
        # A thread's tasks are adjacent, and so share rows, whose ends may lie in one cache line.
        piece, position = number // plan[TILES], number % plan[TILES]
        shift = plan[SHIFT] if position == 0 else 0
        first = position * plan[TILE] - plan[SHIFT] + shift
        last = job[COLUMNS] if position == plan[TILES] - 1 else first + plan[TILE] - shift
        scratch = job[SCRATCH] + (worker if plan[PER_WORKER] else position) * plan[SLOT_BYTES]

        tile_address = stack_words(at.TILE_VIEWS + at.VIEW_WORDS * plan[VIEWS])
        tile = pointer(tile_address, np.int64)
        tile[at.WIDTH], tile[at.SHIFT], tile[at.AHEAD] = last - first, shift, plan[AHEAD]
        tile[at.REGISTERS] = job[SCRATCH] + plan[REGISTERS] + worker * plan[REGISTER_BYTES]
        for buffer in range(plan[VIEWS]):
            planned, view = PLAN_WORDS + buffer * (at.VIEW_WORDS + 1), at.TILE_VIEWS + buffer * at.VIEW_WORDS
            for word in range(at.VIEW_WORDS):
                tile[view + word] = plan[planned + word]
            array, stride = plan[planned + ARRAY], plan[planned + at.COLUMN_STRIDE]
            start = scratch + shift * stride if array == IN_SCRATCH else job[ARRAYS + array] + first * stride
            tile[view + at.ADDRESS] += start

        phases, steps = pointer(plan[PHASES], np.int64), pointer(plan[STEPS], np.int64)
        for i in range(phases[phase], phases[phase + 1]):
            step = pointer(steps[i], np.int64)
            chunks = step[at.CHUNKS]
            share = piece if chunks >= pieces else (piece + i) % pieces  # short terms take turns
            low, high = chunks * share // pieces, chunks * (share + 1) // pieces
            if chunks == 0:
                low, high = 0, step[at.ROWS] if piece == 0 else 0
            elif step[at.STARTS]:
                low, high = pointer(step[at.STARTS], np.int32)[low], pointer(step[at.STARTS], np.int32)[high]
            if low < high:
                call(step[at.KERNEL], (steps[i], tile_address, np.int64(low), np.int64(high)))

    return task
