"""Which elements of a node are zero whatever the inputs, because a constant makes them so."""

import numpy as np
from numpy.typing import NDArray

from batchnlp.graph.nodes import Apply, Constant, Gather, Node, operands, ordered

# True where an element may be nonzero; None if that is everywhere.
Mask = NDArray[np.bool_] | None

_KEEP_ZEROS = ("add", "sub", "mul", "div", "neg", "where")


class Support:
    """Remembers its answers, as the partial derivatives of one model share most of their nodes."""

    def __init__(self) -> None:
        self._known: dict[Node, Mask] = {}

    def of(self, root: Node) -> Mask:
        for node in ordered([root], self._needs_arguments):
            if node not in self._known:
                mask = self._derive(node)
                self._known[node] = None if mask is None or mask.all() else mask
        return self._known[root]

    def _needs_arguments(self, node: Node) -> bool:
        return node not in self._known and (isinstance(node, Gather) or bool(operands(node, *_KEEP_ZEROS)))

    def _derive(self, node: Node) -> Mask:
        if isinstance(node, Constant):
            return None if node.number else node.values != 0
        masks = [self._known.get(arg) for arg in node.args]
        if all(mask is None for mask in masks):
            return None
        if isinstance(node, Gather):
            return None if masks[0] is None else masks[0][node.index.array]
        if not isinstance(node, Apply) or node.op not in _KEEP_ZEROS:
            return None
        a, *rest = (np.ones(node.size, bool) if mask is None else mask for mask in masks)
        match node.op:
            case "add" | "sub":
                return a | rest[0]
            case "mul":
                return a & rest[0]
            case "where":
                return (a & rest[0]) | (rest[1] & (~a if isinstance(node.args[0], Constant) else True))
        return a
