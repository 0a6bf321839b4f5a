"""The work on one chunk of samples, wherever it runs: draw, solve or evaluate, and pack into records."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from batchnlp.datasets.layout import FileLayout
from batchnlp.datasets.sampling import Chunk, Sampling
from batchnlp.datasets.writing import EVALUATED
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.modelling.model import Model
from batchnlp.solver import Sensitivity, Start, Status, solve

METHODS = (
    "objective_gradient",
    "constraints",
    "constraints_jacobian",
    "constraint_violations",
)
SENSITIVITIES = ("objective_sensitivity", "solution_sensitivity")
MOST_RECORD_BYTES = 2**30

_STATUS_NAMES = np.array([Status(code).name.lower() for code in range(len(Status))], bytes)
_building = threading.Lock()


def quantity_shapes(bm: BatchModel, names: Sequence[str], solved: bool) -> dict[str, tuple[int, ...]]:
    """The shape, for one sample, of each further quantity to store."""
    known = METHODS + SENSITIVITIES if solved else METHODS
    for name in names:
        if name not in known:
            how = "" if solved else " without solving"
            raise ValueError(f"cannot store {name!r}{how}; choose from {', '.join(known)}")
    shapes = {
        "objective_gradient": (bm.nvar,),
        "constraints": (bm.ncon,),
        "constraint_violations": (bm.ncon,),
        "objective_sensitivity": (bm.npar,),
        "solution_sensitivity": (bm.nvar, bm.npar),
    }
    return {name: shapes.get(name) or (len(bm.jacobian_structure()[0]),) for name in names}


def record_dtype(model: Model, layout: FileLayout, shapes: Mapping[str, tuple[int, ...]]) -> np.dtype:
    """One sample in the journal: every quantity that the layout takes from."""
    vectors = {"theta": model.npar, "y": model.ncon}
    vectors |= dict.fromkeys(("x", "z", "z_lower", "z_upper"), model.nvar)
    used = {array.source for array in layout.arrays}
    reals: dict[str, tuple[int, ...]] = {name: (size,) for name, size in vectors.items() if name in used}
    reals |= {"objective": (), "seconds": (), **shapes}
    size = sum(int(np.prod(shape)) for shape in reals.values()) * np.dtype(layout.precision).itemsize
    if size > MOST_RECORD_BYTES:
        raise ValueError(f"one sample would take {size / 2**30:,.1f} GiB, and the limit is 1; store less")
    real = np.dtype(layout.precision).newbyteorder("<")
    labels = [("seed", "<i8"), ("index", "<i8"), ("iterations", "<i8"), ("status", "S32")]
    return np.dtype([*labels, *((name, real, shape) for name, shape in reals.items())])


class ChunkJob:
    """Turns a chunk into its records. `solver` holds the options of `bn.solve`, or None to only evaluate.

    In place of a chunk it takes a function of the `BatchModel` and those options, to run where chunks do.
    """

    def __init__(
        self,
        model: Model | BatchModel,
        device: str,
        sampling: Sampling,
        record: np.dtype,
        solver: Mapping[str, Any] | None,
    ) -> None:
        self._model, self._device = model, device
        self._sampling, self._record, self._solver = sampling, record, solver
        self._names = set(record.names or ())
        self._methods = [name for name in METHODS if name in self._names]

    def __call__(self, item: Chunk | Callable[..., Any]) -> Any:
        bm = self._batch_model()
        if isinstance(item, Chunk):
            return self._records(bm, item)
        return item(bm, **(self._solver or {}))

    def _records(self, bm: BatchModel, chunk: Chunk) -> np.ndarray:
        theta, uniforms = self._sampling.draw(chunk, 0 if self._solver else bm.nvar)
        theta = theta.T
        began, count = time.perf_counter(), theta.shape[1]
        columns = (
            self._solved(bm, theta, chunk.x0) if self._solver else self._evaluated(bm, theta, uniforms.T)
        )
        index = np.arange(chunk.stop - count, chunk.stop)
        columns |= {"theta": theta, "index": index, "seed": self._sampling.first_seed + index}
        columns["seconds"] = np.full(count, (time.perf_counter() - began) / count)
        records = np.empty(count, self._record)
        with np.errstate(over="ignore"):  # a diverged iterate may not fit float32
            for name in self._names:
                records[name] = np.moveaxis(columns[name], -1, 0)
        return records

    def _batch_model(self) -> BatchModel:
        # Built where it is used, since the machine that writes may have no GPU.
        with _building:
            if isinstance(self._model, Model):
                self._model = BatchModel(self._model, self._device)
            return self._model

    def _solved(self, bm: BatchModel, theta: np.ndarray, x0: Start | None) -> dict[str, np.ndarray]:
        solution = solve(bm, theta, x0=x0, **(self._solver or {}))
        columns = {name: getattr(solution, name) for name in ("x", "y", "z_lower", "z_upper", "iterations")}
        columns["objective"] = np.where(solution.solved, solution.objective, np.nan)
        columns["status"] = _STATUS_NAMES[solution.status]
        if "z" in self._names:
            columns["z"] = solution.z_lower - solution.z_upper
        sensitivity = Sensitivity(bm, solution)
        if "objective_sensitivity" in self._names:
            columns["objective_sensitivity"] = sensitivity.objective_gradient()
        if "solution_sensitivity" in self._names:
            columns["solution_sensitivity"] = sensitivity.jacobian()
        if self._methods:
            columns |= bm.evaluate(solution.x, theta, outputs=self._methods)
        return columns

    def _evaluated(self, bm: BatchModel, theta: np.ndarray, uniforms: np.ndarray) -> dict[str, np.ndarray]:
        lower, upper = bm.bounds(theta)[:2]
        centre = np.clip(bm.start_at(theta) if bm.start_varies else bm.start[:, None], lower, upper)
        reach = np.maximum(1, abs(centre))
        lower = np.where(np.isfinite(lower), lower, centre - reach)
        upper = np.where(np.isfinite(upper), upper, centre + reach)
        x = (lower + uniforms * (upper - lower)).astype(self._record["x"].base)
        columns = bm.evaluate(x, theta, outputs=["objective", *self._methods]) | {"x": x}
        finite = np.all(
            [np.isfinite(np.atleast_2d(values)).all(axis=0) for values in columns.values()], axis=0
        )
        return columns | {
            "status": np.where(finite, EVALUATED, "not_finite"),
            "iterations": np.zeros(x.shape[1]),
        }
