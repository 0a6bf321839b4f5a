"""A model's graphs as expressions of a traced method."""

from batchnlp.graph import build
from batchnlp.graph.nodes import Input, Node
from batchnlp.modelling.expression import Expr


def vector(node: Node) -> Expr:
    return Expr(node, (node.size,), None)


def with_inputs(nodes: list[Node], **inputs: Expr) -> list[Expr]:
    """The nodes' values where the inputs of these names are these expressions."""
    replacements: dict[Node, Node] = {Input(0, (), name): value.node for name, value in inputs.items()}
    return [vector(node) for node in build.substitute(nodes, replacements)]
