"""Exact sparse Jacobians, as a static pattern and a node that holds its values.

One reverse sweep carries all rows at once, as blocks of entries whose places are known in advance.
A Hessian is the Jacobian of a gradient.
"""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchnlp.derivatives import slopes
from batchnlp.derivatives.forecast import Entries, Forecast
from batchnlp.derivatives.leaves import Leaves
from batchnlp.derivatives.matrix_free import moving
from batchnlp.derivatives.slopes import Slope
from batchnlp.graph import build
from batchnlp.graph.grouping import Groups, fill_gaps
from batchnlp.graph.nodes import (
    DROPPED,
    Apply,
    Constant,
    Data,
    Gather,
    Input,
    Integers,
    Node,
    Product,
    Scatter,
    SparseProduct,
)

MOST_ENTRIES = 2**26
_MOST_LOOSE_BLOCKS = 16
_SMALL_EXPANSION = 2**16
_ENTRIES_BEFORE_A_FORECAST = 2**20


class TooManyEntries(Exception):
    """A sparse matrix, or a factor on the way to it, would have `args[0]` entries."""


class SparseMatrix(NamedTuple):
    """Entries sorted by row and then column, each once."""

    rows: Integers
    columns: Integers
    values: Node


class _Block(NamedTuple):
    """Entry i is the derivative of output `rows[i]` (or is dropped) by element `places[i]` of some node."""

    rows: Integers
    places: Integers
    slope: Slope


class _SizeCheck:
    """Called with the number of entries of each block, before a sweep forms it."""

    def __init__(
        self, order: list[Node], leaves: Leaves, rows: int, pending: dict[Node, list[_Block]]
    ) -> None:
        self._order, self._leaves, self._rows, self._pending = order, leaves, rows, pending
        # Forming entries up to the limit takes many seconds, so we look ahead once they outgrow the graph.
        self._until_forecast: float = _ENTRIES_BEFORE_A_FORECAST + 2 * sum(node.size for node in order)

    def __call__(self, entries: int) -> None:
        if entries > MOST_ENTRIES:
            raise TooManyEntries(int(entries))
        self._until_forecast -= entries
        if self._until_forecast < 0:
            self._until_forecast = math.inf
            pending = {
                node: [Entries(block.rows, block.places) for block in blocks]
                for node, blocks in self._pending.items()
            }
            if excess := Forecast(self._order, self._leaves, self._rows, pending).excess(MOST_ENTRIES):
                raise TooManyEntries(excess)


def jacobian(root: Node, wrt: str, size: int, *, lower_triangle: bool = False) -> SparseMatrix:
    """The derivative of `root` by the `size` rows of input `wrt`; `lower_triangle` needs it symmetric."""
    pending: dict[Node, list[_Block]] = defaultdict(list)
    pending[root].append(
        _Block(np.arange(root.size), np.arange(root.size), Slope(build.filled(1, root.size)))
    )
    order = moving([root], wrt)[::-1]
    leaves = Leaves(order, wrt)
    check = _SizeCheck(order, leaves, root.size, pending)
    for node in order:
        if isinstance(node, Input):
            continue
        blocks = pending[node] = _tidy(pending[node], node.size, check)
        if isinstance(node, Apply) and blocks:
            for leaf, partial, nonzero in leaves.of(node):
                for rows, places, slope in blocks:
                    check(len(rows))
                    kept = rows if nonzero is None else np.where(nonzero[places], rows, DROPPED)
                    pending[leaf].append(_Block(kept, places, partial.gather(places).times(slope)))
        elif isinstance(node, Gather):
            pending[node.source] += [
                block._replace(places=node.index.array[block.places]) for block in blocks
            ]
        elif isinstance(node, Scatter):
            for block in blocks:
                groups = Groups(np.where(block.rows >= 0, block.places, DROPPED), node.size)
                for part, target in node.parts:
                    if wrt in part.slopes:
                        pending[part] += _through_scatter(block, groups, target, check)
        elif isinstance(node, SparseProduct):
            pending[node.args[1]] += [_through_sparse_product(block, node, check) for block in blocks]
        elif isinstance(node, Product):
            for side in (0, 1):
                if wrt in node.args[side].slopes:
                    pending[node.args[side]] += [
                        _through_product(block, node, side, check) for block in blocks
                    ]
        del pending[node]  # only now, so that a forecast on the way sees its entries
    return _assemble(pending[Input(0, (), wrt)], size, lower_triangle, check)


