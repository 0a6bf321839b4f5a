"""The steps of `benchmarks.gpu` that are not a benchmark or a plain test run."""

import argparse
import math
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from unittest import mock

import numpy as np
import scipy.sparse

import batchnlp as bn
from batchnlp import kernels
from batchnlp.kernels.devices import open_device
from batchnlp.problems import load
from batchnlp.timing import rows_read
from benchmarks.report import milliseconds, table
from benchmarks.timing import DEVICES, Cuda, versions

PACKAGES = ("llvmlite", "scipy", "numba-cuda", "torch", "triton", "jax", "filelock", "qdldl")
SOLVED = ("ac-opf:118", "optimal-control")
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


def huge_primitives(device: str = "cuda", elements: int = 2**31 + 2**27) -> None:
    """The same for SpMM, cross-entropy and sparse ReLU, on rows that repeat."""
    xp, width = open_device(device).xp, 1024
    block = np.random.default_rng(0).normal(size=(PERIOD, width)).astype(np.float32)
    repeats, labels = math.ceil(elements / block.size), np.arange(PERIOD)
    X, rows = xp.tile(xp.asarray(block), (repeats, 1)), repeats * PERIOD
    reverse = scipy.sparse.csr_array((np.ones(rows, np.float32), np.arange(rows)[::-1], np.arange(rows + 1)))
    cases = {
        "spmm": (partial(kernels.spmm, kernels.SparseMatrix(reverse, device), X), block[::-1]),
        "cross_entropy_backward": (
            partial(kernels.cross_entropy_backward, X, np.tile(labels, repeats), reduction="sum"),
            kernels.cross_entropy_backward(block, labels, reduction="sum"),
        ),
        "sparse_relu": (partial(kernels.sparse_relu, X), np.maximum(block, 0)),
    }
    for name, (call, expected) in cases.items():
        error = float(abs(call().reshape(repeats, PERIOD, width) - xp.asarray(expected)).max())
        print(f"- {name}: {X.size:,} elements, error {error:.1e}")
        if not error <= 1e-5:
            raise ValueError(f"{name} is wrong on {X.size:,} elements")


def small_calls(problem: str = "ac-opf:30", batch: int = 32, repeats: int = 2000) -> None:
    """Microseconds for a call, and for the replay of a CUDA graph that holds it."""
    bm, xp, rows = bn.BatchModel(load(problem), "cuda"), open_device("cuda").xp, []
    x, y = xp.asarray(np.tile(bm.start[:, None], batch)), xp.ones((bm.ncon, batch))

    def microseconds(call: Callable[[], object], waits: bool = False) -> str:
        call()
        stream.synchronize()
        begin = time.perf_counter()
        for _ in range(repeats):
            call()
            if waits:
                stream.synchronize()
        stream.synchronize()
        return f"{(time.perf_counter() - begin) / repeats * 1e6:.1f}"

    xp.cuda.get_current_stream().synchronize()
    with xp.cuda.Stream(non_blocking=True) as stream:
        for method in ("objective", "constraints", "constraints_jacobian", "lagrangian_hessian"):
            allocating = partial(getattr(bm, method), x, **{"y": y} if "lagrangian" in method else {})
            in_place = partial(allocating, out=allocating())
            row = {"call": method, "with out": microseconds(in_place), "without": microseconds(allocating)}
            row["each waited for"] = microseconds(in_place, waits=True)
            stream.begin_capture()
            in_place()
            rows.append(row | {"graph": microseconds(stream.end_capture().launch)})
    print(f"{Cuda().describe()}. Microseconds for {problem} at B = {batch}.\n\n{table(rows)}")


def layouts(device: str = "cuda", problem: str = "ac-opf:1354", batch: int = 4096) -> None:
    """Each call's time over that of moving its bytes, as planned and with a launch for each stage instead."""
    clock, model, rows = DEVICES[device](), load(problem), []
    planned, staged = bn.BatchModel(model, device), bn.BatchModel(model, device)
    by_stages = mock.patch("batchnlp.kernels.cuda.executor.plan_blocks", return_value=None)
    for method in ("constraints", "constraints_jacobian", "lagrangian_hessian"):
        for layout, order in (("columns", "C"), ("batch-first", "F")):
            x, theta, y = (
                clock.xp.asarray(clock.xp.linspace(0.5, 1.5, size * batch).reshape(size, batch), order=order)
                for size in (model.nvar, model.npar, model.ncon)
            )
            given = {"x": x, "theta": theta} | ({"y": y} if "lagrangian" in method else {})
            out = clock.xp.asarray(getattr(planned, method)(**given), order=order)
            floor = clock.transfer_time(rows_read(model, method) * batch * out.itemsize, out.nbytes)
            row = {"call": method, "layout": layout, "bytes alone, ms": milliseconds(floor)}
            row["planned"] = (
                f"{clock.median(partial(getattr(planned, method), **given, out=out)) / floor:.2f}×"
            )
            with by_stages:
                row["by stages"] = (
                    f"{clock.median(partial(getattr(staged, method), **given, out=out)) / floor:.2f}×"
                )
            rows.append(row)
    print(f"{clock.describe()}. {problem} at B = {batch}.\n\n{table(rows)}")


