"""What starting, building and one call cost, how time and memory grow, and fusing and dense products."""

import argparse
import inspect
import math
import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

import batchnlp as bn
from batchnlp.kernels.runtime import host_arrays
from batchnlp.problems import load
from benchmarks.calls import FIRST_ORDER, USUAL_CALLS, bind, draw_inputs, relative_difference
from benchmarks.report import SMALL_NOTE, milliseconds, table
from benchmarks.timing import CORES, Cpu, versions
from benchmarks.wide.models import tiny
from benchmarks.workloads import SMALL_WORKLOADS, USUAL_WORKLOADS, WORKLOADS

FIVE_OUTPUTS = (*FIRST_ORDER, "lagrangian_hessian")
BATCHES = (64, 1024)

Rows = Iterator[dict[str, str]]


def overhead(small: bool) -> Rows:
    """Microseconds for a call on a model of four variables."""
    workload, cpu = tiny(), Cpu()
    for call in USUAL_CALLS:
        inputs = draw_inputs(workload, workload.batched.ncon, 1)
        allocating = bind(workload.batched, call, inputs)
        ways = {
            "B = 1": allocating,
            "B = 1, `out=`": bind(workload.batched, call, inputs, out=allocating()),
            "no batch axis": bind(workload.batched, call, {name: one[:, 0] for name, one in inputs.items()}),
        }
        for run in ways.values():
            cpu.warm_up(run)
        yield {"call": call} | {way: f"{cpu.median(run) * 1e6:.1f}" for way, run in ways.items()}


def starting(small: bool) -> Rows:
    """Seconds for a whole Python process: the median of several, except with an empty cache."""
    evaluate = ["-m", "batchnlp", "eval", "pglib:case14_ieee" if small else "pglib:case13659_pegase"]
    commands = {
        "Python alone": (["-c", "pass"], 3),
        "`import batchnlp`": (["-c", "import batchnlp"], 3),
        "`batchnlp --help`": (["-m", "batchnlp", "--help"], 3),
        "`batchnlp eval` on 13,659 buses, empty cache": (evaluate, 1),
        "the same, filled cache": (evaluate, 3),
        "`batchnlp eval` on 30 buses": (["-m", "batchnlp", "eval", "ac-opf:30", "--batch", "16"], 5),
    }
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"BATCHNLP_CACHE_DIR": cache}
        for name, (arguments, repeats) in commands.items():
            run = partial(subprocess.check_output, [sys.executable, *arguments], env=environment)
            seconds = statistics.median(Cpu().seconds(run) for _ in range(repeats))
            yield {"process": name, "seconds": f"{seconds:.2f}"}


def growth(small: bool) -> Rows:
    """The five outputs in one pass, with ten times the model and ten times B, each in a process of its own.

    Set-up runs from `load` to the end of a first call on 16 columns. The peak is the resident memory beyond
    that of the same work on a tiny model. In brackets: the multiple of the base case; 10 is linear.
    """
    for problem, size in (("ac-opf", 7848), ("luksan-vlcek", 100_000)):
        size, base = size // (100 if small else 1), None
        _in_a_new_process(_time_and_memory, problem, size, 160)  # fills the cache of kernels
        for model_size, batch in ((size, 16), (10 * size, 16), (size, 160)):
            figures = _in_a_new_process(_time_and_memory, problem, model_size, batch)
            base = base or figures
            row = {
                name: f"{value:,.2f} ({value / (base[name] or math.nan):.1f}×)"
                for name, value in figures.items()
            }
            yield {"problem": f"{problem}:{model_size}", "B": str(batch)} | row


