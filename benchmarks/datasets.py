"""Whole dataset runs beside `bn.solve` and Ipopt, and what a chunk costs on a cluster.

python -m benchmarks.datasets [--only REGEX] [--samples N] [--folder DIR]
"""

import argparse
import itertools
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from pathlib import Path
from statistics import geometric_mean
from typing import Any
from unittest import mock

import numpy as np
from distributed import Client

import batchnlp as bn
from batchnlp.cluster import open_pool
from batchnlp.cluster.dask_pool import local_cluster
from batchnlp.datasets import generation
from batchnlp.datasets.folder import Journal
from batchnlp.datasets.writing import SplitFiles
from batchnlp.problems import load
from benchmarks.peers.ipopt_peer import Ipopt, processes
from benchmarks.report import milliseconds, table
from benchmarks.timing import CORES, Cpu, versions

# Our samples, and Ipopt's for each core: its throughput does not depend on their number.
CASES = {"case30_ieee": (8192, 48), "case118_ieee": (2048, 16), "case300_ieee": (512, 6)}
RATIOS = ("of `bn.solve`", "times Ipopt", "workers, of in-process")
RUNS = range(3)  # the fastest counts, since a term is compiled only once it has had enough work
ROUND_TRIPS = 12
TOL = 1e-6
SECONDS = attrgetter("seconds")


@contextmanager
def timing(owner: Any, name: str) -> Iterator[list[tuple[float, Any]]]:
    """The seconds and the last argument of each call of a function while the block runs."""
    calls, function = [], getattr(owner, name)

    def timed(*args: Any) -> Any:
        began = time.perf_counter()
        result = function(*args)
        calls.append((time.perf_counter() - began, args[-1]))
        return result

    with mock.patch.object(owner, name, timed):
        yield calls


def round_trip(client: Client, result_bytes: int) -> float:
    """Seconds for each chunk that a cluster takes when the work is nothing but returning so many bytes."""
    with open_pool(partial(np.ones, dtype=np.uint8), client=client) as pool:

        def trips() -> None:
            for _ in pool.map([result_bytes] * ROUND_TRIPS):
                pass

        trips()
        return Cpu().seconds(trips) / ROUND_TRIPS


def measure(case: str, samples: int, client: Client, folder: Path) -> tuple[dict[str, str], dict[str, str]]:
    """The case's row in the table of rates, and in that of the costs of a chunk."""
    model = load(f"pglib:{case}")
    bm, names = bn.BatchModel(model), itertools.count()

    # From the same start as `bn.solve` and Ipopt, unless told otherwise.
    def generate(warm_start: bool | None = False, **where: Any) -> Any:
        return bn.generate_dataset(
            bm, folder / str(next(names)), samples, tol=TOL, warm_start=warm_start, **where
        )

    first = generate()
    splits = [bn.load_dataset(first.folder, split) for split in first.splits]
    theta = np.hstack([split.theta for split in splits]).astype(float)
    # In turns, so that both meet the same kernels and the same load on the machine.
    with (
        timing(Journal, "append") as appends,
        timing(generation, "write_splits") as writes,
        timing(SplitFiles, "follow") as follows,
    ):
        turns = [(generate(), Cpu().seconds(lambda: bn.solve(bm, theta, tol=TOL))) for _ in RUNS]
    here, solving = min((run for run, _ in turns), key=SECONDS), min(seconds for _, seconds in turns)

    few = theta[:, np.argsort(np.hstack([split.index for split in splits]))[: CASES[case][1] * CORES]]
    with processes(Ipopt(model, TOL), bm.theta, CORES) as solve_all:
        ipopt_rate = few.shape[1] / Cpu().seconds(lambda: solve_all(few))

    default = min((generate(warm_start=None) for _ in RUNS), key=SECONDS)
    there = min((generate(client=client) for _ in RUNS), key=SECONDS)
    ratios = (solving / here.seconds, samples / here.seconds / ipopt_rate, here.seconds / there.seconds)
    rates = {
        "case": case,
        "samples": f"{samples:,}",
        "solved": f"{here.statuses.get('solved', 0):,}",
        "dataset, a second": f"{samples / here.seconds:.0f}",
        "with the default warm start": f"{samples / default.seconds:.0f}",
        "`bn.solve`": f"{samples / solving:.0f}",
        "Ipopt": f"{ipopt_rate:.1f}",
        f"{CORES} workers": f"{samples / there.seconds:.0f}",
    } | {name: f"{ratio:.2f}" for name, ratio in zip(RATIOS, ratios, strict=True)}

    records = appends[0][1]
    size = len(records) // CORES  # a worker has one thread's part of the in-process chunk
    size_bytes, share = size * records.itemsize, size / samples
    work, trip = CORES * solving * share, round_trip(client, size_bytes)
    journal, hdf5 = (
        share * sum(seconds for seconds, _ in calls) / len(RUNS) for calls in (appends, writes + follows)
    )
    costs = {
        "case": case,
        "samples in a chunk": f"{size:,}",
        "MB": f"{size_bytes / 1e6:.1f}",
        "a worker's time": milliseconds(work),
        "scheduler alone": milliseconds(round_trip(client, 0)),
        "with the transfer": milliseconds(trip),
        "journal": milliseconds(journal),
        "HDF5": milliseconds(hdf5),
        "workers at the limit": f"{work / (trip + journal + hdf5):.0f}",
    }
    return rates, costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    parser.add_argument("--samples", type=int, help="the number of samples of every case")
    parser.add_argument("--folder", help="a folder on the disk to write to")
    options = parser.parse_args()

    rows = []
    with local_cluster(CORES) as cluster, Client(cluster, set_as_default=False) as client:
        for case in filter(partial(re.search, options.only), CASES):
            with tempfile.TemporaryDirectory(dir=options.folder) as folder:
                rows.append(measure(case, options.samples or CASES[case][0], client, Path(folder)))
    rates, costs = zip(*rows, strict=True)
    print(f"{Cpu().describe()}. {versions('casadi', 'distributed')}. The workers are already running.")
    print(f"\n{table(rates)}\n")
    for name in RATIOS:
        mean = geometric_mean(float(row[name]) for row in rates)
        print(f"- {name}: geometric mean {mean:.2f}")
    print(f"\nMilliseconds for each chunk:\n\n{table(costs)}")


if __name__ == "__main__":
    main()
