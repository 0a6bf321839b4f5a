"""Run every CPU benchmark in turn, and record each in a folder."""

import sys

from benchmarks.page import publish
from benchmarks.steps import Step, run_steps

STEPS = {
    "prepare-evaluation": Step("python -m benchmarks.evaluation --prepare", 90),
    "evaluation": Step("python -m benchmarks.evaluation --json {out}/evaluation.json", 30),
    "chart": Step("python -m benchmarks.wide --chart {out}/speed-up.svg --against {out}/evaluation.json", 2),
    "prepare-wide": Step("python -m benchmarks.wide --prepare", 30),
    "wide": Step("python -m benchmarks.wide --json {out}/wide.json", 20),
    "rivals": Step("python -m benchmarks.rivals", 30),
    **{
        name: Step(f"python -m benchmarks.{name}", 20)
        for name in (
            "scaling",
            "irregular",
            "rollouts",
            "bridges",
            "sparse_products",
            "tables",
            "margin_loss",
            "ldl",
            "solving",
            "own_methods",
            "solver_overheads",
            "datasets",
            "grid_datasets",
        )
    },
}

if __name__ == "__main__":
    sys.exit(run_steps(STEPS, __doc__, None, publish))