def _time_and_memory(problem: str, size: int, batch: int) -> dict[str, float]:
    def first_call(batched: bn.BatchModel, columns: int) -> Callable[[], object]:
        x, y = np.tile(batched.start[:, None], columns), np.ones((batched.ncon, columns))
        run = partial(batched.evaluate, x, outputs=FIVE_OUTPUTS, y=y)
        return partial(run, out=run())

    def peak_mebibytes() -> float:  # macOS counts bytes, and Linux KiB
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (
            20 if sys.platform == "darwin" else 10
        )

    cpu = Cpu()
    cpu.warm_up(first_call(bn.BatchModel(load(f"{problem}:30")), 16))  # imports, and loads the kernels
    floor, begin = peak_mebibytes(), time.perf_counter()
    batched = bn.BatchModel(load(f"{problem}:{size}"))
    first_call(batched, 16)
    set_up = time.perf_counter() - begin
    cpu.warm_up(run := first_call(batched, batch))
    return {"set-up, s": set_up, "call, ms": 1e3 * cpu.median(run), "peak, MiB": peak_mebibytes() - floor}


def _in_a_new_process(function: Callable[..., dict[str, float]], *arguments: Any) -> dict[str, float]:
    # Not "spawn", whose child starts with its parent's peak of memory.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
        return process.submit(function, *arguments).result()


def building(small: bool) -> Rows:
    """Seconds from a case file to the Jacobian's pattern, and then of its first call, with an empty cache.

    Each case has a process of its own. Some terms are compiled only after a few calls; the last column is all
    the time beyond the median call's.
    """
    for case in ("case14_ieee", "case30_ieee") if small else ("case118_ieee", "case13659_pegase"):
        times = _in_a_new_process(_cold_start, case)
        yield {"case": case} | {step: f"{seconds:.3f}" for step, seconds in times.items()}


def _cold_start(case: str) -> dict[str, float]:
    build = bn.BatchModel  # the name loads the engine, and importing is not building
    times: dict[str, float] = {}

    def timed(step: str, action: Callable[[], Any]) -> Any:
        begin = time.perf_counter()
        result = action()
        times[step] = time.perf_counter() - begin
        return result

    with tempfile.TemporaryDirectory() as os.environ["BATCHNLP_CACHE_DIR"]:
        model = timed("`load`", partial(load, f"pglib:{case}"))
        batched = timed("`BatchModel`", partial(build, model))
        timed("`jacobian_structure`", batched.jacobian_structure)
        times["in all"] = sum(times.values())
        jacobian = partial(batched.constraints_jacobian, np.tile(batched.start[:, None], 64))
        timed("first call, B = 64", jacobian)
        calls = [times["first call, B = 64"], *(Cpu().seconds(jacobian) for _ in range(199))]
        times["compiling in 200 calls"] = sum(calls) - len(calls) * statistics.median(calls)
    return times


def scratch(small: bool) -> Rows:
    """The most memory, in KiB, that any of five calls with `out=` takes beyond its inputs and output."""
    for name in USUAL_WORKLOADS["cpu"]:
        workload, row = (SMALL_WORKLOADS if small else WORKLOADS)[name](), {"workload": name}
        batched = bn.BatchModel(workload.model())
        for batch in (64, 256, 1024, 4096):
            inputs = draw_inputs(workload, batched.ncon, batch)
            peaks = []
            for call in FIVE_OUTPUTS:
                run = bind(batched, call, inputs, out=bind(batched, call, inputs)())
                # A call may stop to compile, which is not scratch memory.
                peaks.append(min(_peak_bytes(run) for _ in range(3)))
            row[f"B = {batch}"] = f"{max(peaks) / 1024:.0f}"
        yield row


def _peak_bytes(run: Callable[[], object]) -> int:
    # A thread keeps its scratch memory from call to call, and then passes it on; a new one must find none.
    host_arrays._spares.clear()
    with ThreadPoolExecutor(1) as thread:
        tracemalloc.start()
        try:
            thread.submit(run).result()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()


