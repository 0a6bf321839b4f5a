"""Build a grouping's expressions: one array expression for each group, and one sum for each stage."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import batchnlp as bn
from batchnlp.problems.importers.grouping import Group, Grouping, Integers, Reals
from batchnlp.problems.importers.operators import NUMBER, VARIABLE, Operator


class Part(NamedTuple):
    """Each of the `values` adds to the cell, or to the row of a stage, in `owners`."""

    values: Any
    owners: Integers


def _by_key(keys: Integers) -> Iterator[tuple[int, Integers]]:
    """Each distinct key, with the places that hold it."""
    order = np.argsort(keys, kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else ():
        yield int(keys[places[0]]), places


def joined(blocks: list[bn.Expr]) -> bn.Expr:
    """The elements of all the blocks, if there are any, as one vector."""
    return bn.concatenate([np.zeros(0), *(block.ravel() for block in blocks)])


def _data(values: Reals) -> Any:
    """One number where all are equal, which lets the engine simplify."""
    return float(values[0]) if (values == values[0]).all() else values


class Stages:
    """The cells of a grouping as expressions.

    `inputs` are vectors, each with the cells that it holds. They stay apart, so that a term which reads
    only variables gathers straight from x.
    """

    def __init__(self, grouping: Grouping, inputs: list[tuple[bn.Expr, Integers]]) -> None:
        self._grouping = grouping
        self._vectors: list[bn.Expr] = []
        self._vector_of, self._row_of = np.zeros((2, len(grouping.stages)), np.int64)
        for vector, cells in inputs:
            self._number(cells)
            self._vectors.append(vector)
        self._groups: dict[int, list[Group]] = defaultdict(list)
        for group in grouping.groups:
            self._groups[grouping.stages[group.owners[0]]].append(group)
        self._linear = dict(_by_key(grouping.stages[grouping.linear.owners]))
        inner = np.flatnonzero((grouping.stages > 0) & (grouping.stages < grouping.last_stage - 1))
        for _, places in _by_key(grouping.stages[inner]):
            self._vectors.append(self.compute(inner[places]))

    def compute(self, cells: Integers) -> bn.Expr:
        """All the cells of one stage, in this order."""
        stage = int(self._grouping.stages[cells[0]])
        self._number(cells)
        parts = [(self._grouping.offsets[cells], cells), *self._linear_parts(stage), *self._terms(stage)]
        return self._total([Part(values, self._row_of[owners]) for values, owners in parts], len(cells))

    def _total(self, parts: list[Part], size: int) -> bn.Expr:
        values, rows = zip(*parts, strict=True)
        return bn.segment_sum(bn.concatenate(values), np.concatenate(rows), size)

    def _number(self, cells: Integers) -> None:
        self._vector_of[cells], self._row_of[cells] = len(self._vectors), np.arange(len(cells))

    def _gathered(self, cells: Integers) -> Iterator[tuple[bn.Expr, Integers]]:
        """The cells, from one vector at a time, with their places in `cells`."""
        for vector, places in _by_key(self._vector_of[cells]):
            yield self._vectors[vector][self._row_of[cells[places]]], places

    def _linear_parts(self, stage: int) -> Iterator[Part]:
        if stage in self._linear:
            linear, entries = self._grouping.linear, self._linear[stage]
            owners, cells, weights = linear.owners[entries], linear.cells[entries], linear.weights[entries]
            for vector, at in _by_key(self._vector_of[cells]):
                yield from self._linear_sums(
                    self._vectors[vector], owners[at], self._row_of[cells[at]], weights[at]
                )

    def _linear_sums(
        self, vector: bn.Expr, owners: Integers, rows: Integers, weights: Reals
    ) -> Iterator[Part]:
        yield Part(vector[rows] * _data(weights), owners)

    def _terms(self, stage: int) -> Iterator[Part]:
        groups = self._groups[stage]
        columns = [
            group.values[:, token].astype(np.int64)
            for group in groups
            for token, code in enumerate(group.codes)
            if code == VARIABLE
        ]
        leaves = self._read(columns)
        for group in groups:
            yield Part(
                _evaluate(group, leaves, self._grouping.operators) * _data(group.weights), group.owners
            )

    def _read(self, columns: list[Integers]) -> Iterator[bn.Expr]:
        """Each column of cells. Those that mix several vectors read from one merged vector."""
        is_mixed = [np.ptp(self._vector_of[cells]) > 0 for cells in columns]
        if any(is_mixed):
            merged_cells = np.unique(
                np.concatenate([c for c, mixed in zip(columns, is_mixed, strict=True) if mixed])
            )
            values, places = zip(*self._gathered(merged_cells), strict=True)
            merged = bn.segment_sum(bn.concatenate(values), np.concatenate(places), len(merged_cells))
        for cells, mixed in zip(columns, is_mixed, strict=True):
            if mixed:
                yield merged[np.searchsorted(merged_cells, cells)]
            else:
                yield self._vectors[self._vector_of[cells[0]]][self._row_of[cells]]


def _evaluate(group: Group, leaves: Iterator[bn.Expr], operators: list[Operator]) -> bn.Expr:
    """All the terms of a group, taking its variables from `leaves` in order."""
    variables = [next(leaves) for code in group.codes if code == VARIABLE]
    operands: dict[int, list[Any]] = defaultdict(list)
    for token in reversed(range(len(group.codes))):
        code = group.codes[token]
        if code == VARIABLE:
            value = variables.pop()
        elif code == NUMBER:
            value = _data(group.values[:, token])
        else:
            args = operands.pop(token)[::-1]
            if not any(isinstance(arg, bn.Expr) for arg in args):  # the engine's arithmetic, not Python's
                args[0] = bn.concatenate([np.broadcast_to(args[0], len(group.owners))])
            value = operators[code].function(*args)
        operands[group.parents[token]].append(value)
    return value
