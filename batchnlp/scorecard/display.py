"""A report as text for the terminal. Names from a model are always `Text`, so never markup."""

from __future__ import annotations

import io
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console, Group, RenderableType
from rich.progress import BarColumn, Progress, ProgressColumn, Task, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from batchnlp.scorecard.report import BlockViolations, Gap, Report

MOST_BLOCKS_SHOWN = 25
_MOST_INSTANCES_SHOWN = 10


def printable(text: str) -> str:
    """The text with control characters spelled out, so that a name cannot steer the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


class _CountAndRate(ProgressColumn):
    def render(self, task: Task) -> Text:
        rate = f"{task.speed:,.0f}/s" if task.speed else ""
        parts = (f"{task.completed:,.0f} of {task.total or 0:,.0f}", rate, task.fields.get("remark"))
        return Text(", ".join(filter(None, parts)))


def progress_bar(wanted: bool) -> Progress:
    """Bars with the count, the rate, a task's field `remark` and the time left, if stderr is a terminal."""
    console = Console(stderr=True)
    return Progress(
        "{task.description}",
        BarColumn(),
        _CountAndRate(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        speed_estimate_period=600,  # a chunk may take minutes
        disable=not (wanted and console.is_terminal),
    )


def sizes(nvar: int, ncon: int, npar: int) -> str:
    """A model's sizes in words."""
    counts = {"variable": nvar, "constraint": ncon, "parameter": npar}
    return ", ".join(f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in counts.items())


def facts(rows: list[tuple[str, str]]) -> Table:
    """Labelled lines of plain text."""
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for label, value in rows:
        table.add_row(Text(label), Text(printable(value)))
    return table


def block_table(headings: list[str], rows: list[list[str]], hidden: int = 0) -> Group:
    """A table of names and figures, after a blank line, that says how many rows it leaves out."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(headings[0], overflow="fold")
    for heading in headings[1:]:
        table.add_column(heading, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return Group("", table, *([Text(f"and {hidden:,} more blocks, which --json lists")] if hidden else []))


def worst_blocks(blocks: dict[str, BlockViolations], most: int) -> dict[str, BlockViolations]:
    """At most so many blocks, the worst ones, in their declared order."""
    kept = set(sorted(blocks, key=lambda name: -blocks[name].worst)[:most])
    return {name: block for name, block in blocks.items() if name in kept}


def _figure(value: float | None, style: str) -> str:
    return "-" if value is None or math.isnan(value) else format(value, style) if value else "0"


def _violations(heading: str, blocks: dict[str, BlockViolations]) -> Group:
    rows = [
        [
            name,
            f"{block.rows:,}",
            f"{block.violated:,}",
            _figure(block.mean, ".2e"),
            _figure(block.worst, ".2e"),
            _figure(block.worst_instance, "d"),
            _figure(block.worst_row, "d"),
        ]
        for name, block in worst_blocks(blocks, MOST_BLOCKS_SHOWN).items()
    ]
    headings = [
        heading,
        "rows",
        "instances\nviolated",
        "mean\nviolation",
        "worst\nviolation",
        "at\ninstance",
        "at\nrow",
    ]
    return block_table(headings, rows, len(blocks) - len(rows))


def _instances(count: int, first: list[int]) -> str:
    more = ", …" if count > _MOST_INSTANCES_SHOWN else ""
    return (
        f"{count:,} (instance{'s' * (count > 1)} {', '.join(map(str, first[:_MOST_INSTANCES_SHOWN]))}{more})"
    )


def _gap(gap: Gap, instances: int) -> str:
    if not gap.count:
        return "no instance has both a finite result and a finite reference"
    text = f"mean {100 * gap.mean:.4g}%, worst {100 * gap.worst:.4g}% (instance {gap.worst_instance})"
    if not math.isnan(gap.feasible_mean):
        text += f", mean of the feasible {100 * gap.feasible_mean:.4g}%"
    return text + (f", over {gap.count:,} instances" if gap.count < instances else "")


def _duration(seconds: float) -> str:
    return f"{seconds:,.1f} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def render(report: Report, heading: Sequence[tuple[str, str]] = ()) -> RenderableType:
    """The summary below any other facts, a table each for constraints and variable bounds, and the notes."""
    objective = report.objective
    # Rounded down, so that 100% means all of them.
    share = report.feasible * 1000 // report.instances / 10
    rows = [
        ("Feasible", f"{report.feasible:,} of {report.instances:,} ({share:g}%) at tolerance {report.tol:g}")
    ]
    if objective.count > 1:
        spread = f"std {objective.std:.3g}, min {objective.min:.8g}, max {objective.max:.8g}"
        rows.append(("Objective", f"mean {objective.mean:.8g}, {spread}"))
    else:
        rows.append(("Objective", _figure(objective.mean, ".10g")))
    if report.gap:
        rows.append(("Gap", _gap(report.gap, report.instances)))
    if report.nan_count:
        listed = _instances(report.nan_count, report.nan_instances)
        rows.append(("NaN or inf", f"{listed}: infeasible, and left out of the statistics"))
    if report.nan_derivative_count:
        listed = _instances(report.nan_derivative_count, report.nan_derivative_instances)
        rows.append(("NaN or inf", f"{listed} in the derivatives only"))
    bounds = {name: block for name, block in report.bounds.items() if block.worst > 0}
    if objective.count and not bounds:
        rows.append(("Bounds", "every variable is within its bounds"))
    rows.append(("Computed", ", ".join(report.outputs)))
    rate = f"{_duration(report.seconds)}, {report.instances_per_second:,.0f} instances/s"
    rows.append(("Time", f"{rate}, after {_duration(report.warmup_seconds)} of warm-up"))

    parts: list[RenderableType] = [facts([*heading, *rows])]
    for title, blocks in (("Constraints", report.constraints), ("Bounds on", bounds)):
        if blocks:
            parts.append(_violations(title, blocks))
    if report.notes:
        parts += ["", *(Text(printable(note)) for note in report.notes)]
    return Group(*parts)


def as_text(report: RenderableType) -> str:
    """A report without colours, at a fixed width."""
    text = io.StringIO()
    Console(file=text, width=100, color_system=None, force_jupyter=False).print(report)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())
