"""The wide benchmark's cells, and their means by group."""

from dataclasses import dataclass
from statistics import geometric_mean
from typing import Any

from benchmarks.report import Cell, Run, table

BRIEF = 30e-6  # seconds; a shorter call is mostly Python's overhead
_WORST_SHOWN = 8
_INTERFACES = {
    "torch": "PyTorch",
    "autograd": "PyTorch, by autograd",
    "jax": "JAX",
    "command": "the command",
}
GROUPS = ("B = 1 and 6", "batch-first", "the rest", *_INTERFACES.values())


@dataclass(kw_only=True)
class WideCell(Cell):
    """A call made in one particular way, so that `ours_allocating` and `transfer` are not measured."""

    dtype: str
    interface: str
    layout: str
    out: bool

    @property
    def key(self) -> tuple[Any, ...]:
        """What the peers' times depend on."""
        return *super().key, self.dtype, self.interface == "command"

    @property
    def group(self) -> str:
        """The one of `GROUPS` that the cell counts in."""
        if self.interface in _INTERFACES:
            return _INTERFACES[self.interface]
        if self.batch <= 6:
            return "B = 1 and 6"
        return "batch-first" if self.layout == "batch-first" else "the rest"

    @property
    def is_at_limit(self) -> bool:
        return False

    @property
    def verdict(self) -> str:
        """Marks a cell that is slower than its peer, unless it is too brief to count."""
        if self.ours < BRIEF:
            return "under 30 µs"
        return "**slower**" if self.peers and self.ratio < 1 else ""


class WideRun(Run):
    """A run of `WideCell`s."""

    cell_type = WideCell

    def row(self, cell: Any) -> dict[str, str]:
        """The cell's line of the table, by heading."""
        usual = super().row(cell)
        way = {"dtype": cell.dtype, "through": cell.interface, "layout": cell.layout}
        return (
            {name: usual[name] for name in ("workload", "call", "B")}
            | way
            | {"`out=`": "yes" if cell.out else "no"}
            | {name: usual[name] for name in ("ours", "best peer", "which", "ratio")}
            | {"verdict": cell.verdict}
        )

    def overview(self) -> str:
        """The worst of the cells that are slower than their peer."""
        behind = [cell for cell in self.cells if cell.verdict == "**slower**"]
        rows = [self.row(cell) for cell in sorted(behind, key=lambda cell: cell.ratio)[:_WORST_SHOWN]]
        shown = [
            {name: text for name, text in row.items() if name not in ("which", "verdict")} for row in rows
        ]
        return f"The worst cells over 30 µs, in milliseconds:\n\n{table(shown)}" if rows else ""

    def means(self) -> list[str]:
        """A table of the groups."""
        rows = []
        for group in GROUPS:
            if cells := [cell for cell in self.cells if cell.group == group and cell.peers]:
                counted = [cell for cell in cells if cell.ours >= BRIEF]
                rows.append(
                    {
                        "group": group,
                        "cells": str(len(cells)),
                        "geometric mean": _mean(cells),
                        "under 30 µs": str(len(cells) - len(counted)),
                        "of the others, slower than the peer": str(sum(cell.ratio < 1 for cell in counted)),
                        "mean of the others": _mean(counted),
                        "over 30 µs behind": str(
                            sum(cell.ours - min(cell.peers.values()) > BRIEF for cell in cells)
                        ),
                    }
                )
        return [table(rows)] if rows else []


def _mean(cells: list[WideCell]) -> str:
    return f"{geometric_mean(cell.ratio for cell in cells):.2f}×" if cells else "–"
