"""Look-ups at positions that are computed."""

from collections.abc import Sequence

import numpy as np

from batchnlp.graph.constructors.arrays import filled, gather
from batchnlp.graph.constructors.elementwise import apply
from batchnlp.graph.nodes import Constant, Node, Take

MOST_TABLE_ENTRIES = 2**24  # positions are real numbers, and float32 counts no further


def take(table: Node, position: Node) -> Node:
    """See `Take`."""
    if isinstance(table, Constant):
        return (
            apply(table.fields[0], position) if table.number is None else filled(table.number, position.size)
        )
    if isinstance(position, Constant):
        rows = clamped(position, table.size)
        assert isinstance(rows, Constant)
        return gather(table, rows.values.astype(np.int64))
    return Take(position.size, (table, position))


def chosen(entries: Sequence[Node], position: Node) -> Node:
    """The same look-up by a comparison for each entry. These are of the size of `position`."""
    result = entries[0]
    for row, entry in enumerate(entries[1:], 1):
        result = apply("where", apply("le", row, position), entry, result)
    return result


def clamped(position: Node, entries: int) -> Node:
    """The nearest position within a table of so many entries; 0 for a NaN."""
    return apply("clamped", position, entries - 1)
