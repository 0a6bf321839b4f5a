"""Time models imported from Pyomo, CasADi and CVXPY beside the same ones written for us, and the imports."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import batchnlp as bn
from batchnlp.problems import load
from benchmarks.calls import bind
from benchmarks.evaluation import progress
from benchmarks.imported_models import MODELS
from benchmarks.report import milliseconds, table
from benchmarks.timing import Cpu, CpuTime, settled_time, versions

CALLS = ("objective_gradient", "constraints", "constraints_jacobian", "lagrangian_hessian")
BATCH = 256


def evaluation(model: bn.Model) -> Callable[[], object]:
    """One of each call that a solver makes."""
    bm, random = bn.BatchModel(model), np.random.default_rng(0)
    inputs = {
        "x": bm.start[:, None] + random.uniform(0, 0.1, (bm.nvar, BATCH)),
        "theta": np.repeat(bm.theta[:, None], BATCH, 1),
        "y": random.normal(size=(bm.ncon, BATCH)),
    }
    calls = [bind(bm, call, inputs, out=bind(bm, call, inputs)()) for call in CALLS]
    return lambda: [call() for call in calls]


def solving(model: bn.Model) -> Callable[[], bn.Solution]:
    bm = bn.BatchModel(model)
    return partial(bn.solve, bm, bm.theta[:, None] * np.linspace(0.9, 1.1, BATCH))


def compare(
    clock: Cpu, name: str, size: int, task: Callable[[bn.Model], Callable[[], Any]]
) -> list[dict[str, str]]:
    native, *others = MODELS[name]
    reference = task(native(size))
    expected, written = reference(), settled_time(clock, reference, 0.2)
    rows = []
    for write in others:
        source = write(size)
        loading = clock.seconds(partial(load, source))
        run = task(model := load(source))
        method = "evaluate"
        if isinstance(result := run(), bn.Solution):
            np.testing.assert_allclose(result.objective, expected.objective, rtol=1e-5)
            method = result.method
        imported = settled_time(clock, run, 0.2)
        row = {"model": name, "from": write.__name__.rpartition("_")[2], "rows": f"{model.ncon:,}"}
        row |= {"import, s": f"{loading:.2f}", "task": method, "imported, ms": milliseconds(imported)}
        rows.append(row | {"written for us, ms": milliseconds(written), "ratio": f"{imported / written:.2f}"})
        progress(rows[-1])
    return rows


def main(arguments: Sequence[str] | None = None) -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.importing", description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000, help="the size of the large models")
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time, on a busy machine")
    parser.add_argument("--only", choices=list(MODELS))
    options = parser.parse_args(arguments)
    clock = CpuTime() if options.cpu_time else Cpu()
    rows = []
    for name in [options.only] if options.only else MODELS:
        rows += compare(clock, name, 80, solving)
        rows += compare(clock, name, options.rows, evaluation)
    print(f"float64 on {Cpu().describe()}, B = {BATCH}. {versions('pyomo', 'casadi', 'cvxpy')}.")
    print(f"\n{table(rows)}")


if __name__ == "__main__":
    main()
