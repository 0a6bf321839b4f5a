"""A model's graphs as expressions of a traced method."""

from batchnlp.graph import build
from batchnlp.graph.nodes import Input, Node, number_of, operands, ordered
from batchnlp.modelling.expression import Expr


def vector(node: Node) -> Expr:
    return Expr(node, (node.size,), None)


def with_inputs(nodes: list[Node], **inputs: Expr) -> list[Expr]:
    """The nodes' values where the inputs of these names are these expressions."""
    replacements: dict[Node, Node] = {Input(0, (), name): value.node for name, value in inputs.items()}
    return [vector(node) for node in build.substitute(nodes, replacements)]


def without_terms_of(nodes: list[Node], name: str, size: int) -> list[Node]:
    """The nodes, which are linear in the input `name`, where that is zero.

    Substituting would keep 0·a, as a may be NaN, and so compute the constraints' Hessian for y = 0.
    """
    new: dict[Node, Node] = {Input(0, (), name): build.filled(0, size)}
    for node in ordered(nodes, lambda node: name in node.reads):
        if name in node.reads and node not in new:
            factors = operands(node, "mul") or operands(node, "div")[:1]
            is_zero = any(factor in new and number_of(new[factor]) == 0 for factor in factors)
            args = [new.get(arg, arg) for arg in node.args]
            new[node] = build.filled(0, node.size) if is_zero else build.rebuild(node, args)
    return [new.get(node, node) for node in nodes]
