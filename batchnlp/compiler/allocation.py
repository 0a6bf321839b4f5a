"""Scratch rows for the stored nodes, which share them as far as their lifetimes allow."""

import bisect
from collections import defaultdict
from typing import NamedTuple

from batchnlp.graph.nodes import Node

_MOST_GAPS_TRIED = 64


class _Gap(NamedTuple):
    start: int
    stop: int


def allocate(first_write: dict[Node, int], reads: list[list[Node]]) -> tuple[dict[Node, int], int]:
    """The first row of each node, by first fit, and the number of rows in all.

    A node lives from the stage `first_write[node]` to the last stage s that has it in `reads[s]`.
    """
    last_read = {node: stage for stage, nodes in enumerate(reads) for node in nodes}
    born, dying = defaultdict(list), defaultdict(list)
    for node, stage in first_write.items():
        born[stage].append(node)
        dying[last_read.get(node, len(reads))].append(node)
    offsets: dict[Node, int] = {}
    gaps: list[_Gap] = []
    top = 0
    for stage in range(len(reads)):
        for node in born[stage]:
            tried = enumerate(gaps[:_MOST_GAPS_TRIED])
            fit = next((i for i, (start, stop) in tried if stop - start >= node.size), None)
            start, stop = (top, top + node.size) if fit is None else gaps.pop(fit)
            offsets[node], top = start, max(top, stop)
            if start + node.size < stop:
                bisect.insort(gaps, _Gap(start + node.size, stop))
        gaps = _joined(gaps + [_Gap(offsets[node], offsets[node] + node.size) for node in dying[stage]])
    return offsets, top


def _joined(gaps: list[_Gap]) -> list[_Gap]:
    """The gaps in order, with those that touch made one."""
    joined: list[_Gap] = []
    for gap in sorted(gaps):
        touches = joined and joined[-1].stop == gap.start
        joined.append(_Gap(joined.pop().start, gap.stop) if touches else gap)
    return joined
