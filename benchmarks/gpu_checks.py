"""The steps of `benchmarks.gpu` that are not a benchmark or a plain test run."""

import argparse
import math
import sys
import time
from collections.abc import Sequence

import numpy as np

import batchnlp as bn
from batchnlp.kernels.device import open_device
from batchnlp.problems import load
from benchmarks.report import table
from benchmarks.timing import Cuda, versions

PACKAGES = ("llvmlite", "scipy", "numba-cuda", "torch", "triton", "jax", "platformdirs", "qdldl")
SOLVED = ("ac-opf:30", "ac-opf:118", "ac-opf:300", "optimal-control")
PERIOD = 61  # different instances, which repeat along the batch; a prime, so that no wrong offset hides


def show_versions() -> None:
    """The software, and then the card."""
    print(versions(*PACKAGES))
    print(Cuda().describe())


def huge_arrays(device: str = "cuda", elements: int = 2**31 + 2**27) -> None:
    """Check every column of calls whose input and output both have so many elements, in both layouts."""
    model, xp = load("luksan-vlcek:1000"), open_device(device).xp
    tested, reference = bn.BatchModel(model, device, np.float32), bn.BatchModel(model)
    points = np.random.default_rng(0).uniform(-1, 1, (tested.nvar, PERIOD)).astype(np.float32)
    repeats = math.ceil(elements / (tested.ncon * PERIOD))
    for layout in ("columns", "batch-first"):
        x = xp.tile(xp.asarray(points), repeats)
        x = x if layout == "columns" else xp.asfortranarray(x)
        for method in ("objective", "objective_gradient", "constraints"):
            expected = xp.asarray(np.atleast_2d(getattr(reference, method)(points)))
            out = xp.full((repeats * PERIOD, len(expected)), np.nan, np.float32)
            out = out.reshape(len(expected), -1) if layout == "columns" else out.T
            getattr(tested, method)(x, out=out[0] if method == "objective" else out)
            errors = [
                abs(row.reshape(-1, PERIOD) - wanted).max() for row, wanted in zip(out, expected, strict=True)
            ]
            error = float(xp.stack(errors).max() / abs(expected).max())
            print(f"- {method}, {layout}: {x.size:,} elements in, {out.size:,} out, error {error:.1e}")
            if not error <= 1e-4:
                raise ValueError(f"{method} is wrong on {x.size:,} elements")


def solving(device: str = "cuda", problems: Sequence[str] = SOLVED, batch: int = 1024) -> None:
    """Solved instances a second, beside all of the host's cores: `benchmarks.solving` needs CasADi."""
    rows = []
    for name in problems:
        model, row, objectives = load(name), {"problem": name}, []
        for label, place in (("device", device), ("host", "cpu")):
            batched = bn.BatchModel(model, place)
            theta = batched.theta[:, None] * np.random.default_rng(0).uniform(0.95, 1, (batched.npar, batch))
            bn.solve(batched, theta, max_iter=5)  # compiles
            begin = time.perf_counter()
            solution = bn.solve(batched, theta)
            rate = solution.solved.sum() / (time.perf_counter() - begin)
            row |= {
                f"{label}, solved": f"{solution.solved.sum()} of {batch}",
                f"{label}, a second": f"{rate:.1f}",
            }
            objectives.append(solution.objective)
        rows.append(row | {"same objective": str(np.isclose(*objectives, rtol=1e-4).sum())})
    print(table(rows))


def unpooled_tests(arguments: Sequence[str]) -> int:
    """Run pytest with every CuPy array in an allocation of its own: inside a pool, overruns go unseen."""
    import cupy
    import pytest

    cupy.cuda.set_allocator(None)
    return pytest.main(list(arguments))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_checks", description=__doc__)
    parser.add_argument("check", choices=["versions", "huge-arrays", "solving", "pytest"])
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for pytest")
    options = parser.parse_args()
    if options.check == "pytest":
        sys.exit(unpooled_tests(options.arguments))
    {"versions": show_versions, "huge-arrays": huge_arrays, "solving": solving}[options.check]()
