"""Run every CPU benchmark in turn, record each in a folder, and write its figures into docs/speed.md."""

import sys

from benchmarks.page import publish
from benchmarks.steps import Step, run_steps


def _benchmark(arguments: str, minutes: float = 20) -> Step:
    return Step(f"python -m benchmarks.{arguments}", minutes)


STEPS = {
    "prepare-evaluation": _benchmark("evaluation --prepare", 90),
    "evaluation": _benchmark("evaluation --brief --json {out}/evaluation.json", 30),
    "chart": _benchmark("wide --chart docs/speed-up.svg --against {out}/evaluation.json"),
    "prepare-wide": _benchmark("wide --prepare", 30),
    "wide": _benchmark("wide --brief --json {out}/wide.json"),
    "rivals": _benchmark("rivals --warm-up 1", 30),
    "interfaces": _benchmark("wide.solves"),
    "bridges": _benchmark("bridges --peers eager jax compiled --batches 32 4096 --dtypes float32", 40),
    **{mode: _benchmark(f"solving {mode}", 30) for mode in ("speed", "pglib", "nl", "matpower")},
    "loads": _benchmark("solving loads --batch 20"),
    "warm": _benchmark("solving warm --batch 8"),
    **{
        name: _benchmark(name)
        for name in (
            *("scaling", "irregular", "rollouts", "tables", "importing"),
            *("nist", "solver_overheads", "sensitivity", "own_methods", "datasets", "grid_datasets"),
            *("sparse_products", "margin_loss", "ldl"),
        )
    },
}

if __name__ == "__main__":
    sys.exit(run_steps(STEPS, __doc__, None, publish))
