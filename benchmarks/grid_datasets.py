"""Two demanding datasets of grids: AC-OPF that often fails from a flat start, and a million power flows.

python -m benchmarks.grid_datasets [--earlier CHECKOUT] [--flows N] [--folder DIR] [--cpu-time]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

import psutil

import batchnlp as bn
from batchnlp.problems import load
from benchmarks.report import table
from benchmarks.timing import Cpu, CpuTime, settled_time, versions

HARD_CASE, HARD_SAMPLES = "pglib:case162_ieee_dtc", 1024
FLOW_CASES = {"case118_ieee": 1.0, "case30_ieee": 0.2, "case1354_pegase": 0.01}  # their share of --flows
_SOLVED_VALUES = 2**23  # in the θ of the batch that `bn.solve` is timed on
_EARLIER_RUN = """
import sys, tempfile, time
import batchnlp as bn
from batchnlp.problems import load
case, samples, threads, clock = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), getattr(time, sys.argv[4])
bn.set_num_threads(threads)
bm = bn.BatchModel(load(case))
for count in (samples // 2, samples):
    with tempfile.TemporaryDirectory() as folder:
        began = clock()
        summary = bn.generate_dataset(bm, folder, count)
        seconds = clock() - began
print(seconds, summary.splits["infeasible"])
"""


def timed_run(
    clock: Cpu, bm: bn.BatchModel, samples: int, parent: str | None, **options: object
) -> tuple[float, int]:
    """The seconds of one dataset, and how many of its samples failed."""
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        seconds = clock.seconds(lambda: bn.generate_dataset(bm, folder, samples, **options))
        return seconds, len(bn.load_dataset(folder, "infeasible"))


def hard_rows(clock: Cpu, earlier: Path | None, parent: str | None) -> list[dict[str, str]]:
    bm, few = bn.BatchModel(load(HARD_CASE)), HARD_SAMPLES // 2
    runs = {
        "default": (HARD_SAMPLES, *min(timed_run(clock, bm, HARD_SAMPLES, parent) for _ in range(3))),
        "`warm_start=False`": (
            few,
            *min(timed_run(clock, bm, few, parent, warm_start=False) for _ in range(2)),
        ),
    }
    if earlier:
        kind = "process_time" if isinstance(clock, CpuTime) else "perf_counter"
        command = [sys.executable, "-c", _EARLIER_RUN, HARD_CASE, str(few), str(bn.get_num_threads()), kind]
        output = subprocess.check_output(command, cwd=earlier, env=os.environ | {"PYTHONPATH": "."}).split()
        runs["the earlier checkout"] = few, float(output[0]), int(output[1])
    ours = HARD_SAMPLES / runs["default"][1]
    return [
        {
            f"`{HARD_CASE}`": name,
            "samples a second": f"{samples / seconds:,.0f}",
            "not solved": f"{failed / samples:.1%}",
            "the default, times this": f"{ours * seconds / samples:.1f}",
        }
        for name, (samples, seconds, failed) in runs.items()
    ]


def with_peak_memory(run: Callable[[], tuple[float, int]]) -> tuple[float, int, int]:
    """What `run` returns, and the most bytes that the process held meanwhile."""
    process, is_done, sizes = psutil.Process(), threading.Event(), []

    def watch() -> None:
        while not is_done.wait(0.02):
            sizes.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        return *run(), max(sizes)
    finally:
        is_done.set()
        watcher.join()


def flow_row(clock: Cpu, case: str, samples: int, parent: str | None) -> dict[str, str]:
    bm = bn.BatchModel(load(f"pglib:{case}", formulation="pf"))
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        bn.generate_dataset(bm, folder, min(samples, _SOLVED_VALUES // bm.npar), test_share=0)
        theta = bn.load_dataset(folder).theta.astype(float)
    solve_rate = theta.shape[1] / settled_time(clock, partial(bn.solve, bm, theta), 1.0)
    *_, fifth = with_peak_memory(partial(timed_run, clock, bm, samples // 5, parent))
    seconds, failed, peak = with_peak_memory(partial(timed_run, clock, bm, samples, parent))
    return {
        "power flows": case,
        "samples": f"{samples:,}",
        "not solved": f"{failed:,}",
        "dataset, a second": f"{samples / seconds:,.0f}",
        "`bn.solve`": f"{solve_rate:,.0f}",
        "of `bn.solve`": f"{samples / seconds / solve_rate:.2f}",
        "peak MB": f"{peak / 1e6:.0f}",
        "at a fifth of the samples": f"{fifth / 1e6:.0f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--earlier", type=Path, help="a checkout of an earlier commit to compare with")
    parser.add_argument("--flows", type=int, default=10**6, help="the number of power flows on 118 buses")
    parser.add_argument("--folder", help="a folder on the disk to write to, with 6 GB free")
    parser.add_argument("--cpu-time", action="store_true", help="count CPU seconds, as on a busy machine")
    options = parser.parse_args()
    clock = CpuTime() if options.cpu_time else Cpu()
    print(f"{clock.describe()}. {versions('h5py')}. Whole runs, sampling and writing included.\n")
    print(table(hard_rows(clock, options.earlier, options.folder)), end="\n\n", flush=True)
    sizes = {case: round(share * options.flows) for case, share in FLOW_CASES.items()}
    print(table([flow_row(clock, case, samples, options.folder) for case, samples in sizes.items()]))


if __name__ == "__main__":
    main()
