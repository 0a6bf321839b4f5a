"""Run a numeric body on every block of lanes, each as one task of the CPU's pool. `cuda_teams` is its twin.

Besides the lane operations, a team has `lanes()` in a block; `is_shared`, if it has several workers;
`wait()`, which they all reach before any goes on; and `any_lane(mask)`, which also waits.
"""

import functools
import struct
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from batchnlp.kernels.cpu.lanes import lane_operations
from batchnlp.kernels.cpu.memory import scratch
from batchnlp.kernels.cpu.native import lane_count, native
from batchnlp.kernels.cpu.thread_count import get_num_threads
from batchnlp.kernels.cpu.threads import run_tasks
from batchnlp.kernels.cpu.words import pointer
from batchnlp.kernels.linalg.ldl.factorise import make_factorise
from batchnlp.kernels.linalg.ldl.pattern import REAL
from batchnlp.kernels.linalg.ldl.substitute import make_solve

BODIES = {"factorise": make_factorise, "solve": make_solve}
_THREADED_ENTRIES = 4000  # with fewer stored entries in all blocks, one thread is faster


class Job(NamedTuple):
    """The arguments of a body. Sizes count one instance's numbers."""

    plan: int  # an address
    storage: int  # an address
    stored: int
    scratch: int
    batch: int
    active: int  # an address
    views: Sequence[int]  # the address and two strides of each of four arrays
    options: tuple[int, int, float]

    def words(self, lanes: int, space: int, room: int) -> list[Any]:
        """What a task or a kernel takes, given the scratch's address and the numbers in it for each team."""
        first = self.plan, self.storage, self.stored * lanes, space, room, self.batch, self.active
        return [*first, *self.views, *self.options]


class CpuTeams:
    def lanes(self, batch: int) -> int:
        """The narrowest vector that gives each thread at most one block, or else the widest."""
        share = max(1, -(-batch // get_num_threads()))
        return min(lane_count(REAL), 1 << (share - 1).bit_length())

    def run(self, body: str, lanes: int, job: Job) -> None:
        blocks = -(-job.batch // lanes)
        threads = min(blocks, get_num_threads()) if blocks * job.stored > _THREADED_ENTRIES else 1
        room = (job.scratch + 16) * lanes  # with the worker's exchange, and a gap between threads
        address, _owner = scratch(threads * room * REAL.itemsize)
        run_tasks(_task(body, lanes), struct.pack("21qd", *job.words(lanes, address, room)), blocks, threads)


@functools.cache
def _task(body: str, lanes: int) -> int:
    return native(_make_task, body, lanes)


def _make_task(name: str, lanes: int) -> Callable[..., None]:
    ops = lane_operations(REAL, lanes)
    where, total, splat = ops.where, ops.total, ops.splat

    @ops.function
    def wait() -> None:
        pass

    @ops.function
    def any_lane(mask: Any) -> bool:
        return total(where(mask, splat(1.0), splat(0.0))) > 0.0

    @ops.function
    def view(words: Any, at: int) -> Any:
        return pointer(words[at], np.float64), words[at + 1], words[at + 2]

    body = BODIES[name](
        SimpleNamespace(
            **vars(ops), lanes=ops.function(lambda: lanes), is_shared=False, wait=wait, any_lane=any_lane
        )
    )

    def task(job: int, phase: int, block: int, thread: int) -> None:
        words = pointer(job, np.int64)
        body(
            pointer(words[0], np.int32),
            (pointer(words[1] + 8 * block * words[2], np.float64), 0),
            (pointer(words[3] + 8 * thread * words[4], np.float64), 0),
            (block * lanes, min(lanes, words[5] - block * lanes), 0, 1),
            (pointer(words[6], np.float64), 0, 1),
            (view(words, 7), view(words, 10), view(words, 13), view(words, 16)),
            (words[19], words[20], pointer(job, np.float64)[21]),
        )

    return task
