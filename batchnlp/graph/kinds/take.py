"""y = table[position], where the position is computed: ẏ is the same look-up in the table's tangent.

Any element may read any entry, so ∂y[i]/∂table[k] = (position[i] == k) is dense by structure.
"""

from collections.abc import Mapping

import numpy as np

from batchnlp.graph.constructors.arrays import check_size, constant, gather
from batchnlp.graph.constructors.elementwise import apply
from batchnlp.graph.constructors.lookups import clamped, take
from batchnlp.graph.kinds.chain_rule import ChainRule, LinearMap
from batchnlp.graph.kinds.record import Element, Kind, Values, own_fields
from batchnlp.graph.nodes import Node, Take
from batchnlp.graph.slopes import Slope
from batchnlp.graph.spelling import ATOM, Printer, Spelling


def _tangent(node: Take, tangents: Mapping[Node, Slope], wrt: str) -> list[Slope]:
    if node.table not in tangents:
        return []
    value, guard = tangents[node.table]
    return [Slope(take(value, node.position), guard and take(guard, node.position))]


def _factors(node: Take, argument: int) -> list[LinearMap]:
    if argument:
        return []
    check_size(node.size * node.table.size)
    entries, elements = np.divmod(np.arange(node.size * node.table.size), node.size)
    position = apply("floor", clamped(node.position, node.table.size))
    is_read = apply("eq", gather(position, elements), constant(entries))
    return [LinearMap((node.size, node.table.size), elements, entries, Slope(is_read, is_read))]


def _spelling(node: Take, printer: Printer) -> Spelling:
    return Spelling(printer.text(node.table, ATOM) + "[…]")


def _sources(node: Take, position: int, values: Values) -> list[Element]:
    row = np.clip(np.nan_to_num(values(node.position)[position]), 0, node.table.size - 1)
    return [Element(node.table, int(row))]


_RULE = ChainRule(_factors)
TAKE = Kind(
    Take,
    rebuild=lambda node, args: take(*args),
    tangent=_tangent,
    adjoint=_RULE.adjoint,
    sparsity=_RULE.sparsity,
    forecast=_RULE.forecast,
    spelling=_spelling,
    sources=_sources,
    fingerprint=own_fields,
)
