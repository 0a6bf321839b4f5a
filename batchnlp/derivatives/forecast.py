"""Proof, long before its entries are formed, that a sparse Jacobian would have too many.

It is the reverse sweep of `sparse`, with a set of rows for each element in place of the entries; see
`graph.row_sets`. The bits that are set are a lower bound on the entries.
"""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from batchnlp.derivatives.leaves import Leaves
from batchnlp.graph.entries import Entries
from batchnlp.graph.kinds.record import ForecastSweep
from batchnlp.graph.kinds.table import KINDS
from batchnlp.graph.nodes import (
    Gather,
    Input,
    Integers,
    Node,
)
from batchnlp.graph.row_sets import Bits, folded
from batchnlp.kernels.lazy import cached_property

_WORD = 64
_CROWDED = 48  # of a word's bits; with fewer set, there are about two rows to a bit at most
_BITS_PER_ENTRY = 4  # that a node may have, for each entry of the limit


class Forecast:
    """Follows the entries of a matrix of so many `rows` through `order`, from the root down.

    `pending` is the sweep's own table of entries, and a forecast starts from wherever that has got to.
    """

    def __init__(
        self, order: list[Node], wrt: str, leaves: Leaves, rows: int, pending: Mapping[Node, list[Entries]]
    ) -> None:
        self._order, self._wrt, self._leaves, self._pending = order, wrt, leaves, pending
        self._rows = rows

    @cached_property
    def _bit_of_row(self) -> Integers:
        return np.random.default_rng(0).permutation(self._rows)  # in order, rows a stride apart would share

    def excess(self, limit: int) -> int | None:
        """A number above `limit` that the entries of a factor or of the result reach, if one is found."""
        # One word for each element is enough to clear nearly every matrix that fits.
        if all(guess <= limit for guess in self._totals(1, self._generous_count)):
            return None
        totals = self._totals(_BITS_PER_ENTRY * limit // _WORD, lambda bits: np.bitwise_count(bits).sum())
        return next((total for total in totals if total > limit), None)

    def _generous_count(self, bits: Bits) -> int:
        """A high guess at the entries: a crowded word may stand for all rows."""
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
                bits = folded(bits, fewer) | folded(reached[node], fewer)
            reached[node] = bits

        sweep = ForecastSweep(self._wrt, self._leaves.of, lambda bits, node: folded(bits, words(node)))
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
                for arg, moved in KINDS[type(node)].forecast(node, bits, sweep):
                    add(arg, moved)

    def _marked(self, blocks: list[Entries], size: int, words: int) -> Bits:
        """The row sets of these entries, for a node of `size` elements."""
        bits = np.zeros(size * words, np.uint64)
        for rows, places, _ in blocks:
            word, bit = np.divmod(self._bit_of_row[rows[rows >= 0]] % (words * _WORD), _WORD)
            np.bitwise_or.at(bits, places[rows >= 0] * words + word, np.uint64(1) << bit.astype(np.uint64))
        return bits.reshape(size, words)
