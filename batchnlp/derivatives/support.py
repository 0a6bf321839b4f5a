"""Which elements of a node are zero whatever the inputs, because a constant makes them so."""

from batchnlp.graph.entries import Mask
from batchnlp.graph.kinds.table import KINDS
from batchnlp.graph.nodes import Node, ordered


class Support:
    """Remembers its answers, as the partial derivatives of one model share most of their nodes."""

    def __init__(self) -> None:
        self._known: dict[Node, Mask] = {}

    def of(self, root: Node) -> Mask:
        for node in ordered([root], lambda node: node not in self._known and _keeps_zeros(node)):
            if node not in self._known:
                self._known[node] = self._derive(node) if _keeps_zeros(node) else None
        return self._known[root]

    def _derive(self, node: Node) -> Mask:
        mask = KINDS[type(node)].support(node, [self._known[arg] for arg in node.args])
        return None if mask is None or mask.all() else mask


def _keeps_zeros(node: Node) -> bool:
    return KINDS[type(node)].keeps_zeros(node)
