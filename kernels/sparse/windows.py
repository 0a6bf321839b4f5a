"""A matrix arranged for tensor cores: windows of 16 rows without their empty columns (as in HC-SpMM)."""

from typing import NamedTuple

import numpy as np

from batchnlp.kernels.ir.ranges import ranges
from batchnlp.kernels.sparse.adjacency import Csr, entry_rows
from batchnlp.kernels.sparse.segments import ZERO

WINDOW_ROWS, TILE_COLUMNS = 16, 4

# In entries on ordinary cores. A tile reads four rows of X and 64 values, however few of them are stored.
_TILE_COST = {"tf32": 8, "full": 12}
_WINDOW_COST = 32
_MOST_TILES = 256  # one warp runs a whole window, so hubs go where they can be cut


class Windows(NamedTuple):
    """Window w computes `rows[w]` (−1: none) from the tiles `starts[w]` to `starts[w + 1]`.

    Attributes:
        columns: (tiles, 4): the column of A that each column of a tile stands for.
        entries: (tiles, 16, 4): the number of the entry in each place, or `ZERO`.
        other_rows: The rows that are left to ordinary cores.
    """

    starts: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    entries: np.ndarray
    other_rows: np.ndarray


def cut_into_windows(csr: Csr, order: np.ndarray, precision: str) -> Windows:
    """Cut the rows, taken in `order`, into windows, and tile those that are dense enough to repay it."""
    count = -(-len(order) // WINDOW_ROWS)
    window, line = np.divmod(np.argsort(order)[entry_rows(csr)], WINDOW_ROWS)
    pairs, pair_of_entry = np.unique(window * csr.shape[1] + csr.indices, return_inverse=True)
    owners, columns = np.divmod(pairs, max(1, csr.shape[1]))
    widths = np.bincount(owners, minlength=count)
    tiles = -(-widths // TILE_COLUMNS)
    is_dense = np.bincount(window, minlength=count) > tiles * _TILE_COST[precision] + _WINDOW_COST
    is_dense &= tiles <= _MOST_TILES

    tiles = tiles * is_dense
    # Each pair's place among the columns of all tiles.
    slots = ranges((np.cumsum(tiles) - tiles) * TILE_COLUMNS, widths)
    tile_columns = np.zeros((tiles.sum(), TILE_COLUMNS), np.int32)
    tile_columns.flat[slots[is_dense[owners]]] = columns[is_dense[owners]]
    entries = np.full((tiles.sum(), WINDOW_ROWS, TILE_COLUMNS), ZERO)
    taken = np.flatnonzero(is_dense[window])
    tile, column = np.divmod(slots[pair_of_entry[taken]], TILE_COLUMNS)
    entries[tile, line[taken], column] = taken

    rows = np.append(order, np.full(-len(order) % WINDOW_ROWS, -1)).astype(np.int32).reshape(-1, WINDOW_ROWS)
    others = rows[~is_dense]
    return Windows(
        np.cumsum(np.append(0, tiles[is_dense])), rows[is_dense], tile_columns, entries, others[others >= 0]
    )
