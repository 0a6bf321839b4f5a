"""Evaluating a batch chunk by chunk, to tally it and to write its results."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from batchnlp.cluster.pool import Pool, check_choice, open_pool
from batchnlp.display import progress_bar
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.kernels.runtime.resources import memory_share
from batchnlp.moments import Moments
from batchnlp.scorecard.inputs import Inputs, StartPoints, open_inputs
from batchnlp.scorecard.references import as_source
from batchnlp.scorecard.report import Report
from batchnlp.scorecard.results import open_results, result_field
from batchnlp.scorecard.rounding import allowances
from batchnlp.scorecard.tally import GapTally, InstanceList, ViolationTally
from batchnlp.tables import Field, Source, Table, Vectors

if TYPE_CHECKING:
    from batchnlp.datasets import Split
    from batchnlp.solver import Solution

SCORED = ("objective", "constraint_violations", "bound_violations")
DERIVATIVES = ("objective_gradient", "constraints_jacobian")
METHODS = ("objective", "objective_gradient", "constraints", "constraints_jacobian", *SCORED[1:])
INPUTS = ("x", "theta")
_TOL = 1e-6
_CHUNK_BYTES = 2**27
_CLUSTER_CHUNK_BYTES = 2**24  # several for each worker are in flight
_COLUMN_MULTIPLE = 16  # fills the widest vector lanes
_MOST_COLUMNS = 2**16


def _choose_outputs(outputs: Sequence[str] | None, generated: bool, out: Path | None) -> list[str]:
    if outputs is not None:
        names = list(dict.fromkeys([outputs] if isinstance(outputs, str) else outputs))
        for name in names:
            if name not in METHODS + INPUTS:
                raise ValueError(f"unknown output {name!r}; choose from {', '.join(METHODS + INPUTS)}")
        if out and not names:
            raise ValueError(f"there are no outputs to write to {out}")
        return names
    if out and out.suffix.lower() == ".npy":
        return ["objective"]
    if generated:
        return [*METHODS, "x"]  # results are of no use without the points they belong to
    return list(METHODS if out else SCORED)


def _is_float32(x: Table | StartPoints) -> bool:
    return isinstance(x, Table) and any(part.array.dtype.name == "float32" for part in x.parts)


def _chunk_columns(fields: Mapping[str, Field], most_bytes: int) -> int:
    instance_bytes = sum(8 * int(np.prod(item.shape[1:])) for item in fields.values())
    columns = min(most_bytes // instance_bytes, _MOST_COLUMNS)
    return columns - columns % _COLUMN_MULTIPLE or max(1, columns)


class _Evaluated(NamedTuple):
    results: dict[str, np.ndarray]
    seconds: float
    warmup_seconds: float
    allowed: tuple[np.ndarray, np.ndarray] | None  # beyond the tolerance, for the constraints and the bounds


class _TimedEvaluator:
    """Evaluates chunks, none wider than the first, and keeps the time of compiling apart.

    With `reuse`, each call overwrites the results of the one before, which saves the page faults of new
    arrays. `implied` names the constraint `f(others) − block = 0` that gives each block that x lacks.
    With `rounded`, it also finds how much of each violation float32 accounts for.
    """

    def __init__(
        self, bm: BatchModel, methods: list[str], implied: Mapping[str, str], reuse: bool, rounded: bool
    ) -> None:
        self._bm, self._methods, self._reuse, self._rounded = bm, methods, reuse, rounded
        model = bm.model
        self._implied = [(model.variables[name], model.constraints[by]) for name, by in implied.items()]
        self._buffers: dict[str, np.ndarray] = {}

    def __call__(self, chunk: tuple[np.ndarray, np.ndarray | None]) -> _Evaluated:
        x, theta = chunk
        if self._implied:
            values, x = self._bm.constraints(x, theta), x.copy(order="K")
            for entries, rows in self._implied:
                x[entries] = values[rows]
        began = warm = time.perf_counter()
        if not self._buffers:
            self._buffers = self._bm.evaluate(x, theta, outputs=self._methods)
            warm = time.perf_counter()
        out = {name: buffer[..., : x.shape[1]] for name, buffer in self._buffers.items() if self._reuse}
        results = self._bm.evaluate(x, theta, outputs=self._methods, out=out)
        seconds = time.perf_counter() - warm
        allowed = allowances(self._bm, x, theta, self._implied) if self._rounded else None
        return _Evaluated(results | ({"x": x} if self._implied else {}), seconds, warm - began, allowed)


def _each_chunk(inputs: Inputs, pool: Pool, columns: int) -> Iterator[tuple[range, _Evaluated]]:
    """Each chunk's instances and its results, among which are x and, if it was given, θ."""
    sent: deque[tuple[range, dict[str, np.ndarray]]] = deque()

    def chunks() -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        for start in range(0, inputs.count, columns):
            stop = min(start + columns, inputs.count)
            given = {"x": inputs.x.read(start, stop).T}
            if inputs.theta:
                given["theta"] = inputs.theta.read(start, stop).T
            sent.append((range(start, stop), given))
            yield given["x"], given.get("theta")

    for evaluated in pool.map(chunks()):
        instances, given = sent.popleft()
        yield instances, evaluated._replace(results=given | evaluated.results)


