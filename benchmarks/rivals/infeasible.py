"""What an infeasible instance costs beside a solved one, on a grid whose default dataset has many."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import batchnlp as bn
from batchnlp.problems import load
from benchmarks.report import milliseconds
from benchmarks.timing import Cpu, settled_time

PROBLEM, SAMPLES = "pglib:case162_ieee_dtc", 200


def infeasible_cost(clock: Cpu, window: float) -> str:
    """Times a batch of the infeasible samples and one of as many solved ones, and says how they compare."""
    bm = bn.BatchModel(load(PROBLEM))
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "samples")
        bn.generate_dataset(bm, folder, SAMPLES, solve=False, test_share=0)
        theta = bn.load_dataset(folder, "train").theta
    solution = bn.solve(bm, theta)
    infeasible = np.flatnonzero(solution.status == bn.Status.INFEASIBLE)
    solved = np.flatnonzero(solution.solved)[: len(infeasible)]
    counts = ", ".join(f"{count} {status.label}" for status, count in solution.counts().items())
    heading = f"Of {SAMPLES} default samples of `{PROBLEM}`: {counts}."
    if not len(solved):
        return f"{heading} **There is nothing to compare.**"
    slow, fast = (
        settled_time(clock, partial(bn.solve, bm, theta.take(columns, axis=1)), window) / len(columns)
        for columns in (infeasible, solved)
    )
    return (
        f"{heading} An infeasible instance costs {slow / fast:.2f}× a solved one: "
        f"{milliseconds(slow)} ms and {solution.iterations[infeasible].mean():.0f} iterations, "
        f"for {milliseconds(fast)} ms and {solution.iterations[solved].mean():.0f}."
    )
