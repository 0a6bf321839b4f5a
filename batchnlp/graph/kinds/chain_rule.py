"""The rules of differentiation for a node whose partial derivatives are products of sparse linear maps."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from batchnlp.graph import slopes
from batchnlp.graph.entries import Entries, SizeCheck, distinct
from batchnlp.graph.grouping import Groups
from batchnlp.graph.kinds.record import Contribution, ForecastSweep, SparseSweep
from batchnlp.graph.nodes import DROPPED, Integers, Node
from batchnlp.graph.row_sets import Bits, merged
from batchnlp.graph.slopes import Slope


class LinearMap(NamedTuple):
    """A sparse matrix of this `shape`, whose entry t is `values[t]` at (`rows[t]`, `columns[t]`)."""

    shape: tuple[int, int]
    rows: Integers
    columns: Integers
    values: Slope

    @property
    def transposed(self) -> "LinearMap":
        return LinearMap((self.shape[1], self.shape[0]), self.columns, self.rows, self.values)

    def times(self, vector: Slope) -> Slope:
        return slopes.scatter(self.shape[0], [(self.values.times(vector.gather(self.columns)), self.rows)])


@dataclass(frozen=True)
class ChainRule:
    """The four rules of a `Kind`, from `factors(node, i)`: the maps whose product is ∂node / ∂args[i]."""

    factors: Callable[[Any, int], list[LinearMap]]

    def tangent(self, node: Node, tangents: Mapping[Node, Slope], wrt: str) -> list[Slope]:
        terms = []
        for arg, factors in self._partials(node, wrt):
            if tangent := tangents.get(arg):
                for factor in reversed(factors):
                    tangent = factor.times(tangent)
                terms.append(tangent)
        return terms

    def adjoint(self, node: Node, adjoint: Slope, wrt: str) -> Iterator[Contribution]:
        for arg, factors in self._partials(node, wrt):
            slope = adjoint
            for factor in factors:
                slope = factor.transposed.times(slope)
            yield Contribution(arg, slope)

    def sparsity(
        self, node: Node, blocks: list[Entries], sweep: SparseSweep
    ) -> Iterator[tuple[Node, Entries]]:
        for arg, factors in self._partials(node, sweep.wrt):
            entries = blocks
            for factor in factors:
                entries = _product(entries, factor, sweep.check)
            yield from ((arg, block) for block in entries)

    def forecast(self, node: Node, bits: Bits, sweep: ForecastSweep) -> Iterator[tuple[Node, Bits]]:
        for arg, factors in self._partials(node, sweep.wrt):
            moved = sweep.narrowed(bits, arg)
            for factor in factors:
                moved = merged(moved, factor.rows, factor.columns, factor.shape[1])
            yield arg, moved

    def _partials(self, node: Node, wrt: str) -> Iterator[tuple[Node, list[LinearMap]]]:
        """Each argument that moves with `wrt` and its factors, unless one of those has no entries."""
        for i, arg in enumerate(node.args):
            factors = self.factors(node, i) if wrt in arg.slopes else []
            if factors and all(len(factor.rows) for factor in factors):
                yield arg, factors


def _product(blocks: list[Entries], factor: LinearMap, check: SizeCheck) -> list[Entries]:
    """The sum of the blocks times `factor`. Entries that coincide are added, before they multiply."""
    by_row, width, products = Groups(factor.rows, factor.shape[0]), factor.shape[1], []
    for block in blocks:
        places = np.where(block.rows >= 0, block.places, DROPPED)
        check(by_row.count(places).sum())
        entry, term = by_row.join(places)
        if len(entry):
            slope = factor.values.gather(term).times(block.slope.gather(entry))
            products.append(Entries(block.rows[entry], factor.columns[term], slope))
    if not products:
        return []
    keys, targets = distinct([block.rows * width + block.places for block in products], check)
    if len(keys) == sum(map(len, targets)):
        return products
    parts = [(block.slope, target) for block, target in zip(products, targets, strict=True)]
    return [Entries(keys // width, keys % width, slopes.scatter(len(keys), parts))]
