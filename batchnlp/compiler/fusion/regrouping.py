"""Move scatters towards the outputs, by two identities.

- f(concatenate(a, b)) = concatenate(f(a), f(b)), for an elementwise f or a gather. Then f(a) is one loop.
- scatter(a) ± scatter(b) = scatter(a, ±b). Then neither sum is stored.
"""

from collections import Counter
from typing import NamedTuple, TypeGuard

import numpy as np

from batchnlp.compiler.fusion.unrolling import MOST_SLOTS
from batchnlp.graph import build
from batchnlp.graph.nodes import DROPPED, Apply, Gather, Integers, Node, Scatter, operands, ordered

_MOST_PIECES = 16


class _Origins(NamedTuple):
    """Place p of a concatenation holds element `element[p]` of part `part[p]`, unless that is dropped."""

    part: Integers
    element: Integers


def regroup(roots: list[Node]) -> list[Node]:
    """The roots with both identities applied, from the inputs up."""
    new: dict[Node, Node] = {}
    order = ordered(roots)
    uses = Counter([*roots, *(arg for node in order for arg in node.args)])
    for node in order:
        args = [new[arg] for arg in node.args]
        regrouped = None
        if isinstance(node, Apply) and node.op in ("add", "sub"):
            left, right = args
            if _is_sum(left) and _is_sum(right) and all(uses[arg] == 1 for arg in node.args):
                regrouped = _joint_sum(node.op, left, right)
        may_split = isinstance(node, Apply | Gather) and not operands(node, "stored")
        if regrouped is None and may_split and any(map(_is_concatenation, args)):
            regrouped = _piece_by_piece(node, args)
        new[node] = regrouped or build.rebuild(node, args)
    return [new[root] for root in roots]


def _is_concatenation(node: Node) -> TypeGuard[Scatter]:
    """Whether `node` joins a few expressions that are worth keeping in loops of their own."""
    return (
        isinstance(node, Scatter)
        and 1 < len(node.args) <= _MOST_PIECES
        and sum(isinstance(arg, Apply) for arg in node.args) > 1
        and node.is_disjoint
    )


def _is_sum(node: Node) -> TypeGuard[Scatter]:
    return (
        isinstance(node, Scatter)
        and node.fold == "add"
        and len(node.args) < MOST_SLOTS
        and not _is_concatenation(node)
    )


def _joint_sum(op: str, left: Scatter, right: Scatter) -> Node:
    signed = [(build.apply("neg", part) if op == "sub" else part, target) for part, target in right.parts]
    return build.scatter(left.size, left.parts + signed)


def _piece_by_piece(node: Node, args: list[Node]) -> Node | None:
    """`node` on `args` as a concatenation, unless that would have too many pieces.

    A piece is the elements of `node` that read the same part of each concatenated argument.
    """
    index = node.index.array if isinstance(node, Gather) else np.arange(node.size)
    origins = {arg: _origins(arg) for arg in args if _is_concatenation(arg)}
    piece_of = np.zeros(node.size, np.int64)  # a number with one digit, the part, for each such argument
    for origin in origins.values():
        piece_of = piece_of * (_MOST_PIECES + 1) + origin.part[index] + 1
    pieces = np.flatnonzero(np.bincount(piece_of))
    if len(pieces) > _MOST_PIECES:
        return None

    def read(arg: Node, places: Integers) -> Node:
        """`arg[places]`, straight from the one part that holds them all."""
        if arg not in origins:
            return build.gather(arg, places)
        part = origins[arg].part[places[0]]
        if part == DROPPED:
            return build.filled(0, len(places))
        return build.gather(arg.args[part], origins[arg].element[places])

    parts = []
    for piece in pieces:
        places = np.flatnonzero(piece_of == piece)
        given = [read(arg, index[places]) for arg in args]
        parts.append((build.apply(node.op, *given) if isinstance(node, Apply) else given[0], places))
    return build.scatter(node.size, parts)


def _origins(node: Scatter) -> _Origins:
    part, element = np.full((2, node.size + 1), DROPPED)  # the spare place takes the dropped elements
    for number, (_, target) in enumerate(node.parts):
        part[target], element[target] = number, np.arange(len(target))
    return _Origins(part[:-1], element[:-1])
