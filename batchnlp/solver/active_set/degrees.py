"""The degree of each element of a graph as a polynomial in one input.

Derivatives would not tell: those of `floor(x)`, and of a jump between two lines, are constant too.
"""

import numpy as np

from batchnlp.graph.nodes import Apply, Gather, Input, Node, Product, Scatter, number_of, ordered


def degrees(root: Node, name: str) -> np.ndarray:
    """Upper bounds, which are infinite where the element may be no polynomial."""
    found: dict[Node, np.ndarray] = {}
    for node in ordered([root], lambda node: name in node.reads):
        found[node] = (
            _degrees(node, [found[arg] for arg in node.args]) if name in node.reads else np.zeros(node.size)
        )
    return found[root]


def _degrees(node: Node, args: list[np.ndarray]) -> np.ndarray:
    if isinstance(node, Input):
        return np.ones(0)
    if isinstance(node, Gather):
        return np.ones(node.size) if isinstance(node.source, Input) else args[0][node.index.array]
    if isinstance(node, Apply):
        return _of_operator(node, args)
    if isinstance(node, Scatter):
        highest = np.zeros(node.size + 1)  # the last place takes what is dropped
        for degree, target in zip(args, node.targets, strict=True):
            np.maximum.at(highest, target.array, degree)
        return highest[:-1] if node.fold == "add" else _unless_constant(highest[:-1])
    return np.full(node.size, args[0].max() + args[1].max() if isinstance(node, Product) else np.inf)


def _of_operator(node: Apply, args: list[np.ndarray]) -> np.ndarray:
    match node.op:
        case "add" | "sub" | "neg" | "stored":
            return np.max(args, axis=0)
        case "mul":
            return args[0] + args[1]
        case "div":
            return args[0] + _unless_constant(args[1])
        case "where":
            return _unless_constant(args[0]) + np.maximum(args[1], args[2])
        case "pow" if number_of(node.args[1]) == 2:
            return 2 * args[0]
    return _unless_constant(np.max(args, axis=0))


def _unless_constant(degree: np.ndarray) -> np.ndarray:
    return np.where(degree > 0, np.inf, 0)
