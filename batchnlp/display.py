"""Tables, progress bars and JSON for whatever reports to a user. Names are always `Text`, never markup."""

import io
import json
from dataclasses import asdict
from typing import Any

from rich import box
from rich.console import Console, Group, RenderableType
from rich.progress import BarColumn, Progress, ProgressColumn, Task, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

MOST_BLOCKS_SHOWN = 25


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


def as_text(report: RenderableType) -> str:
    """A report without colours, at a fixed width."""
    text = io.StringIO()
    Console(file=text, width=100, color_system=None, force_jupyter=False).print(report)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def as_json_values(record: Any) -> Any:
    """Dataclasses as dictionaries and lists, with None for the floats that JSON cannot express."""
    return json.loads(json.dumps(record, default=asdict), parse_constant=lambda _: None)
