"""Rules: the decisions that each lane makes from its scalars and its filter, compiled into one call each.

A rule is plain NumPy that assigns whole rows. Run as such, its dozens of operations on short arrays would
take longer than a small problem's linear algebra, and hold the interpreter that all threads need.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from batchnlp.evaluation.batch_function import BatchFunction
from batchnlp.kernels.lazy import cached_property
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.lanes import FILTER_ENTRIES, ROWS, Lanes


class Rule:
    """Decorates `function(lanes, *values)`. Each value is a number or has one for each lane.

    The function changes `lanes.scalars` and `lanes.filter`, and returns a mask or None.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self._count = function, function.__code__.co_argcount - 1

    def __call__(self, lanes: Lanes, *values: Any) -> Any:
        compiled, rows = self._compiled
        given, block = np.empty((self._count, lanes.width)), lanes.scalars.block
        for i, value in enumerate(values):
            given[i] = value
        results, *entries = compiled(block, lanes.filter.reshape(-1, lanes.width), given)
        block[rows] = results[1:]
        if entries:
            lanes.filter = entries[0].reshape(lanes.filter.shape)
        return results[0] != 0

    @cached_property
    def _compiled(self) -> tuple[BatchFunction, np.ndarray]:
        rows: list[int] = []

        def trace(block: Expr, entries: Expr, values: Expr) -> tuple[Expr, ...]:
            before = list(block)
            lanes = Lanes({}, list(before), entries)
            mask = self.function(lanes, *values)
            after = lanes.scalars.block
            rows.extend(row for row in ROWS.values() if after[row] is not before[row])
            results = fn.concatenate([[0] if mask is None else mask, *(after[row] for row in rows)])
            return (results,) if lanes.filter is entries else (results, lanes.filter)

        shapes = {"block": (len(ROWS), 1), "entries": (2, FILTER_ENTRIES, 1), "values": (self._count, 1)}
        return BatchFunction(trace, shapes), np.array(rows, np.intp)
