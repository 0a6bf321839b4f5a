"""Where a graph is polynomial. A kind of node that is not named here counts as not being so.

Derivatives would not tell: those of `floor(x)`, and of a jump between two lines, are constant too.
"""

from collections import defaultdict
from typing import Any

import numpy as np

from batchnlp.graph.nodes import Apply, Constant, Gather, Input, Node, Product, Scatter, ordered


def degrees(root: Node, inputs: set[str]) -> np.ndarray:
    """A bound on each element's degree in these inputs: 0 if it reads none, ∞ if it is no polynomial."""
    found: dict[Node, np.ndarray] = {}
    for node in ordered([root], lambda node: bool(node.reads & inputs)):
        if not node.reads & inputs:
            found[node] = np.zeros(node.size)
        elif isinstance(node, Gather) and isinstance(node.source, Input):
            found[node] = np.ones(node.size)
        elif not isinstance(node, Input):
            found[node] = _degree(node, [found[arg] for arg in node.args])
    return found[root]


def enters_polynomially(roots: list[Node], nvar: int) -> np.ndarray:
    """The variables that reach `roots` only through sums and products, where any value is harmless."""
    source = Input(0, (), "x")
    marks: dict[Node, list[Any]] = defaultdict(list)  # indices of the elements that another function reads
    for node in reversed(ordered(roots, lambda node: "x" in node.reads)):
        if "x" not in node.reads or node is source:
            continue
        mask = np.zeros(node.size + 1, bool)  # the spare place serves a scatter's dropped elements
        for index in marks.pop(node, ()):
            mask[:-1][index] = True
        if isinstance(node, Gather):
            marks[node.source].append(node.index.array[mask[:-1]])
        elif isinstance(node, Scatter) and node.fold == "add":
            for part, target in node.parts:
                marks[part].append(mask[target])
        elif isinstance(node, Apply):
            for position, arg in enumerate(node.args):
                marks[arg].append(mask[:-1] if position in _polynomial_operands(node) else ...)
        elif mask.any() or not isinstance(node, Product):
            for arg in node.args:
                marks[arg].append(...)
    is_polynomial = np.ones(nvar, bool)
    for index in marks[source]:
        is_polynomial[index] = False
    return is_polynomial


def _polynomial_operands(node: Apply) -> tuple[int, ...]:
    match node.op, node.args[-1]:
        case "add" | "sub" | "mul", _:
            return 0, 1
        case "neg" | "div" | "stored", _:
            return (0,)
        case "where", _:
            return 1, 2
        case "pow", Constant(values=power) if ((power >= 1) & (power == np.floor(power))).all():
            return (0,)
    return ()


def _degree(node: Node, args: list[np.ndarray]) -> np.ndarray:
    if isinstance(node, Gather):
        return args[0][node.index.array]
    if isinstance(node, Scatter):
        highest = np.zeros(node.size + 1)
        for degree, target in zip(args, node.targets, strict=True):
            np.maximum.at(highest, target.array, degree)
        return (highest if node.fold == "add" else np.where(highest > 0, np.inf, 0))[:-1]
    if isinstance(node, Product):
        return np.full(node.size, args[0].max() + args[1].max())
    if not isinstance(node, Apply):
        return np.full(node.size, np.inf)
    operands = _polynomial_operands(node)
    args = [arg if i in operands else np.where(arg > 0, np.inf, 0) for i, arg in enumerate(args)]
    match node.op, node.args:
        case "mul", _:
            return args[0] + args[1]
        case "pow", (_, Constant(values=power)) if operands:
            return args[0] * power
        case "where", (Constant(values=condition), _, _):
            return np.where(condition != 0, args[1], args[2])
    return np.max(args, axis=0)