def one_of_each(device: str = "cuda", problem: str = "ac-opf:1354", batch: int = 4096) -> None:
    """The main kernels once each, at a size that fills the card, for a profiler."""
    bm, xp, random = bn.BatchModel(load(problem), device), open_device(device).xp, np.random.default_rng(0)
    x = xp.asarray(bm.start[:, None] + random.uniform(0, 0.01, (bm.nvar, batch)))
    bm.constraints_jacobian(x)
    bm.lagrangian_hessian(x, y=bm.constraints(x))
    nodes, labels = 50 * batch, random.integers(100, size=50 * batch)
    X, W = (xp.asarray(random.random((rows, 128), np.float32)) for rows in (nodes, 100))
    band = scipy.sparse.diags_array([1.0] * 20, offsets=range(20), shape=(nodes, nodes), dtype=np.float32)
    for tensor_cores in ("off",) if device == "cpu" else ("off", "tf32"):
        kernels.spmm(kernels.SparseMatrix(band, device, tensor_cores=tensor_cores), X)
    grad = kernels.cross_entropy_backward(kernels.lsoftmax(X, W, labels, 4), labels)
    kernels.lsoftmax_backward(X, W, labels, grad, 4)


def _both(device: str) -> str:
    return f"The device is {DEVICES[device]().describe()}. The host is {DEVICES['cpu']().describe()}."


def ldl(device: str = "cuda", problems: Sequence[str] = SOLVED, batch: int = 4096) -> None:
    """Microseconds for each instance, beside all of the host's cores: `benchmarks.ldl` needs cuDSS."""
    from benchmarks.ldl import KktSystems

    rows = []
    for problem in problems:
        kkt, row = KktSystems(problem, batch), {"problem": problem}
        for label, clock in (("device", DEVICES[device]()), ("host", DEVICES["cpu"]())):
            analysis = kernels.SparseLDL(kkt.rows, kkt.cols, kkt.size, clock.name, weak=kkt.weak)
            values, rhs = clock.xp.asarray(kkt.values), clock.xp.asarray(kkt.rhs)
            factor = analysis.factor(values)
            calls = partial(analysis.factor, values, out=factor), partial(factor.solve, rhs, refine=0)
            for name, call in zip(("factor", "solve"), calls, strict=True):
                row[f"{label}, {name}"] = f"{clock.median(call) / batch * 1e6:.2f}"
            row[f"{label}, error"] = f"{float(factor.solve(rhs)[1].max()):.0e}"
        rows.append(row)
    print(f"{_both(device)} Microseconds for each of {batch:,} KKT matrices.\n\n{table(rows)}")


def solving(
    device: str = "cuda", problems: Sequence[str] = (*SOLVED, "dc-opf:118"), batch: int = 8192
) -> None:
    """Solved instances a second, beside all of the host's cores: `benchmarks.solving` needs CasADi."""
    rows = []
    for name in problems:
        model, row, objectives = load(name), {"problem": name, "B": f"{batch:,}"}, []
        for label, place in (("device", device), ("host", "cpu")):
            batched = bn.BatchModel(model, place)
            theta = batched.theta[:, None] * np.random.default_rng(0).uniform(0.95, 1, (batched.npar, batch))
            seconds = []
            for _ in range(3):
                begin, solution = time.perf_counter(), bn.solve(batched, theta)
                seconds.append(time.perf_counter() - begin)
            row |= {
                f"{label}, first call, s": f"{seconds[0]:.1f}",
                f"{label}, solved a second": f"{solution.solved.sum() / min(seconds):,.0f}",
            }
            objectives.append(solution.objective)
        rows.append(row | {"same objective": str(np.isclose(*objectives, rtol=1e-4).sum())})
        print(*rows[-1].values(), sep=" | ", file=sys.stderr)  # in case the time runs out
    print(f"{_both(device)} θ and the results are NumPy's.\n\n{table(rows)}")


def unpooled_tests(arguments: Sequence[str]) -> int:
    """Run pytest with every CuPy array in an allocation of its own: inside a pool, overruns go unseen."""
    import cupy
    import pytest

    cupy.cuda.set_allocator(None)
    return pytest.main(list(arguments))


CHECKS: dict[str, list[Callable[[], None]]] = {
    "versions": [show_versions],
    "small-calls": [small_calls],
    "huge-arrays": [huge_arrays, huge_primitives],
    "layouts": [layouts],
    "one-of-each": [one_of_each],
    "ldl": [ldl],
    "solving": [solving],
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_checks", description=__doc__)
    parser.add_argument("check", choices=[*CHECKS, "pytest"])
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for pytest")
    options = parser.parse_args()
    if options.check == "pytest":
        sys.exit(unpooled_tests(options.arguments))
    for check in CHECKS[options.check]:
        check()
