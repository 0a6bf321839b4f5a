"""`make emulate`: evaluate and solve a power grid on its compiled PTX, compare with the CPU, and count."""

import argparse
import sys
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

import batchnlp as bn
from batchnlp.problems import load
from benchmarks.report import table
from tests import emulator
from tests.emulator.tables import SECTOR

METHODS = ("objective_gradient", "constraints", "constraints_jacobian", "lagrangian_hessian")
LAYOUTS = {"columns": "C", "batch-first": "F"}
# Relative to the largest value. Two solves may stop at different points within their tolerance.
VALUE_TOLERANCE, SOLUTION_TOLERANCE = 1e-12, 1e-5


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.emulator", description=__doc__)
    parser.add_argument("problem", nargs="?", default="pglib:case118_ieee")
    parser.add_argument("--batch", type=int, default=128, help="instances to evaluate")
    parser.add_argument("--solves", type=int, default=4, help="instances to solve")
    options = parser.parse_args(arguments)
    if min(options.batch, options.solves) < 1:
        parser.error("--batch and --solves must be at least 1")
    if not emulator.install():
        parser.error("the emulator needs CuPy, and gives way to a GPU; hide that with CUDA_VISIBLE_DEVICES=")
    model = load(options.problem)
    cpu, card = bn.BatchModel(model), bn.BatchModel(model, "cuda")
    print(f"# {options.problem} on the emulator\n\nThese are counts of PTX, and no measurement of a card.")
    mismatches = evaluate(cpu, card, options.batch) + solve(cpu, card, options.solves)
    print(f"\n**Differs from the CPU:** {', '.join(mismatches)}." if mismatches else "\nAll match the CPU.")
    return int(bool(mismatches))


def evaluate(cpu: bn.BatchModel, card: bn.BatchModel, batch: int) -> list[str]:
    """Print a row for each method in each layout, and return those that are wrong."""
    import cupy

    random, rows, mismatches = np.random.default_rng(0), [], []
    x = cpu.start[:, None] + random.uniform(-0.1, 0.1, (cpu.nvar, batch))
    y = random.normal(size=(cpu.ncon, batch))
    for method in METHODS:
        inputs = {"x": x, "y": y} if method == "lagrangian_hessian" else {"x": x}
        expected = getattr(cpu, method)(**inputs)
        for layout, order in LAYOUTS.items():
            arrays = {name: cupy.asarray(array, order=order) for name, array in inputs.items()}
            out = cupy.empty(expected.shape, order=order)
            getattr(card, method)(**arrays, out=out)  # a layout's first call uploads its tables
            out.fill(np.nan)
            with emulator.recording() as record:
                getattr(card, method)(**arrays, out=out)
            counts, error = record.counts, _error(out.get(), expected)
            # The least is the output, and whatever is read of the inputs.
            least = out.nbytes + SECTOR * sum(record.traffic(array).footprint for array in arrays.values())
            stored = SECTOR * record.traffic(out).store_sectors
            rows.append(
                {
                    "Method": method,
                    "Layout": layout,
                    "Launches": str(len(record.launches)),
                    "Waits": str(record.waits),
                    "Instructions a value": f"{counts.thread_instructions / out.size:.1f}",
                    "Lanes busy": f"{counts.lanes_busy:.0%}",
                    "Sectors a load": f"{counts.load_sectors / counts.load_requests:.1f}",
                    "Output sectors / fewest": f"{stored / out.nbytes:.2f}",
                    "Bytes touched / least": f"{SECTOR * counts.footprint / least:.2f}",
                    "Error": f"{error:.0e}",
                }
            )
            mismatches += [] if error <= VALUE_TOLERANCE else [f"{method} ({layout})"]
    print(f"\n## Evaluating {batch} instances in float64\n\n{table(rows)}")
    return mismatches


def solve(cpu: bn.BatchModel, card: bn.BatchModel, batch: int) -> list[str]:
    """Print a row for each kernel of a solve, and return what is wrong."""
    theta = cpu.theta[:, None] * np.linspace(1, 0.9, batch)
    expected = bn.solve(cpu, theta)
    bn.solve(card, theta, max_iter=1)  # the first call uploads the tables
    with emulator.recording() as record:
        found = bn.solve(card, theta)
    by_name = defaultdict(list)
    for launch in record.launches:
        by_name["CuPy's" if launch.is_cupy else launch.name.removeprefix("batchnlp.kernels.")].append(launch)
    rows = []
    for name, launches in [*sorted(by_name.items()), ("All", record.launches)]:
        counts = emulator.total(launches)
        rows.append(
            {
                "Kernels": name,
                "Launches": f"{len(launches):,}",
                "Warp instructions": f"{counts.warp_instructions:,}",
                "Lanes busy": f"{counts.lanes_busy:.0%}",
                "Threads busy": f"{counts.threads_busy:.0%}",
                "Barriers": f"{counts.barriers:,}",
                "Sectors loaded": f"{counts.load_sectors:,}",
                "Sectors stored": f"{counts.store_sectors:,}",
            }
        )
    errors = {name: _error(getattr(found, name), getattr(expected, name)) for name in ("objective", "x")}
    print(f"\n## Solving {batch} instances\n\n{table(rows)}\n")
    print(f"- {found.solved.sum()} solved, and {expected.solved.sum()} on the CPU")
    print(f"- Iterations: {found.iterations.tolist()}, and {expected.iterations.tolist()} on the CPU")
    print(f"- Error: {errors['objective']:.0e} in the objective, and {errors['x']:.0e} in x")
    print(
        f"- {record.uploads:,} uploads, {record.downloads:,} downloads, {record.allocations:,} allocations "
        f"and {record.waits:,} waits"
    )
    mismatches = [
        f"the solutions' {name}" for name, error in errors.items() if not error <= SOLUTION_TOLERANCE
    ]
    return mismatches + ([] if np.array_equal(found.status, expected.status) else ["the statuses"])


def _error(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.abs(found - expected).max() / (np.abs(expected).max() or 1))


if __name__ == "__main__":
    sys.exit(main())
