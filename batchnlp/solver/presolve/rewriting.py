"""Picking rows of a graph and replacing its variables, so that blocks stay the loops that they were."""

from collections.abc import Callable

import numpy as np

from batchnlp.graph import build
from batchnlp.graph.grouping import Groups
from batchnlp.graph.nodes import DROPPED, Constant, Gather, Input, Integers, Node, Scatter, ordered
from batchnlp.loops.inputs import with_inputs
from batchnlp.modelling.expression import Expr


def compact(node: Node) -> Node:
    """A constant whose elements are all equal as one number, which the constructors can simplify by."""
    if isinstance(node, Constant) and node.size and (node.values == node.values[0]).all():
        return build.filled(node.values[0], node.size)
    return node


def places_of(chosen: Integers, size: int) -> Integers:
    """For each of `size` numbers its place in `chosen`, or `DROPPED`."""
    places = np.full(size, DROPPED)
    places[chosen] = np.arange(len(chosen))
    return places


def select_rows(node: Node, rows: Integers) -> Node:
    """`node[rows]` for distinct rows, without the blocks that none of them needs."""
    if not isinstance(node, Scatter):
        return build.gather(node, rows)
    places = places_of(rows, node.size)
    parts = [(part, build.follow(target, places)) for part, target in node.parts]
    return build.scatter(len(rows), parts, node.fold)


def pick(node: Node, index: Integers) -> Node:
    """`node[index]`, straight from the blocks if `node` joins some."""
    if not (isinstance(node, Scatter) and node.fold == "add" and node.is_disjoint):
        return build.gather(node, index)
    readers, parts = Groups(index, node.size), []
    for part, target in node.parts:
        elements, places = readers.join(target)
        order = np.argsort(places)
        parts.append((build.gather(part, elements[order]), places[order]))
    return build.scatter(len(index), parts)


def replace_variables(roots: list[Node], values: Callable[[Integers], Node]) -> list[Node]:
    """The roots with `values(index)` in place of each x[index]."""
    source = Input(0, (), "x")
    reads = [node for node in ordered(roots) if isinstance(node, Gather) and node.source is source]
    return build.substitute(roots, {node: values(node.index.array) for node in reads})


def at(node: Node, **inputs: Expr) -> Expr:
    """The node's value for these inputs."""
    return with_inputs([node], **inputs)[0]
