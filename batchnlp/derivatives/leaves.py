"""Elementwise expressions, each differentiated as a whole by the nodes at which it ends."""

from collections import Counter
from typing import NamedTuple

from batchnlp.derivatives.slopes import Slope, local_slopes
from batchnlp.derivatives.support import Mask, Support
from batchnlp.graph import build
from batchnlp.graph.nodes import Apply, Node, ordered

_DEEP = 500  # in `Node.cost`
_MOST_WALKS = 4


class Leaf(NamedTuple):
    """A node at which an expression ends, the derivative by it, and where that may be nonzero."""

    node: Node
    partial: Slope
    nonzero: Mask


class Leaves:
    """The leaves of the expressions among `nodes`. Ask from the root down; an answer stays as first given."""

    def __init__(self, nodes: list[Node], wrt: str) -> None:
        self._wrt, self._support = wrt, Support()
        self._known: dict[Apply, list[Leaf]] = {}
        # Every step of a simulation would otherwise be differentiated through all the steps before it.
        self._walks = Counter(
            {arg: _MOST_WALKS for node in nodes if not isinstance(node, Apply) for arg in node.args}
        )

    def of(self, top: Apply) -> list[Leaf]:
        if top not in self._known:
            partials = self._differentiate(top).items()
            self._known[top] = [Leaf(node, slope, self._support.of(slope.value)) for node, slope in partials]
        return self._known[top]

    def _differentiate(self, top: Apply) -> dict[Node, Slope]:
        """The expression also ends at a deep node that has had its share of walks."""

        def is_inner(node: Node) -> bool:
            is_cut = node is not top and node.cost > _DEEP and self._walks[node] >= _MOST_WALKS
            return isinstance(node, Apply) and self._wrt in node.slopes and not is_cut

        adjoints: dict[Node, Slope] = {top: Slope(build.filled(1, top.size))}
        for node in reversed(ordered([top], is_inner)):
            if isinstance(node, Apply) and is_inner(node) and node in adjoints:
                adjoint = adjoints.pop(node)
                self._walks[node] += 1
                for arg, partial in local_slopes(node, self._wrt):
                    term = partial.times(adjoint)
                    adjoints[arg] = adjoints[arg].plus(term) if arg in adjoints else term
        return adjoints
