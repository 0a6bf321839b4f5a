"""Sums without atomics: rewrite every scatter into placements and running sums, in a fixed order.

A *placement* is a disjoint scatter that covers its array, so each value is stored straight to its place.
A *running sum* has one part whose equal targets are adjacent, so a loop adds as it goes.
Values that still meet are stored and summed in a further stage. In an *ordered* program, where one thread
takes a column through all rows, they are simply added into their place: a scatter that folds by `INTO`.
"""

import numpy as np

from batchnlp.graph import build
from batchnlp.graph.grouping import Groups, ranks, run_ends
from batchnlp.graph.nodes import DROPPED, Constant, Data, Gather, Integers, Node, Scatter, arrivals, ordered
from batchnlp.kernels.ir.program import INTO

# A long sum is cut into runs, which are summed in turn: that bounds rounding and gives a GPU its threads.
_BUSY_PLACE = 12
_LONGEST_IN_MEMORY = 256
_LONGEST_WHOLE = 96
_SHORTEST_CUT, _LONGEST_CUT = 32, 96


def order_sums(roots: list[Node], is_ordered: bool) -> list[Node]:
    new: dict[Node, Node] = {}
    for node in ordered(roots):
        args = tuple(new[arg] for arg in node.args)
        if isinstance(node, Scatter):
            parts = [(arg, target.array) for arg, target in zip(args, node.targets, strict=True)]
            new[node] = _without_atomics(node.size, parts, node.fold, is_ordered)
        else:
            new[node] = type(node)(node.size, args, *node.fields)
    return [new[root] for root in roots]


def _without_atomics(size: int, parts: list[build.Part], fold: str, is_ordered: bool) -> Node:
    """A placement of three groups: the places that get one value, none, and several, which are summed."""
    shortened = [_summed_runs(part, target, fold) for part, target in parts]
    counts, all_counts = _counts(size, shortened), _counts(size, parts)
    adds_in_memory = (
        is_ordered and fold == "add" and counts.max() > 1 and all_counts.max() <= _LONGEST_IN_MEMORY
    )
    parts, counts = (parts, all_counts) if adds_in_memory else (shortened, counts)
    placed = [(part, np.where(counts[target] == 1, target, DROPPED)) for part, target in parts]
    if len(empty := np.flatnonzero(counts[:-1] == 0)):
        placed.append((build.filled(0, len(empty)), empty))
    if len(shared := np.flatnonzero(counts > 1)):
        total = (
            _sum_in_memory(parts, shared, size)
            if adds_in_memory
            else _summed_leftovers(parts, counts > 1, fold)
        )
        placed.append((total, shared))
    return _placement(size, placed)


def _counts(size: int, parts: list[build.Part]) -> Integers:
    """How many values each place gets, and a last zero for `DROPPED` to index."""
    return np.append(arrivals(np.concatenate([target for _, target in parts]), size), 0)


def _sum_in_memory(parts: list[build.Part], shared: Integers, size: int) -> Node:
    """The sums of the `shared` places. The first part holds the constants, and starts every sum."""
    position = np.full(size + 1, DROPPED)
    position[shared] = np.arange(len(shared))
    parts = [(part, position[target]) for part, target in parts if (position[target] >= 0).any()]
    known = [pair for pair in parts if isinstance(pair[0], Constant)]
    start = build.scatter(len(shared), known), np.arange(len(shared))
    parts = [start, *(pair for pair in parts if not isinstance(pair[0], Constant))]
    total = Scatter(len(shared), tuple(part for part, _ in parts), INTO, tuple(Data(to) for _, to in parts))
    if total.counts().mean() < _BUSY_PLACE:
        return total
    return Gather(total.size, (total,), Data(np.arange(total.size)))  # summed in the scratch, and copied once


def _summed_runs(part: Node, target: Integers, fold: str) -> build.Part:
    """Sum neighbours that have the same target in the loop that computes them, if there are many."""
    ends = run_ends(target)
    if (target[ends] >= 0).sum() > 0.5 * (target >= 0).sum():
        return part, target
    return _running_sum(part, target, fold)


def _running_sum(part: Node, target: Integers, fold: str) -> build.Part:
    """The sum of each run of equal targets, and its target. A long run of n is cut into about √n."""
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
    """The scatter of parts that fill each place once, with all constants joined into one part."""
    parts = [(part, target) for part, target in parts if (target >= 0).any()]
    known = [(part.values[to >= 0], to[to >= 0]) for part, to in parts if isinstance(part, Constant)]
    if known:
        values, target = (np.concatenate(column) for column in zip(*known, strict=True))
        order = np.argsort(target)
        parts = [part for part in parts if not isinstance(part[0], Constant)]
        is_uniform = len(values) and (values.view(np.int64) == values[:1].view(np.int64)).all()
        numbers = build.filled(values[0], len(values)) if is_uniform else build.constant(values[order])
        parts.append((numbers, target[order]))
    targets = tuple(Data(target) for _, target in parts)
    if len(parts) == 1 and targets[0].is_range(size):
        return parts[0][0]
    return Scatter(size, tuple(part for part, _ in parts), "add", targets)
