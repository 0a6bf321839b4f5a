"""The native task of an evaluation: one phase's steps, on a tile of columns and a piece of the rows."""

from collections.abc import Callable

import numpy as np

from batchnlp.kernels.cpu import records as at
from batchnlp.kernels.cpu.words import call, pointer, stack_words

# A job is a plan's address, the scratch's address, the number of columns, then each array's address.
PLAN, SCRATCH, COLUMNS, ARRAYS = range(4)

# A plan holds these words and then its views. PHASES points to each phase's first position in STEPS.
TILE, TILES, SHIFT, AHEAD, PIECES, PER_WORKER = range(6)
SLOT_BYTES, REGISTER_BYTES, REGISTERS, STEPS, PHASES, VIEWS, PLAN_WORDS = range(6, 13)

# A plan's view has a tile's words, where ADDRESS is an offset, and then its array's number or −1.
ARRAY, IN_SCRATCH = at.VIEW_WORDS, -1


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
