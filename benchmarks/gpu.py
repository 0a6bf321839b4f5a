"""Check and time everything on a GPU, the most valuable steps first, and record it all in one report.

It needs no network, CasADi or PGLib, and runs from a bare checkout. On a host that lacks the base
dependencies, it uses the wheels that `make gpu-wheels` has fetched elsewhere.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.page import publish
from benchmarks.report import table
from benchmarks.steps import ROOT, Step, run_step

WHEELS = ROOT / ".wheels"
_SHOWN_LINES = 40  # of each step, on the terminal

_CHECK = "python -m benchmarks.gpu_checks"
_QUIET = "-q -p no:cacheprovider --tb=short --continue-on-collection-errors"
_SANITISER = "compute-sanitizer --error-exitcode 1 --report-api-errors no --tool"
_SANITISED = f"{_CHECK} pytest {_QUIET} -k cuda tests/primitives tests/sparse"
_MORE_SANITISED = (
    "tests/ldl tests/cuda/test_blocks.py tests/engine/test_batch_model.py "
    "tests/cuda/test_cupy_arrays.py::test_interpreted_terms"
)
_PROFILER = "ncu --clock-control none --kernel-name-base mangled -k regex:batchnlp --section SpeedOfLight"
_BENCH = "python -m batchnlp bench ac-opf:1354 --batch 1,4096"
_MAIN_CALLS = "--call constraints constraints_jacobian lagrangian_hessian"
_MAIN_CELLS = f"--workload grid-1354 cart-pole --batch 4096 {_MAIN_CALLS}"


def _benchmark(name: str, options: str, minutes: float) -> Step:
    return Step(f"python -m benchmarks.{name} --device cuda {options}", minutes)


# The limits of the steps up to "solving" add up to under ten minutes.
STEPS = {
    "versions": Step(f"{_CHECK} versions", 0.5),
    "tests": Step(f"python -m pytest {_QUIET} -n 12 -k cuda --ignore tests/cuda/test_simulator.py", 3.5),
    "layouts": Step(f"{_CHECK} layouts", 1.25),
    "ldl": Step(f"{_CHECK} ldl", 1.25),
    "sparse-products": _benchmark("sparse_products", "--nonzeros 5000000 --widths 16 22 128", 1),
    "solving": Step(f"{_CHECK} solving", 2),
    "card": Step("nvidia-smi", 0.5),
    "small-calls": Step(f"{_CHECK} small-calls", 1.5),
    "huge-arrays": Step(f"{_CHECK} huge-arrays", 2),
    "evaluation": _benchmark(
        "evaluation", f"--peer jax {_MAIN_CELLS} --brief --json {{out}}/evaluation.json", 4
    ),
    "memcheck": Step(f"{_SANITISER} memcheck {_SANITISED} {_MORE_SANITISED}", 3),
    "tensor-cores": _benchmark("sparse_products", "--nonzeros 300000 5000000 --tensor-cores tf32", 2),
    "margin-loss": _benchmark("margin_loss", "", 2),
    "bridges": _benchmark("bridges", "--workloads grid-118 cart-pole --batches 256 4096", 4),
    "bench": Step(f"{_BENCH} --device cuda", 3),
    "bench-host": Step(_BENCH, 3),
    "profile": Step(f"{_PROFILER} --section Occupancy {_CHECK} one-of-each", 3),
    "evaluation-torch": _benchmark("evaluation", f"--peer torch {_MAIN_CELLS}", 6),
    "racecheck": Step(f"{_SANITISER} racecheck {_SANITISED}", 3),
    "all-tests": Step(f"python -m pytest {_QUIET} -n 8", 9),
    "assembly": Step("python -m benchmarks.gpu_assembly", 3),
    "wide": _benchmark("wide", "--only-ours --json {out}/wide.json", 9),
}


def environment(site: Path) -> dict[str, str]:
    """What the steps run with. Any wheels go into `site`, which leaves the host's Python as it is."""
    if files := sorted(WHEELS.glob("*.whl")):
        install = ["install", "-q", "--no-index", "--no-deps", "--target", site, *files]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    paths = [str(ROOT), str(site), os.environ.get("PYTHONPATH", "")]
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "PYTHONUNBUFFERED": "1",
        "JAX_PLATFORMS": "cpu,cuda",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }


def record(name: str, step: Step, folder: Path, variables: Mapping[str, str]) -> dict[str, str]:
    """Run one step, publish its figures, and move all that it printed to the end of the report."""
    begin = time.perf_counter()
    result = run_step(name, step, folder, 60 * step.minutes, variables)
    if result == "done":
        publish(f"gpu-{name}", (folder / f"{name}.md").read_text(encoding="utf-8"))
    seconds, lines = f"{time.perf_counter() - begin:.0f}", []
    for path in (folder / f"{name}.log", folder / f"{name}.md"):
        if path.exists():
            lines += path.read_text(encoding="utf-8", errors="replace").splitlines()
            path.unlink()
    heading = f"## {name}: {result}, {seconds} s"
    with (folder / "report.md").open("a", encoding="utf-8") as report:
        print(heading, "", "```", *lines, "```", "", sep="\n", file=report)
    print(heading, *lines[-_SHOWN_LINES:], "", sep="\n", flush=True)
    return {"step": name, "result": result, "seconds": seconds}


def main(arguments: Sequence[str] | None = None, steps: Mapping[str, Step] = STEPS) -> int:
    """Run the chosen steps. A failure makes the result 1, and stops the rest only if there is no card."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="report.md there is added to")
    parser.add_argument("--step", nargs="+", choices=steps, default=list(steps))
    parser.add_argument("--from", dest="first", choices=steps, help="leave out the steps before this one")
    parser.add_argument(
        "--within", type=float, default=math.inf, metavar="MINUTES", help="start no step that may end later"
    )
    options = parser.parse_args(arguments)
    deadline, folder = time.monotonic() + 60 * options.within, options.out.resolve()
    wanted = list(steps)[list(steps).index(options.first) :] if options.first else list(steps)
    waiting, rows = [name for name in options.step if name in wanted], []
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as site:
        variables = environment(Path(site))
        while waiting and time.monotonic() + 60 * steps[waiting[0]].minutes <= deadline:
            name = waiting.pop(0)
            rows.append(record(name, steps[name], folder, variables))
            if name == "versions" and rows[-1]["result"] != "done":
                waiting.clear()  # no card answers, and the tests would pass on the emulator in its place
    if rows:
        print(f"{table(rows)}\n\nAll output is in {folder / 'report.md'}.")
    if waiting:
        print(f"{waiting[0]} may take {steps[waiting[0]].minutes} minutes; go on with FROM={waiting[0]}.")
    return int(any(row["result"].startswith("**") for row in rows))


if __name__ == "__main__":
    sys.exit(main())
