"""`solve`: checks a batch, runs the traced method on it, and makes the `Solution`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.evaluation.call import Slot, batch_size
from batchnlp.kernels.devices import home_of, open_device
from batchnlp.kernels.runtime.device import Array, Device
from batchnlp.loops import Method, Problem
from batchnlp.solver.fallback import check_fallback, retry_with_ipopt
from batchnlp.solver.interior_point.iterate import Stopping
from batchnlp.solver.interior_point.log import HEADING
from batchnlp.solver.interior_point.method import Answer, interior_point
from batchnlp.solver.interior_point.start import Guess
from batchnlp.solver.options import Options
from batchnlp.solver.solution import Solution, Status
from batchnlp.solver.starts import Start, Stored, start_slots, start_vectors
from batchnlp.solver.tracing import traced_for

_REAL = np.dtype(np.float64)
_NO = np.zeros(())


def solve(
    bm: BatchModel,
    theta: Array = None,
    x0: Array | Start | Solution | Stored = None,
    tol: float = 1e-6,
    max_iter: int = 300,
    *,
    time_limit: float | None = None,
    fallback: str | None = None,
    progress: bool = False,
    lanes: int | None = None,
    log: int | None = None,
) -> Solution:
    """Find a local optimum of each instance. One that fails gets a status, and does not affect the others.

    Args:
        bm: The model, in float64. Later calls with it reuse the analysis and the compiled code.
        theta: `(npar, B)`, or one vector for all; None means the defaults.
        x0: Start points likewise. A `Start`, a `Solution` or a dataset's split also gives multipliers.
        tol: The bound on the `Solution`'s three residuals.
        max_iter: The limit for each instance, restoration included.
        time_limit: The limit for the whole call in seconds, checked between iterations.
        fallback: "ipopt" hands each unsolved instance to Ipopt.
        progress: Whether to show a progress bar when standard error is a terminal.
        lanes: The most instances in flight, which bounds the memory. By default, what suits the device.
        log: The column of an instance whose iterations to print.
    """
    options = Options(tol, max_iter, time_limit, lanes, log)
    check_fallback(fallback)
    given = read_inputs(bm, theta, x0)
    if not bm.nvar:
        raise ValueError("the model has no variables to solve for")
    with given.home.scope():
        solution = _run(bm, given, options, progress)
        if fallback:
            starts = _with_columns(given.start[0], given.count, given.home)
            retry_with_ipopt(bm, starts, solution, given.home, options)
    return solution if given.is_batched else solution.select(0)


@dataclass(slots=True)
class Inputs:
    """Arrays of `home`, which is the host unless one came on the GPU. Each has a column for each instance, or
    is one vector for all. `start` holds x, y, z_lower and z_upper."""

    theta: Array
    start: list[Array]
    count: int
    is_batched: bool
    home: Device


def read_inputs(bm: BatchModel, theta: Array, x0: Any) -> Inputs:
    if not isinstance(bm, BatchModel):
        raise TypeError(
            f"solve takes a BatchModel, got {type(bm).__name__}; use bn.solve(bn.BatchModel(model))"
        )
    traced = traced_for(bm)
    slots = [Slot("", "theta", bm.npar), *start_slots(bm)]
    arrays = [traced.theta if theta is None else theta, *start_vectors(bm, x0, traced.start)]
    home = home_of(arrays, open_device(bm.resolved_device))
    with home.scope():
        arrays = [home.adopt(array, _REAL, slot.label) for array, slot in zip(arrays, slots, strict=True)]
    columns = batch_size(slots, arrays)
    return Inputs(arrays[0], arrays[1:], 1 if columns is None else columns, columns is not None, home)


def _with_columns(array: Array, count: int, home: Device) -> Array:
    if array.ndim == 2:
        return array
    return array[:, None] if count == 1 else home.xp.broadcast_to(array[:, None], (len(array), count))


def _run(bm: BatchModel, given: Inputs, options: Options, progress: bool) -> Solution:
    traced, is_logged = traced_for(bm), _NO
    theta = _with_columns(given.theta, given.count, given.home)
    has_slack, has_log = traced.has_slack(bm, given.theta), options.log is not None
    method = traced.method(("solve", has_slack.tobytes(), has_log), lambda: _trace(bm, has_slack, has_log))
    if options.log is not None:
        if not 0 <= options.log < given.count:
            raise ValueError(
                f"log must be from 0 to {given.count - 1}, the number of an instance, got {options.log}"
            )
        is_logged = np.arange(given.count) == options.log
        print(HEADING, flush=True)
    stopping = np.array([options.tol, options.max_iter], float)
    arguments = [theta, *given.start, stopping, is_logged]
    (x, y, z_lower, z_upper, figures), started = method.run(
        arguments, options.deadline, options.lanes, "Solving" if progress else None
    )
    objective, status, iterations, primal, dual, complementarity = given.home.to_host(figures)
    if started < given.count:  # their turn never came
        status[started:], iterations[started:] = Status.TIME_LIMIT, 0
        for result, start in zip((x, y, z_lower, z_upper), given.start, strict=True):
            result[:, started:] = _with_columns(start, given.count, given.home)[:, started:]
    return Solution(
        x,
        y,
        z_lower,
        z_upper,
        theta.copy(),
        given.home.xp.asarray(objective.copy()),
        status.astype(np.int8),
        iterations.astype(np.int64),
        primal.copy(),
        dual.copy(),
        complementarity.copy(),
        np.zeros(given.count, bool),
    )


def _trace(bm: BatchModel, has_slack: np.ndarray, has_log: bool) -> Method:
    def function(
        theta: Any, x0: Any, y: Any, z_lower: Any, z_upper: Any, stopping: Any, is_logged: Any
    ) -> Answer:
        guess = Guess(x0, y, z_lower, z_upper)
        return interior_point(
            Problem(bm, theta), has_slack, guess, Stopping(*stopping), is_logged if has_log else None
        )

    sizes = {"theta": bm.npar, "x0": bm.nvar, "x0.y": bm.ncon, "x0.z_lower": bm.nvar, "x0.z_upper": bm.nvar}
    return Method(function, {**sizes, "stopping": 2, "log": ()}, bm.resolved_device)
