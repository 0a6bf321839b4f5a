"""`solve`: feeds a batch through the lanes, and collects each instance as it finishes."""

import functools
import itertools
import math
import numbers
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np

from batchnlp.display import progress_bar
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.kernels.cpu.thread_count import get_num_threads
from batchnlp.kernels.cpu.threads import Crew
from batchnlp.kernels.runtime.device import Array, open_device
from batchnlp.solver import method
from batchnlp.solver.batch import Columns, read_inputs, unstarted
from batchnlp.solver.fallback import check_fallback, retry_with_ipopt
from batchnlp.solver.lanes import VECTOR, Mask
from batchnlp.solver.method import Limits
from batchnlp.solver.pool import Pool, Queue, whole_vectors
from batchnlp.solver.restoration import restore
from batchnlp.solver.solution import Solution
from batchnlp.solver.start import start
from batchnlp.solver.structure import structure_for
from batchnlp.solver.workspace import Workspace

_RELAXATION = 1e-8


def solve(
    bm: BatchModel,
    theta: Array = None,
    x0: Array | Solution = None,
    tol: float = 1e-6,
    max_iter: int = 300,
    *,
    time_limit: float | None = None,
    fallback: str | None = None,
    progress: bool = False,
    lanes: int | None = None,
) -> Solution:
    """Find a local optimum of each instance. One that fails gets a status, and does not affect the others.

    Args:
        bm: The model, in float64. Later calls with it reuse the analysis and the compiled code.
        theta: `(npar, B)`, or one vector for all; None means the defaults.
        x0: Start points likewise, or an earlier `Solution`, whose multipliers are then used too.
        tol: The bound on the `Solution`'s three residuals.
        max_iter: The limit for each instance, restoration included.
        time_limit: The limit for the whole call in seconds, checked between iterations.
        fallback: "ipopt" hands each unsolved instance to Ipopt.
        progress: Whether to show a progress bar when standard error is a terminal.
        lanes: The most instances in flight, which bounds the memory. By default, what suits the device.
    """
    began = time.monotonic()
    _check_options(tol, max_iter, time_limit, lanes)
    check_fallback(fallback)
    limits = Limits(float(tol), int(max_iter), math.inf if time_limit is None else began + time_limit)
    inputs, is_warm = read_inputs(bm, theta, x0)
    if not bm.nvar:
        raise ValueError("the model has no variables to solve for")
    with open_device(bm.resolved_device).scope(), np.errstate(all="ignore"), progress_bar(progress) as bar:
        batch = _Batch(bm, inputs, is_warm, limits, lanes)
        batch.run(functools.partial(bar.advance, bar.add_task("Solving", total=inputs.count)))
        if fallback:
            retry_with_ipopt(bm, inputs, batch.solution, limits)
    return batch.solution if inputs.is_batched else batch.solution.select(0)


def _check_options(tol: float, max_iter: int, time_limit: float | None, lanes: int | None) -> None:
    if not (isinstance(tol, numbers.Real) and 0 < tol < math.inf):
        raise ValueError(f"tol must be a positive number, got {tol!r}")
    if not (isinstance(max_iter, numbers.Integral) and max_iter >= 0):
        raise ValueError(f"max_iter must be a whole number that is not negative, got {max_iter!r}")
    if not (time_limit is None or (isinstance(time_limit, numbers.Real) and time_limit >= 0)):
        raise ValueError(f"time_limit must be a number of seconds that is not negative, got {time_limit!r}")
    if not (lanes is None or (isinstance(lanes, numbers.Integral) and lanes >= 1)):
        raise ValueError(f"lanes must be a positive whole number, got {lanes!r}")


