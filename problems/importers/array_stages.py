"""Stages whose sums are written as one would by hand: dense rows as a product, short ones element by element.

The `.nl` reader keeps to plain `Stages`, since stored datasets know its models by their graphs.
"""

from collections.abc import Iterator

import numpy as np

import batchnlp as bn
from batchnlp.problems.importers.grouping import Integers, Reals
from batchnlp.problems.importers.stages import Part, Stages

_LONGEST_SHORT_SUM = 12
_FEWEST_ROWS = 32
_COMMON_SHARE = 0.1  # of a stage's rows, which limits the number of formulas that it is cut into
_DENSE_SHARE = 0.25


class ArrayStages(Stages):
    def _linear_sums(
        self, vector: bn.Expr, owners: Integers, rows: Integers, weights: Reals
    ) -> Iterator[Part]:
        cells, places, lengths = np.unique(owners, return_inverse=True, return_counts=True)
        is_long = lengths > _LONGEST_SHORT_SUM
        in_product = is_long[places]
        columns, column_of = np.unique(rows[in_product], return_inverse=True)
        if is_long.sum() < _FEWEST_ROWS or in_product.sum() < _DENSE_SHARE * is_long.sum() * len(columns):
            in_product[:] = False
        else:
            matrix = np.zeros((is_long.sum(), len(columns)))
            np.add.at(matrix, (np.cumsum(is_long)[places[in_product]] - 1, column_of), weights[in_product])
            yield Part(matrix @ vector[columns], cells[is_long])
        if (rest := ~in_product).any():
            yield from super()._linear_sums(vector, owners[rest], rows[rest], weights[rest])

    def _total(self, parts: list[Part], size: int) -> bn.Expr:
        if size < _FEWEST_ROWS:
            return super()._total(parts, size)
        # Rows have the same pattern if each part gives them as many summands.
        patterns, lengths = np.zeros((2, size), np.int64)
        for _, rows in parts:
            counts = np.bincount(rows, minlength=size)
            patterns = np.unique(patterns * (counts.max() + 1) + counts, return_inverse=True)[1]
            lengths += counts
        is_common = np.bincount(patterns)[patterns] >= max(_COMMON_SHARE * size, _FEWEST_ROWS)
        patterns = np.where(is_common & (lengths <= _LONGEST_SHORT_SUM), patterns, -1)
        sums = [_elementwise(parts, patterns == pattern) for pattern in np.unique(patterns[patterns >= 0])]
        rest = [Part(values[patterns[rows] < 0], rows[patterns[rows] < 0]) for values, rows in parts]
        return super()._total(sums + rest, size)


def _elementwise(parts: list[Part], is_chosen: np.ndarray) -> Part:
    """The sums of some rows of one pattern."""
    chosen, summands = np.flatnonzero(is_chosen), []
    for values, rows in parts:
        entries = np.flatnonzero(is_chosen[rows])
        table = entries[np.argsort(rows[entries], kind="stable")].reshape(len(chosen), -1)
        summands += [values[column] for column in table.T]
    summands = [each for each in summands if isinstance(each, bn.Expr) or each.any()] or summands
    return Part(sum(summands[1:], summands[0]), chosen)
