"""Sums, maxima and concatenations."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from batchnlp.graph.constructors.arrays import check_size, constant, filled, gather
from batchnlp.graph.constructors.elementwise import apply, split_only
from batchnlp.graph.nodes import DROPPED, Constant, Data, Gather, Integers, Node, Part, Scatter


def scatter(size: int, parts: Iterable[Part], fold: str = "add") -> Node:
    """See `Scatter`."""
    check_size(size)
    merged: dict[Data, Node] = {}
    known: list[tuple[Constant, Integers]] = []
    for part, target in _flattened(parts, fold):
        if isinstance(part, Constant) and fold == "add":
            known.append((part, target))
        elif (target >= 0).any():
            key = Data(target)
            merged[key] = apply(fold, merged[key], part) if key in merged else part
    if known:
        places = np.concatenate([target for _, target in known]) + 1
        sums = np.bincount(places, np.concatenate([part.values for part, _ in known]), size + 1)[1:]
        if not merged:
            return constant(sums) if sums.any() else filled(0, size)
        if len(nonzero := np.flatnonzero(sums)):
            key, part = Data(nonzero), constant(sums[nonzero])
            merged[key] = apply("add", merged[key], part) if key in merged else part
    if not merged:
        return filled(0, size)
    if fold == "maximum" and not any(part.reads for part in merged.values()):
        return _known_maximum(size, merged)
    if len(merged) == 1 and next(iter(merged)).is_range(size):
        return next(iter(merged.values()))
    return _single_gather(size, merged) or Scatter(size, tuple(merged.values()), fold, tuple(merged))


def _single_gather(size: int, parts: dict[Data, Any]) -> Node | None:
    """Slices of one source that fill each place once, such as blocks joined again, are one gather."""
    sources = {part.source if isinstance(part, Gather) else None for part in parts.values()}
    if len(sources) > 1 or (source := sources.pop()) is None or sum(map(len, parts)) != size:
        return None
    index = np.full(size + 1, DROPPED)  # the spare place takes the dropped elements
    for target, part in parts.items():
        index[target.array] = part.index.array
    return gather(source, index[:size]) if (index[:size] >= 0).all() else None


def _known_maximum(size: int, parts: dict[Data, Any]) -> Node:
    peaks, is_reached = np.full(size + 1, -np.inf), np.zeros(size + 1, bool)
    for target, part in parts.items():
        with np.errstate(invalid="ignore"):
            np.maximum.at(peaks, target.array, part.values)
        is_reached[target.array] = True
    return constant(np.where(is_reached, peaks, 0)[:size])


def _flattened(parts: Iterable[Part], fold: str) -> Iterable[Part]:
    """Open nested concatenations, and turn constant conditions into dropped elements."""
    for part, target in parts:
        target = target.ravel()
        condition, value = split_only(part)
        if fold == "add" and isinstance(condition, Constant):
            part, target = value, np.where(condition.values != 0, target, DROPPED)
        if fold == "add" and isinstance(part, Scatter) and part.is_disjoint:
            yield from ((piece, follow(inner, target)) for piece, inner in part.parts)
        else:
            yield part, target


def follow(first: Integers, second: Integers) -> Integers:
    """Where elements end up after two scatters in a row."""
    return np.where(first >= 0, second[first], DROPPED)


def concatenate(nodes: Sequence[Node]) -> Node:
    ends = np.cumsum([0, *(node.size for node in nodes)])
    return scatter(int(ends[-1]), [(node, np.arange(ends[i], ends[i + 1])) for i, node in enumerate(nodes)])