class _Batch:
    """The instances of one call. On the CPU each thread has lanes and a loop of its own, and takes from here.

    That keeps a lane's data in one core's cache, and one loop's Python runs while the others are in kernels.
    """

    def __init__(
        self, bm: BatchModel, inputs: Columns, is_warm: Mask, limits: Limits, lanes: int | None
    ) -> None:
        self.bm, self.inputs, self.is_warm, self.limits = bm, inputs, is_warm, limits
        self.solution, self.structure = unstarted(bm, inputs), structure_for(bm, inputs.arrays["theta"])
        count = min(inputs.count, lanes or inputs.count)
        self.loops = max(1, min(get_num_threads(), count // VECTOR)) if bm.device == "cpu" else 1
        widest = lanes // self.loops if lanes else self.structure.default_lanes()
        self.width = min(widest, whole_vectors(-(-inputs.count // self.loops)) if inputs.count > 1 else 1)
        self._firsts = itertools.count(0, max(1, self.width))

    def take(self) -> np.ndarray:
        """The numbers of instances that no loop has started, up to `width` of them."""
        first = self.inputs.count if self.limits.is_late else next(self._firsts)
        return np.arange(first, min(first + self.width, self.inputs.count))

    def run(self, advance: Callable[[int], None]) -> None:
        crew = Crew()

        def loop() -> None:
            try:
                with np.errstate(all="ignore"), crew.member() if self.loops > 1 else nullcontext():
                    run = _Run(self)
                    while run.refill():
                        advance(run.iterate())
            except BaseException:
                self.limits.expire()
                raise

        with ThreadPoolExecutor(self.loops, "batchnlp-solve") as threads:
            try:
                others = [threads.submit(loop) for _ in range(self.loops - 1)]
                loop()
                for other in others:
                    other.result()
            except BaseException:  # Ctrl-C may also come while this thread waits
                self.limits.expire()
                raise


class _Run:
    """An instance waits for a lane, iterates there, may leave it for restoration and return, and finishes."""

    def __init__(self, batch: _Batch) -> None:
        bm, structure = batch.bm, batch.structure
        self.batch, self.inputs, self.limits, self.solution = (
            batch,
            batch.inputs,
            batch.limits,
            batch.solution,
        )
        self.form, self.width = structure.regular, batch.width
        self.pool, self.elastic_pool = (
            Pool(functools.partial(Workspace, bm, form, structure.pattern), self.width)
            for form in (structure.regular, structure.elastic)
        )
        self.stuck = Queue()

    def refill(self) -> bool:
        """Give idle lanes an instance. Returns whether any work is left."""
        pool, stuck = self.pool, self.stuck
        if pool.count < self.width and len(fresh := self.batch.take()):
            self._start(fresh)
        # Restoration waits until it can fill its lanes, or until the others would be mostly idle.
        if stuck.count >= self.width or stuck.count > pool.count:
            lanes = stuck.pop(min(stuck.count, self.width))
            restore(lanes, self.form, self.elastic_pool, self.limits)
            pool.waiting.push(lanes)
        return pool.refill()

    def iterate(self) -> int:
        """One round of all lanes. Returns the number of instances that finished."""
        pool = self.pool
        method.measure(pool.work, pool.lanes, pool.live)
        finished = method.conclude(pool.lanes, pool.live, self.limits).nonzero()[0]
        if finished.size:
            self._record(finished)
            pool.live[finished] = False
        if (
            pool.live.any()
            and (stuck := method.step(pool.work, pool.lanes, pool.live, self.limits.tol)).any()
        ):
            self.stuck.push(pool.release(stuck))
        return finished.size

    def _start(self, fresh: np.ndarray) -> None:
        count, instances = len(fresh), np.resize(fresh, self.width)
        relaxation = min(_RELAXATION, self.limits.tol / 10)
        work = self.pool.workspace(self.width)
        lanes = start(work, self.inputs.fetch(instances), self.batch.is_warm[instances], relaxation)
        lanes.scalars.instance = instances
        self.pool.waiting.push(lanes if count == self.width else lanes.take(np.arange(count)))

    def _record(self, columns: np.ndarray) -> None:
        lanes, form, solution, xp = self.pool.lanes, self.form, self.solution, self.form.device.xp
        s, n, store = lanes.scalars, form.nvar, self.inputs.store
        instances, scale = s.instance[columns].astype(int), xp.asarray(abs(s.weight[columns]))
        w, y, z_lower, z_upper = form.split_point(lanes.arrays["point"])
        lower, upper = form.split_data(lanes.arrays["data"])[:2]
        # A fixed variable's multipliers are whatever balances the gradient.
        is_fixed = lower[:n, columns] == upper[:n, columns]
        slope = xp.where(is_fixed, self.pool.work.arrays["lagrangian_gradient"][:, columns], 0)
        store(solution.x, instances, w[:n, columns])
        store(solution.y, instances, y[:, columns] / scale)
        store(solution.z_lower, instances, (z_lower[:n, columns] + xp.maximum(slope, 0)) / scale)
        store(solution.z_upper, instances, (z_upper[:n, columns] - xp.minimum(slope, 0)) / scale)
        size = method.dual_size(s)
        solution.objective[instances] = self.inputs.home.xp.asarray(s.objective[columns])
        solution.status[instances], solution.iterations[instances] = s.status[columns], s.iterations[columns]
        solution.primal_residual[instances] = s.violation[columns]
        solution.dual_residual[instances] = (s.dual_error / size)[columns]
        solution.complementarity[instances] = (s.largest_product / size)[columns]
