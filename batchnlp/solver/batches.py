"""`solve`: checks a batch, runs the traced method on it, and makes the `Solution`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.kernels.runtime.device import Array, Device
from batchnlp.solver.fallback import check_fallback, retry_with_ipopt
from batchnlp.solver.instance import ITERATIONS, STATUS
from batchnlp.solver.interior_point.log import HEADING
from batchnlp.solver.methods import GENERAL, choose_method
from batchnlp.solver.options import Options
from batchnlp.solver.solution import Solution, Status
from batchnlp.solver.specialists import Request, Runner
from batchnlp.solver.starts import Start, Stored, start_vectors
from batchnlp.solver.tracing import Traced, traced_for

_NO = np.zeros(())
_STATUSES = {float(status): status for status in Status}


def solve(
    bm: BatchModel,
    theta: Array = None,
    x0: Array | Start | Solution | Stored = None,
    tol: float = 1e-6,
    max_iter: int = 1000,
    *,
    time_limit: float | None = None,
    fallback: str | None = None,
    progress: bool = False,
    lanes: int | None = None,
    log: int | None = None,
    method: str = "auto",
) -> Solution:
    """Find a local optimum of each instance. One that fails gets a status, and does not affect the others.

    Args:
        bm: The model, in float64. Later calls with it reuse the analysis and the compiled code.
        theta: `(npar, B)`, one vector for all, or a dict of blocks. What is left out is the default.
        x0: Start points likewise. A `Start`, a `Solution` or a dataset's split also gives multipliers.
        tol: The bound on the `Solution`'s three residuals.
        max_iter: The limit for each instance, restoration included.
        time_limit: The limit for the whole call in seconds, checked between iterations.
        fallback: "ipopt" hands each unsolved instance to Ipopt.
        progress: Whether to show a progress bar when standard error is a terminal.
        lanes: The most instances in flight, which bounds the memory. By default, what suits the device.
        log: The column of an instance whose iterations to print.
        method: By default the model's structure decides. What a special method cannot finish goes to the
            interior-point method.
    """
    options = Options(tol, max_iter, time_limit, lanes, log, method)
    check_fallback(fallback)
    given = read_inputs(bm, theta, x0)
    if not bm.nvar:
        raise ValueError("the model has no variables to solve for")
    if not given.home.has_own_memory:
        return _solve(bm, given, options, fallback, progress)
    with given.home.scope():
        return _solve(bm, given, options, fallback, progress)


class Inputs(NamedTuple):
    """Arrays of `home`, which is the host unless one came on the GPU.

    Each has a column for each instance, or is one vector for all. `start` holds x, y, z_lower and z_upper.
    """

    traced: Traced
    theta: Array
    start: list[Array]
    instances: int
    is_batched: bool
    home: Device

    def with_columns(self, array: Array) -> Array:
        if array.ndim == 2 or not self.is_batched:
            return array
        return self.home.xp.broadcast_to(array[:, None], (len(array), self.instances))


def read_inputs(bm: BatchModel, theta: Array, x0: Any) -> Inputs:
    if not isinstance(bm, BatchModel):
        raise TypeError(
            f"solve takes a BatchModel, got {type(bm).__name__}; use bn.solve(bn.BatchModel(model))"
        )
    traced = traced_for(bm)
    theta = traced.theta if theta is None else theta
    if isinstance(theta, Mapping):
        theta = bm.stacker("theta", traced.theta)(theta, "theta")

    def default(field: str) -> Array:
        return bm.start_at(theta) if field == "x" and bm.start_varies else traced.start[field]

    arrays, layout = traced.arguments.read([theta, *start_vectors(bm, x0, default)])
    return Inputs(traced, arrays[0], arrays[1:], layout.instances, layout.columns is not None, layout.home)


def _solve(bm: BatchModel, given: Inputs, options: Options, fallback: str | None, progress: bool) -> Solution:
    if not fallback:
        return _run(bm, given, options, progress)
    batch = given._replace(is_batched=True)
    solution = _run(bm, batch._replace(theta=batch.with_columns(given.theta)), options, progress)
    retry_with_ipopt(bm, batch.with_columns(given.start[0]), solution, given.home, options)
    return solution if given.is_batched else solution.select(0)


def _run(bm: BatchModel, given: Inputs, options: Options, progress: bool) -> Solution:
    traced, theta, start, count, is_batched, home = given
    request, is_logged = Request(bm, traced.has_slack(bm, theta), options.log is not None), _NO
    key = request.has_slack.tobytes(), request.has_log
    method, runner = traced.method((options.method, key), lambda: choose_method(options.method, request))
    if options.log is not None:
        if not 0 <= options.log < count:
            raise ValueError(
                f"log must be from 0 to {count - 1}, the number of an instance, got {options.log}"
            )
        is_logged = np.arange(count) == options.log if is_batched else np.ones(())
        print(HEADING, flush=True)
    *vectors, figures = _answers(runner, given, is_logged, options, progress)
    is_handed_over = (figures[STATUS] == Status.STALLED) & (method is not GENERAL)
    if np.count_nonzero(is_handed_over):
        general = traced.method((GENERAL, key), lambda: GENERAL.prepare(request))
        columns = np.flatnonzero(is_handed_over)
        where = np.s_[..., columns] if is_batched else np.s_[...]
        rest = given._replace(
            theta=given.with_columns(theta)[where],
            start=[part[where] if part.ndim == 2 else part for part in start],
            instances=len(columns),
        )
        results = _answers(
            general, rest, is_logged[where] if is_logged.ndim else is_logged, options, progress
        )
        for whole, part in zip((*vectors, figures), results, strict=True):
            whole[where] = part
    objective, status, iterations, primal, dual, complementarity = figures.copy()  # with contiguous rows
    x, y, z_lower, z_upper = vectors
    return Solution(
        x,
        y,
        z_lower,
        z_upper,
        given.with_columns(theta).copy(order="K"),
        home.xp.asarray(objective) if home.has_own_memory else objective,
        status.astype(np.int8) if is_batched else _STATUSES[status],
        iterations.astype(np.int64),
        primal,
        dual,
        complementarity,
        np.zeros(count, bool) if is_batched else np.False_,
        is_handed_over,
        method.name,
        bm.blocks,
    )


def _answers(
    runner: Runner, given: Inputs, is_logged: np.ndarray, options: Options, progress: bool
) -> list[Array]:
    """The fields of an `Answer` for each instance, with the figures on the host."""
    arguments = [given.theta, *given.start, np.array((options.tol, options.max_iter), float), is_logged]
    (*vectors, figures), started = runner.run(
        arguments, options.deadline, options.lanes, "Solving" if progress else None
    )
    figures = given.home.to_host(figures)
    if started < given.instances:  # their turn never came
        left = np.s_[started:] if given.is_batched else ...
        figures[STATUS, left], figures[ITERATIONS, left] = Status.TIME_LIMIT, 0
        for vector, first in zip(vectors, given.start, strict=True):
            vector[:, left] = given.with_columns(first)[:, left]
    return [*vectors, figures]
