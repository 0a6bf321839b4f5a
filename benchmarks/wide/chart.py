"""The README's chart: the speed-up over the best peer, by workload and call."""

import math
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.report import Run

_MARKERS = "osD^vPX*"
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#56b4e9", "#cc79a7", "#555555", "#a6761d")


def draw(run: Run, path: Path) -> None:
    """One panel for each batch size of a run of `benchmarks.evaluation`, with a mark for every cell."""
    cells = [cell for cell in run.cells if cell.peers]
    if not cells:
        raise ValueError("the run has no peer's times to draw")
    workloads, calls, batches = (
        list(dict.fromkeys(keys)) for keys in zip(*(c.key for c in cells), strict=True)
    )
    figure = Figure(figsize=(9, 1.9 + 0.42 * len(calls)), layout="constrained", facecolor="white")
    panels = figure.subplots(1, len(batches), sharex=True, sharey=True, squeeze=False)[0]
    marks = {}
    for cell in cells:
        number = workloads.index(cell.workload)
        height = calls.index(cell.call) + 0.6 * ((number + 0.5) / len(workloads) - 0.5)
        (marks[cell.workload],) = panels[batches.index(cell.batch)].plot(
            cell.ratio, height, _MARKERS[number], color=_COLOURS[number], markersize=5
        )
    low, high = min(1, *(cell.ratio for cell in cells)) / 1.3, max(2, *(cell.ratio for cell in cells)) * 1.3
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
    ticks = [step * 10.0**decade for decade in decades for step in (1, 2, 5)]
    for panel, batch in zip(panels, batches, strict=True):
        panel.set_xscale("log")
        panel.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
        panel.set_yticks(range(len(calls)), calls)
        panel.set(xlim=(low, high), ylim=(len(calls) - 0.5, -0.5), title=f"{batch:,} instances")
        panel.minorticks_off()
        panel.tick_params(length=0, labelsize=9)
        panel.spines[:].set_visible(False)
        panel.grid(axis="x", color="0.87")
        panel.axvline(1, color="black", linewidth=1, zorder=1.9)
        for row in range(0, len(calls), 2):
            panel.axhspan(row - 0.5, row + 0.5, color="0.96", zorder=0)
    tools = " and ".join(sorted({name.replace(",", " ").split()[0] for cell in cells for name in cell.peers}))
    figure.suptitle(f"Speed-up over the faster of {tools}: {run.dtype} on {run.hardware}", fontsize=11)
    figure.legend(marks.values(), marks.keys(), loc="outside lower center", ncols=len(marks), frameon=False)
    with matplotlib.rc_context({"svg.hashsalt": "batchnlp"}):  # the same times give the same file
        figure.savefig(path, dpi=130, metadata={"Date": None})
