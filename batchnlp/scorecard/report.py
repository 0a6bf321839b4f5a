"""`Report`: the findings of a batch, to print, store or plot."""

import os
from dataclasses import dataclass
from typing import Any

from rich.console import RenderableType

from batchnlp.display import as_json_values, as_text
from batchnlp.scorecard.display import render
from batchnlp.scorecard.findings import Findings


@dataclass(frozen=True)
class Report(Findings):
    """The scorecard of a batch. Print it, or take `to_dict()` or `plot(path)`.

    An instance whose point, objective or violations hold a NaN or an infinity is infeasible, and is left
    out of all other statistics. One whose derivatives alone do is only listed. Both lists stop at 1,000.
    `seconds` is the time spent in evaluating `outputs`, after one call that took `warmup_seconds`.
    With `allows_rounding`, only the part of a violation that float32 does not account for is held to `tol`.
    """

    def to_dict(self) -> dict[str, Any]:
        """Plain values that make valid JSON: NaN and infinity become None."""
        return as_json_values(self)

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw a histogram of violations for each block. Needs the `plot` extra."""
        from batchnlp.datasets.figures import open_figure
        from batchnlp.scorecard import plots

        with open_figure(path) as figure:
            plots.draw_violations(figure, self)

    def __rich__(self) -> RenderableType:
        return render(self)

    def __str__(self) -> str:
        return as_text(self)
