"""Follow a NaN or an infinity in a result back to the operation that made it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from batchnlp.evaluation.outputs import METHODS, Outputs, Request
from batchnlp.graph import build
from batchnlp.graph.nodes import (
    Apply,
    Gather,
    Input,
    Node,
    Product,
    Scatter,
    SparseProduct,
    operands,
    ordered,
)
from batchnlp.modelling.model import Model


@dataclass(frozen=True)
class NanOrigin:
    """`output` is not finite at `place`, because element `element` of `term` is `value` on `operands`."""

    output: str
    place: str
    term: str
    element: int
    value: float
    operands: tuple[float, ...]

    def __str__(self) -> str:
        given = f", from {' and '.join(f'{value:.6g}' for value in self.operands)}" if self.operands else ""
        value = "NaN" if np.isnan(self.value) else self.value
        cause = f"`{self.term}` gives {value} in element {self.element}{given}"
        return f"{self.output} is not finite{' at ' + self.place if self.place else ''}: {cause}"


def trace_nan(model: Model, method: str, wrt: str, row: int, place: str, inputs: dict[str, Any]) -> NanOrigin:
    """The origin of the value in `row` of `method`, for one instance's `inputs`."""
    as_written = method in ("objective", "constraints")
    request = Request(method, wrt, METHODS[method].arguments)
    node = model.graph(method) if as_written else Outputs(model).nodes(request)[0]
    known: dict[Node, Any] = {}
    with np.errstate(all="ignore"):
        for each in ordered([node]):  # on constants, building a node evaluates it
            is_input = isinstance(each, Input)
            args = [known[arg] for arg in each.args]
            known[each] = build.constant(inputs[each.fields[0]]) if is_input else build.rebuild(each, args)
    while True:
        sources = [(arg, i, known[arg].values[i]) for arg, i in _sources(node, row, known)]
        bad = [(not np.isnan(value), n) for n, (_, _, value) in enumerate(sources) if not np.isfinite(value)]
        if not bad or isinstance(sources[0][0], Input):
            given = tuple(float(value) for _, _, value in sources) if isinstance(node, Apply) else ()
            return NanOrigin(method, place, model.describe(node), row, float(known[node].values[row]), given)
        node, row, _ = sources[min(bad)[1]]


def _sources(node: Node, row: int, known: dict[Node, Any]) -> list[tuple[Node, int]]:
    """The elements that element `row` of `node` is computed from."""
    if choice := operands(node, "where"):
        return [(choice[1] if known[choice[0]].values[row] != 0 else choice[2], row)]
    if isinstance(node, Gather):
        return [(node.source, int(node.index.array[row]))]
    if isinstance(node, Scatter):
        return [(part, int(i)) for part, target in node.parts for i in np.flatnonzero(target == row)]
    if isinstance(node, SparseProduct):
        (values, right), n = node.args, node.dims[2]
        entries = [(int(i), int(node.columns[i])) for i in np.flatnonzero(node.rows == row // n)]
        return [pair for i, j in entries for pair in ((values, i), (right, j * n + row % n))]
    if isinstance(node, Product):
        (left, right), (_, k, n) = node.args, node.dims
        return [pair for j in range(k) for pair in ((left, row // n * k + j), (right, j * n + row % n))]
    return [(arg, row) for arg in node.args]
