"""The step of a scan, taken apart from arrays into the scalar expressions of which a `Step` is made."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from batchnlp.graph import build
from batchnlp.graph.constructors.lookups import chosen
from batchnlp.graph.constructors.matrix_functions import eliminated
from batchnlp.graph.constructors.products import as_sum
from batchnlp.graph.constructors.scans import on_rows
from batchnlp.graph.nodes import (
    Apply,
    Constant,
    Gather,
    MatrixFunction,
    Node,
    Product,
    Scatter,
    Take,
    ordered,
)
from batchnlp.graph.recurrence import Scan, slot

_ZERO = build.filled(0, 1)


def operation_count(node: Node) -> int:
    """About how many scalar operations `node` takes."""
    if isinstance(node, Scan):
        return node.rows * len(ordered(node.step.results))
    if isinstance(node, Product):
        return 2 * node.args[0].size * node.dims[2]
    if isinstance(node, MatrixFunction):
        return 2 * node.pattern.shape[-1] * (node.pattern.size + node.size)
    if isinstance(node, Take):
        return 2 * node.size * node.table.size
    if isinstance(node, Scatter):
        return sum(part.size for part in node.args) * (not node.is_disjoint)
    return node.size * isinstance(node, Apply)


class Scalars:
    """The elements of the nodes under `roots`.

    Args:
        given: The elements of the inputs that change from step to step.
        invariant: Gives the slot for one element of a node that does not.
    """

    def __init__(
        self, roots: Sequence[Node], given: dict[Node, list[Node]], invariant: Callable[[Node], Node]
    ) -> None:
        self._known, self._invariant = dict(given), functools.cache(invariant)
        self._names = frozenset().union(*(node.reads for node in given))
        self._add(roots)

    def of(self, node: Node) -> list[Node]:
        if node not in self._known:
            elements = (build.gather(node, position) for position in np.arange(node.size)[:, None])
            self._known[node] = [
                build.filled(each.values[0], 1) if isinstance(each, Constant) else self._invariant(each)
                for each in elements
            ]
        return self._known[node]

    def _add(self, roots: Sequence[Node]) -> None:
        def is_new(node: Node) -> bool:
            return node not in self._known and not self._names.isdisjoint(node.reads)

        for node in filter(is_new, ordered(roots, is_new)):
            self._known[node] = self._elements(node)

    def _elements(self, node: Node) -> list[Node]:
        if isinstance(node, Product | MatrixFunction):
            simpler = as_sum(node, node.args) if isinstance(node, Product) else eliminated(node, node.args)
            self._add([simpler])
            return self.of(simpler)
        args = [self.of(arg) for arg in node.args]
        if isinstance(node, Gather):
            return [args[0][i] for i in node.index.array.tolist()]
        if isinstance(node, Scatter):
            return _scattered(node, args)
        if isinstance(node, Take):  # a step has slots, but no arrays to index
            return [chosen(args[0], position) for position in args[1]]
        if isinstance(node, Scan):
            return _unrolled(node, args)
        return [build.rebuild(node, operands) for operands in zip(*args, strict=True)]


def _scattered(node: Scatter, parts: list[list[Node]]) -> list[Node]:
    arrived: list[list[Node]] = [[] for _ in range(node.size + 1)]  # the spare place takes what is dropped
    for elements, target in zip(parts, node.targets, strict=True):
        for element, place in zip(elements, target.array.tolist(), strict=True):
            arrived[place].append(element)
    fold = functools.partial(build.apply, node.fold)
    totals = [functools.reduce(fold, elements or [_ZERO]) for elements in arrived[:-1]]
    return totals if node.fold == "add" else [build.apply("detach", total) for total in totals]


def _unrolled(node: Scan, operands: list[list[Node]]) -> list[Node]:
    """A scan within the step, written out."""
    elements: list[Node] = [_ZERO] * node.size
    for row, places in enumerate(node.state_places().T.tolist()):
        given = [*(elements[place] for place in places), *(operand[row] for operand in operands)]
        slots = {slot(i): value for i, value in enumerate(given)}
        elements[row : -1 : node.rows] = on_rows(node.step.results, slots, 1)
    return elements
