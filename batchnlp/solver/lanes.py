"""Instances in flight, one in each column: their arrays on the device and their scalars on the host."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchnlp.kernels.runtime.device import Array

Mask = NDArray[np.bool_]

FILTER_ENTRIES = 32
VECTOR = 8  # columns in the widest vector
NO_VERDICT = -1
EVERY_LANE = slice(None)
ROWS: dict[str, int] = {}


class _Row:
    def __set_name__(self, owner: type, name: str) -> None:
        self.index = ROWS[name] = len(ROWS)

    def __get__(self, scalars: "Scalars", owner: type) -> Any:
        return scalars.block[self.index]

    def __set__(self, scalars: "Scalars", value: Any) -> None:
        scalars.block[self.index] = value


class Scalars:
    """Names for the rows of a block: an array with a column for each lane, or a formula's argument."""

    def __init__(self, block: Any) -> None:
        self.block = block

    instance = _Row()
    iterations = _Row()
    verdict = _Row()  # a status that is already certain
    status = _Row()  # at the iterate, or NO_VERDICT
    is_warm = _Row()
    weight = _Row()  # of the objective: its scale times the sense
    relaxation = _Row()  # of every bound
    mu = _Row()

    # The Newton system.
    delta = _Row()  # added to the Hessian's diagonal
    last_delta = _Row()
    dual_delta = _Row()
    pivoting = _Row()
    solve_error = _Row()
    shift_cuts = _Row()  # how often the static shift has been divided by ten

    # Measured at the iterate.
    objective = _Row()
    infeasibility = _Row()  # the 1-norm of the scaled residual
    penalty = _Row()  # restoration's objective
    barrier = _Row()  # what μ multiplies
    proximity = _Row()  # what √μ multiplies
    primal_error = _Row()
    dual_error = _Row()
    largest_product = _Row()  # of a bound's multiplier and its distance
    smallest_product = _Row()
    violation = _Row()  # of the model's own constraints and bounds
    steepness = _Row()  # the objective's largest slope
    mean_multiplier = _Row()
    magnitude = _Row()  # of x
    outer_infeasibility = _Row()  # in restoration, the measures of the problem that it serves
    outer_barrier = _Row()

    # Measured along the step.
    descent = _Row()  # the barrier objective's derivative
    primal_reach = _Row()  # the largest share of the way to a bound
    dual_reach = _Row()
    relative_step = _Row()

    # The line search.
    merit = _Row()  # the barrier objective at the iterate
    tested_alpha = _Row()  # with the next, what the tests go by, also for a corrected step
    tested_descent = _Row()
    switch = _Row()  # a longer step must lower the merit; a shorter one may lower the infeasibility instead
    is_forced = _Row()  # to take the first step that does no great harm
    is_armijo = _Row()
    was_filtered = _Row()
    alpha = _Row()
    dual_alpha = _Row()
    trial_objective = _Row()
    trial_infeasibility = _Row()
    trial_penalty = _Row()
    trial_barrier = _Row()
    trial_proximity = _Row()
    first_infeasibility = _Row()
    filter_place = _Row()  # of the next entry

    # Counts of trouble.
    tiny_steps = _Row()
    short_steps = _Row()
    must_force = _Row()
    filtered_steps = _Row()
    filter_resets = _Row()
    forced_steps = _Row()
    near_steps = _Row()
    restorations = _Row()
    failed_restorations = _Row()


class Lanes:
    """All that an instance carries from one iteration to the next, so that it can move to any column."""

    def __init__(self, arrays: Mapping[str, Array], block: Any, entries: Any) -> None:
        self.arrays, self.scalars, self.width = dict(arrays), Scalars(block), entries.shape[-1]
        self.filter = entries  # (infeasibility or merit, entry, lane)

    @classmethod
    def fresh(cls, arrays: Mapping[str, Array], width: int) -> "Lanes":
        lanes = cls(arrays, np.zeros((len(ROWS), width)), np.full((2, FILTER_ENTRIES, width), np.inf))
        lanes.scalars.verdict = NO_VERDICT
        return lanes

    def take(self, columns: NDArray[np.intp]) -> "Lanes":
        """A copy of some columns."""
        arrays = {name: array.take(columns, axis=1) for name, array in self.arrays.items()}
        return Lanes(arrays, self.scalars.block.take(columns, axis=1), self.filter.take(columns, axis=2))

    def put(self, columns: NDArray[np.intp], source: "Lanes", first: int = 0) -> None:
        """Overwrite `columns` with as many of `source`, from its column `first` on."""
        taken = slice(first, first + len(columns))
        for name, array in self.arrays.items():
            array[:, columns] = source.arrays[name][:, taken]
        self.scalars.block[:, columns] = source.scalars.block[:, taken]
        self.filter[:, :, columns] = source.filter[:, :, taken]


def windows(mask: Mask, gap: int) -> list[slice]:
    """Runs of whole vectors that cover `mask`, joined where no more than `gap` columns lie between."""
    return _windows(mask.tobytes(), gap)


@functools.lru_cache(64)
def _windows(mask: bytes, gap: int) -> list[slice]:
    found: list[slice] = []
    for first in range(0, len(mask), VECTOR):
        if 1 in mask[first : first + VECTOR]:
            is_joined = found and first - found[-1].stop <= gap
            found.append(slice(found.pop().start if is_joined else first, first + VECTOR))
    return [EVERY_LANE] if found and found[0].start == 0 and found[0].stop >= len(mask) else found
