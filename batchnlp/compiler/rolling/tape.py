"""The small nodes of a graph as numbered scalar values, in the order in which they were built."""

import functools
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from batchnlp.compiler.batching import signature
from batchnlp.graph import build
from batchnlp.graph.nodes import Apply, Data, Gather, Node, Scatter

_LARGEST_TAPED = 256


def is_taped(node: Node) -> bool:
    """Whether the tape holds the operations of `node`. Of others it has just the elements that are read."""
    if isinstance(node, Scatter):
        return node.fold == "add" and max(node.size, *map(len, node.targets)) <= _LARGEST_TAPED
    return isinstance(node, Apply) and node.size <= _LARGEST_TAPED


class Value(NamedTuple):
    """`op` of earlier values or, without an `op`, something that the tape does not look into.

    Attributes:
        signature: What two operations must have in common to be one formula.
        node: The node that it was written for.
        element: Which element of that it is; None for a partial sum.
        height: The longest chain of operations that leads to it.
    """

    op: str | Data | None
    signature: Hashable
    args: tuple[int, ...]
    node: Node
    element: int | None
    height: int


class Tape:
    """The `values`, each after those that it reads.

    Attributes:
        operations: The numbers of the values that have an `op`.
        elements: The values of each small node.
        users: For each value, the operations that read it, in order.
        results: The values that anything else reads.
    """

    def __init__(self, nodes: list[Node], roots: list[Node]) -> None:
        self.values: list[Value] = []
        self.operations: list[int] = []
        self.users: list[list[int]] = []
        self.elements: dict[Node, list[int]] = {}
        self._opaque = functools.cache(lambda node, element: self._add(None, (), node, element))
        for node in sorted(filter(is_taped, nodes), key=lambda node: node.serial):
            args = [self._read(arg) for arg in node.args]
            if isinstance(node, Apply):
                columns = enumerate(zip(*args, strict=True))
                self.elements[node] = [self._add(node.op, each, node, i) for i, each in columns]
            elif isinstance(node, Scatter):
                self.elements[node] = self._sums(node, args)
        others = (
            arg for node in nodes if not (is_taped(node) or isinstance(node, Gather)) for arg in node.args
        )
        small = (
            node for node in [*roots, *others] if is_taped(node.source if isinstance(node, Gather) else node)
        )
        self.results = {number for node in small for number in self._read(node)}

    def node(self, number: int) -> Node:
        """A value as a node of size 1."""
        _, _, args, node, element, _ = self.values[number]
        if element is None:
            return build.apply("add", *map(self.node, args))
        return build.gather(node, np.array([element]))

    def _read(self, node: Node) -> list[int]:
        if node not in self.elements:
            is_view = isinstance(node, Gather)
            source = node.args[0] if is_view else node
            index = node.fields[0].array.tolist() if is_view else range(node.size)
            known = self.elements.get(source) if is_taped(source) else None
            self.elements[node] = [known[i] if known else self._opaque(source, i) for i in index]
        return self.elements[node]

    def _add(self, op: str | Data | None, args: tuple[int, ...], node: Node, element: int | None) -> int:
        number, values = len(self.values), self.values
        own = signature(node) if args and isinstance(node, Apply) else op
        values.append(
            Value(op, own, args, node, element, 1 + max([values[a].height for a in args], default=-1))
        )
        self.users.append([])
        for arg in args:
            self.users[arg].append(number)
        if args:
            self.operations.append(number)
        return number

    def _sums(self, node: Scatter, parts: list[list[int]]) -> list[int]:
        arrived: list[list[int]] = [[] for _ in range(node.size + 1)]  # the spare place takes what is dropped
        for numbers, target in zip(parts, node.targets, strict=True):
            for number, place in zip(numbers, target.array.tolist(), strict=True):
                arrived[place].append(number)
        totals = []
        for place, terms in enumerate(arrived[:-1]):
            total, *others = terms or [self._opaque(build.filled(0, 1), 0)]
            for count, term in enumerate(others, 1):
                total = self._add("add", (total, term), node, place if count == len(others) else None)
            totals.append(total)
        return totals
