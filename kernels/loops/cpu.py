"""Run a routine on the CPU. Each thread has lanes of its own, and takes instances from one queue.

Python gets control back about twenty times a second, for Ctrl-C, the time limit and progress.
"""

import collections
import ctypes
import functools
import time
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from batchnlp.kernels.cpu.native import lane_count
from batchnlp.kernels.cpu.thread_count import thread_budget
from batchnlp.kernels.ir.commands import Batch, Routine
from batchnlp.kernels.ldl.in_lanes import LaneFactors
from batchnlp.kernels.loops.cpu_records import DONE, MOST_LANES, PAUSED
from batchnlp.kernels.loops.cpu_worker import Compiled, Worker
from batchnlp.kernels.runtime.caches import CACHES
from batchnlp.kernels.runtime.device import Device

_SLICE_SECONDS = 0.05
_FIRST_SLICE_CYCLES = 500_000  # a shorter call starts no thread
_LANES_BYTES = CACHES.shared * 5 // 16  # of a thread's lanes
_LEAST_GROUPS = 2  # so that rare lanes can have a group apart from the usual ones
_KEPT_BYTES = 64 << 20  # of a worker that waits for the next call
_ROWS_FOR_ONE_LANE = 1500  # from here, a single instance fills vectors with adjacent rows


class DeviceLoop:
    """Safe to call from several threads at once."""

    def __init__(self, routine: Routine, device: Device) -> None:
        self.compiled, self._lane_bytes = Compiled(routine), routine.lane_bytes()
        widest = min((LaneFactors.block_for(ldl, 1 << 30) for ldl in routine.factors), default=1)
        is_large = routine.rows >= _ROWS_FOR_ONE_LANE
        self._spread = functools.lru_cache(functools.partial(_spread, self._lane_bytes, widest, is_large))
        self._spare: dict[tuple[int, int], collections.deque[Worker]] = {}

    def run(self, batch: Batch) -> int:
        """Returns the number of instances that started, which are the first ones."""
        call = _Call(self, batch, *self._spread(batch.count, batch.lanes, thread_budget()))
        try:
            call.work()
            for other in call.others:
                other.result()
        except BaseException:  # Ctrl-C may also come while this thread waits
            call.is_abandoned = True
            raise
        finally:
            if call.threads:
                call.threads.shutdown()
        return min(call.started, batch.count)

    def borrow(self, width: int, group: int) -> Worker:
        try:
            return self._spare[width, group].pop()
        except (KeyError, IndexError):
            pass
        return Worker(self.compiled, width, group)

    def give_back(self, worker: Worker) -> None:
        """Only workers of the latest shape are kept."""
        shape = worker.width, worker.group
        if worker.width * self._lane_bytes <= _KEPT_BYTES:
            if (spare := self._spare.get(shape)) is None:
                spare = collections.deque(maxlen=thread_budget())
                self._spare = {shape: spare}
            spare.append(worker)


def _spread(
    lane_bytes: int, widest: int, is_large: bool, count: int, limit: int | None, threads: int
) -> tuple[int, int, int]:
    """A thread's lanes, the lanes of a group, and the threads. `widest` is the block that LDLᵀ likes best."""
    group, most = lane_count(np.dtype(np.float64)), min(count, limit or count)
    threads = min(threads, most if is_large else -(-most // group))
    lanes = -(-most // threads) if most == count else most // threads
    group = max(group, widest) if lanes >= _LEAST_GROUPS * widest else group
    fitting = max(_LEAST_GROUPS, _LANES_BYTES // lane_bytes // group) * group
    lanes = min(lanes, MOST_LANES // group * group, lanes if limit else fitting)
    return lanes, 1 if lanes == 1 and is_large else group, threads


class _Call:
    """What the threads of one call share."""

    def __init__(self, loop: DeviceLoop, batch: Batch, lanes: int, group: int, threads: int) -> None:
        self._loop, self._batch, self._lanes, self._group = loop, batch, lanes, group
        self._unstarted = threads - 1
        self._queue = ctypes.c_int64()
        self.threads: ThreadPoolExecutor | None = None
        self.others: list[Future[None]] = []
        self.is_abandoned = False

    @property
    def started(self) -> int:
        return self._queue.value

    def work(self) -> None:
        try:
            self._work()
        except BaseException:
            self.is_abandoned = True
            raise

    def _work(self) -> None:
        batch, rounds = self._batch, self._loop.compiled.rounds
        worker = self._loop.borrow(self._lanes + -self._lanes % self._group, self._group)
        worker.begin(batch, ctypes.addressof(self._queue), self._lanes, _FIRST_SLICE_CYCLES)
        fields, reported, cycles, seconds = worker.fields, 0, float(_FIRST_SLICE_CYCLES), 0.0
        while not self.is_abandoned:
            began = time.monotonic()
            if began >= batch.deadline:
                worker.run_out_of_time()
            outcome = rounds(worker.address)
            now = time.monotonic()
            seconds += now - began
            if batch.advance:
                batch.advance(int(fields["finished"]) - reported)
                reported = int(fields["finished"])
            if outcome == DONE:
                self._loop.give_back(worker)
                return
            if outcome != PAUSED:
                worker.serve(outcome)
                continue
            self._start_threads()
            wanted = _SLICE_SECONDS if now >= batch.deadline else min(_SLICE_SECONDS, batch.deadline - now)
            cycles = (cycles - int(fields["budget"])) * min(8, wanted / max(seconds, 1e-6))
            fields["budget"], seconds = 1 + int(cycles), 0.0

    def _start_threads(self) -> None:
        count, self._unstarted = self._unstarted, 0
        if count and self.started < self._batch.count:
            self.threads = ThreadPoolExecutor(count, "batchnlp-loop")
            self.others = [self.threads.submit(self.work) for _ in range(count)]
