"""The record of a scan."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from batchnlp.graph.constructors.scans import primitive, scan
from batchnlp.graph.kinds.record import Contribution, Element, Kind, Values
from batchnlp.graph.kinds.scan.linearised import Linearised
from batchnlp.graph.kinds.scan.propagation import Chains, Propagation, may_be_nonzero
from batchnlp.graph.kinds.scan.sparsity import sparsity
from batchnlp.graph.nodes import Node, ordered
from batchnlp.graph.recurrence import Scan, slot
from batchnlp.graph.slopes import Slope


def _tangent(node: Scan, tangents: Mapping[Node, Slope], wrt: str) -> list[Slope]:
    given = {i: tangents[arg] for i, arg in enumerate(node.args, len(node.step.carried)) if arg in tangents}
    results, chains = len(node.step.results), Chains(np.arange(node.rows), node.lengths)
    found = Propagation(Linearised(node), chains, is_reverse=False).recomputing(given, range(results))
    result, row = np.divmod(np.arange(node.size), node.rows)
    return [found.slope(result % results, row, result < results)] if found.is_live.any() else []


def _adjoint(node: Scan, adjoint: Slope, wrt: str) -> Iterator[Contribution]:
    backwards = np.arange(node.rows)[::-1]
    given = {i: adjoint.gather(i * node.rows + backwards) for i in range(len(node.step.results))}
    given = {i: slope for i, slope in given.items() if may_be_nonzero(slope).any()}
    moving = {i: arg for i, arg in enumerate(node.args, len(node.step.carried)) if wrt in arg.slopes}
    propagation = Propagation(Linearised(node), Chains(backwards, node.lengths[::-1]), is_reverse=True)
    found = propagation.recomputing(given, list(moving))
    for i, arg in moving.items():
        if found.is_live[i].any():
            yield Contribution(arg, found.slope(i, backwards))


def _expand(node: Scan, args: Sequence[Node]) -> Node | None:
    step = primitive(node.step)
    return None if step is node.step else scan(step, args, node.lengths)


def _sources(node: Scan, position: int, values: Values) -> list[Element]:
    result, row = divmod(position, node.rows)
    read = set(ordered([node.step.results[result]]))
    state = [Element(node, int(place)) for place in node.state_places()[:, row]]
    elements = [*state, *(Element(arg, row) for arg in node.args)]
    return [element for i, element in enumerate(elements) if slot(i) in read]


def _fingerprint(node: Scan) -> tuple[Any, ...]:
    step = node.step
    number = {each: position for position, each in enumerate(ordered(step.results))}
    rows = tuple((each.fields, tuple(number[arg] for arg in each.args)) for each in number)
    return rows, tuple(number[result] for result in step.results), step.carried, node.fields[1]


SCAN = Kind(
    Scan,
    rebuild=lambda node, args: scan(node.step, args, node.lengths),
    tangent=_tangent,
    adjoint=_adjoint,
    sparsity=sparsity,
    forecast=lambda node, bits, sweep: [],  # its entries are counted exactly before any is formed
    spelling=lambda node, printer: printer.call("scan", node),
    sources=_sources,
    fingerprint=_fingerprint,
    expand=_expand,
)
