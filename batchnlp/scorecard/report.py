"""What scoring a batch finds."""

import os
from dataclasses import dataclass, field
from typing import Any

from rich.console import RenderableType

from batchnlp.display import as_json_values, as_text
from batchnlp.scorecard.display import render

HISTOGRAM_DECADES = range(-16, 9)
MOST_LISTED_INSTANCES = 1000


@dataclass(frozen=True)
class Statistics:
    """Mean, standard deviation and range of `count` values; NaN where there are none."""

    count: int
    mean: float
    std: float
    min: float
    max: float

    def describe(self) -> str:
        """The figures in one line."""
        return f"mean {self.mean:.8g}, std {self.std:.3g}, min {self.min:.8g}, max {self.max:.8g}"


@dataclass(frozen=True)
class BlockViolations:
    """How far one block lies outside its bounds. Instances, and rows within the block, count from 0.

    `mean` is over all rows and instances. The worst instance and row are None where nothing is violated.
    `violated` counts the instances beyond the tolerance. `histogram` counts instances by their worst row:
    first those up to 1e-16, then one entry per decade up to 1e8, then the rest.
    """

    rows: int
    mean: float
    worst: float
    worst_instance: int | None
    worst_row: int | None
    violated: int
    histogram: list[int] = field(repr=False)


@dataclass(frozen=True)
class Gap:
    """`sense·(objective − reference) / |reference|`: positive is worse, and a reference of 0 divides by 1.

    `count` instances have a finite result and reference. `best` is the lowest gap and `worst` the highest, so
    the largest error is one of the two. The `feasible_` means are over the feasible instances.
    """

    count: int
    mean: float
    mean_absolute: float
    best: float
    worst: float
    worst_instance: int | None
    feasible_mean: float
    best_instance: int | None
    feasible_mean_absolute: float


@dataclass(frozen=True)
class Report:
    """The scorecard of a batch. Print it, or take `to_dict()` or `plot(path)`.

    An instance whose point, objective or violations hold a NaN or an infinity is infeasible, and is left
    out of all other statistics. One whose derivatives alone do is only listed. Both lists stop at 1,000.
    `seconds` is the time spent in evaluating `outputs`, after one call that took `warmup_seconds`.
    With `allows_rounding`, only the part of a violation that float32 does not account for is held to `tol`.
    """

    instances: int
    tol: float
    feasible: int
    feasible_share: float
    objective: Statistics
    constraints: dict[str, BlockViolations]
    bounds: dict[str, BlockViolations]
    gap: Gap | None
    nan_count: int
    nan_instances: list[int]
    nan_derivative_count: int
    nan_derivative_instances: list[int]
    outputs: list[str]
    seconds: float
    instances_per_second: float
    warmup_seconds: float
    notes: list[str]
    allows_rounding: bool

    def to_dict(self) -> dict[str, Any]:
        """Plain values that make valid JSON: NaN and infinity become None."""
        return as_json_values(self)

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw a histogram of violations for each block. Needs the `plot` extra."""
        from batchnlp.scorecard import plots

        with plots.open_figure(path) as figure:
            plots.draw_violations(figure, self)

    def __rich__(self) -> RenderableType:
        return render(self)

    def __str__(self) -> str:
        return as_text(self)
