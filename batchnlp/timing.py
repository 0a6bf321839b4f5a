"""Median times, and the least time in which a device can move a call's data."""

import math
import platform
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property, partial
from typing import Any

import llvmlite.binding
import numpy as np

from batchnlp.compiler.pipeline import Compilation
from batchnlp.evaluation.outputs import METHODS, Outputs, Request, Wrt
from batchnlp.kernels.runtime.resources import usable_cores
from batchnlp.modelling.model import Model

CORES = usable_cores()
PAUSE = 0.02  # seconds before each contestant, for the spinning threads of the one before to fall asleep
BEHIND = 3  # a variant this many times slower than the best so far is not repeated


class Cpu:
    """Arrays and clock of the host."""

    name = "cpu"
    xp: Any = np

    def describe(self) -> str:
        """The hardware, in words."""
        return f"{CORES} cores of {llvmlite.binding.get_host_cpu_name()} ({platform.machine()})"

    def to_host(self, array: Any) -> np.ndarray:
        """An array of this device as a NumPy array."""
        return array

    def seconds(self, run: Callable[[], object]) -> float:
        """The time of one call."""
        begin = time.perf_counter()
        run()
        return time.perf_counter() - begin

    def warm_up(self, run: Callable[[], object], work: float = 0.05) -> None:
        """Call batchnlp for `work` seconds, pauses aside: it compiles a term only once that has had work."""
        calls, fastest = 0, math.inf
        while calls < 3 or calls * fastest < work:
            calls, fastest = calls + 1, min(fastest, self.seconds(run))

    def median(self, run: Callable[[], object], best: float = math.inf, budget: float = 0.08) -> float:
        """The median time of `run`, not counting its first call, over about `budget` seconds.

        Something far behind `best` gets few calls, perhaps one, and is credited with its fastest.
        """
        time.sleep(PAUSE)
        times = [self.seconds(run)]
        spent = fastest = times[0]
        while len(times) < 4 or spent < (budget if len(times) > 7 else 5 * budget):
            if spent > 0.02 and fastest > BEHIND * best:
                return fastest
            times.append(self.seconds(run))
            spent, fastest = spent + times[-1], min(fastest, times[-1])
        return statistics.median(times[1:])

    def transfer_time(self, bytes_read: int, bytes_written: int) -> float:
        """The time to read one array and fill another, each in the fastest plain NumPy way."""
        return _pass_time(np.max, bytes_read) + min(_pass_time(way, bytes_written) for way in _FILLS)


# Not with zeros, which some processors write twice as fast as any other value.
_FILLS = (lambda array: array.fill(1.0), lambda array: array.view(np.uint8).fill(1))


@cache
def _pass_time(action: Callable[[np.ndarray], object], size: int) -> float:
    """The time of `action` on `size` bytes, on one core or on all, whichever is less."""
    if size == 0:
        return 0.0
    array = np.ones(math.ceil(size / 8))
    serial = Cpu().median(partial(action, array), budget=0.01)
    if serial < 20e-6:  # waking a thread takes longer
        return serial
    mine, *others = np.array_split(array, CORES)
    with ThreadPoolExecutor(CORES) as pool:

        def threaded() -> None:
            jobs = [pool.submit(action, part) for part in others]
            action(mine)
            for job in jobs:
                job.result()

        return min(serial, Cpu().median(threaded, budget=0.01))


class Cuda(Cpu):
    """Arrays and clock of the current GPU, through CuPy."""

    name = "cuda"

    def __init__(self) -> None:
        import cupy

        self.xp = cupy
        self._begin, self._end = cupy.cuda.Event(), cupy.cuda.Event()

    def describe(self) -> str:
        """The hardware, in words."""
        card = self.xp.cuda.runtime.getDeviceProperties(self.xp.cuda.Device().id)["name"].decode()
        return f"{card}, copying at {self.bandwidth / 1e9:.0f} GB/s, with CuPy {self.xp.__version__}"

    def to_host(self, array: Any) -> np.ndarray:
        """An array of this device as a NumPy array."""
        return self.xp.asnumpy(array)

    def seconds(self, run: Callable[[], object]) -> float:
        """The time between two events. JAX has its own streams, so every tool waits for the whole device."""
        self._begin.record()
        run()
        self.xp.cuda.runtime.deviceSynchronize()
        self._end.record()
        self._end.synchronize()
        return self.xp.cuda.get_elapsed_time(self._begin, self._end) / 1e3

    @cached_property
    def bandwidth(self) -> float:
        """Bytes read plus bytes written each second, in a copy far larger than the card's cache."""
        source = self.xp.ones(1 << 28)
        target = self.xp.empty_like(source)
        return 2 * source.nbytes / self.median(partial(self.xp.copyto, target, source))

    def transfer_time(self, bytes_read: int, bytes_written: int) -> float:
        """The time to move that much at the card's copy bandwidth."""
        return (bytes_read + bytes_written) / self.bandwidth


DEVICES = {"cpu": Cpu, "cuda": Cuda}


def rows_read(model: Model, method: str, wrt: Wrt = "x") -> int:
    """How many rows of its inputs a method of `BatchModel` reads, each counted once."""
    program = Compilation(Outputs(model).nodes(Request(method, wrt, METHODS[method].arguments))).program(True)
    read: list[list[np.ndarray]] = [[] for _ in program.inputs]
    for term in program.terms:
        for buffer, rows in zip(term.buffers, term.reached, strict=True):
            if buffer < len(read):
                read[buffer].append(rows)
    return sum(int(np.count_nonzero(np.bincount(np.concatenate(rows)))) for rows in read if rows)
