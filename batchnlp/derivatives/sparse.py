"""Exact sparse Jacobians, as a static pattern and a node that holds its values.

One reverse sweep carries all rows at once. The adjoint of a node is then the sparse matrix ∂root/∂node, held
as a sum of blocks of entries whose places are known in advance. It starts as the identity at the root.
A Hessian is the Jacobian of a gradient.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from batchnlp.derivatives.forecast import Forecast
from batchnlp.derivatives.leaves import Leaves
from batchnlp.derivatives.matrix_free import moving
from batchnlp.graph import build, slopes
from batchnlp.graph.entries import Entries, distinct
from batchnlp.graph.kinds.record import SparseSweep
from batchnlp.graph.kinds.table import KINDS
from batchnlp.graph.nodes import (
    DROPPED,
    Data,
    Input,
    Integers,
    Node,
)
from batchnlp.graph.slopes import Slope

MOST_ENTRIES = 2**26
_MOST_LOOSE_BLOCKS = 16
_ENTRIES_BEFORE_A_FORECAST = 2**20


class TooManyEntries(Exception):
    """A sparse matrix, or a factor on the way to it, would have `args[0]` entries."""


class SparseMatrix(NamedTuple):
    """Entries sorted by row and then column, each once."""

    rows: Integers
    columns: Integers
    values: Node


class _SizeCheck:
    """Called with the number of entries of each block, before a sweep forms it."""

    def __init__(self, order: list[Node], forecast: Forecast) -> None:
        self._forecast = forecast
        # Forming entries up to the limit takes many seconds, so we look ahead once they outgrow the graph.
        self._until_forecast: float = _ENTRIES_BEFORE_A_FORECAST + 2 * sum(node.size for node in order)

    def __call__(self, entries: int) -> None:
        if entries > MOST_ENTRIES:
            raise TooManyEntries(int(entries))
        self._until_forecast -= entries
        if self._until_forecast < 0:
            self._until_forecast = math.inf
            if excess := self._forecast.excess(MOST_ENTRIES):
                raise TooManyEntries(excess)


def jacobian(root: Node, wrt: str, size: int, *, lower_triangle: bool = False) -> SparseMatrix:
    """The derivative of `root` by the `size` rows of input `wrt`; `lower_triangle` needs it symmetric."""
    blocks, check = _sweep([root], wrt, {})
    return _assemble(blocks, size, lower_triangle, check)


def _sweep(
    roots: Sequence[Node], wrt: str, known: dict[Node, list[Entries]]
) -> tuple[list[Entries], _SizeCheck]:
    """The blocks that reach the input. The rows of each root follow those of the one before."""
    pending: dict[Node, list[Entries]] = defaultdict(list)
    rows = 0
    for root in roots:
        places = np.arange(root.size)
        pending[root].append(Entries(rows + places, places, Slope(build.filled(1, root.size))))
        rows += root.size
    order = moving(list(roots), wrt)[::-1]
    source, leaves = Input(0, (), wrt), Leaves(order, wrt)
    check = _SizeCheck(order, Forecast(order, wrt, leaves, rows, pending))
    sweep = SparseSweep(wrt, leaves.of, check, lambda others: _sweep(others, wrt, known)[0], known)
    for node in order:
        if node is source:
            continue
        blocks = pending[node] = _coalesced(pending[node], node.size, check)
        if blocks:
            for arg, block in KINDS[type(node)].sparsity(node, blocks, sweep):
                pending[arg].append(block)
        del pending[node]  # only now, so that a forecast on the way sees its entries
    return pending[source], check


def _coalesced(blocks: list[Entries], size: int, check: _SizeCheck) -> list[Entries]:
    """Add up entries that coincide, before the next stage multiplies their number."""
    if len(blocks) > 1:
        same: dict[tuple[Data, Data], Entries] = {}
        for block in blocks:
            key = Data(block.rows), Data(block.places)
            same[key] = block._replace(slope=same[key].slope.plus(block.slope)) if key in same else block
        blocks = list(same.values())
    blocks = [block for block in blocks if (block.rows >= 0).any()]
    if not blocks or (len(blocks) == 1 and (np.diff(blocks[0].places) > 0).all()):
        return blocks
    keys, targets = distinct([block.rows * size + block.places for block in blocks], check)
    if len(blocks) <= _MOST_LOOSE_BLOCKS and len(keys) > 0.75 * sum((to >= 0).sum() for to in targets):
        return blocks  # too few coincide to pay for a scatter, which would divide the loops
    parts = [(block.slope, target) for block, target in zip(blocks, targets, strict=True)]
    return [Entries(keys // size, keys % size, slopes.scatter(len(keys), parts))]


def _assemble(blocks: list[Entries], size: int, lower_triangle: bool, check: _SizeCheck) -> SparseMatrix:
    """The sum of the blocks that have reached the input."""
    if not blocks:
        return SparseMatrix(np.zeros(0, np.int64), np.zeros(0, np.int64), build.filled(0, 0))
    if lower_triangle:
        keys, targets = distinct(
            [np.minimum(b.rows, b.places) + _triangle_row(b) * size for b in blocks], check
        )
        _keep_one_side(blocks, targets, len(keys))
    else:
        keys, targets = distinct([block.rows * size + block.places for block in blocks], check)
    parts = [(block.slope.value, target) for block, target in zip(blocks, targets, strict=True)]
    return SparseMatrix(keys // size, keys % size, build.scatter(len(keys), parts))


def _triangle_row(block: Entries) -> Integers:
    """The row of each entry, or of its mirror image, in the lower triangle."""
    return np.where(block.rows >= 0, np.maximum(block.rows, block.places), DROPPED)


def _keep_one_side(blocks: list[Entries], targets: list[Integers], count: int) -> None:
    """Of two mirrored entries drop one, choosing so that whole blocks fall away where they can."""
    is_lower = np.zeros(count + 1, bool)  # the spare place takes the dropped entries
    for block, target in reversed(list(zip(blocks, targets, strict=True))):
        is_lower[target] = block.rows >= block.places  # the first block to hold an entry decides
    for block, target in zip(blocks, targets, strict=True):
        target[is_lower[target] != (block.rows >= block.places)] = DROPPED
