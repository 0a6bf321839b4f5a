"""Batching: merge the many small nodes of a model written in Python loops into a few long ones.

Small nodes at the same height that apply the same operator become one node. Where the loop repeated one
formula, fusion then recovers it as one term; where it did not, the model is still only a few arrays.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from batchnlp.graph import build
from batchnlp.graph.constructors.matrix_functions import joined
from batchnlp.graph.nodes import (
    Apply,
    Constant,
    Data,
    Gather,
    Input,
    Integers,
    MatrixFunction,
    Node,
    Scatter,
    Take,
    number_of,
    operands,
    ordered,
)

_SMALL = 16
_FEWEST_SMALL_NODES = 600
_LONG_CHAIN = 16
_COMMON_SHAPE = 32
_FEW_SOURCES = 4


class _Place(NamedTuple):
    """An old node is `source[elements]`, where `source` is a node of the new graph."""

    source: Node
    elements: Integers


class _Levels:
    """The merged nodes of each height, stored as one array. An operand with many sources then has few."""

    def __init__(self) -> None:
        self._members: dict[int, list[Node]] = defaultdict(list)
        self._where: dict[Node, tuple[int, int]] = {}  # a height, and the first element there
        self._array = functools.cache(lambda h: build.apply("stored", build.concatenate(self._members[h])))

    def add(self, node: Node, height: int) -> None:
        if isinstance(node, Apply) and node not in self._where:
            self._where[node] = height, sum(member.size for member in self._members[height])
            self._members[height].append(node)

    def within(self, place: _Place) -> _Place:
        if place.source not in self._where:
            return place
        height, start = self._where[place.source]
        return _Place(self._array(height), start + place.elements)


def batch(root: Node) -> Node:
    """An equal node with few small nodes under it; `root` itself if it has few already."""
    order = ordered([root])
    eliminations = sum(node.pattern[0].size for node in order if isinstance(node, MatrixFunction))
    if sum(map(_is_small, order)) + eliminations < _FEWEST_SMALL_NODES:
        return root
    root = _flatten_chains(root, order)
    places: dict[Node, _Place] = {}
    levels = _Levels()
    for height, group in _groups(ordered([root])):
        first = group[0]
        if isinstance(first, Gather):
            for node in group:
                (source, index), picked = places[node.args[0]], node.fields[0].array
                places[node] = _Place(source, picked if isinstance(source, Input) else index[picked])
            continue
        starts = np.cumsum([0, *(node.size for node in group)])
        merged = _merged(group, starts, places, levels)
        if _is_small(first):
            levels.add(merged, height)
        for node, start in zip(group, starts.tolist(), strict=False):
            places[node] = _Place(merged, np.arange(start, start + node.size))
    return build.gather(*places[root])


def _is_small(node: Node) -> bool:
    return isinstance(node, Apply | Take | Scatter) and node.size <= _SMALL


def _flatten_chains(root: Node, order: list[Node]) -> Node:
    """Python's `sum` and `+=` make a chain as tall as it is long; turn it into one scatter."""
    uses = Counter(arg for node in order for arg in node.args)
    inner = {
        arg
        for node in order
        for arg in operands(node, "add", "sub")
        if uses[arg] == 1 and _is_small(arg) and operands(arg, "add", "sub")
    }
    new: dict[Node, Node] = {}
    for node in order:
        new[node] = build.rebuild(node, [new[arg] for arg in node.args])
        if node not in inner and _is_small(node) and operands(node, "add", "sub"):
            summands, stack = [], [(node, False)]
            while stack:
                term, is_negative = stack.pop()
                if term is node or term in inner:
                    stack += [
                        (term.args[1], is_negative != bool(operands(term, "sub"))),
                        (term.args[0], is_negative),
                    ]
                else:
                    summands.append(build.apply("neg", new[term]) if is_negative else new[term])
            if len(summands) >= _LONG_CHAIN:
                joined = build.concatenate(summands)  # `scatter` would chain the summands again
                target = Data(np.arange(joined.size) % node.size)
                new[node] = Scatter(node.size, (joined,), "add", (target,))
    return new[root]


