"""Which columns of a text table hold which entries of an instance."""

import re
from dataclasses import dataclass, field

import numpy as np

from batchnlp.tables.layout import Layout, listing

# Headers under which data frames and spreadsheets number or name their rows.
_ROW_LABELS = {"", "index", "id", "instance", "sample", "row", "unnamed: 0"}
_LONGEST_SUBSCRIPT = 40
_SUBSCRIPT = re.compile(r"[\[(][\d,; \[\]]+[\])]|[-_. ]\d[\d_.]*|\d+")


@dataclass(frozen=True)
class Columns:
    """The file's columns to read, and the entry of an instance that each one fills."""

    positions: list[int]
    entries: slice | np.ndarray
    notes: list[str] = field(default_factory=list)


def parse_label(label: str, layout: Layout) -> tuple[str, tuple[int, ...]] | None:
    """The block and subscripts in a label such as `pg`, `pg[3]`, `PG_3`, `pg3`, `x.pg[3]` or `u[2,0]`."""
    for end in range(len(label), max(0, len(label) - _LONGEST_SUBSCRIPT), -1):
        subscript = label[end:]
        if not subscript or _SUBSCRIPT.fullmatch(subscript):
            stem = label[:end].rstrip()
            name = layout.resolve(stem) or layout.resolve(stem.removeprefix(layout.name + "."))
            if name is not None:
                return name, tuple(map(int, re.findall(r"\d+", subscript)))
    return None


def _in_order(columns: list[tuple[tuple[int, ...], int]], header: list[str]) -> list[int]:
    """A block's columns by subscript. Numbers with gaps are names, such as bus ids: they keep their order."""
    seen: set[tuple[int, ...]] = set()
    for subscripts, position in columns:
        if subscripts and subscripts in seen:
            raise ValueError(f"the header has {listing([header[position]])} twice")
        seen.add(subscripts)
    numbers = {number for subscripts in seen for number in subscripts}
    counted = numbers and min(numbers) <= 1 and max(numbers) - min(numbers) < len(numbers)
    return [position for _, position in (sorted(columns) if counted else columns)]


def choose_columns(header: list[str] | None, first_row: list[str], layout: Layout) -> Columns:
    """Take columns by name where the header names blocks, and otherwise all of them from left to right."""
    header = header or []
    named: dict[str, list[tuple[tuple[int, ...], int]]] = {}
    unused = []
    for position, label in enumerate(header):
        if parsed := parse_label(label, layout):
            named.setdefault(parsed[0], []).append((parsed[1], position))
        elif label.casefold() not in _ROW_LABELS:
            unused.append(label)
    everything = slice(0, layout.size)

    if not named:
        # Spreadsheets leave empty columns on either side of a table.
        used = [position for row in (header, first_row) for position, cell in enumerate(row) if cell]
        positions = list(range(min(used, default=0), max(used, default=0) + 1))
        if any(header[positions[0] + 1 :]) and header[positions[0]].casefold() in _ROW_LABELS:
            positions = positions[1:]
        notes = [f"The header of the {layout.name} file names no block: columns are taken in order."]
        return Columns(positions, everything, notes if len(unused) > 1 else [])

    ordered = {name: _in_order(columns, header) for name, columns in named.items()}
    if list(ordered) == [layout.name] and (
        len(ordered[layout.name]) == layout.size or layout.name not in layout.blocks
    ):
        return Columns(ordered[layout.name], everything)

    blocks = {name: positions for name, positions in ordered.items() if name in layout.blocks}
    for name, positions in blocks.items():
        if len(positions) != layout.block_size(name):
            others = f" (not recognised: {listing(unused)})" if unused else ""
            needed = f"{name!r} needs {layout.block_size(name)} columns"
            raise ValueError(f"{needed}, but the header names {len(positions)}{others}")
    entries = [np.r_[layout.entries(name)] for name in blocks]
    chosen = [position for positions in blocks.values() for position in positions]
    return Columns(chosen, np.concatenate(entries), layout.check_blocks(blocks, unused))