def fusion(small: bool) -> Rows:
    """Milliseconds for objective, gradient, constraints, Jacobian and Hessian, into new arrays both ways."""
    for name in USUAL_WORKLOADS["cpu"]:
        workload = (SMALL_WORKLOADS if small else WORKLOADS)[name]()
        batched = bn.BatchModel(workload.model())
        for batch in BATCHES:
            inputs = draw_inputs(workload, batched.ncon, batch)
            calls = {call: bind(batched, call, inputs) for call in FIVE_OUTPUTS}
            fused = partial(
                batched.evaluate, inputs["x"], inputs["theta"], outputs=FIVE_OUTPUTS, y=inputs["y"]
            )
            separate = partial(_call_all, calls)
            for call, values in fused().items():
                _require_close(values, calls[call]())
            yield {"workload": name, "B": str(batch)} | _race({"fused": fused, "separate": separate})


def _call_all(calls: dict[str, Callable[[], Any]]) -> dict[str, Any]:
    return {name: call() for name, call in calls.items()}


def dense(small: bool) -> Rows:
    """Milliseconds for the constraints A·x − θ, with a dense 500 × 1,000 matrix, and for NumPy's A @ X."""
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(50, 100) if small else (500, 1000))
    model = bn.Model()
    x, target = model.variable("x", matrix.shape[1]), model.parameter("b", default=np.ones(len(matrix)))
    model.constraint("fit", matrix @ x - target, lower=0, upper=0)
    batched = bn.BatchModel(model)
    for batch in BATCHES:
        points, theta = rng.normal(size=(batched.nvar, batch)), rng.normal(size=(batched.npar, batch))
        out = np.empty_like(theta)
        ours = partial(batched.constraints, points, theta, out=out)
        ours()
        _require_close(out, matrix @ points - theta)
        yield {"B": str(batch)} | _race({"ours": ours, "NumPy": partial(np.matmul, matrix, points, out=out)})


def _race(pair: dict[str, Callable[[], object]]) -> dict[str, str]:
    """Both times, and the first as a share of the second."""
    cpu = Cpu()
    for run in pair.values():
        cpu.warm_up(run)
    first, second = times = [cpu.median(run, budget=0.3) for run in pair.values()]
    return dict(zip(pair, map(milliseconds, times), strict=True)) | {"ratio": f"{first / second:.2f}"}


def _require_close(values: np.ndarray, reference: np.ndarray) -> None:
    difference = relative_difference(np.atleast_2d(values), None, np.atleast_2d(reference), None)
    if not difference <= 1e-10:
        raise ValueError(f"the two results differ by {difference:.1e} of the largest entry")


def threads(small: bool) -> Rows:
    """Milliseconds with `set_num_threads` at eight times the cores, and at the cores."""
    batched = bn.BatchModel(load("ac-opf:14" if small else "ac-opf:118"))
    x, theta = np.tile(batched.start[:, None], 256), np.tile(batched.theta[:, None], 64)
    calls = {"Jacobian": partial(batched.constraints_jacobian, x), "solve": partial(bn.solve, batched, theta)}
    for name, call in calls.items():
        settings = {"too many": 8 * CORES, "one for each core": CORES}
        yield {"call": name} | _race(
            {label: partial(_with_threads, n, call) for label, n in settings.items()}
        )


def _with_threads(count: int, call: Callable[[], object]) -> None:
    bn.set_num_threads(count)
    call()


SECTIONS = {
    section.__name__: section
    for section in (overhead, starting, building, growth, scratch, fusion, dense, threads)
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Print a Markdown table for each section."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--section", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--small", action="store_true", help="tiny models, to try the benchmark itself")
    options = parser.parse_args(arguments)
    print(f"float64 on {Cpu().describe()}. {versions()}.")
    if options.small:
        print(f"\n{SMALL_NOTE}")
    for name in options.section:
        section = SECTIONS[name]
        print(f"\n**{name.capitalize()}.** {inspect.getdoc(section)}\n")
        print(table(list(section(options.small))), flush=True)


if __name__ == "__main__":
    main()
