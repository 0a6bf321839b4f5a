"""Sums without atomics: rewrite every scatter into placements and running sums, in a fixed order.

A *placement* is a disjoint scatter that covers its array, so each value is stored straight to its place.
A *running sum* has one part whose equal targets are adjacent, so a loop adds as it goes.
"""

import numpy as np

from batchnlp.graph import build
from batchnlp.graph.grouping import Groups, ranks, run_ends
from batchnlp.graph.nodes import DROPPED, Constant, Data, Integers, Node, Scatter, arrivals, ordered

# A long sum is cut into runs, which are summed in turn: that bounds rounding and gives a GPU its threads.
_LONGEST_WHOLE = 96
_SHORTEST_CUT, _LONGEST_CUT = 32, 96


def plan_sums(roots: list[Node]) -> list[Node]:
    new: dict[Node, Node] = {}
    for node in ordered(roots):
        args = tuple(new[arg] for arg in node.args)
        if isinstance(node, Scatter):
            parts = [(arg, target.array) for arg, target in zip(args, node.targets, strict=True)]
            new[node] = _planned(node.size, parts, node.fold)
        else:
            new[node] = type(node)(node.size, args, *node.fields)
    return [new[root] for root in roots]


def _planned(size: int, parts: list[build.Part], fold: str) -> Node:
    parts = [_summed_runs(part, target, fold) for part, target in parts]
    counts = np.append(arrivals(np.concatenate([target for _, target in parts]), size), 0)
    placed = [(part, np.where(counts[target] == 1, target, DROPPED)) for part, target in parts]
    if len(empty := np.flatnonzero(counts[:-1] == 0)):
        placed.append((build.filled(0, len(empty)), empty))
    if len(shared := np.flatnonzero(counts > 1)):
        placed.append((_summed_leftovers(parts, counts > 1, fold), shared))
    return _placement(size, placed)


def _summed_runs(part: Node, target: Integers, fold: str) -> build.Part:
    """Sum neighbours that have the same target in the loop that computes them, if there are many."""
    ends = run_ends(target)
    if (target[ends] >= 0).sum() > 0.5 * (target >= 0).sum():
        return part, target
    return _running_sum(part, target, fold)


def _running_sum(part: Node, target: Integers, fold: str) -> build.Part:
    lengths = np.diff(run_ends(target), prepend=-1)
    cut = np.clip(np.ceil(np.sqrt(lengths)).astype(np.int64), _SHORTEST_CUT, _LONGEST_CUT)
    cut[lengths <= _LONGEST_WHOLE] = _LONGEST_WHOLE
    is_first = ranks(lengths) % np.repeat(cut, lengths) == 0
    return Scatter(int(is_first.sum()), (part,), fold, (Data(np.cumsum(is_first) - 1),)), target[is_first]


def _summed_leftovers(parts: list[build.Part], is_shared: np.ndarray, fold: str) -> Node:
    """Store the values that share a place with others, and sum them place by place."""
    stored, places, count = [], [], 0
    for part, target in parts:
        waits = is_shared[target]
        stored.append((part, np.where(waits, count + np.cumsum(waits) - 1, DROPPED)))
        places.append(target[waits])
        count += len(places[-1])
    place = np.concatenate(places)
    order = Groups(place, len(is_shared)).members
    total, place = _running_sum(build.gather(_placement(count, stored), order), place[order], fold)
    while len(run_ends(place)) < len(place):
        total, place = _running_sum(total, place, fold)
    return total


def _placement(size: int, parts: list[build.Part]) -> Node:
    parts = [(part, target) for part, target in parts if (target >= 0).any()]
    known = [(part.values[to >= 0], to[to >= 0]) for part, to in parts if isinstance(part, Constant)]
    if known:
        values, target = (np.concatenate(column) for column in zip(*known, strict=True))
        order = np.argsort(target)
        parts = [part for part in parts if not isinstance(part[0], Constant)]
        parts.append((build.constant(values[order]), target[order]))
    targets = tuple(Data(target) for _, target in parts)
    if len(parts) == 1 and targets[0].is_range(size):
        return parts[0][0]
    return Scatter(size, tuple(part for part, _ in parts), "add", targets)
