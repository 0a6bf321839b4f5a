"""Elementwise expressions, each differentiated as a whole by the nodes at which it ends."""

from collections import Counter

from batchnlp.derivatives.support import Support
from batchnlp.graph import build
from batchnlp.graph.entries import Leaf
from batchnlp.graph.nodes import Apply, Node, ordered
from batchnlp.graph.slopes import Slope, local_slopes

_DEEP = 500  # in `Node.cost`
_MOST_WALKS = 4


class Leaves:
    """The leaves of the expressions among `nodes`, each found by one walk of reverse mode.

    Expressions overlap: step t of a simulation contains all the steps before it, so that walking each to its
    end would take quadratic time. A deep node therefore becomes a leaf once `_MOST_WALKS` have passed through
    it. An answer thus depends on the earlier questions: ask from the root down. It stays as first given.
    """

    def __init__(self, nodes: list[Node], wrt: str) -> None:
        self._wrt, self._support = wrt, Support()
        self._known: dict[Apply, list[Leaf]] = {}
        # A node that another kind reads heads a walk of its own, so others can stop there from the start.
        self._walks = Counter(
            {arg: _MOST_WALKS for node in nodes if not isinstance(node, Apply) for arg in node.args}
        )

    def of(self, top: Apply) -> list[Leaf]:
        if top not in self._known:
            partials = self._differentiate(top).items()
            self._known[top] = [Leaf(node, slope, self._support.of(slope.value)) for node, slope in partials]
        return self._known[top]

    def _differentiate(self, top: Apply) -> dict[Node, Slope]:
        """The partial derivative of `top` by each of its leaves."""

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
