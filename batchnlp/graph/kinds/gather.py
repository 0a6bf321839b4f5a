"""y = a[index]: ẏ = ȧ[index], and ā[index[i]] += ȳ[i]."""

from collections.abc import Mapping

import numpy as np

from batchnlp.graph.constructors.arrays import gather
from batchnlp.graph.entries import Entries
from batchnlp.graph.kinds.record import Contribution, Element, ForecastSweep, Kind, SparseSweep, own_fields
from batchnlp.graph.nodes import Gather, Input, Node
from batchnlp.graph.row_sets import Bits, merged
from batchnlp.graph.slopes import Slope
from batchnlp.graph.spelling import ATOM, Printer, Spelling, subscript


def _tangent(node: Gather, tangents: Mapping[Node, Slope], wrt: str) -> list[Slope]:
    return [tangents[node.source].gather(node.index)] if node.source in tangents else []


def _adjoint(node: Gather, adjoint: Slope, wrt: str) -> list[Contribution]:
    return [Contribution(node.source, adjoint, node.index.array)]


def _sparsity(node: Gather, blocks: list[Entries], sweep: SparseSweep) -> list[tuple[Node, Entries]]:
    return [(node.source, Entries(rows, node.index.array[places], slope)) for rows, places, slope in blocks]


def _forecast(node: Gather, bits: Bits, sweep: ForecastSweep) -> list[tuple[Node, Bits]]:
    narrow = sweep.narrowed(bits, node.source)
    return [(node.source, merged(narrow, np.arange(node.size), node.index.array, node.source.size))]


def _spelling(node: Gather, printer: Printer) -> Spelling:
    if isinstance(node.source, Input):
        return Spelling(printer.name(node.source.name, node.index.array))
    return Spelling(printer.text(node.source, ATOM) + subscript(node.index.array, node.source.size))


GATHER = Kind(
    Gather,
    rebuild=lambda node, args: gather(args[0], node.index),
    tangent=_tangent,
    adjoint=_adjoint,
    sparsity=_sparsity,
    forecast=_forecast,
    spelling=_spelling,
    sources=lambda node, position, values: [Element(node.source, int(node.index.array[position]))],
    fingerprint=own_fields,
    keeps_zeros=lambda node: True,
    support=lambda node, masks: None if masks[0] is None else masks[0][node.index.array],
)
