"""Check and time everything on a GPU, and record each step in a folder.

It needs no network, CasADi or PGLib, and runs from a bare checkout.
"""

import sys

from benchmarks.steps import Step, run_steps

ENVIRONMENT = {"JAX_PLATFORMS": "cpu,cuda", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
_CHECK = "python -m benchmarks.gpu_checks"
_GPU_TESTS = "-q -p no:cacheprovider --continue-on-collection-errors -k cuda"
_SANITISER = "compute-sanitizer --error-exitcode 1 --tool"
_SANITISED = (
    f"{_CHECK} pytest {_GPU_TESTS} tests/kernels/test_lanes.py tests/primitives tests/sparse tests/ldl"
)
_GRIDS = "grid-118 grid-1354 cart-pole"


def _benchmark(name: str, options: str = "", minutes: float = 15) -> Step:
    return Step(f"python -m benchmarks.{name} --device cuda {options}", minutes)


STEPS = {
    "versions": Step(f"{_CHECK} versions", 2, is_shown=True),
    "card": Step("nvidia-smi", 1),
    "tests": Step(f"python -m pytest {_GPU_TESTS} --ignore tests/cuda/test_simulator.py", 20),
    "memcheck": Step(f"{_SANITISER} memcheck {_SANITISED} tests/engine/test_batch_model.py", 10),
    "racecheck": Step(f"{_SANITISER} racecheck {_SANITISED}", 10),
    "huge-arrays": Step(f"{_CHECK} huge-arrays", 5),
    "bench": Step("python -m batchnlp bench ac-opf:1354 --batch 1,1024,8192 --device cuda", 5),
    "bench-host": Step("python -m batchnlp bench ac-opf:1354 --batch 1,1024,8192", 5),
    "evaluation": _benchmark("evaluation", "--peer jax --batch 1024 8192 --json {out}/evaluation.json", 30),
    "evaluation-torch": _benchmark("evaluation", f"--peer torch --batch 8192 --workload {_GRIDS}", 30),
    "wide": _benchmark("wide", "--json {out}/wide.json", 30),
    "bridges": _benchmark("bridges", f"--workloads {_GRIDS}"),
    "sparse-products": _benchmark("sparse_products"),
    "tensor-cores": _benchmark("sparse_products", "--tensor-cores tf32"),
    "margin-loss": _benchmark("margin_loss"),
    "ldl": _benchmark("ldl", "ac-opf:118 ac-opf:1354 dc3 --batch 64 1024"),
    "solving": Step(f"{_CHECK} solving", 15),
}

if __name__ == "__main__":
    sys.exit(run_steps(STEPS, __doc__, ENVIRONMENT, None))
