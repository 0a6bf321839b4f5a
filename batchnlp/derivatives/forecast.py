"""Proof, long before its entries are formed, that a sparse Jacobian would have too many.

Each row gets one bit, and each element of a node a few words that hold the bits of the rows which reach it.
Rows may share a bit, so the bits that are set never outnumber the entries.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchnlp.derivatives.leaves import Leaves
from batchnlp.graph.grouping import run_ends
from batchnlp.graph.nodes import (
    Apply,
    Constant,
    Gather,
    Input,
    Integers,
    Node,
    Product,
    Scatter,
    SparseProduct,
)

Bits = NDArray[np.uint64]  # (elements, words); the words are a power of two

_WORD = 64
_CROWDED = 48  # of a word's bits; with fewer set, there are about two rows to a bit at most
_BITS_PER_ENTRY = 4  # that a node may have, for each entry of the limit
_WORDS_AT_ONCE = 2**18
_MOST_PRODUCT_WORDS = 2**25


class Entries(NamedTuple):
    """Output `rows[i]`, unless that is dropped, depends on element `places[i]` of some node."""

    rows: Integers
    places: Integers


class Forecast:
    """Follows the `pending` entries of a matrix of so many `rows` through `order`, from the root down."""

    def __init__(
        self, order: list[Node], leaves: Leaves, rows: int, pending: Mapping[Node, list[Entries]]
    ) -> None:
        self._order, self._moving, self._leaves, self._pending = order, set(order), leaves, pending
        self._rows = rows
        self._bit_of_row = np.random.default_rng(0).permutation(rows)  # or rows a stride apart would share

    def excess(self, limit: int) -> int | None:
        """A number above `limit` that the entries of a factor or of the result reach, if one is found."""
        # One word for each element is enough to clear nearly every matrix that fits.
        if all(guess <= limit for guess in self._totals(1, self._generous_count)):
            return None
        totals = self._totals(_BITS_PER_ENTRY * limit // _WORD, lambda bits: np.bitwise_count(bits).sum())
        return next((total for total in totals if total > limit), None)

    def _generous_count(self, bits: Bits) -> int:
        counts = np.bitwise_count(bits).astype(np.int64)
        return np.where(counts < _CROWDED, 2 * counts, self._rows).sum()

    def _totals(self, budget: int, count: Callable[[Bits], int]) -> Iterator[int]:
        """The `count` of each factor, and of the result so far, with about `budget` words for each node."""

        def words(node: Node) -> int:
            affordable = 1 << max(0, (budget // max(1, node.size)).bit_length() - 1)
            return min(affordable, 1 << ((self._rows - 1) // _WORD).bit_length())

        reached: dict[Node, Bits] = {}

        def add(node: Node, bits: Bits) -> None:
            if node in reached:
                fewer = min(bits.shape[1], reached[node].shape[1])
                bits = _folded(bits, fewer) | _folded(reached[node], fewer)
            reached[node] = bits

        in_result = 0
        for node in self._order:
            if isinstance(node, Input):
                continue
            if self._pending.get(node):
                add(node, self._marked(self._pending[node], node.size, words(node)))
            if node not in reached or not (total := int(count(bits := reached.pop(node)))):
                continue
            if isinstance(node, Gather) and isinstance(node.source, Input):
                in_result += total
                yield in_result
            else:
                yield total
                for arg, moved in self._through(node, bits, words):
                    add(arg, moved)

    def _marked(self, blocks: list[Entries], size: int, words: int) -> Bits:
        bits = np.zeros(size * words, np.uint64)
        for rows, places in blocks:
            word, bit = np.divmod(self._bit_of_row[rows[rows >= 0]] % (words * _WORD), _WORD)
            np.bitwise_or.at(bits, places[rows >= 0] * words + word, np.uint64(1) << bit.astype(np.uint64))
        return bits.reshape(size, words)

    def _through(self, node: Node, bits: Bits, words: Callable[[Node], int]) -> Iterator[tuple[Node, Bits]]:
        """The nodes that `node` hands its rows to, each with its bits."""
        if isinstance(node, Apply):
            for leaf, _, nonzero in self._leaves.of(node):
                yield leaf, bits if nonzero is None else bits * nonzero[:, None]
            return
        for position, arg in enumerate(node.args):
            if arg not in self._moving:
                continue
            narrow = _folded(bits, words(arg))
            if isinstance(node, Gather):
                yield arg, _merged(narrow, np.arange(node.size), node.index.array, arg.size)
            elif isinstance(node, Scatter):
                target = node.targets[position].array
                moved = narrow.take(target, axis=0)
                moved[target < 0] = 0
                yield arg, moved
            elif isinstance(node, Product):
                yield arg, _through_product(narrow, node, position).reshape(arg.size, -1)


def _folded(bits: Bits, words: int) -> Bits:
    """`bits` in at most so many words."""
    while (half := bits.shape[1] // 2) >= words:
        bits = bits[:, :half] | bits[:, half:]
    return bits


def _merged(bits: Bits, sources: Integers, targets: Integers, size: int) -> Bits:
    """`size` elements, of which `targets[i]` gets the bits of `sources[i]`."""
    result = np.zeros((size, bits.shape[1]), np.uint64)
    order, step = np.argsort(targets, kind="stable"), max(1, _WORDS_AT_ONCE // bits.shape[1])
    for first in range(0, len(order), step):
        chosen = order[first : first + step]
        part, ends = bits.take(sources[chosen], axis=0), run_ends(targets[chosen])
        if len(ends) < len(chosen):
            part = np.bitwise_or.reduceat(part, np.append(0, ends[:-1] + 1))
        result[targets[chosen[ends]]] |= part
    return result


def _through_product(bits: Bits, node: Product, side: int) -> Bits:
    (m, k, n), left = node.dims, node.args[0]
    if isinstance(node, SparseProduct):
        rows, columns = node.rows, node.columns
    elif isinstance(left, Constant) and not left.values.all():
        rows, columns = np.divmod(np.flatnonzero(left.values), k)
    else:
        axis = 1 - side
        return np.bitwise_or.reduce(bits.reshape(m, n, -1), axis, keepdims=True).repeat(k, axis)
    # Leaving entries out keeps the bound true, and its cost within reason.
    step = 1 + len(rows) * (bits.size // m) // _MOST_PRODUCT_WORDS
    return _merged(bits.reshape(m, -1), rows[::step], columns[::step], k)
