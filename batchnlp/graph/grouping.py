"""Whole-array operations on index arrays that derivatives and the compiler share."""

import numpy as np

from batchnlp.graph.nodes import Integers, arrivals


class Groups:
    """The elements of `keys`, each in range(size) or dropped, grouped by value."""

    def __init__(self, keys: Integers, size: int) -> None:
        self.counts = arrivals(keys, size)
        self.starts = np.cumsum(self.counts) - self.counts
        self.members = np.argsort(keys, kind="stable")[len(keys) - self.counts.sum() :]

    def count(self, queries: Integers) -> Integers:
        """How many elements match each query; none match a dropped one."""
        return np.where(queries >= 0, self.counts[queries], 0)

    def join(self, queries: Integers) -> tuple[Integers, Integers]:
        """All (query, element) pairs of positions that match, in the order of the queries."""
        counts = self.count(queries)
        query = np.repeat(np.arange(len(queries)), counts)
        return query, self.members[self.starts[queries[query]] + ranks(counts)]


def ranks(counts: Integers) -> Integers:
    """0, 1, …, count − 1 for each of `counts` in turn."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def run_ends(values: Integers) -> Integers:
    """The last position of each run of equal neighbours."""
    return np.append(np.flatnonzero(values[1:] != values[:-1]), len(values) - 1)


def fill_gaps(index: Integers) -> Integers:
    """`index` with each dropped element replaced by a kept neighbour, so that reading it is cheap."""
    kept = index >= 0
    if kept.all():
        return index
    return index[np.maximum.accumulate(np.where(kept, np.arange(len(index)), np.argmax(kept)))]
