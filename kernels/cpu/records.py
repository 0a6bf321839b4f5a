"""The records through which a task tells a kernel what to do. All their fields are 64-bit integers.

Every kernel is `kernel(step, tile, first_row, last_row)`, with the addresses of a step and a tile.
"""

import functools
from collections.abc import Sequence

import numpy as np

from batchnlp.kernels.cpu.native import helper
from batchnlp.kernels.cpu.words import pointer, record_reader

WIDEST_TILE = 512


def _record(*names: str) -> np.dtype:
    return np.dtype([(name, np.int64) for name in names], align=True)


# One term, or one copy. The numbers of its buffers follow it.
STEP = _record(
    "kernel",
    "rows",
    "chunks",  # the runs of rows that threads may share; with none, the first piece runs all rows in order
    "starts",  # the address of each chunk's first row, or 0 if each row is a chunk
    "index",  # the address of `Term.index`; for a copy, its first row
    "data",
    "tables",  # the address of the addresses of the body's constant tables
    "code",  # the address of the interpreter's bytecode
)

# A range of columns. A view of each buffer follows it.
TILE = _record(
    "width",
    "shift",  # the first vector starts so many columns early, to align the others
    "ahead",  # prefetches run so many rows early
    "registers",  # the address of the interpreter's working space
)

# Where the tile's first column of row 0 is, and strides in bytes.
VIEW = _record("address", "row_stride", "column_stride")

STEP_BYTES, TILE_BYTES, VIEW_BYTES = STEP.itemsize, TILE.itemsize, VIEW.itemsize

# Natively, `step_at(address, 0)` is the step there, and `view_at(tile + TILE_BYTES, buffer)` a tile's view.
step_at, tile_at, view_at = map(record_reader, (STEP, TILE, VIEW))


@functools.cache
def _step_with(buffers: int) -> np.dtype:
    return np.dtype([*STEP.descr, ("buffers", np.int64, (buffers,))])


def new_step(buffers: Sequence[int]) -> np.ndarray:
    """A step on these buffers, as an array without axes. Its other fields are zero."""
    step = np.zeros((), _step_with(len(buffers)))
    step["buffers"] = buffers
    return step


@helper
def view_of(step: int, tile: int, slot: int) -> tuple[int, int, int]:
    """The address and the strides of one of a step's buffers."""
    view = view_at(tile + TILE_BYTES, pointer(step + STEP_BYTES, np.int64)[slot])
    return view.address, view.row_stride, view.column_stride
