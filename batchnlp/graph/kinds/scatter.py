"""y[target[i]] += a[i], for each part a: ẏ is the same scatter of the ȧ, and ā[i] += ȳ[target[i]].

A scatter that folds by maximum has no slope, so no sweep reaches it.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from batchnlp.graph import slopes
from batchnlp.graph.constructors.arrays import constant
from batchnlp.graph.constructors.scatters import follow, scatter
from batchnlp.graph.entries import Entries, SizeCheck
from batchnlp.graph.grouping import Groups, fill_gaps
from batchnlp.graph.kinds.record import (
    Contribution,
    Element,
    ForecastSweep,
    Kind,
    SparseSweep,
    Values,
    own_fields,
)
from batchnlp.graph.nodes import DROPPED, Integers, Node, Scatter
from batchnlp.graph.row_sets import Bits
from batchnlp.graph.slopes import Slope
from batchnlp.graph.spelling import Printer, Spelling


def _rebuild(node: Scatter, args: Sequence[Node]) -> Node:
    parts = [(arg, target.array) for arg, target in zip(args, node.targets, strict=True)]
    return scatter(node.size, parts, node.fold)


def _tangent(node: Scatter, tangents: Mapping[Node, Slope], wrt: str) -> list[Slope]:
    parts = [(tangents[part], target) for part, target in node.parts if part in tangents]
    return [slopes.scatter(node.size, parts)]


def _adjoint(node: Scatter, adjoint: Slope, wrt: str) -> Iterator[Contribution]:
    for part, target in node.parts:
        if wrt not in part.slopes:
            continue
        is_kept = target >= 0
        if is_kept.all():
            yield Contribution(part, adjoint.gather(target))
        else:  # a dropped element reads place 0, and is guarded to zero
            kept = constant(is_kept)
            yield Contribution(part, Slope(kept, kept).times(adjoint.gather(target * is_kept)))


def _sparsity(node: Scatter, blocks: list[Entries], sweep: SparseSweep) -> Iterator[tuple[Node, Entries]]:
    for block in blocks:
        by_place = Groups(np.where(block.rows >= 0, block.places, DROPPED), node.size)
        for part, target in node.parts:
            if sweep.wrt not in part.slopes:
                continue
            if entries := _entries_of_part(block, by_place, target, sweep.check):
                yield part, entries


def _entries_of_part(block: Entries, by_place: Groups, target: Integers, check: SizeCheck) -> Entries | None:
    """Each element of a part gets a copy of all the entries at its target."""
    counts = by_place.count(target)
    check(total := counts.sum())
    if total == 0:
        return None
    element, entry = by_place.join(target)
    if counts.max() == 1 and len(target) / 2 <= total < len(target):
        # Keep one entry per element, dropped or not, so that the part's work stays in one loop.
        aligned = np.full(len(target), DROPPED)
        aligned[element] = entry
        rows = follow(aligned, block.rows)
        return Entries(rows, np.arange(len(target)), block.slope.gather(fill_gaps(aligned)))
    return Entries(block.rows[entry], element, block.slope.gather(entry))


def _forecast(node: Scatter, bits: Bits, sweep: ForecastSweep) -> Iterator[tuple[Node, Bits]]:
    for part, target in node.parts:
        if sweep.wrt in part.slopes:
            moved = sweep.narrowed(bits, part).take(target, axis=0)
            moved[target < 0] = 0
            yield part, moved


def _spelling(node: Scatter, printer: Printer) -> Spelling:
    if node.is_disjoint:
        return printer.call("join", node)
    name = "sum" if node.fold == "add" else "max"
    return printer.call(name if node.size == 1 else f"segment_{name}", node)


def _sources(node: Scatter, position: int, values: Values) -> list[Element]:
    return [Element(part, int(i)) for part, target in node.parts for i in np.flatnonzero(target == position)]


SCATTER = Kind(
    Scatter,
    rebuild=_rebuild,
    tangent=_tangent,
    adjoint=_adjoint,
    sparsity=_sparsity,
    forecast=_forecast,
    spelling=_spelling,
    sources=_sources,
    fingerprint=own_fields,
)
