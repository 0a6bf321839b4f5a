"""Evaluating a batch chunk by chunk, to tally it and to write its results."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from rich.console import Console
from rich.progress import Progress

from batchnlp.scorecard.inputs import Source, open_inputs
from batchnlp.scorecard.report import Report
from batchnlp.scorecard.tally import GapTally, InstanceList, Moments, ViolationTally
from batchnlp.tables import Field, locate, open_writer

if TYPE_CHECKING:
    from batchnlp import BatchModel

SCORED = ("objective", "constraint_violations", "bound_violations")
DERIVATIVES = ("objective_gradient", "constraints_jacobian")
METHODS = ("objective", "objective_gradient", "constraints", "constraints_jacobian", *SCORED[1:])
INPUTS = ("x", "theta")
_CHUNK_BYTES = 2**27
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


def _field(bm: BatchModel, name: str, count: int) -> Field:
    dtype = np.dtype(bm.dtype)
    if name == "objective":
        return Field((count,), dtype)
    if name == "constraints_jacobian":
        structure = np.array(bm.jacobian_structure())
        return Field((count, structure.shape[1]), dtype, structure=("jacobian_structure", structure))
    if name in ("constraints", "constraint_violations"):
        return Field((count, bm.ncon), dtype, bm.model.constraints)
    if name == "theta":
        return Field((count, bm.npar), dtype, bm.model.parameters)
    return Field((count, bm.nvar), dtype, bm.model.variables)


def _chunk_columns(fields: Mapping[str, Field]) -> int:
    instance_bytes = sum(8 * int(np.prod(item.shape[1:])) for item in fields.values())
    columns = min(_CHUNK_BYTES // instance_bytes, _MOST_COLUMNS)
    return columns - columns % _COLUMN_MULTIPLE or max(1, columns)


def _refuse_overwriting(out: Path, sources: Mapping[str, Source | None]) -> None:
    for name, source in sources.items():
        if isinstance(source, str | os.PathLike) and out.exists() and out.samefile(locate(source)[0]):
            raise ValueError(f"{out} is also the {name} file: write the results to another one")


class _TimedEvaluator:
    """Evaluates chunks, none wider than the first, and keeps the time of compiling apart."""

    def __init__(self, bm: BatchModel, methods: list[str]) -> None:
        self._bm, self._methods = bm, methods
        self._buffers: dict[str, np.ndarray] = {}
        self.seconds = self.warmup_seconds = 0.0

    def __call__(self, x: np.ndarray, theta: np.ndarray | None) -> dict[str, np.ndarray]:
        """The results. The next call overwrites them, which saves the page faults of new arrays."""
        if not self._buffers:
            began = time.perf_counter()
            self._buffers = self._bm.evaluate(x, theta, outputs=self._methods)
            self.warmup_seconds = time.perf_counter() - began
        out = {name: buffer[..., : x.shape[1]] for name, buffer in self._buffers.items()}
        began = time.perf_counter()
        results = self._bm.evaluate(x, theta, outputs=self._methods, out=out)
        self.seconds += time.perf_counter() - began
        return results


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
    def add(
        self, results: Mapping[str, np.ndarray], reference: np.ndarray | None, instances: np.ndarray
    ) -> None:
        finite = _finite_columns(results, ("x", *SCORED))
        self.nan.add(instances[~finite])
        self.nan_derivative.add(instances[finite & ~_finite_columns(results, DERIVATIVES)])
        kept = slice(None) if finite.all() else finite  # a slice copies nothing
        objective, constraints, bounds = (results[name][..., kept] for name in SCORED)
        instances = instances[kept]
        feasible = ~(self.constraints.add(constraints, instances) | self.bounds.add(bounds, instances))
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
    x: Source | None = None,
    theta: Source | None = None,
    *,
    tol: float = 1e-6,
    reference: Source | None = None,
    batch: int | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    outputs: Sequence[str] | None = None,
    progress: bool = False,
) -> Report:
    """Score a batch of points, of any size, against the model. This is `batchnlp eval`.

    Args:
        bm: The model.
        x: An `(nvar, B)` array, or a file with one instance per row. None means the start point and
            `batch - 1` small perturbations of it, drawn from `seed`.
        theta: The same for the parameters; None means the defaults. One vector or row serves all instances.
        tol: An instance is feasible if no constraint or bound is violated by more than this.
        reference: Objectives to measure the gap to: `(B,)`, one number, or a file.
        out: A .npz, .npy, .h5 or .csv file for the outputs, replaced only if all goes well.
        outputs: Names of the methods to evaluate and write, and "x" or "theta". By default, derivatives
            are computed only with `out` or without `x`.
        progress: Whether to show a progress bar when standard error is a terminal.
    """
    if not 0 <= tol < np.inf:
        raise ValueError(f"tol must be a finite number that is not negative, not {tol}")
    target = None if out is None else Path(out)
    asked = _choose_outputs(outputs, x is None, target)
    methods = [name for name in METHODS if name in asked or name in SCORED]
    console = Console(stderr=True)
    bar = Progress(console=console, transient=True, disable=not (progress and console.is_terminal))

    with bar, ExitStack() as stack:
        inputs = open_inputs(stack, bm, x, theta, reference, batch=batch, seed=seed, progress=bar)
        fields = {name: _field(bm, name, inputs.count) for name in (*methods, *INPUTS)}
        if target:
            _refuse_overwriting(target, {"x": x, "theta": theta, "reference": reference})
            append = stack.enter_context(open_writer(target, {name: fields[name] for name in asked}))

        task = bar.add_task("Evaluating", total=inputs.count)
        scores, evaluator, columns = _Scores(bm, tol), _TimedEvaluator(bm, methods), _chunk_columns(fields)
        for start in range(0, inputs.count, columns):
            stop = min(start + columns, inputs.count)
            points = inputs.x.read(start, stop).T
            parameters = inputs.theta.read(start, stop).T if inputs.theta else None
            results = evaluator(points, parameters)
            results["x"] = points
            references = inputs.reference.read(start, stop)[:, 0] if inputs.reference else None
            scores.add(results, references, np.arange(start, stop))
            if target:
                defaults = np.broadcast_to(bm.theta[:, None], (bm.npar, stop - start))
                results["theta"] = defaults if parameters is None else parameters
                append({name: results[name].T for name in asked})
            bar.advance(task, stop - start)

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
        seconds=evaluator.seconds,
        instances_per_second=inputs.count / evaluator.seconds,
        warmup_seconds=evaluator.warmup_seconds,
        notes=inputs.notes + ([f"Wrote {', '.join(asked)} to {target}."] if target else []),
    )