class _Scores:
    """Everything that a report says about the values."""

    def __init__(self, bm: BatchModel, tol: float) -> None:
        self.feasible = 0
        self.objective = Moments()
        self.constraints = ViolationTally(bm.model.constraints, tol)
        self.bounds = ViolationTally(bm.model.variables, tol)
        self.gap = GapTally(bm.sense)
        self.nan, self.nan_derivative = InstanceList(), InstanceList()

    @np.errstate(over="ignore", invalid="ignore")  # huge finite values may add up to infinity
    def add(self, evaluated: _Evaluated, reference: np.ndarray | None, instances: np.ndarray) -> None:
        results = evaluated.results
        finite = _finite_columns(results, ("x", *SCORED))
        self.nan.add(instances[~finite])
        self.nan_derivative.add(instances[finite & ~_finite_columns(results, DERIVATIVES)])
        kept = slice(None) if finite.all() else finite  # a slice copies nothing
        objective, constraints, bounds = (results[name][..., kept] for name in SCORED)
        instances = instances[kept]
        allowed = [part[:, kept] for part in evaluated.allowed] if evaluated.allowed else [None, None]
        violated = self.constraints.add(constraints, instances, allowed[0])
        feasible = ~(violated | self.bounds.add(bounds, instances, allowed[1]))
        self.feasible += int(feasible.sum())
        self.objective.add(objective)
        if reference is not None:
            self.gap.add(objective, reference[kept], feasible, instances)


def _finite_columns(results: Mapping[str, np.ndarray], names: Sequence[str]) -> np.ndarray:
    finite = np.ones(len(results["objective"]), bool)
    for name in results.keys() & names:
        finite &= np.isfinite(np.atleast_2d(results[name])).all(axis=0)
    return finite


