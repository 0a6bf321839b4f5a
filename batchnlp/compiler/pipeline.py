"""The compiler's passes, in order."""

from batchnlp.compiler.fusion import fuse
from batchnlp.compiler.schedule import schedule
from batchnlp.compiler.sums import plan_sums
from batchnlp.graph import build
from batchnlp.graph.nodes import Apply, Node, ordered
from batchnlp.kernels.program import Program


def compile_graph(outputs: list[Node]) -> Program:
    """The program that computes `outputs` in one pass, sharing what they have in common."""
    nodes = fuse(expand(outputs))  # primitive operators only, with gathers pushed to the inputs
    nodes = plan_sums(nodes)  # every scatter is a placement or a running sum
    return schedule(nodes)  # loops in stages, and scratch rows between them


def expand(roots: list[Node]) -> list[Node]:
    """Replace the composite operators of the table by primitive ones."""
    while True:
        new: dict[Node, Node] = {}
        for node in ordered(roots):
            args = [new[arg] for arg in node.args]
            simpler = build.expanded(node.op, args) if isinstance(node, Apply) else None
            new[node] = simpler or build.rebuild(node, args)
        if all(new[root] is root for root in roots):
            return roots
        roots = [new[root] for root in roots]
