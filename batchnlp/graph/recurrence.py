"""`Scan`, the node of a recurrence, and `Step`, the scalar arithmetic that it repeats."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchnlp.graph.grouping import ranks
from batchnlp.graph.nodes import Data, Gather, Input, Integers, Node, Packed

STEP = "step"  # the input whose elements are a step's slots


@functools.cache
def slot(number: int) -> Node:
    """A number that a step is given."""
    return Gather(1, (Input(0, (), STEP),), Data([number]))


@dataclass(frozen=True)
class Step:
    """Elementwise expressions of slots, all of size 1.

    Attributes:
        carried: For each of the first slots, which result of the step before it holds. These are the *state*,
            and the other slots are the *operands*.
    """

    results: tuple[Node, ...]
    carried: tuple[int, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return Step, (Packed(self.results), self.carried)


class Scan(Node):
    """y[r] = step(y[r − 1], a[r], b[r], …) for each row r, where the arguments a, b, … are the operands.

    The rows are cut into independent *chains* of the given `lengths`, and each chain starts from a state of
    zeros. The node holds the first result for all rows, then the second and so on, and last that zero.
    """

    __slots__ = ()

    @property
    def step(self) -> Step:
        return self.fields[0]

    @property
    def lengths(self) -> Integers:
        return self.fields[1].array

    @property
    def rows(self) -> int:
        return (self.size - 1) // len(self.step.results)

    def state_places(self) -> Integers:
        """(state, rows): the elements that each row reads as its state."""
        before = np.array(self.step.carried, np.int64)[:, None] * self.rows + np.arange(self.rows) - 1
        return np.where(ranks(self.lengths) > 0, before, self.size - 1)


def rows_by_depth(lengths: Integers) -> list[Integers]:
    """The first rows of all chains, then the second rows, and so on."""
    depths = ranks(lengths)
    order, ends = np.argsort(depths, kind="stable"), np.cumsum(np.bincount(depths)).tolist()
    return [order[start:end] for start, end in zip([0, *ends], ends, strict=False)]