def score(
    bm: BatchModel,
    x: Vectors | None = None,
    theta: Vectors | None = None,
    *,
    tol: float | None = None,
    reference: Source | Solution | None = None,
    dataset: Split | None = None,
    batch: int | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    outputs: Sequence[str] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    client: Any = None,
    progress: bool = False,
) -> Report:
    """Score a batch of points, of any size, against the model. This is `batchnlp eval`.

    Args:
        bm: The model.
        x: An `(nvar, B)` array, a dict of blocks, or a file with one instance per row. None means the start
            point and `batch - 1` small perturbations of it, drawn from `seed`.
        theta: The same for the parameters; None means the defaults. One vector or row serves all instances.
        tol: An instance is feasible if no constraint or bound is violated by more than this. By default
            it is 1e-6, or a dataset's own if that is larger, beyond what rounding to float32 accounts for.
        reference: Objectives to measure the gap to: `(B,)`, one number, a `Solution` or a file. Instances
            that a `Solution` or its file leaves unsolved have no gap.
        dataset: A split from `load_dataset`, which gives θ and the reference. x then holds a prediction for
            each of its samples, and None means its own points.
        out: A .npz, .npy, .h5 or .csv file for the outputs. It replaces only an earlier output, and
            only if all goes well.
        outputs: Names of the methods to evaluate and write, and "x" or "theta". By default, derivatives
            are computed only with `out` or without `x`.
        workers: A number of local Dask workers. Or give a `scheduler`'s address, or a `client`.
        progress: Whether to show a progress bar when standard error is a terminal.
    """
    if not isinstance(bm, BatchModel):
        raise TypeError(f"score takes a BatchModel, got {type(bm).__name__}; use bn.BatchModel(model)")
    if tol is not None and not 0 <= tol < np.inf:
        raise ValueError(f"tol must be a finite number that is not negative, not {tol}")
    reference = as_source(reference)
    target = None if out is None else Path(out)
    asked = _choose_outputs(outputs, x is None and dataset is None, target)
    methods = [name for name in METHODS if name in asked or name in SCORED]
    on_cluster = check_choice(workers, scheduler, client)

    with progress_bar(progress) as bar, ExitStack() as stack:
        inputs = open_inputs(
            stack,
            bm,
            x,
            theta,
            reference,
            batch=batch,
            seed=seed,
            progress=bar,
            split=dataset,
            may_imply=True,
        )
        fields = {name: result_field(bm, name, inputs.count) for name in (*methods, *INPUTS)}
        if target:
            sources = {"x": x, "theta": theta, "reference": reference}
            append = stack.enter_context(
                open_results(target, bm, {name: fields[name] for name in asked}, sources)
            )

        task = bar.add_task("Evaluating", total=inputs.count)
        rounded = tol is None and (bm.dtype == np.float32 or _is_float32(inputs.x))
        if tol is None:
            tol = max(_TOL, dataset.recipe.get("tol", 0)) if dataset is not None else _TOL
        evaluator = _TimedEvaluator(bm, methods, inputs.implied, reuse=not on_cluster, rounded=rounded)
        pool = stack.enter_context(open_pool(evaluator, workers=workers, scheduler=scheduler, client=client))
        columns = _chunk_columns(fields, _CLUSTER_CHUNK_BYTES if on_cluster else memory_share(_CHUNK_BYTES))
        scores, seconds, warmup_seconds = _Scores(bm, tol), 0.0, 0.0
        for span, evaluated in _each_chunk(inputs, pool, columns):
            results, seconds = evaluated.results, seconds + evaluated.seconds
            warmup_seconds = max(warmup_seconds, evaluated.warmup_seconds)
            references = inputs.reference.read(span.start, span.stop)[:, 0] if inputs.reference else None
            scores.add(evaluated, references, np.arange(span.start, span.stop))
            if target:
                results.setdefault("theta", np.broadcast_to(bm.theta[:, None], (bm.npar, len(span))))
                append({name: results[name].T for name in asked})
            bar.advance(task, len(span))

    return Report(
        instances=inputs.count,
        tol=float(tol),
        feasible=scores.feasible,
        feasible_share=scores.feasible / inputs.count,
        objective=scores.objective.result(),
        constraints=scores.constraints.result(),
        bounds=scores.bounds.result(),
        gap=scores.gap.result() if inputs.reference else None,
        nan_count=scores.nan.count,
        nan_instances=scores.nan.first,
        nan_derivative_count=scores.nan_derivative.count,
        nan_derivative_instances=scores.nan_derivative.first,
        outputs=methods,
        seconds=seconds,
        instances_per_second=inputs.count / seconds,
        warmup_seconds=warmup_seconds,
        notes=inputs.notes + ([f"Wrote {', '.join(asked)} to {target}."] if target else []),
        allows_rounding=rounded,
    )
