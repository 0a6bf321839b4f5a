"""The points, parameters and reference objectives of a batch, from arrays, dicts of blocks or files."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
from rich.progress import Progress

from batchnlp.datasets.conventions import conventions_of
from batchnlp.datasets.fingerprints import block_sizes
from batchnlp.datasets.former import former_of
from batchnlp.datasets.orders import in_present_order, open_vector
from batchnlp.datasets.parameter_files import open_theta
from batchnlp.datasets.reading import locate_split
from batchnlp.scorecard import splits
from batchnlp.scorecard.references import OBJECTIVE, open_reference
from batchnlp.tables import Layout, Source, Table, Vectors, layout_of, locate
from batchnlp.tables.layout import listing

if TYPE_CHECKING:
    from batchnlp.datasets import Split
    from batchnlp.evaluation.batch_model import BatchModel
    from batchnlp.modelling.model import Model

PERTURBATION = 0.01


class StartPoints:
    """The start point, then seeded perturbations of it that cross none of the default bounds.

    A start that depends on θ is that of each instance's `theta`.
    """

    def __init__(self, bm: BatchModel, count: int, seed: int, theta: Table | None = None) -> None:
        self.count, self.source, self._seed = count, "the batch", seed
        self._bm, self._theta = bm, theta if bm.start_varies else None
        self._lower, self._upper = bm.bounds()[:2]
        perturbed = f" and {count - 1:,} perturbations of it (up to {PERTURBATION:.0%}, seed {seed})"
        self.notes = [
            f"No x was given: these are the start point{perturbed}."
            if count > 1
            else "No x was given: this is the start point."
        ]

    def read(self, start: int, stop: int) -> np.ndarray:
        """Instances `start` to `stop` as rows. They do not depend on how the batch is cut into chunks."""
        bm, theta = self._bm, self._theta
        centre = (bm.start_at(theta.read(start, stop).T).T if theta else bm.start[None]).astype(np.float64)
        if self.count == 1:
            return np.broadcast_to(centre, (stop - start, bm.nvar)).copy()
        reach = PERTURBATION * np.maximum(1, abs(centre))
        lowest = np.maximum(centre - reach, np.minimum(self._lower, centre))
        bits = np.random.PCG64(self._seed).advance(start * bm.nvar)
        rows = np.random.Generator(bits).random((stop - start, bm.nvar))
        rows *= np.minimum(centre + reach, np.maximum(self._upper, centre)) - lowest
        rows += lowest
        if start == 0:
            rows[0] = centre[0]
        return rows


@dataclass(frozen=True)
class Inputs:
    """`count` instances. A table with one row serves them all."""

    count: int
    x: Table | StartPoints
    theta: Table | None
    reference: Table | None
    implied: Mapping[str, str] = field(default_factory=dict)  # the constraint that gives each block x lacks
    remarks: list[str] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        """What was assumed about the inputs."""
        tables = (self.x, self.theta, self.reference)
        notes = [*self.remarks, *(note for table in tables if table for note in table.notes)]
        if implied := self.implied:
            notes.append(f"x has no {listing(implied)}: they are computed from {listing(implied.values())}.")
        return notes


def open_inputs(
    stack: ExitStack,
    bm: BatchModel,
    x: Vectors | None,
    theta: Vectors | None,
    reference: Source | None = None,
    *,
    batch: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
    split: Split | None = None,
    may_imply: bool = False,
) -> Inputs:
    """Open whatever is given, until `stack` closes, and check that the numbers of instances agree.

    With `may_imply`, x may lack the blocks that the model's conventions imply, which the caller computes.
    """
    if batch is not None and batch < 1:
        raise ValueError(f"batch must be at least 1, not {batch}")
    model = bm.model
    layout = replace(
        layout_of(model, "x"), optional=tuple(conventions_of(model).implied if may_imply else ())
    )
    if split is not None:
        if any(given is not None for given in (theta, reference, batch)):
            raise ValueError(
                "a dataset gives θ and the reference itself: leave out theta, reference and batch"
            )
        return _against_split(stack, model, x, layout, split, progress)

    remarks = []
    if x is not None and (owner := _owner(model, {"x": x, "theta": theta})) is not None:
        layout = splits.prediction_layout(owner, layout)
        if layout.orders:
            remarks.append(f"Blocks of x that are given by name are in the order of {owner.folder}.")
    given = None if x is None else open_vector(stack, x, model, layout, progress)
    parameters = None if theta is None else open_theta(stack, theta, model, bm.theta, progress)
    points = given or StartPoints(bm, batch or 1, seed, parameters)
    references = None if reference is None else open_reference(stack, reference, progress)
    count = _common_count(batch, points, parameters, references)
    return Inputs(count, points, parameters, references, _implied(model, points), remarks)


def _owner(model: Model, sources: Mapping[str, Vectors | None]) -> Split | None:
    """The split with this model's variables to which one of the files belongs."""
    for name, source in sources.items():
        split = locate_split(locate(source)[0], name) if isinstance(source, str | os.PathLike) else None
        if split is not None and split.recipe["blocks"]["variables"] == block_sizes(model)["variables"]:
            return split
    return None


def _implied(model: Model, x: Table | StartPoints) -> dict[str, str]:
    return {name: conventions_of(model).implied[name] for name in x.absent} if isinstance(x, Table) else {}


def _against_split(
    stack: ExitStack,
    model: Model,
    source: Vectors | None,
    layout: Layout,
    split: Split,
    progress: Progress | None,
) -> Inputs:
    former = former_of(model, split.recipe["problem_hash"])
    remarks = splits.check_split(split, former.model if former else model)

    def own(name: str) -> Table:
        table = splits.table_of(split, layout_of(model, name))
        return in_present_order(table, former) if former else table

    layout = splits.prediction_layout(split, layout)
    x = own("x") if source is None else open_vector(stack, source, model, layout, progress, former)
    if x.count not in (1, len(split)):
        raise ValueError(
            f"{x.source} has {x.count:,} instances, but the {split.name} split has {len(split):,}"
        )
    remarks = remarks + splits.describe_points(split, source is None)
    optimal = splits.table_of(split, OBJECTIVE) if split.recipe["solved"] else None
    return Inputs(len(split), x, own("theta"), optimal, _implied(model, x), remarks)


def _common_count(
    batch: int | None, x: Table | StartPoints, theta: Table | None, reference: Table | None
) -> int:
    counts = {batch: "the batch"} if batch else {}
    for given in (x, theta, reference):
        if given and given.count != 1:
            counts.setdefault(given.count, "the reference" if given is reference else given.source)
    if len(counts) > 1:
        found = ", ".join(f"{source} has {count:,}" for count, source in counts.items())
        raise ValueError(f"the numbers of instances differ: {found}")
    return max(counts, default=1)
