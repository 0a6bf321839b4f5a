"""What all instances share, and what one launch is told."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from batchnlp.kernels.runtime.launch import Elements, Int32s, Int64s

PADDING = 32  # every array is a multiple of this long, so that the widest tile of vectors stays inside it
_STAGGER = 8  # lines whose length is a power of two would compete for the same places in the cache


class Outcome(IntEnum):
    OPTIMAL = 0
    INFEASIBLE = 1
    AT_LIMIT = 2
    ADRIFT = 3  # it cycles, or the flat coordinates do not come to rest


def padded(count: int) -> int:
    return count + -count % PADDING


class Sizes(NamedTuple):
    """Counts, and places in `Tables.reals`.

    That begins with a line of `pitch` numbers for each row and then each flat coordinate, which says what a
    unit multiplier of it takes from the rows' values, the flat coordinates, and the primal and dual outputs.
    """

    rows: int
    flat: int
    primal: int
    dual: int
    flat_at: int
    primal_at: int
    dual_at: int
    pitch: int
    column_room: int  # of one lane's long operands and results, on the CPU
    rank: int  # the most rows that are independent
    room: int  # that, padded and staggered
    first_count: int  # of the rows in the first working set
    first_at: int  # their sides, and then their factor, in lines of `room`


class Rows(NamedTuple):
    """The first row of the state for each operand and result of a `Pivot`."""

    lower: int
    upper: int
    guess: int
    slope: int
    centre: int
    settings: int
    multipliers: int
    primal: int
    dual: int
    figures: int


class Job(NamedTuple):
    reals: Elements
    first_rows: Int32s
    sizes: Sizes
    state: Elements
    width: int
    rows: Rows
    scratch: Elements
    numbers: Int64s  # scratch of integers
    columns: Elements  # the CPU's scratch of `column_room` for each lane of a vector


class Tables:
    """The data of a problem whose outputs are `primal` @ w and `dual` @ multipliers.

    Args:
        rows: G, with the `flat` coordinates last.
        first_sides: −1 or 1 for independent rows that an instance first takes to be on their lower or upper
            bounds, unless it has a guess of its own; 0 for the others.
    """

    def __init__(
        self, rows: np.ndarray, flat: int, primal: np.ndarray, dual: np.ndarray, first_sides: np.ndarray
    ) -> None:
        (count, size), first = rows.shape, np.flatnonzero(first_sides)
        normals = np.vstack([rows, np.eye(size)[size - flat :]])
        blocks = normals @ rows.T, normals[:, size - flat :], normals @ primal.T, -dual.T
        *starts, pitch = np.cumsum([0, *(padded(block.shape[1]) for block in blocks)]).tolist()
        pitch += _STAGGER
        rank, first_at = min(count, size), len(normals) * pitch
        room = padded(rank + 1) + _STAGGER
        self.sizes = Sizes(
            rows=count,
            flat=flat,
            primal=len(primal),
            dual=len(dual),
            flat_at=starts[1],
            primal_at=starts[2],
            dual_at=starts[3],
            pitch=pitch,
            column_room=pitch + starts[1],
            rank=rank,
            room=room,
            first_count=len(first),
            first_at=first_at,
        )
        self.first_rows = np.append(first, 0).astype(np.int32)
        self.reals = np.zeros(first_at + (1 + len(first)) * room)
        lines, start = (
            self.reals[:first_at].reshape(len(normals), pitch),
            self.reals[first_at:].reshape(-1, room),
        )
        for at, block in zip(starts, blocks, strict=True):
            lines[: len(block), at : at + block.shape[1]] = block
        if len(first):
            factor = np.tril(np.linalg.inv(np.linalg.qr(rows[first].T).R.T))
            start[:, : len(first)] = np.vstack([first_sides[first], factor])

    @property
    def scratch_sizes(self) -> tuple[int, int]:
        """The reals and the integers that an instance works on."""
        sizes = self.sizes
        reals = (sizes.rank + 10) * sizes.room + 6 * sizes.primal_at + sizes.pitch
        return reals, sizes.room + sizes.rows + PADDING
