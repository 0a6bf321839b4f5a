"""What a finished dataset holds, in words, as JSON and as a picture."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Group, RenderableType
from rich.text import Text

from batchnlp.datasets.reading import load_dataset
from batchnlp.datasets.writing import GOOD
from batchnlp.display import as_json_values, as_text, facts, printable
from batchnlp.moments import Statistics

WORRYING_SHARE = 0.1


@dataclass(frozen=True)
class Summary:
    """The outcome of `generate_dataset`. Print it, or take `to_dict()` or `plot(path)`.

    `objective` is over the train and test samples. `resumed` of the samples were there before this run,
    which made the others in `seconds`, compiling and writing included.
    """

    folder: str
    layout: str
    dtype: str
    samples: int
    splits: dict[str, int]
    statuses: dict[str, int]
    objective: Statistics
    resumed: int
    seconds: float
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Plain values that make valid JSON: NaN becomes None."""
        return as_json_values(self)

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the statuses and a histogram of the objective. Needs the `plot` extra."""
        from batchnlp.datasets.figures import open_figure

        with open_figure(path) as figure:
            self.draw(figure)

    def draw(self, figure: Any) -> None:
        """The same, on a Matplotlib figure."""
        figure.set_size_inches(9, 3.4)
        statuses, objectives = figure.subplots(1, 2, width_ratios=(2, 3))
        colours = ["#0072b2" if status in GOOD else "#d55e00" for status in self.statuses]
        bars = statuses.barh(list(self.statuses), list(self.statuses.values()), 0.6, color=colours)
        statuses.bar_label(bars, fmt="{:,.0f}", padding=3)
        statuses.set(xlabel="samples", ylim=(max(3, len(bars)) - 0.5, -0.5), xlim=(0, 1.2 * self.samples))
        values = [load_dataset(self.folder, split).objective.astype(float) for split in ("train", "test")]
        if self.objective.count:
            spread = self.objective.max - self.objective.min
            margin = max(spread / 100, 1e-6 * abs(self.objective.mean)) or 1.0
            edges = np.linspace(self.objective.min - margin, self.objective.max + margin, 41)
            objectives.hist(
                values, edges, stacked=True, label=["train", "test"], color=["#0072b2", "#56b4e9"]
            )
            objectives.legend(frameon=False)
        objectives.set(xlabel="objective", ylabel="samples")
        for axes in (statuses, objectives):
            axes.spines[["top", "right"]].set_visible(False)

    def __rich__(self) -> RenderableType:
        rows = [
            ("Dataset", f"{self.folder} ({self.layout} layout, {self.dtype})"),
            ("Samples", f"{self.samples:,}: {_counts(self.splits)}"),
            ("Statuses", _counts(self.statuses)),
        ]
        if self.objective.count:
            rows.append(("Objective", self.objective.describe()))
        made = self.samples - self.resumed
        time = f"{self.seconds:,.1f} s, {made / self.seconds:,.1f} samples a second"
        if self.resumed:
            time = f"{time}; resumed after {self.resumed:,}" if made else "no sample was left to make"
        warnings = [Text(f"\nWarning: {printable(warning)}") for warning in self.warnings]
        return Group(facts([*rows, ("Time", time)]), *warnings)

    def __str__(self) -> str:
        return as_text(self)


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def summarise(folder: Path, manifest: Mapping[str, Any], resumed: int, seconds: float) -> Summary:
    """The summary of the dataset with this manifest."""
    recipe, splits = manifest["recipe"], manifest["splits"]
    warnings = list(manifest["notes"])
    if (share := splits["infeasible"] / recipe["samples"]) > WORRYING_SHARE:
        cause = manifest.get("cause") or "Narrow it, or allow more iterations if they ran out."
        warnings.append(
            f"{splits['infeasible']:,} samples ({share:.0%}) are infeasible or failed, so train and test "
            f"cover only part of the sampled range. {cause}"
        )
    objective: Any = {key: np.nan if value is None else value for key, value in manifest["objective"].items()}
    return Summary(
        folder=str(folder),
        layout=recipe["layout"],
        dtype=recipe["dtype"],
        samples=recipe["samples"],
        splits=splits,
        statuses=manifest["statuses"],
        objective=Statistics(**objective),
        resumed=resumed,
        seconds=seconds,
        warnings=warnings,
    )
