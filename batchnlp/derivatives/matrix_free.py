"""Products with a Jacobian and its transpose, by forward and reverse mode. No matrix is formed."""

from collections import defaultdict

from batchnlp.derivatives import slopes
from batchnlp.derivatives.slopes import Slope, local_slopes
from batchnlp.graph import build
from batchnlp.graph.nodes import (
    Apply,
    Gather,
    Input,
    Integers,
    Node,
    Product,
    Scatter,
    SparseProduct,
    ordered,
)


def moving(roots: list[Node], wrt: str) -> list[Node]:
    """The nodes between the input `wrt` and `roots`, arguments first."""
    return [node for node in ordered(roots, lambda node: wrt in node.slopes) if wrt in node.slopes]


def forward(root: Node, wrt: str, direction: Node) -> Node:
    """The change of `root` as the input `wrt` moves along `direction`."""
    tangents: dict[Node, Slope] = {}
    for node in moving([root], wrt):
        terms: list[Slope] = []
        if isinstance(node, Input):
            terms = [Slope(direction)]
        elif isinstance(node, Apply):
            terms = [
                partial.times(tangents[arg]) for arg, partial in local_slopes(node, wrt) if arg in tangents
            ]
        elif isinstance(node, Gather) and node.source in tangents:
            terms = [tangents[node.source].gather(node.index)]
        elif isinstance(node, Scatter):
            terms = [slopes.scatter(node.size, [(tangents[a], to) for a, to in node.parts if a in tangents])]
        elif isinstance(node, SparseProduct):
            (values, right), (m, _, n) = node.args, node.dims
            if right in tangents:
                terms = [slopes.sparse_product(values, node.rows, node.columns, tangents[right], m, n)]
        elif isinstance(node, Product):
            left, right = node.args
            terms = [
                slopes.product(tangents[factor], other, is_left, *node.dims)
                for factor, other, is_left in ((left, right, True), (right, left, False))
                if factor in tangents
            ]
        if terms:
            tangents[node] = slopes.total(terms)
    return tangents[root].value if root in tangents else build.filled(0, root.size)


def reverse(weighted: list[tuple[Node, Node]], wrt: str, size: int) -> Node:
    """The gradient of Σ weights·root, over the (root, weights) pairs, by the `size` rows of input `wrt`."""
    whole: dict[Node, list[Slope]] = defaultdict(list)
    scattered: dict[Node, list[tuple[Slope, Integers]]] = defaultdict(list)
    for root, weights in weighted:
        whole[root].append(Slope(weights))
    for node in reversed(moving([root for root, _ in weighted], wrt)):
        if isinstance(node, Input):
            continue
        if node in scattered:
            whole[node].append(slopes.scatter(node.size, scattered.pop(node)))
        if node not in whole:
            continue
        adjoint = slopes.total(whole.pop(node))
        if isinstance(node, Apply):
            for arg, partial in local_slopes(node, wrt):
                whole[arg].append(partial.times(adjoint))
        elif isinstance(node, Gather):
            scattered[node.source].append((adjoint, node.index.array))
        elif isinstance(node, Scatter):
            for part, target in node.parts:
                if wrt in part.slopes:
                    whole[part].append(_adjoint_of_part(adjoint, target))
        elif isinstance(node, SparseProduct):
            (values, right), (_, k, n) = node.args, node.dims
            whole[right].append(slopes.sparse_product(values, node.columns, node.rows, adjoint, k, n))
        elif isinstance(node, Product):
            (left, right), (m, k, n) = node.args, node.dims
            if wrt in left.slopes:
                whole[left].append(slopes.product(adjoint, build.transpose(right, k, n), True, m, n, k))
            if wrt in right.slopes:
                whole[right].append(slopes.product(adjoint, build.transpose(left, m, k), False, k, m, n))
    return build.scatter(size, [(slope.value, target) for slope, target in scattered[Input(0, (), wrt)]])


def _adjoint_of_part(adjoint: Slope, target: Integers) -> Slope:
    is_kept = target >= 0
    if is_kept.all():
        return adjoint.gather(target)
    kept = build.constant(is_kept)
    return Slope(kept, kept).times(adjoint.gather(target * is_kept))
