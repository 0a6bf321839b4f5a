"""What `x0` may be, and how each kind becomes four whole vectors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.evaluation.call import Slot, batch_size
from batchnlp.kernels.devices import home_of, open_device
from batchnlp.kernels.runtime.device import Array
from batchnlp.modelling.model import Model
from batchnlp.solver.solution import KIND_OF, VECTORS, Solution

_REAL = np.dtype(np.float64)
_LABELS = ("x0", "x0.y", "x0.z_lower", "x0.z_upper")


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


def start_vectors(bm: BatchModel, x0: Any, default: Callable[[str], Array]) -> list[Array]:
    """x, y, z_lower and z_upper, with `default(field)` for what `x0` leaves out.

    Shapes are yet to be checked. The default x has the columns of θ if the model's start depends on θ.
    """
    if x0 is None:
        return list(map(default, VECTORS))
    if type(x0) is np.ndarray:
        return [x0, *map(default, VECTORS[1:])]
    if isinstance(x0, Solution):
        _require_sizes(bm, x0)
        return _resumed(bm, _whole(bm, x0, default), default)
    if isinstance(x0, Stored):
        return _resumed(bm, _whole(bm, x0.as_start(bm.model), default), default)
    return _whole(bm, x0 if isinstance(x0, Start) else Start(x0), default)


def _require_sizes(bm: BatchModel, solution: Solution) -> None:
    if (sizes := (len(solution.x), len(solution.y))) != (bm.nvar, bm.ncon):
        advice = "; for its point alone, give its x" if sizes[0] == bm.nvar else ""
        raise ValueError(
            f"x0 is the Solution of another model, with {sizes[0]:,} variables and {sizes[1]:,} constraints "
            f"where this one has {bm.nvar:,} and {bm.ncon:,}{advice}"
        )


def _whole(bm: BatchModel, start: Start | Solution, default: Callable[[str], Array]) -> list[Array]:
    vectors = []
    for field, label in zip(VECTORS, _LABELS, strict=True):
        values = getattr(start, field)
        if isinstance(values, Mapping):
            values = bm.stacker(KIND_OF[field], default(field))(values, label)
        vectors.append(default(field) if values is None else values)
    return vectors


def _resumed(bm: BatchModel, vectors: list[Array], default: Callable[[str], Array]) -> list[Array]:
    """An instance has the defaults where its x is not finite, and no multipliers where one of them is not."""
    device = open_device(bm.resolved_device)
    with (home := home_of(vectors, device)).scope():
        vectors = [home.adopt(vector, _REAL, label) for vector, label in zip(vectors, _LABELS, strict=True)]
        if all(home.xp.isfinite(vector).all() for vector in vectors):
            return vectors
    defaults = list(map(default, VECTORS))
    columns = batch_size([Slot("", "theta", bm.nvar), *start_slots(bm)], [defaults[0], *vectors])
    with (home := home_of([*vectors, *defaults], device)).scope():
        xp = home.xp

        def as_columns(vector: Array) -> Array:
            matrix = xp.asarray(vector if vector.ndim == 2 else vector[:, None])
            return xp.broadcast_to(matrix, (len(vector), 1 if columns is None else columns))

        x, y, z_lower, z_upper = (xp.isfinite(as_columns(vector)).all(axis=0) for vector in vectors)
        kept = [x, *[x & y & z_lower & z_upper] * 3]
        resumed = [
            xp.where(is_kept, as_columns(vector), as_columns(otherwise))
            for is_kept, vector, otherwise in zip(kept, vectors, defaults, strict=True)
        ]
        return [vector[:, 0] for vector in resumed] if columns is None else resumed
