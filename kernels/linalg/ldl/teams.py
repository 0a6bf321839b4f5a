"""Run a numeric body on every block of lanes, each as one task of the thread pool. `cuda_teams` is its twin.

Besides the lane operations, a team has `lanes()` in a block; `is_shared`, if it has several workers;
`wait()`, which they all reach before any goes on; and `any_lane(mask)`, which also waits.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Protocol

from batchnlp.kernels.cpu.lanes import lane_operations
from batchnlp.kernels.cpu.memory import scratch
from batchnlp.kernels.cpu.native import lane_count, native
from batchnlp.kernels.cpu.thread_count import get_num_threads
from batchnlp.kernels.cpu.threads import run_tasks
from batchnlp.kernels.linalg.ldl.access import Block, Seat
from batchnlp.kernels.linalg.ldl.factorise import make_factorise
from batchnlp.kernels.linalg.ldl.jobs import FactorJob, Job, SolveJob
from batchnlp.kernels.linalg.ldl.pattern import REAL
from batchnlp.kernels.linalg.ldl.substitute import make_solve
from batchnlp.kernels.runtime.launch import job_reader, packed_job

BODIES: dict[type, Any] = {FactorJob: make_factorise, SolveJob: make_solve}
_THREADED_ENTRIES = 4000  # with fewer stored entries in all blocks, one thread is faster


class Teams(Protocol):
    def lanes(self, batch: int) -> int:
        """How many lanes a block should have."""

    def run(self, job: Job, lanes: int) -> None:
        """Run a job that has no scratch yet. Its `room` leaves out the workers' part."""


class CpuTeams:
    def lanes(self, batch: int) -> int:
        """The narrowest vector that gives each thread at most one block, or else the widest."""
        share = max(1, -(-batch // get_num_threads()))
        return min(lane_count(REAL), 1 << (share - 1).bit_length())

    def run(self, job: Job, lanes: int) -> None:
        blocks = -(-job.blocks.batch // lanes)
        threads = min(blocks, get_num_threads()) if blocks * job.blocks.stored > _THREADED_ENTRIES else 1
        room = job.blocks.room + 16  # with the worker's part, and a gap between threads
        address, _owner = scratch(threads * room * lanes * REAL.itemsize)
        job = job._replace(blocks=job.blocks._replace(scratch=address, room=room))
        run_tasks(cpu_task(type(job), lanes), packed_job(job), blocks, threads)


def cpu_task(kind: type, lanes: int) -> int:
    """The address of `task(job, phase, block, thread)`, for a packed job of this class, in any phase."""
    return native(_make_task, kind, lanes)


def _make_task(kind: type, lanes: int) -> Callable[..., None]:
    ops = lane_operations(REAL, lanes)
    where, total, splat = ops.where, ops.total, ops.splat

    @ops.function
    def wait() -> None:
        pass

    @ops.function
    def any_lane(mask: Any) -> bool:
        return total(where(mask, splat(1.0), splat(0.0))) > 0.0

    read_job = job_reader(kind, REAL)
    body = BODIES[kind](
        SimpleNamespace(
            **vars(ops), lanes=ops.function(lambda: lanes), is_shared=False, wait=wait, any_lane=any_lane
        )
    )

    def task(address: int, phase: int, block: int, thread: int) -> None:
        job, column = read_job(address), block * lanes
        blocks = job.blocks
        factor = Block(blocks.storage, column * blocks.stored)
        space = Block(blocks.scratch, thread * blocks.room * lanes)
        body(job, factor, space, Seat(column, min(lanes, blocks.batch - column), 0, 1))

    return task
