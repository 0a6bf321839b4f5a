"""What a solve costs besides its arithmetic: python -m benchmarks.solver_overheads

Python's share, the memory beside the results, and the first solve with an empty kernel cache.
"""

import cProfile
import multiprocessing
import os
import pstats
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import batchnlp as bn
from benchmarks.report import table
from benchmarks.solving import SMALL, draw, problem, warm_up
from benchmarks.timing import Cpu

PROBLEMS = (SMALL, "pglib:case30_ieee", "optimal-control:20")
BATCH = 4096


def python_share(bm: bn.BatchModel, theta: np.ndarray) -> tuple[int, float]:
    """Python's calls, and the part of the time outside the native loop, which alone runs without the lock."""
    warm_up(lambda: bn.solve(bm, theta))
    with cProfile.Profile() as profile:
        bn.solve(bm, theta)
    stats = pstats.Stats(profile)
    # The profiler sees no call through ctypes, and counts its time as the caller's own.
    native = sum(entry[2] for (_, _, name), entry in stats.stats.items() if name == "_work")
    return stats.total_calls, 1 - native / stats.total_tt


def peak_bytes() -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def working_bytes(name: str, count: int) -> int:
    """What a batch adds to the peak memory of a process that has solved a small one, less its results."""
    bm = bn.BatchModel(problem(name))
    theta = np.tile(sample := draw(name, bm, 256), count // 256)
    bn.solve(bm, sample)
    before, solution = peak_bytes(), bn.solve(bm, theta)
    return peak_bytes() - before - sum(np.asarray(field).nbytes for field in vars(solution).values())


def first_solve_seconds(name: str) -> float:
    model, began = problem(name), time.perf_counter()
    assert bn.solve(bn.BatchModel(model)).solved
    return time.perf_counter() - began


def in_new_process(function: Callable[..., float], *arguments: object) -> float:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def first_solves(name: str) -> list[float]:
    """With an empty cache, and then with the cache that this has left."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["BATCHNLP_CACHE_DIR"] = cache
        return [in_new_process(first_solve_seconds, name) for _ in range(2)]


def measure(name: str) -> dict[str, str]:
    bm = bn.BatchModel(problem(name))
    theta = draw(name, bm, BATCH)
    calls, share = python_share(bm, theta)
    return {
        "problem": name,
        "Python calls for each instance": f"{calls / BATCH:.2f}",
        "time in Python": f"{share:.1%}",
        "MB beside the results; at 4 B": "; ".join(
            f"{in_new_process(working_bytes, name, count) / 1e6:.0f}" for count in (BATCH, 4 * BATCH)
        ),
    }


def main() -> None:
    bn.set_num_threads(1)  # the profiler follows one thread
    rows = [measure(name) for name in PROBLEMS]
    for name, row in zip(PROBLEMS, rows, strict=True):
        row["first solve, s: empty cache; full"] = "; ".join(f"{s:.1f}" for s in first_solves(name))
    print(f"{Cpu().describe()}, one thread, B = {BATCH}.", table(rows), sep="\n\n")


if __name__ == "__main__":
    main()
