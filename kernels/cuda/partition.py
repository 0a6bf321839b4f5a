"""Cut a program into shares that are small enough for the shared memory of a block."""

import math
from collections import deque
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra, reverse_cuthill_mckee

from batchnlp.kernels.ir.program import CARRY, Program
from batchnlp.kernels.ir.ranges import ranges
from batchnlp.kernels.ir.shares import MOST_PARTS, Owners, cut_down

GRANULE = 32  # the adjacent rows of a buffered output that stay together, so that they fill whole sectors
_ROWS_PER_SLOT = 8  # a share with more rows than this would keep one block busy while the card idles
_HEADROOM = 1.1  # for the rows that both halves of a cut need


class Share(NamedTuple):
    """A program with scratch rows of its own, and the sorted rows that it gives of each buffered output."""

    program: Program
    rows: dict[int, np.ndarray]

    @property
    def slots(self) -> int:
        """The numbers that it keeps for one column."""
        return self.program.scratch_rows + sum(map(len, self.rows.values()))


class _Granules:
    """The outputs' rows, in pieces that go to one share whole. A row's owner is its granule's position."""

    def __init__(self, program: Program, buffered: Collection[int]) -> None:
        outputs = list(enumerate(program.output_rows, len(program.inputs)))
        bounds = np.cumsum([0, *(rows + 2 for _, rows in outputs)])
        self._positions = np.full(bounds[-1], -1)
        self._starts = {buffer: start for (buffer, _), start in zip(outputs, bounds, strict=False)}
        self.owners: Owners = dict(zip(self._starts, np.split(self._positions, bounds[1:-1]), strict=True))
        pieces = []
        for buffer, rows in outputs:
            firsts = np.arange(0, rows, GRANULE if buffer in buffered else 1)
            pieces.append(
                [np.full(len(firsts), buffer), self._starts[buffer] + firsts, np.diff(firsts, append=rows)]
            )
        self._buffers, self._firsts, self.sizes = np.hstack(pieces)
        self.order = np.arange(len(self.sizes))
        self.reorder(range(len(self.order)), self.order)

    def reorder(self, positions: range, permutation: np.ndarray) -> None:
        moved = self.order[positions.start + permutation]
        self.order[positions.start : positions.stop] = moved
        owners = np.repeat(np.arange(positions.start, positions.stop), self.sizes[moved])
        self._positions[ranges(self._firsts[moved], self.sizes[moved])] = owners

    def rows(self, positions: range, buffer: int) -> np.ndarray:
        granules = np.sort(self.order[positions.start : positions.stop])
        granules = granules[self._buffers[granules] == buffer]
        return ranges(self._firsts[granules] - self._starts[buffer], self.sizes[granules])


def partition(
    program: Program, buffered: Collection[int], slots: int, most_repeats: float
) -> list[Share] | None:
    """Shares of at most so many `slots`, by recursive bisection, unless they repeat too much work."""
    granules, spare = _Granules(program, buffered), (most_repeats - 1) * program.cost
    shares, pending = [], deque([(program, range(len(granules.order)))])
    while pending:
        part, positions = pending.popleft()
        share = Share(part, {buffer: granules.rows(positions, buffer) for buffer in buffered})
        load = max(share.slots, sum(term.rows for term in part.terms) / _ROWS_PER_SLOT)
        if load <= slots:
            shares.append(share)
            continue
        count = math.ceil(_HEADROOM * load / slots)
        if len(positions) == 1 or (len(shares) + len(pending) + count) * len(program.terms) > MOST_PARTS:
            return None
        order, weights = _neighbours_together(part, granules.owners, positions)
        granules.reorder(positions, order)
        weights = np.cumsum(weights[order] + granules.sizes[granules.order[positions]] * bool(buffered))
        middle = np.clip(np.searchsorted(weights, weights[-1] * (count // 2) / count), 1, len(positions) - 1)
        halves = [
            (cut_down(part, granules.owners, half), half) for half in (positions[:middle], positions[middle:])
        ]
        if (spare := spare + part.cost - sum(half.cost for half, _ in halves)) < 0:
            return None
        pending += halves
    return shares


def _neighbours_together(part: Program, owners: Owners, positions: range) -> tuple[np.ndarray, np.ndarray]:
    """An order of the granules in which those that need the same rows are near, and the load of each.

    The graph's nodes are the granules, the scratch rows and the terms' rows, with edges to what each needs.
    """
    count, edges = len(positions), []
    size = count + part.scratch_rows
    for term in part.terms:
        nodes, size = size + np.arange(term.rows), size + term.rows
        for slot, (buffer, rows) in enumerate(zip(term.buffers, term.index, strict=True)):
            if buffer == part.scratch or buffer in owners:
                ends = count + rows if buffer == part.scratch else owners[buffer][rows] - positions.start
                pairs, carrying = np.array([ends, nodes])[:, rows >= 0], nodes[rows == CARRY]
                edges += [
                    pairs[::-1] if slot < term.body.loads else pairs,
                    np.array([carrying + 1, carrying]),
                ]
    needs = csr_array((np.ones(sum(pairs.shape[1] for pairs in edges)), np.hstack(edges)), (size, size))
    graph = needs + needs.T
    # Parts of the graph that do not touch keep their order, which as a rule is that of the inputs too.
    order = reverse_cuthill_mckee(graph, symmetric_mode=True)
    order = order[order < count]
    order = order[np.argsort(connected_components(graph, directed=False)[1][order], kind="stable")]
    nearest = dijkstra(needs, indices=range(count), return_predecessors=True, min_only=True)[2]
    scratch, rows = (
        np.bincount(n[n >= 0], minlength=count) for n in np.split(nearest[count:], [part.scratch_rows])
    )
    return order, np.maximum(scratch, rows / _ROWS_PER_SLOT)