def _groups(order: list[Node]) -> list[tuple[int, list[Node]]]:
    """Nodes to merge, by their height, so that each group comes after those that it reads.

    A node's *shape* is its formula without the data. A common shape keeps a group to itself, so that fusion
    can recover the formula; rare ones merge with all that have their height and operation.
    """
    numbers: dict[Hashable, int] = {}
    shape: dict[Node, int] = {}
    height: dict[Node, int] = {}
    for node in order:
        height[node] = 1 + max((height[arg] for arg in node.args), default=0)
        below = tuple(shape[arg] for arg in node.args) if isinstance(node, Apply | Gather) else ()
        shape[node] = numbers.setdefault((signature(node), below), len(numbers))
    popularity = Counter(shape.values())
    groups: dict[tuple[Any, ...], list[Node]] = defaultdict(list)
    for node in order:
        common = shape[node] if popularity[shape[node]] >= _COMMON_SHAPE else None
        is_merged = _is_small(node) or isinstance(node, Gather | MatrixFunction)
        groups[(height[node], signature(node), common) if is_merged else (height[node], node)].append(node)
    return [(key[0], groups[key]) for key in sorted(groups, key=lambda key: key[0])]


def signature(node: Node) -> Any:
    """What nodes must have in common to be merged."""
    if isinstance(node, Take):
        return Take, node.table
    if isinstance(node, MatrixFunction):
        return node.op, node.pattern.shape[1:], node.size // len(node.pattern)
    if power := operands(node, "pow", "root"):
        return node.fields[0], number_of(power[1])  # a fixed exponent must stay one
    return node.fields[0] if isinstance(node, Apply | Input) else (type(node), getattr(node, "fold", None))


def _merged(group: list[Any], starts: Integers, places: dict[Node, _Place], levels: _Levels) -> Node:
    """The concatenation of the group's nodes as one node, in which node i begins at `starts[i]`."""
    first, size = group[0], int(starts[-1])
    if isinstance(first, Scatter):
        moves = [
            (places[part], np.where(target >= 0, target + start, target))
            for node, start in zip(group, starts, strict=False)
            for part, target in node.parts
        ]
        return _collected(size, moves, first.fold)
    if len(group) == 1:
        return build.rebuild(first, [build.gather(*places[arg]) for arg in first.args])
    columns = list(zip(*(node.args for node in group), strict=True))
    if isinstance(first, Take):
        return build.take(build.gather(*places[first.table]), _operand(columns[1], places, levels))
    args = [_operand(column, places, levels) for column in columns]
    return joined(group, args) if isinstance(first, MatrixFunction) else build.apply(first.op, *args)


def _operand(column: tuple[Node, ...], places: dict[Node, _Place], levels: _Levels) -> Node:
    """The concatenation of one argument of each node. A number that all share stays a single number."""
    ends = np.cumsum([node.size for node in column])
    size = int(ends[-1])
    if (
        isinstance(column[0], Constant)
        and len({node.fields for node in column}) == 1
        and column[0].number is not None
    ):
        return build.filled(column[0].number, size)
    found = [places[node] for node in column]
    if len({source for source, _ in found if isinstance(source, Apply)}) > _FEW_SOURCES:
        found = [*map(levels.within, found)]
    return _collected(size, list(zip(found, np.split(np.arange(size), ends[:-1]), strict=True)), "add")


def _collected(size: int, moves: list[tuple[_Place, Integers]], fold: str) -> Node:
    """A scatter with one part for each source, and one for all constants."""
    by_source: dict[Node | None, list[tuple[np.ndarray, Integers]]] = defaultdict(list)
    for (source, index), target in moves:
        if isinstance(source, Constant):
            by_source[None].append((source.values[index], target))
        else:
            by_source[source].append((index, target))
    parts = []
    for origin, pairs in by_source.items():
        picked, target = (np.concatenate(side) for side in zip(*pairs, strict=True))
        parts.append((build.constant(picked) if origin is None else build.gather(origin, picked), target))
    return build.scatter(size, parts, fold)
