"""What `x0` may be, and how each kind becomes four whole vectors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.evaluation.blocks import stacked
from batchnlp.evaluation.call import Slot, batch_size
from batchnlp.kernels.devices import home_of, open_device
from batchnlp.kernels.runtime.device import Array
from batchnlp.modelling.model import Model
from batchnlp.solver.solution import Solution

_REAL = np.dtype(np.float64)
_LABELS = ("x0", "x0.y", "x0.z_lower", "x0.z_upper")
_KINDS = ("x", "constraints", "x", "x")


@dataclass(frozen=True, eq=False)
class Start:
    """Primal and dual values for `solve` to start from, such as a network's predictions.

    Each is one vector for all instances, an array with a column for each, or a dict of blocks by name. A
    block has its own shape or is flat, and may then have the batch axis. The signs are those of a `Solution`.

    Attributes:
        x: What is left out is the model's start.
        y: The multipliers of the constraints. What is left out is zero, as for the next two.
        z_lower: The multipliers of the lower bounds on x.
        z_upper: The multipliers of the upper bounds on x.
    """

    x: Array | Mapping[str, Array] | None = None
    y: Array | Mapping[str, Array] | None = None
    z_lower: Array | Mapping[str, Array] | None = None
    z_upper: Array | Mapping[str, Array] | None = None


@runtime_checkable
class Stored(Protocol):
    """Earlier results, such as a dataset's split."""

    def as_start(self, model: Model) -> Start:
        """Whole vectors in the model's order, or a ValueError if they belong to another model."""


def start_slots(bm: BatchModel) -> list[Slot]:
    sizes = bm.nvar, bm.ncon, bm.nvar, bm.nvar
    return [Slot("", label, size) for label, size in zip(_LABELS, sizes, strict=True)]


def start_vectors(bm: BatchModel, x0: Any, defaults: list[np.ndarray]) -> list[Array]:
    """x, y, z_lower and z_upper, with `defaults` for what `x0` leaves out. Shapes are yet to be checked."""
    if x0 is None:
        return defaults
    if type(x0) is np.ndarray:
        return [x0, *defaults[1:]]
    if isinstance(x0, Solution):
        _require_sizes(bm, x0)
        return _resumed(bm, _whole(bm, x0, defaults), defaults)
    if isinstance(x0, Stored):
        return _resumed(bm, _whole(bm, x0.as_start(bm.model), defaults), defaults)
    return _whole(bm, x0 if isinstance(x0, Start) else Start(x0), defaults)


def _require_sizes(bm: BatchModel, solution: Solution) -> None:
    if (sizes := (len(solution.x), len(solution.y))) != (bm.nvar, bm.ncon):
        advice = "; for its point alone, give its x" if sizes[0] == bm.nvar else ""
        raise ValueError(
            f"x0 is the Solution of another model, with {sizes[0]:,} variables and {sizes[1]:,} constraints "
            f"where this one has {bm.nvar:,} and {bm.ncon:,}{advice}"
        )


def _whole(bm: BatchModel, start: Start | Solution, defaults: list[np.ndarray]) -> list[Array]:
    vectors = [start.x, start.y, start.z_lower, start.z_upper]
    for i, values in enumerate(vectors):
        if values is None:
            vectors[i] = defaults[i]
        elif isinstance(values, Mapping):
            vectors[i] = stacked(bm, _KINDS[i], values, defaults[i], _LABELS[i])
    return vectors


def _resumed(bm: BatchModel, vectors: list[Array], defaults: list[np.ndarray]) -> list[Array]:
    """An instance has the defaults where its x is not finite, and no multipliers where one of them is not."""
    home = home_of(vectors, open_device(bm.resolved_device))
    xp = home.xp
    with home.scope():
        vectors = [home.adopt(vector, _REAL, label) for vector, label in zip(vectors, _LABELS, strict=True)]
        if all(xp.isfinite(vector).all() for vector in vectors):
            return vectors
        is_batched = batch_size(start_slots(bm), vectors) is not None
        x, y, z_lower, z_upper = (xp.isfinite(vector).all(axis=0) for vector in vectors)
        kept = [x, *[x & y & z_lower & z_upper] * 3]
        resumed = [
            xp.where(is_kept, vector if vector.ndim == 2 else vector[:, None], xp.asarray(default)[:, None])
            for is_kept, vector, default in zip(kept, vectors, defaults, strict=True)
        ]
        return resumed if is_batched else [vector[:, 0] for vector in resumed]
