"""What the cells of a tape need from each other, and the orders and classes that follow from it."""

from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]


class References(NamedTuple):
    """The cell `users[i]` reads the cell `used[i]`, in the role of some leaf of a term, or −1 for a summand.

    The functions below take them sorted by user, with each user after those that it needs.
    """

    users: Integers
    used: Integers
    roles: Integers

    def at(self, places: Integers | Mask) -> "References":
        return References(*(column[places] for column in self))


def depths(references: References, is_cell: Mask, inputs: int) -> Integers:
    """For each cell, one more than the deepest of those that it needs. An input's depth is 0."""
    users, used, _ = references.at(references.used >= inputs)
    found = is_cell.astype(np.int64).tolist()
    for user, cell in zip(users.tolist(), used.tolist(), strict=True):
        if found[user] <= found[cell]:
            found[user] = found[cell] + 1
    return np.array(found, np.int64)


def reads_variables(references: References, cells: int, variables: int) -> Integers:
    """1 for each cell that depends on one of the first `variables` inputs, and 0 for the others."""
    found = [1] * variables + [0] * (cells - variables)
    for user, cell in zip(references.users.tolist(), references.used.tolist(), strict=True):
        found[user] |= found[cell]
    return np.array(found, np.int64)


def formulas(references: References, is_cell: Mask, inputs: int, variables: int) -> Integers:
    """A number for each cell, which cells share if they read cells of the same numbers in the same roles.

    It is larger than the numbers of those. A variable's is −1, a parameter's 0, and a constant's 1.
    """
    found = [-1] * variables + [0] * (inputs - variables) + [1] * (len(is_cell) - inputs)
    known: dict[frozenset[tuple[int, int]], int] = {}
    rows = zip(*(column.tolist() for column in references.at(is_cell[references.users])), strict=True)
    for user, reads in groupby(rows, itemgetter(0)):
        formula = frozenset([(role, found[cell]) for _, cell, role in reads])
        found[user] = known.setdefault(formula, len(known) + 2)
    return np.array(found, np.int64)
