"""The results of the evaluation benchmark, as JSON and as Markdown."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean
from typing import Any, ClassVar, Self

from benchmarks.calls import FIRST_ORDER, SYMBOLS

WELL_AHEAD = 2
SMALL_NOTE = "**Tiny stand-ins** for the models, not the sizes that are named."


@dataclass
class Cell:
    """One call of one workload at one batch size. Times are in seconds."""

    workload: str
    call: str
    batch: int
    ours: float
    ours_allocating: float  # without `out=`
    transfer: float  # to read the input rows that the call needs, and to fill its output
    peers: dict[str, float] = field(default_factory=dict)
    withdrawn: dict[str, str] = field(default_factory=dict)

    @property
    def key(self) -> tuple[Any, ...]:
        """What identifies the cell within a run."""
        return self.workload, self.call, self.batch

    @property
    def limit(self) -> float:
        """The time below which a call counts as bound by memory."""
        return 1.5 * self.transfer + 30e-6

    @property
    def ratio(self) -> float:
        """How many times as fast as the best peer we are; 0 without a peer."""
        return min(self.peers.values(), default=0) / self.ours

    @property
    def is_at_limit(self) -> bool:
        return self.ours <= self.limit


@dataclass
class Run:
    """The cells of a run, and what they ran on."""

    cell_type: ClassVar[type[Cell]] = Cell
    device: str
    dtype: str
    hardware: str
    versions: str
    notes: list[str] = field(default_factory=list)
    cells: list[Any] = field(default_factory=list)

    def save(self, path: Path) -> None:
        """Write the run as JSON."""
        path.write_text(json.dumps(asdict(self), indent=1), encoding="utf-8")

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read what `save` wrote."""
        fields = json.loads(path.read_text(encoding="utf-8"))
        return cls(**fields | {"cells": [cls.cell_type(**cell) for cell in fields["cells"]]})

    def borrow_peers(self, path: Path) -> Self:
        """Load an earlier run to take the peers' times from, and say so in the notes."""
        before = self.load(path)
        if (before.device, before.dtype) != (self.device, self.dtype):
            raise ValueError(f"{path} holds times for {before.dtype} on {before.device}")
        self.notes.append(
            f"**Not one run.** The peers' times are from {path}, on {before.hardware}, and no "
            "values were checked against theirs. Use these ratios for tuning only."
        )
        return before

    def markdown(self, is_brief: bool = False) -> str:
        """Every cell, worst ratio first, or else an overview; and the means and the notes under it."""
        cells = sorted(self.cells, key=lambda cell: (cell.ratio, cell.limit / cell.ours))
        absences = (
            f"- Not run for {cell.workload}{'' if is_brief else f' {cell.call}'}: {name} ({reason})."
            for cell in self.cells
            for name, reason in cell.withdrawn.items()
        )
        paragraphs = [
            f"{self.dtype} on {self.hardware}. {self.versions}.",
            *self.notes,
            self.overview() if is_brief else f"Median milliseconds.\n\n{table(list(map(self.row, cells)))}",
            *self.means(),
            "\n".join(dict.fromkeys(absences)),
        ]
        return "\n\n".join(filter(None, paragraphs))

    def overview(self) -> str:
        """The ratios alone, with a column for each call."""
        rows: dict[tuple[str, int], dict[str, str]] = {}
        for cell in self.cells:
            row = rows.setdefault(
                (cell.workload, cell.batch), {"model": cell.workload, "B": f"{cell.batch:,}"}
            )
            row[SYMBOLS[cell.call]] = f"{cell.ratio:.1f}{'†' * cell.is_at_limit}"
        return table(list(rows.values()))

    def means(self) -> list[str]:
        """A sentence for each group of cells."""
        return [
            _summary("First order", [cell for cell in self.cells if cell.call in FIRST_ORDER]),
            _summary(
                "Second order and products", [cell for cell in self.cells if cell.call not in FIRST_ORDER]
            ),
        ]

    def row(self, cell: Cell) -> dict[str, str]:
        """The cell's line of the table, by heading."""
        best = min(cell.peers, key=cell.peers.__getitem__, default=None)
        row = {
            "workload": cell.workload,
            "call": cell.call,
            "B": str(cell.batch),
            "ours": milliseconds(cell.ours),
            "without `out=`": milliseconds(cell.ours_allocating),
            "best peer": milliseconds(cell.peers[best]) if best else "–",
            "which": best or "–",
            "ratio": f"{cell.ratio:.2f}{'†' * cell.is_at_limit}" if best else "–",
            "limit": milliseconds(cell.limit),
        }
        if self.device == "cuda":
            row["of copy bandwidth"] = f"{cell.transfer / cell.ours:.0%}"
        return row


def _summary(group: str, cells: list[Cell]) -> str:
    compared = [cell for cell in cells if cell.peers]
    limited = sum(cell.ratio < WELL_AHEAD and cell.is_at_limit for cell in compared)
    text = summary(group, [cell.ratio for cell in compared])
    return f"{text} Of the others, {limited} are at the memory limit." if limited else text


def summary(group: str, ratios: Sequence[float]) -> str:
    """A sentence on some speed-ups."""
    if not ratios:
        return ""
    ahead = sum(ratio >= WELL_AHEAD for ratio in ratios)
    return (
        f"{group}: geometric mean {geometric_mean(ratios):.2f}×, worst {min(ratios):.2f}×; "
        f"{ahead} of {len(ratios)} reach {WELL_AHEAD}×."
    )


def milliseconds(seconds: float) -> str:
    """Three significant digits, and no exponent."""
    return f"{float(f'{seconds * 1e3:.3g}'):g}"


def table(rows: Sequence[dict[str, str]]) -> str:
    """A Markdown table of rows that share their headings."""
    headings = list(rows[0])
    return "\n".join(map(table_line, [headings, ["---"] * len(headings), *(row.values() for row in rows)]))


def table_line(texts: Iterable[str]) -> str:
    """One line of a Markdown table."""
    return f"| {' | '.join(texts)} |"