def _tidy(blocks: list[_Block], size: int, check: _SizeCheck) -> list[_Block]:
    """Add up entries that coincide, before the next stage multiplies their number."""
    if len(blocks) > 1:
        same: dict[tuple[Data, Data], _Block] = {}
        for block in blocks:
            key = Data(block.rows), Data(block.places)
            same[key] = block._replace(slope=same[key].slope.plus(block.slope)) if key in same else block
        blocks = list(same.values())
    blocks = [block for block in blocks if (block.rows >= 0).any()]
    if not blocks or (len(blocks) == 1 and (np.diff(blocks[0].places) > 0).all()):
        return blocks
    keys, targets = _distinct([block.rows * size + block.places for block in blocks], check)
    if len(blocks) <= _MOST_LOOSE_BLOCKS and len(keys) > 0.75 * sum(
        (target >= 0).sum() for target in targets
    ):
        return blocks
    parts = [(block.slope, target) for block, target in zip(blocks, targets, strict=True)]
    return [_Block(keys // size, keys % size, slopes.scatter(len(keys), parts))]


def _distinct(keys: list[Integers], check: _SizeCheck) -> tuple[Integers, list[Integers]]:
    """The distinct non-negative keys in order, and the place among them of each one given."""
    check(sum(map(len, keys)))
    joined = np.maximum(np.concatenate([[DROPPED], *keys]), DROPPED)
    order = np.argsort(joined, kind="stable")  # mostly sorted runs, which the stable sort merges quickly
    is_new = np.diff(joined[order], prepend=DROPPED) > 0
    places = np.empty(len(joined), np.int64)
    places[order] = np.cumsum(is_new) - 1
    return joined[order[is_new]], np.split(places[1:], np.cumsum([len(part) for part in keys[:-1]]))


def _through_scatter(block: _Block, groups: Groups, target: Integers, check: _SizeCheck) -> list[_Block]:
    counts = groups.count(target)
    check(total := counts.sum())
    if total == 0:
        return []
    element, entry = groups.join(target)
    if counts.max() == 1 and len(target) / 2 <= total < len(target):
        # Keep one entry per element, dropped or not, so that the part's work stays in one loop.
        aligned = np.full(len(target), DROPPED)
        aligned[element] = entry
        rows = build.follow(aligned, block.rows)
        return [_Block(rows, np.arange(len(target)), block.slope.gather(fill_gaps(aligned)))]
    return [_Block(block.rows[entry], element, block.slope.gather(entry))]


def _through_sparse_product(block: _Block, node: SparseProduct, check: _SizeCheck) -> _Block:
    m, _, n = node.dims
    by_row, lines = Groups(node.rows, m), np.where(block.rows >= 0, block.places // n, DROPPED)
    check(by_row.count(lines).sum())
    entry, stored = by_row.join(lines)
    slope = Slope(build.gather(node.args[0], stored)).times(block.slope.gather(entry))
    return _Block(block.rows[entry], node.columns[stored] * n + block.places[entry] % n, slope)


def _through_product(block: _Block, node: Product, side: int, check: _SizeCheck) -> _Block:
    """From the product to its factor `side`, seen as `other (outer, inner) @ factor (inner, width)`."""
    m, k, n = node.dims
    entries = np.flatnonzero(block.rows >= 0)
    rows, (i, j) = block.rows[entries], np.divmod(block.places[entries], n)
    if side == 1:
        other, outer, line, column, width = node.args[0], m, i, j, n
    else:
        other, outer, line, column, width = build.transpose(node.args[1], k, n), n, j, i, m
    pattern: NDArray[np.bool_] = np.ones((outer, k), bool)
    if isinstance(other, Constant):
        pattern = other.values.reshape(outer, k) != 0
    vectors, (vector,) = _distinct([rows * width + column], check)
    if len(entries) * k > _SMALL_EXPANSION and len(entries) >= outer * len(vectors) / 8:
        # The entries fill a dense matrix, so one dense product takes them all through.
        check(max(k, outer) * len(vectors))
        target = np.full(len(block.rows), DROPPED)
        target[entries] = line * len(vectors) + vector
        dense = slopes.scatter(outer * len(vectors), [(block.slope, target)])
        slope = slopes.product(dense, build.transpose(other, outer, k), False, k, outer, len(vectors))
        filled = np.zeros((outer, len(vectors)), np.float32)
        filled[line, vector] = 1
        is_reached = (pattern.T.astype(np.float32) @ filled).ravel() > 0
        inner, vector = np.divmod(np.arange(k * len(vectors)), len(vectors))
        rows, column = np.where(is_reached, vectors[vector] // width, DROPPED), vectors[vector] % width
    else:
        check(pattern.sum(axis=1)[line].sum())
        entry, inner = np.nonzero(pattern[line])
        slope = Slope(build.gather(other, line[entry] * k + inner)).times(block.slope.gather(entries[entry]))
        rows, column = rows[entry], column[entry]
    return _Block(rows, inner * n + column if side == 1 else column * k + inner, slope)


def _assemble(blocks: list[_Block], size: int, lower_triangle: bool, check: _SizeCheck) -> SparseMatrix:
    if not blocks:
        return SparseMatrix(np.zeros(0, np.int64), np.zeros(0, np.int64), build.filled(0, 0))
    if lower_triangle:
        keys, targets = _distinct(
            [np.minimum(b.rows, b.places) + _triangle_row(b) * size for b in blocks], check
        )
        _keep_one_side(blocks, targets, len(keys))
    else:
        keys, targets = _distinct([block.rows * size + block.places for block in blocks], check)
    parts = [(block.slope.value, target) for block, target in zip(blocks, targets, strict=True)]
    return SparseMatrix(keys // size, keys % size, build.scatter(len(keys), parts))


def _triangle_row(block: _Block) -> Integers:
    return np.where(block.rows >= 0, np.maximum(block.rows, block.places), DROPPED)


def _keep_one_side(blocks: list[_Block], targets: list[Integers], count: int) -> None:
    """Of two mirrored entries drop one, choosing so that whole blocks fall away where they can."""
    is_lower = np.zeros(count + 1, bool)  # the spare place takes the dropped entries
    for block, target in reversed(list(zip(blocks, targets, strict=True))):
        is_lower[target] = block.rows >= block.places  # the first block to hold an entry decides
    for block, target in zip(blocks, targets, strict=True):
        target[is_lower[target] != (block.rows >= block.places)] = DROPPED
