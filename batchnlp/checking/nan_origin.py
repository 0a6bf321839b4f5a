"""Follow a NaN or an infinity in a result back to the operation that made it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from batchnlp.evaluation.outputs import METHODS, Outputs, Request
from batchnlp.graph import build
from batchnlp.graph.kinds.table import KINDS
from batchnlp.graph.nodes import Apply, Input, Node, ordered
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


class _Source(NamedTuple):
    node: Node
    row: int
    value: float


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
        elements = KINDS[type(node)].sources(node, row, lambda arg: known[arg].values)
        sources = [_Source(arg, i, float(known[arg].values[i])) for arg, i in elements]
        # A NaN is followed in preference to an infinity, which may be harmless.
        bad = [source for source in sources if not np.isfinite(source.value)]
        culprit = min(bad, key=lambda source: not np.isnan(source.value), default=None)
        if culprit is None or isinstance(culprit.node, Input):
            given = tuple(source.value for source in sources) if isinstance(node, Apply) else ()
            return NanOrigin(method, place, model.describe(node), row, float(known[node].values[row]), given)
        node, row = culprit.node, culprit.row
