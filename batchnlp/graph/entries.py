"""The entries of a sparse Jacobian on their way through a reverse sweep."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchnlp.graph.nodes import DROPPED, Integers, Node
from batchnlp.graph.slopes import Slope

# True where an element may be nonzero; None if that is everywhere.
Mask = NDArray[np.bool_] | None
# Called with the number of entries that are about to be formed. It raises if they are too many.
SizeCheck = Callable[[int], None]


class Entries(NamedTuple):
    """A block of the adjoint matrix of a node: element i of `slope` is ∂output[rows[i]] / ∂node[places[i]].

    An entry whose row is `DROPPED` does not count.
    """

    rows: Integers
    places: Integers
    slope: Slope


class Leaf(NamedTuple):
    """A node at which an elementwise expression ends, the derivative by it, and where that may be nonzero."""

    node: Node
    partial: Slope
    nonzero: Mask


def distinct(keys: list[Integers], check: SizeCheck) -> tuple[Integers, list[Integers]]:
    """The distinct non-negative keys in order, and the place among them of each one given."""
    check(sum(map(len, keys)))
    joined = np.maximum(np.concatenate([[DROPPED], *keys]), DROPPED)
    order = np.argsort(joined, kind="stable")  # mostly sorted runs, which the stable sort merges quickly
    is_new = np.diff(joined[order], prepend=DROPPED) > 0
    places = np.empty(len(joined), np.int64)
    places[order] = np.cumsum(is_new) - 1
    return joined[order[is_new]], np.split(places[1:], np.cumsum([len(part) for part in keys[:-1]]))
