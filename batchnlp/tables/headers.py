"""Which columns of a table hold which entries of an instance."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from string import ascii_lowercase

import numpy as np

from batchnlp.modelling.subscripts import Subscript, as_item
from batchnlp.tables.cells import is_number
from batchnlp.tables.instances import TOTAL
from batchnlp.tables.labels import Label, counts, in_order, parse_label, readings
from batchnlp.tables.layout import ROW_LABELS, Layout, listing, resembles

_MOST_COMPARED = 50  # of labels, and of blocks, in a search for misspelt names
_MOST_LABEL_COLUMNS = 4
_SCALAR_RESULTS = ("objective", "status", "solved", "iterations")


@dataclass(frozen=True)
class Columns:
    """The file's columns to read, and the entry of an instance that each one fills.

    A number in one of the `doubtful` columns may be meant for a block that is missing.
    """

    positions: list[int]
    entries: slice | np.ndarray
    notes: list[str] = field(default_factory=list)
    doubtful: list[int] = field(default_factory=list)
    refuse: Callable[[int], object] = lambda position: None  # raises the error for such a column

    def of_labels(self, width: int) -> list[int]:
        """The columns in which a row may be called a total."""
        return sorted(set(range(width)).difference(self.positions))[:_MOST_LABEL_COLUMNS]


def choose_columns(header: list[str] | None, first_row: list[str], layout: Layout) -> Columns:
    """Take columns by name where the header names blocks, and otherwise all of them from left to right."""
    header = header or []
    parsed = {position: label for position, text in enumerate(header) if (label := parse_label(text, layout))}
    ours = {label.name for label in parsed.values() if label.is_ours}
    named: dict[str, dict[int, Label]] = {}
    for position, label in parsed.items():
        # Beside `theta.objective[0]`, the column `objective` is the result of that name.
        if not (label.name in ours and label.text in _SCALAR_RESULTS):
            named.setdefault(label.name, {})[position] = label
    if not named:
        return _from_left_to_right(header, first_row, layout)

    def ordered(name: str, block: str | None) -> list[int]:
        positions = list(named[name])
        return [positions[place] for place in in_order(list(named[name].values()), block, layout)]

    if list(named) == [layout.name]:
        if len(named[layout.name]) == layout.size:
            return Columns(ordered(layout.name, None), slice(0, layout.size))
        if layout.name not in layout.blocks:  # one column may be one instance
            return Columns(list(named[layout.name]), slice(0, layout.size))

    blocks = [name for name in named if name in layout.blocks]
    taken = {position for name in blocks for position in named[name]}
    first = min(position for position, text in enumerate(header) if text)  # row labels have no header
    spare = [position for position in range(first, len(header)) if position not in taken]
    unused = [header[position] for position in spare if header[position].casefold() not in ROW_LABELS]
    for name in blocks:
        if len(named[name]) != layout.block_size(name):
            others = f" (not recognised: {listing(unused)})" if unused else ""
            needed = f"{name!r} needs {layout.block_size(name)} columns"
            raise ValueError(f"{needed}, but the header names {len(named[name])}{others}")
    chosen = [position for name in blocks for position in ordered(name, name)]
    entries = np.concatenate([np.r_[layout.entries(name)] for name in blocks])

    missing = layout.missing(blocks)
    doubtful = [position for position in spare if missing and not _is_foreign(header[position], ours, layout)]
    misspelt = [
        header[position]
        for position in doubtful[:_MOST_COMPARED]
        if any(resembles(header[position], name) for name in missing[:_MOST_COMPARED])
    ]
    return Columns(
        chosen,
        entries,
        layout.check_blocks(blocks, unused, misspelt),
        doubtful,
        lambda position: layout.check_blocks(blocks, unused, [header[position] or f"column {position + 1}"]),
    )


def _is_foreign(label: str, ours: set[str], layout: Layout) -> bool:
    if ours and re.match(r"(constraints?|bound|objective|y|z)(_\w+)?[.\[]", label):
        return True  # a result that `--out` wrote beside the vector
    return any(layout.is_foreign(stem) for stem, _ in readings(label))


def _from_left_to_right(header: list[str], first_row: list[str], layout: Layout) -> Columns:
    # Spreadsheets leave empty columns on either side of a table.
    used = [position for row in (header, first_row) for position, cell in enumerate(row) if cell]
    positions = list(range(min(used, default=0), max(used, default=0) + 1))
    corner, first_cell = (row[positions[0]] if positions[0] < len(row) else "" for row in (header, first_row))
    is_text = len(positions) == layout.size + 1 and first_cell and not is_number(first_cell)
    if any(header[positions[0] + 1 :]) and (is_text or corner.casefold() in ROW_LABELS):
        if layout.blocks and parse_label(first_cell, layout):
            raise ValueError(
                f"the row {listing([first_cell])} is named after a block: the table looks transposed; "
                "save one instance per row"
            )
        positions = positions[1:]

    everything = slice(0, layout.size)
    texts = [header[position] for position in positions if position < len(header)]
    if len(texts) == 1 < layout.size and layout.defaults is not None:
        for name in layout.blocks:
            if layout.block_size(name) == 1 and resembles(texts[0], name):
                layout.check_blocks((), texts, texts)
    if layout.size == 1 or len(texts) != layout.size or not all(texts):
        return Columns(positions, everything)
    notes = [f"The header of the {layout.name} file names no block: columns are taken in order."]
    order = _order_of_unnamed(texts, layout)
    return Columns([positions[place] for place in order], everything, notes if order == sorted(order) else [])


def _order_of_unnamed(texts: list[str], layout: Layout) -> list[int]:
    """The order of columns whose labels name no block, unless they say something that we cannot read."""
    as_given = list(range(len(texts)))
    if total := next(filter(TOTAL.fullmatch, texts), None):
        raise ValueError(f"the column {listing([total])} looks like a total: remove it, or rename it")
    if len(set(texts)) == 1 or [text.casefold() for text in texts] == [*ascii_lowercase[: len(texts)]]:
        return as_given

    cuts = [("", (as_item(text),)) if is_number(text) else [*readings(text)][-1] for text in texts]
    is_numbered = len({stem for stem, _ in cuts}) == 1
    subscripts = [subscript for _, subscript in cuts]
    if members := layout.members(None):
        words: list[Subscript] = [(as_item(text),) for text in texts]
        subscripts = subscripts if is_numbered and set(words) != set(members) else words
    if members or (is_numbered and (len(layout.blocks) <= 1 or counts(subscripts))):
        labels = [
            Label(text, layout.name, subscript) for text, subscript in zip(texts, subscripts, strict=True)
        ]
        return in_order(labels, None, layout)
    if len(layout.missing(())) > 1:
        for name, span in layout.blocks.items():
            if unlike := next((text for text in texts[span] if not resembles(text, name)), None):
                raise ValueError(
                    f"the header names no block of {layout.name}, and has {listing([unlike])} where {name!r} "
                    f"belongs: name the columns after {listing(layout.blocks)}, "
                    "or remove the header to take them in that order"
                )
    return as_given
