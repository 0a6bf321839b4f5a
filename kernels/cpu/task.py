"""The native task of an evaluation: one phase's steps, on a tile of columns and a piece of the rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from batchnlp.kernels.cpu.records import TILE_BYTES, VIEW, VIEW_BYTES, step_at, tile_at, view_at
from batchnlp.kernels.cpu.words import call, pointer, record_reader, stack_words
from batchnlp.kernels.runtime.launch import WORD_BYTES, Int64s, job_reader, job_struct

# A view whose address is an offset into the call's array of this number, or into the tile's scratch.
PLANNED_VIEW = np.dtype([*VIEW.descr, ("array", np.int64)], align=True)
IN_SCRATCH = -1


class PlanRecord(NamedTuple):
    """What all calls of one layout share."""

    tile: int  # its columns
    tiles: int
    shift: int  # of the first tile
    ahead: int
    pieces: int  # into which the rows of each step are cut
    per_worker: int  # whether each thread has a slot of scratch, or else each tile
    slot_bytes: int
    registers: int  # where in the scratch the first thread's registers start
    register_bytes: int
    steps: Int64s  # their addresses, in order
    phases: Int64s  # each one's first position in `steps`
    views: int  # the address of a `PLANNED_VIEW` for each buffer
    buffers: int


class Evaluation(NamedTuple):
    """The job of one call. The address of each array follows it."""

    plan: int  # the address of a `PlanRecord`
    scratch: int
    columns: int


def make_task() -> Callable[..., None]:
    read_job, read_plan = job_reader(Evaluation), job_reader(PlanRecord)
    planned_view_at, job_bytes = record_reader(PLANNED_VIEW), job_struct(Evaluation).size

    def task(address: int, phase: int, number: int, worker: int) -> None:
        job, arrays = read_job(address), pointer(address + job_bytes, np.int64)
        plan = read_plan(job.plan)
        pieces = plan.pieces
        # A thread's tasks are adjacent, and so share rows, whose ends may lie in one cache line.
        piece, position = number // plan.tiles, number % plan.tiles
        shift = plan.shift if position == 0 else 0
        first = position * plan.tile - plan.shift + shift
        last = job.columns if position == plan.tiles - 1 else first + plan.tile - shift
        scratch = job.scratch + (worker if plan.per_worker else position) * plan.slot_bytes

        tile_address = stack_words((TILE_BYTES + VIEW_BYTES * plan.buffers) // WORD_BYTES)
        tile = tile_at(tile_address, 0)
        tile.width, tile.shift, tile.ahead = last - first, shift, plan.ahead
        tile.registers = job.scratch + plan.registers + worker * plan.register_bytes
        for buffer in range(plan.buffers):
            planned, view = planned_view_at(plan.views, buffer), view_at(tile_address + TILE_BYTES, buffer)
            array, stride = planned.array, planned.column_stride
            start = scratch + shift * stride if array == IN_SCRATCH else arrays[array] + first * stride
            view.address = planned.address + start
            view.row_stride, view.column_stride = planned.row_stride, stride

        for i in range(plan.phases[phase], plan.phases[phase + 1]):
            step = step_at(plan.steps[i], 0)
            chunks = step.chunks
            share = piece if chunks >= pieces else (piece + i) % pieces  # short terms take turns
            low, high = chunks * share // pieces, chunks * (share + 1) // pieces
            if chunks == 0:
                low, high = 0, step.rows if piece == 0 else 0
            elif step.starts:
                low, high = pointer(step.starts, np.int32)[low], pointer(step.starts, np.int32)[high]
            if low < high:
                call(step.kernel, (plan.steps[i], tile_address, np.int64(low), np.int64(high)))

    return task
