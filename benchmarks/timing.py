"""The package's own clocks, which every benchmark uses, and the versions that a run records."""

import math
import platform
import statistics
import time
from collections.abc import Callable
from importlib.metadata import PackageNotFoundError, version

from threadpoolctl import threadpool_info

from batchnlp.timing import CORES, DEVICES, Cpu, Cuda

__all__ = ["CORES", "DEVICES", "Cpu", "CpuTime", "Cuda", "settled_time", "versions"]


class CpuTime(Cpu):
    """Counts the CPU seconds of all of this process's threads, which other processes disturb less."""

    def seconds(self, run: Callable[[], object]) -> float:
        begin = time.process_time()
        run()
        return time.process_time() - begin


def settled_time(clock: Cpu, run: Callable[[], object], window: float) -> float:
    """The median time of `run` once a further `window` seconds of work compile nothing that speeds it up."""
    fastest = median = math.inf
    while True:
        times = [clock.seconds(run), clock.seconds(run)]
        while len(times) * min(times) < window:  # pauses for the compiler are not work
            times.append(clock.seconds(run))
        median = min(median, statistics.median_low(times))
        if min(times) > 0.97 * fastest:
            return median
        fastest = min(times)


def versions(*packages: str) -> str:
    """The versions of Python, of batchnlp and what it runs on, and of `packages`; and OpenBLAS's kernels."""
    named = [f"{name} {_version(name)}" for name in ("batchnlp", "numpy", "numba", *packages)]
    libraries = [library for library in threadpool_info() if library["internal_api"] == "openblas"]
    blas = sorted({f"OpenBLAS for {library['architecture']}" for library in libraries})
    return ", ".join([f"Python {platform.python_version()}", *named, *blas])


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:  # batchnlp itself also runs from a bare checkout
        return "not installed"
