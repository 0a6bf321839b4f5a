"""Pictures of violations and of sparsity patterns."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import NullLocator

from batchnlp.display import printable
from batchnlp.scorecard.display import worst_blocks
from batchnlp.scorecard.findings import HISTOGRAM_DECADES, BlockViolations, Findings

_WITHIN, _BEYOND, _STRADDLING = "#0072b2", "#d55e00", "#999999"
_MOST_PANELS = 24
_MOST_CELLS = 450  # per side of a pattern: fewer than its pixels, so that no entry vanishes


class Pattern(NamedTuple):
    """The nonzeros of a matrix, and the blocks of its rows and columns."""

    title: str
    rows: np.ndarray
    columns: np.ndarray
    row_blocks: Mapping[str, slice]
    column_blocks: Mapping[str, slice]


def _label(name: str) -> str:
    return printable(name if len(name) <= 28 else name[:27] + "…")


def _draw_histogram(axes: Axes, block: BlockViolations, tol: float, decades: range) -> None:
    """One bar per decade, with everything below `decades` in a bar set apart on the left."""
    skipped = decades.start - HISTOGRAM_DECADES.start
    counts = [sum(block.histogram[: skipped + 1]), *block.histogram[skipped + 1 :][: len(decades) - 1]]
    for top, count in zip(decades, counts, strict=True):
        first = top == decades.start
        lower = 0.0 if first else float(f"1e{top - 1}")
        upper = float(f"1e{top}") if top in HISTOGRAM_DECADES else math.inf
        colour = _WITHIN if upper <= tol or not block.violated else _BEYOND if lower >= tol else _STRADDLING
        if count:
            axes.bar(top - (1.0 if first else 0.5), count, width=0.9, color=colour)
    step = math.ceil(len(decades) / 6)
    ticks = decades[step::step]
    axes.set_xticks([decades.start - 1, *ticks], [f"≤1e{decades.start}", *(f"1e{tick}" for tick in ticks)])
    if tol > 0:
        axes.axvline(math.log10(tol), color="black", linestyle="--", linewidth=0.8)
    axes.set_xlim(decades.start - 1.8, decades.stop - 0.7)
    axes.spines[["top", "right"]].set_visible(False)


def draw_violations(figure: Figure, report: Findings) -> None:
    """One histogram for each constraint block and each violated block of bounds, on common axes."""
    blocks = dict(report.constraints)
    blocks |= {f"bounds on {name}": block for name, block in report.bounds.items() if block.worst > 0}
    shown = worst_blocks(blocks or {f"bounds on {n}": b for n, b in report.bounds.items()}, _MOST_PANELS)

    tol_decade = math.floor(math.log10(report.tol)) if report.tol else HISTOGRAM_DECADES.start
    lowest = min(max(tol_decade - 4, HISTOGRAM_DECADES.start), 0)
    filled = [index for block in shown.values() for index, count in enumerate(block.histogram) if count]
    highest = max(HISTOGRAM_DECADES.start + max(filled, default=0), lowest + 6)

    across = max(1, min(4, math.ceil(math.sqrt(len(shown)))))
    down = max(1, math.ceil(len(shown) / across))
    figure.set_size_inches(max(7.5, 3.3 * across), 1.6 + 2.1 * down)
    panels = figure.subplots(down, across, squeeze=False, sharey=True).ravel()
    for axes, (name, block) in zip(panels, shown.items(), strict=False):
        _draw_histogram(axes, block, report.tol, range(lowest, highest + 1))
        axes.set_title(f"{_label(name)}: {block.violated:,} violated", loc="left", fontsize=10)
    for axes in panels[len(shown) :]:
        axes.remove()
    # On a linear scale the few worst instances, which matter most, would not show.
    panels[0].set_yscale("log")
    panels[0].set_ylim(0.5, 1.5 * max(1, report.objective.count))
    panels[0].yaxis.set_major_formatter("{x:,.0f}")
    panels[0].yaxis.set_minor_locator(NullLocator())

    title = f"{report.feasible:,} of {report.instances:,} instances feasible at {report.tol:g} (dashed)"
    if report.nan_count:
        title += f"; {report.nan_count:,} with NaN or inf not drawn"
    if len(shown) < len(blocks):
        title += f"; the worst {len(shown)} of {len(blocks):,} blocks"
    figure.suptitle(title, fontsize=11)
    figure.supxlabel("worst violation in the block", fontsize=10)
    figure.supylabel("instances", fontsize=10)
    keys = [Patch(color=_WITHIN, label="within"), Patch(color=_BEYOND, label="beyond")]
    figure.legend(handles=keys, loc="lower right", ncols=2, frameon=False, borderaxespad=0)


def _extent(blocks: Mapping[str, slice]) -> int:
    return max(1, max((entries.stop for entries in blocks.values()), default=0))


def _spaced_labels(blocks: Mapping[str, slice]) -> tuple[list[float], list[str]]:
    """The middles and names of blocks, leaving out those that would print over the one before."""
    middles: list[float] = []
    names = []
    least = _extent(blocks) / 40
    for name, entries in blocks.items():
        middle = (entries.start + entries.stop) / 2
        if entries.stop > entries.start and (not middles or middle - middles[-1] >= least):
            middles.append(middle)
            names.append(_label(name))
    return middles, names


def _draw_pattern(axes: Axes, pattern: Pattern) -> None:
    height, width = _extent(pattern.row_blocks), _extent(pattern.column_blocks)
    image = np.zeros((min(height, _MOST_CELLS), min(width, _MOST_CELLS)), bool)
    rows, columns = pattern.rows.astype(np.int64), pattern.columns.astype(np.int64)
    image[rows * image.shape[0] // height, columns * image.shape[1] // width] = True
    colours = ListedColormap(["white", _WITHIN])
    axes.imshow(
        image, colours, vmin=0, vmax=1, extent=(0, width, height, 0), aspect="auto", interpolation="nearest"
    )
    for blocks, draw_line in ((pattern.row_blocks, axes.axhline), (pattern.column_blocks, axes.axvline)):
        if len(blocks) <= 50:
            for entries in list(blocks.values())[1:]:
                draw_line(entries.start, color="0.7", linewidth=0.4)
    axes.set_xticks(*_spaced_labels(pattern.column_blocks), rotation=90)
    axes.set_yticks(*_spaced_labels(pattern.row_blocks))
    axes.tick_params(length=0)
    axes.set_title(f"{pattern.title}: {height:,} × {width:,}, {len(rows):,} nonzeros", fontsize=10)


def draw_patterns(figure: Figure, patterns: list[Pattern]) -> None:
    """Sparsity patterns side by side, with their blocks named. A large one is drawn in coarser cells."""
    if not patterns:
        raise ValueError("there is no sparsity pattern to draw")
    figure.set_size_inches(6 * len(patterns), 6)
    for axes, pattern in zip(figure.subplots(1, len(patterns), squeeze=False)[0], patterns, strict=True):
        _draw_pattern(axes, pattern)
