"""Run a numeric body on every block of lanes, each as one task of the thread pool. `cuda_teams` is its twin.

Besides the lane operations, a team has:
- `is_shared`, if it has several workers; and `wait()`, which they all reach before any goes on;
- `any_lane(mask)`, over the whole block, which also waits; `any_here(mask)`, over this thread's lanes; and
  `negated(mask)`;
- `tile_columns`: 1, 2 or 4, the targets whose sums fit the registers together.
"""

import functools
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np
from llvmlite import ir

from batchnlp.kernels.cpu.memory import scratch
from batchnlp.kernels.cpu.native import lane_count, native, vector_bytes
from batchnlp.kernels.cpu.thread_count import thread_budget
from batchnlp.kernels.cpu.threads import run_tasks
from batchnlp.kernels.cpu.traced_task import traced_task
from batchnlp.kernels.ldl.access import Block, Seat
from batchnlp.kernels.ldl.factorise import make_factorise
from batchnlp.kernels.ldl.jobs import FactorJob, Job, SolveJob, with_scratch
from batchnlp.kernels.ldl.pattern import REAL
from batchnlp.kernels.ldl.substitute import make_solve
from batchnlp.kernels.ldl.tables import STARTS, TILE, Tables
from batchnlp.kernels.runtime.caches import CACHES
from batchnlp.kernels.runtime.host_arrays import CACHE_LINE
from batchnlp.kernels.runtime.launch import packed_job

BODIES: dict[type, Any] = {FactorJob: make_factorise, SolveJob: make_solve}
_THREADED_ENTRIES = 4000  # with fewer stored entries in all blocks, one thread is faster
_DENSE_COLUMN = 40  # the length of the average entry's column
# A larger block of factors is bound by memory, however many lanes it has.
_CACHED_BYTES = CACHES.shared * 3 // 16


class Teams(Protocol):
    def lanes(self, batch: int) -> int:
        """How many lanes a block should have."""

    def run(self, job: Job, lanes: int) -> None:
        """Run a job that has no scratch yet. Its `room` leaves out the workers' part."""


class CpuTeams:
    def __init__(self, tables: Tables) -> None:
        # A block of whole cache lines spreads the work on indices over more lanes, even if that takes two
        # vectors. It does not pay if tiles do most of the work, as they then run out of registers.
        counts = np.diff(tables[STARTS])
        is_sparse = counts @ counts < _DENSE_COLUMN * counts.sum()
        is_cached = counts.sum() * CACHE_LINE <= _CACHED_BYTES
        self.widest = CACHE_LINE // REAL.itemsize if is_sparse and is_cached else lane_count(REAL)

    def lanes(self, batch: int) -> int:
        """The narrowest block that gives each thread at most one, or else the widest."""
        share = max(1, -(-batch // thread_budget()))
        return min(self.widest, 1 << (share - 1).bit_length())

    def run(self, job: Job, lanes: int) -> None:
        blocks = -(-job.blocks.batch // lanes)
        threads = min(blocks, thread_budget()) if blocks * job.blocks.stored > _THREADED_ENTRIES else 1
        room = job.blocks.room + 16  # with the worker's part, and a gap between threads
        address, _owner = scratch(threads * room * lanes * REAL.itemsize)
        job = with_scratch(job, address, room)
        run_tasks(cpu_task(type(job), lanes), packed_job(job), blocks, threads)


def cpu_task(kind: type, lanes: int) -> int:
    """The address of `task(job, phase, block, thread)`, for a packed job of this class, in any phase."""
    return native(_make_task, kind, lanes)


def _make_task(kind: type, lanes: int) -> ir.Function:
    return traced_task(functools.partial(_make_block, kind), kind, REAL, lanes)


def _make_block(kind: type, ops: SimpleNamespace) -> Callable[..., None]:
    lanes = ops.width
    vectors, registers = -(-lanes // lane_count(REAL)), 32 if vector_bytes() == 64 else 16
    team = SimpleNamespace(
        **vars(ops),
        is_shared=False,
        wait=lambda: None,
        any_here=ops.any_lane,
        negated=operator.invert,
        tile_columns=max(1, registers // 2 // (TILE * vectors)),  # the sums take half of the registers
    )
    body = BODIES[kind](team)

    @ops.function
    def task(job: Job, phase: int, block: int, thread: int) -> None:
        blocks, column = job.blocks, block * lanes
        factor = Block(blocks.storage, column * blocks.stored, lanes)
        space = Block(blocks.scratch, thread * blocks.room * lanes, lanes)
        body(job, factor, space, Seat(column, min(lanes, blocks.batch - column), 0, 1))

    return task
