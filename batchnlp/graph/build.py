"""How the layers above make graphs: node by node, or by rebuilding a graph on other arguments."""

from collections.abc import Mapping, Sequence

from batchnlp.graph.constructors.arrays import (
    MOST_ELEMENTS,
    check_size,
    constant,
    filled,
    gather,
    read,
    transpose,
)
from batchnlp.graph.constructors.elementwise import apply, only, split_only
from batchnlp.graph.constructors.lookups import take
from batchnlp.graph.constructors.products import product, sparse_product
from batchnlp.graph.constructors.scatters import concatenate, follow, scatter
from batchnlp.graph.kinds.table import KINDS
from batchnlp.graph.nodes import Node, Part, ordered

__all__ = [
    "MOST_ELEMENTS",
    "Part",
    "apply",
    "check_size",
    "concatenate",
    "constant",
    "filled",
    "follow",
    "gather",
    "only",
    "product",
    "read",
    "rebuild",
    "scatter",
    "sparse_product",
    "split_only",
    "substitute",
    "take",
    "transpose",
]


def rebuild(node: Node, args: Sequence[Node]) -> Node:
    """`node` on other arguments of the same sizes, simplified again."""
    return node if tuple(args) == node.args else KINDS[type(node)].rebuild(node, args)


def substitute(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """The roots with other nodes in place of some. An input's replacement is indexed as the input was."""
    new = dict(replacements)
    for node in ordered(roots, lambda node: node not in replacements):
        if node not in new:
            new[node] = rebuild(node, [new[arg] for arg in node.args])
    return [new[root] for root in roots]
