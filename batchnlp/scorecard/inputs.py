"""The points, parameters and reference objectives of a batch, from arrays or files."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from rich.progress import Progress

from batchnlp.datasets.former import former_of
from batchnlp.datasets.orders import in_present_order, open_vector
from batchnlp.scorecard import splits
from batchnlp.scorecard.references import OBJECTIVE, open_reference
from batchnlp.tables import Source, Table, layout_of

if TYPE_CHECKING:
    from batchnlp.datasets import Split
    from batchnlp.evaluation.batch_model import BatchModel
    from batchnlp.modelling.model import Model

PERTURBATION = 0.01


class StartPoints:
    """The start point, then seeded perturbations of it that cross none of the default bounds."""

    def __init__(self, bm: BatchModel, count: int, seed: int) -> None:
        self.count, self.source, self._seed = count, "the batch", seed
        self._start = bm.start.astype(np.float64)
        lower, upper = bm.bounds()[:2]
        reach = PERTURBATION * np.maximum(1, abs(self._start))
        self._lowest = np.maximum(self._start - reach, np.minimum(lower, self._start))
        self._span = np.minimum(self._start + reach, np.maximum(upper, self._start)) - self._lowest
        perturbed = f" and {count - 1:,} perturbations of it (up to {PERTURBATION:.0%}, seed {seed})"
        self.notes = [
            f"No x was given: these are the start point{perturbed}."
            if count > 1
            else "No x was given: this is the start point."
        ]

    def read(self, start: int, stop: int) -> np.ndarray:
        """Instances `start` to `stop` as rows. They do not depend on how the batch is cut into chunks."""
        if self.count == 1:
            return np.tile(self._start, (stop - start, 1))
        bits = np.random.PCG64(self._seed).advance(start * self._start.size)
        rows = np.random.Generator(bits).random((stop - start, self._start.size))
        rows *= self._span
        rows += self._lowest
        if start == 0:
            rows[0] = self._start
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
        return [*self.remarks, *(note for table in tables if table for note in table.notes)]


def open_inputs(
    stack: ExitStack,
    bm: BatchModel,
    x: Source | None,
    theta: Source | None,
    reference: Source | None = None,
    *,
    batch: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
    split: Split | None = None,
) -> Inputs:
    """Open whatever is given, until `stack` closes, and check that the numbers of instances agree."""
    if batch is not None and batch < 1:
        raise ValueError(f"batch must be at least 1, not {batch}")
    model = bm.model
    if split is not None:
        if any(given is not None for given in (theta, reference, batch)):
            raise ValueError(
                "a dataset gives θ and the reference itself: leave out theta, reference and batch"
            )
        return _against_split(stack, model, x, split, progress)

    def table(source: Source, name: str, defaults: np.ndarray | None = None) -> Table:
        return open_vector(stack, source, model, layout_of(model, name, defaults), progress)

    points = StartPoints(bm, batch or 1, seed) if x is None else table(x, "x")
    parameters = None if theta is None else table(theta, "theta", bm.theta)
    references = None if reference is None else open_reference(stack, reference, progress)
    return Inputs(_common_count(batch, points, parameters, references), points, parameters, references)


def _against_split(
    stack: ExitStack, model: Model, source: Source | None, split: Split, progress: Progress | None
) -> Inputs:
    former = former_of(model, split.recipe["problem_hash"])
    remarks = splits.check_split(split, former.model if former else model)

    def own(name: str) -> Table:
        table = splits.table_of(split, layout_of(model, name))
        return in_present_order(table, former) if former else table

    layout = splits.prediction_layout(split, layout_of(model, "x"))
    x = own("x") if source is None else open_vector(stack, source, model, layout, progress, former)
    if x.count not in (1, len(split)):
        raise ValueError(
            f"{x.source} has {x.count:,} instances, but the {split.name} split has {len(split):,}"
        )
    implied = {name: split.manifest["implied"][name] for name in x.absent}
    remarks = remarks + splits.describe_points(split, source is None, implied)
    optimal = splits.table_of(split, OBJECTIVE) if split.recipe["solved"] else None
    return Inputs(len(split), x, own("theta"), optimal, implied, remarks)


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
