"""The thread pool. Its threads take tasks in native code, so sharing out a job costs about a microsecond.

The caller always works too and never waits for a thread to wake. A caller that finds the pool in use
does its job alone. Idle threads spin for about 100 µs and then sleep on a lock of CPython's.
"""

import ctypes
import os
import struct
import threading
from collections.abc import Callable

import numpy as np

from batchnlp.kernels.cpu.native import helper, native
from batchnlp.kernels.cpu.thread_count import MOST_THREADS
from batchnlp.kernels.cpu.words import atomic_add, atomic_exchange, atomic_load, call, pause, pointer

# One argument, these words and then the job, costs ctypes a quarter of what eight do.
_pack_order, _ORDER_BYTES = struct.Struct("6q").pack, 48

_SPINS = 4000
_PATIENCE = 600
_NAP_MICROSECONDS = 50

# Byte offsets in the pool. Words that different threads write are a pair of cache lines apart.
_LINE = 128
_OPEN, _TASK, _JOB, _PHASE, _COUNT, _THREADS = range(0, 48, 8)  # _OPEN: the number of the job on offer, or 0
_BUSY, _JOBS, _WAIT, _WAKE = range(_LINE, _LINE + 32, 8)
_ACTIVE = 2 * _LINE
_SEATS = 3 * _LINE
_NEXT, _ASLEEP, _LOCK = range(0, 24, 8)  # within a thread's seat


@helper
def _set(address: int, value: int) -> None:
    pointer(address, np.int64)[0] = value


@helper
def _drain(pool: int, worker: int) -> None:
    """Run the worker's own share, whose data it may still have in cache, and then help the others."""
    task, job, phase = atomic_load(pool + _TASK), atomic_load(pool + _JOB), atomic_load(pool + _PHASE)
    count, threads = atomic_load(pool + _COUNT), atomic_load(pool + _THREADS)
    patience = _PATIENCE
    for step in range(threads if worker < threads else 0):
        owner = (worker + step) % threads
        counter, end = pool + _SEATS + owner * _LINE + _NEXT, count * (owner + 1) // threads
        # An owner that is at work gets a moment to finish: a stolen task's data must change caches, twice.
        while step and patience and count * owner // threads < atomic_load(counter) < end:
            patience -= 1
            pause()
        while atomic_load(counter) < end:
            index = atomic_add(counter, 1)
            if index < end:
                call(task, (job, phase, index, worker))


def _make_worker() -> Callable[..., None]:
    def work(pool: int, worker: int) -> None:
        seat = pool + _SEATS + worker * _LINE
        seen = spins = 0
        while True:
            offer = atomic_load(pool + _OPEN)
            if offer != 0 and offer != seen:
                seen = offer
                atomic_add(pool + _ACTIVE, 1)
                if atomic_load(pool + _OPEN) == offer and worker < atomic_load(pool + _THREADS):
                    _drain(pool, worker)
                    spins = 0
                atomic_add(pool + _ACTIVE, -1)
            elif spins < _SPINS:
                spins += 1
                pause()
            else:
                atomic_exchange(seat + _ASLEEP, 1)
                # Whoever clears the flag decides: if a caller did, it releases the lock for us.
                if atomic_load(pool + _OPEN) == offer or atomic_exchange(seat + _ASLEEP, 0) == 0:
                    call(atomic_load(pool + _WAIT), (atomic_load(seat + _LOCK), -1, 0))
                spins = 0

    return work


@helper
def _share(pool: int, phase: int, count: int, threads: int) -> None:
    _set(pool + _PHASE, phase)
    for worker in range(threads):
        _set(pool + _SEATS + worker * _LINE + _NEXT, count * worker // threads)
    atomic_exchange(pool + _OPEN, atomic_add(pool + _JOBS, 1) + 1)
    for seat in range(pool + _SEATS + _LINE, pool + _SEATS + threads * _LINE, _LINE):
        if atomic_load(seat + _ASLEEP) and atomic_exchange(seat + _ASLEEP, 0):
            call(atomic_load(pool + _WAKE), (atomic_load(seat + _LOCK),))
    _drain(pool, 0)
    atomic_exchange(pool + _OPEN, 0)
    spins = 0
    while atomic_load(pool + _ACTIVE):
        spins += 1
        pause()
        if spins > _SPINS:  # a worker may have lost its core; seat 0's lock is never released
            call(atomic_load(pool + _WAIT), (atomic_load(pool + _SEATS + _LOCK), _NAP_MICROSECONDS, 0))


def _make_runner() -> Callable[..., None]:
    def run(order: int) -> None:
        words = pointer(order, np.int64)
        pool, task, first_phase, last_phase = words[0], words[1], words[2], words[3]
        count, threads, job = words[4], words[5], order + _ORDER_BYTES
        if threads > 1 and atomic_exchange(pool + _BUSY, 1) == 0:
            _set(pool + _TASK, task)
            _set(pool + _JOB, job)
            _set(pool + _COUNT, count)
            _set(pool + _THREADS, threads)
            for phase in range(first_phase, last_phase):
                _share(pool, phase, count, threads)
            atomic_exchange(pool + _BUSY, 0)
        else:
            for phase in range(first_phase, last_phase):
                for index in range(count):
                    call(task, (job, phase, index, 0))
            atomic_add(pool + _ACTIVE, 0)  # drains the non-temporal stores

    return run


class _Pool:
    def __init__(self) -> None:
        self.memory = np.zeros((_SEATS + (MOST_THREADS + 1) * _LINE) // 8, np.int64)
        self.words = self.memory[-self.memory.ctypes.data % _LINE // 8 :]
        self.address = self.words.ctypes.data
        self.started = 0
        self.growing = threading.Lock()
        for offset, name in ((_WAIT, "PyThread_acquire_lock_timed"), (_WAKE, "PyThread_release_lock")):
            self.words[offset // 8] = ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
        self.run = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(native(_make_runner))

    def grow(self, threads: int) -> None:
        work = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(native(_make_worker))
        allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
        acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
        with self.growing:
            for worker in range(self.started, threads):
                lock = allocate()
                acquire(("PyThread_acquire_lock", ctypes.pythonapi))(lock, 0)
                self.words[(_SEATS + worker * _LINE + _LOCK) // 8] = lock
                if worker:
                    threading.Thread(
                        target=self._serve, args=(work, worker), name="batchnlp", daemon=True
                    ).start()
                self.started = worker + 1

    def _serve(self, work: Callable[[int, int], None], worker: int) -> None:
        work(self.address, worker)  # never returns, and so keeps the pool's memory alive


_pool: _Pool | None = None


def _current_pool() -> _Pool:
    global _pool
    _pool = _pool or _Pool()
    return _pool


def _forget_pool() -> None:
    global _pool
    _pool = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_pool)


def run_tasks(task: int, job: bytes, count: int, threads: int, phases: range = range(1)) -> None:
    """Call the native `task(job, phase, index, worker)` for each index below `count`, phase after phase.

    `job` is passed by address. No two tasks with the same `worker`, which is below `threads`, run at once.
    `threads` may not exceed `thread_budget()`. The GIL is released throughout.
    """
    pool = _pool or _current_pool()
    if threads > 1 and threads > pool.started:
        pool.grow(threads)
    pool.run(_pack_order(pool.address, task, phases.start, phases.stop, count, threads) + job)
