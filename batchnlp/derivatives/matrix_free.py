"""Products with a Jacobian and its transpose, by forward and reverse mode. No matrix is formed."""

from collections import defaultdict

from batchnlp.graph import build, slopes
from batchnlp.graph.kinds.table import KINDS
from batchnlp.graph.nodes import (
    Input,
    Integers,
    Node,
    ordered,
)
from batchnlp.graph.slopes import Slope


def moving(roots: list[Node], wrt: str) -> list[Node]:
    """The nodes between the input `wrt` and `roots`, arguments first."""
    return [node for node in ordered(roots, lambda node: wrt in node.slopes) if wrt in node.slopes]


def forward(root: Node, wrt: str, direction: Node) -> Node:
    """The tangent J·direction of `root`, where J is its Jacobian by the input `wrt`."""
    source = Input(0, (), wrt)
    tangents: dict[Node, Slope] = {source: Slope(direction)}
    for node in moving([root], wrt):
        if node is not source and (terms := KINDS[type(node)].tangent(node, tangents, wrt)):
            tangents[node] = slopes.total(terms)
    return tangents[root].value if root in tangents else build.filled(0, root.size)


def reverse(weighted: list[tuple[Node, Node]], wrt: str, size: int) -> Node:
    """The adjoint Σ Jᵀ·weights of the `size` rows of the input `wrt`, over the pairs (root, weights)."""
    source = Input(0, (), wrt)
    # The contributions to each node's adjoint. Those that have a target become one scatter together.
    whole: dict[Node, list[Slope]] = defaultdict(list)
    scattered: dict[Node, list[tuple[Slope, Integers]]] = defaultdict(list)
    for root, weights in weighted:
        whole[root].append(Slope(weights))
    for node in reversed(moving([root for root, _ in weighted], wrt)):
        if node is source:
            continue
        if node in scattered:
            whole[node].append(slopes.scatter(node.size, scattered.pop(node)))
        if node not in whole:
            continue
        for arg, slope, target in KINDS[type(node)].adjoint(node, slopes.total(whole.pop(node)), wrt):
            if target is None:
                whole[arg].append(slope)
            else:
                scattered[arg].append((slope, target))
    return build.scatter(size, [(slope.value, target) for slope, target in scattered[source]])
