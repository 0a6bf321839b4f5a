"""The tables of indices that the numeric kernels walk, packed into one array of 32-bit integers.

With U = L·D, elimination computes for each column j and each row i ≥ j of its pattern

    U[i, j] = A[i, j] − Σ U[i, k] · U[j, k] / d[k]    over the columns k < j that have both rows,

and d[j] = U[j, j]. Column k is then a *source* of the *target* j. An instance's storage is the factor, the
matrix (both by columns, each with its diagonal first), the shifted diagonal and zeros. A column of the
factor holds 1/d[j] and then U[i, j], so finishing it takes only one division.

A *supernode* is a run of columns whose last rows are the same: either a chain, in which each column has the
rows of the one before less its pivot, or siblings with one pattern. A chain is cut into *panels* of `TILE`
columns. An *update* subtracts the terms of one supernode from up to `TILE` targets in one panel, when the
first of them is reached (left-looking). It finds rows by their distance from a column's end, which is the
same in all columns of a supernode.

On the CPU, a short column is in no update. It subtracts its terms as soon as it is finished (right-looking),
from the entries that `SCATTER` lists.
"""

from typing import NamedTuple

import numpy as np

from batchnlp.kernels.ir.ranges import ranges
from batchnlp.kernels.ldl.ordering import Elimination, inverse, offsets
from batchnlp.kernels.ldl.pattern import MOST_INDICES, Pattern

TILE = 4  # the rows and columns of a block of registers
LOOKAHEAD = 24  # how many rows of `values` ahead to prefetch; the tables are padded by as much
_TILED_SUPERNODE = 3  # narrower supernodes do not repay a tile

# The header: sizes, and then where each table starts.
SIZE, NNZ, MATRIX_NNZ = range(3)
ORDER, STARTS, ROWS, ORIGINS = range(3, 7)  # the factor, and the place in storage that each entry starts from
MATRIX_STARTS, SOURCE_STARTS, SOURCES = range(7, 10)  # the matrix, and the rows of `values` of each entry
PRODUCT_STARTS, PRODUCTS = range(10, 12)  # by rows of the matrix, off the diagonal: (entry, column)
UPDATE_STARTS, UPDATES, DISTANCES = range(12, 15)  # by their first target column
STRETCHES = 15  # their number; then for each, a range of columns to load and a range to eliminate
SCATTER_STARTS, SCATTER = range(16, 18)  # for each short column k, the entry (i, j) of each of its terms
# On CUDA, for each sweep of `schedule`: its number of levels and their ends; the next table has its tasks.
ELIMINATION, FORWARD, BACKWARD = range(18, 24, 2)
_HEADER = 24
_ALIGNMENT = 4  # of each table, for loads of 16 bytes

# The words of an update: its sources are the columns from FIRST up to STOP; TAIL counts their rows from the
# first target on; TARGETS counts the targets; and MAP is where those rows' distances start in DISTANCES.
FIRST, STOP, TAIL, TARGETS, MAP, UPDATE_WORDS = range(6)
STRETCH_WORDS = 4

Tables = dict[int, np.ndarray]  # by their place in the header


class PackedTables(NamedTuple):
    """All tables behind their header, and the sizes of the matrix and its factor."""

    words: np.ndarray
    size: int
    nnz: int
    matrix_nnz: int
    flops: int

    @property
    def stored(self) -> int:
        """The numbers that one instance keeps."""
        return self.nnz + self.matrix_nnz + self.size + TILE  # a tile may read past the last column

    def solve_scratch(self, has_values: bool) -> int:
        """The numbers that a solve needs for each lane: b, x, a residual, and any matrix given to it."""
        return 3 * self.size + self.matrix_nnz * has_values


def index_tables(pattern: Pattern, factor: Elimination, stretches: np.ndarray, short: int = 0) -> Tables:
    """The tables that both devices use. Columns of up to `short` entries scatter their terms."""
    columns = np.repeat(np.arange(pattern.size), np.diff(factor.starts))
    keys = columns * pattern.size + factor.rows  # sorted
    tables = {ORDER: factor.order, STARTS: factor.starts, ROWS: factor.rows}
    tables[STRETCHES] = np.r_[len(stretches), stretches.ravel()]
    is_short = np.diff(factor.starts) <= short
    tables |= _matrix_tables(pattern, factor, columns, keys) | _scatter_tables(
        factor, columns, keys, is_short
    )
    return tables | _update_tables(factor, columns, keys, is_short)


def pack(tables: Tables) -> PackedTables:
    counts = np.diff(tables[STARTS])
    sizes = len(counts), len(tables[ROWS]), int(tables[MATRIX_STARTS][-1])
    parts = [np.ravel(tables.get(name, ())) for name in range(ORDER, _HEADER)]
    lengths = np.array([_HEADER, *map(len, parts)])
    places = offsets(lengths + -lengths % _ALIGNMENT)
    check_length(places[-1])
    packed = np.zeros(places[-1] + LOOKAHEAD, np.int32)
    packed[:_HEADER] = *sizes, *places[1:-1]
    for place, part in zip(places[1:], parts, strict=False):
        packed[place : place + len(part)] = part
    return PackedTables(packed, *sizes, int(counts @ counts))


def check_length(length: int) -> None:
    if length > MOST_INDICES:
        raise ValueError(
            f"the factor is too large: it needs {length} indices, and {MOST_INDICES} is the limit"
        )


def _grouped(owners: np.ndarray, count: int, *fields: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each owner's records start, and the records of `fields` sorted by owner."""
    records = np.column_stack(fields)[np.argsort(owners, kind="stable")]
    return offsets(np.bincount(owners, minlength=count)), records


def _run_firsts(is_first: np.ndarray) -> np.ndarray:
    """For each position, the last one up to it that is marked."""
    return np.maximum.accumulate(np.where(is_first, np.arange(len(is_first)), 0))


def _matrix_tables(pattern: Pattern, factor: Elimination, columns: np.ndarray, keys: np.ndarray) -> Tables:
    size, nnz, diagonal = pattern.size, len(keys), factor.starts[:-1]
    pivots = inverse(factor.order)
    rows, cols = pivots[pattern.rows], pivots[pattern.cols]
    places = np.searchsorted(keys, np.minimum(rows, cols) * size + np.maximum(rows, cols))
    is_given = np.zeros(nnz, bool)
    is_given[places] = is_given[diagonal] = True
    below = np.flatnonzero(is_given & (factor.rows != columns))
    count = size + len(below)

    entries = np.full(nnz, count + size)  # fill starts from the zero
    entries[is_given] = np.arange(count)
    origins = nnz + entries
    origins[diagonal] = nnz + count + np.arange(size)
    tables = {ORIGINS: origins, MATRIX_STARTS: np.r_[entries[diagonal], count]}
    tables[SOURCE_STARTS], tables[SOURCES] = _grouped(entries[places], count, np.arange(len(places)))
    rows, cols = factor.rows[below], columns[below]
    both = np.tile(entries[below], 2), np.r_[cols, rows]
    tables[PRODUCT_STARTS], tables[PRODUCTS] = _grouped(np.r_[rows, cols], size, *both)
    return tables


def _scatter_tables(
    factor: Elimination, columns: np.ndarray, keys: np.ndarray, is_short: np.ndarray
) -> Tables:
    starts, rows, counts = factor.starts, factor.rows, np.diff(factor.starts)
    right = np.flatnonzero(is_short[columns] & (rows != columns))  # the entries (j, k)
    lengths = starts[columns[right] + 1] - right
    check_length(lengths.sum())
    targets = np.repeat(rows[right], lengths) * len(counts) + rows[ranges(right, lengths)]
    return {
        SCATTER_STARTS: offsets(is_short * counts * (counts - 1) // 2),
        SCATTER: np.searchsorted(keys, targets),
    }


def _supernodes(
    factor: Elimination, columns: np.ndarray, is_short: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each column, the first one of its supernode and the first one of its panel."""
    starts, rows, counts = factor.starts, factor.rows, np.diff(factor.starts)
    index, previous_counts = np.arange(len(counts)), np.r_[0, counts][:-1]
    differs = rows != rows[np.arange(len(rows)) - counts[columns]]
    differences = np.bincount(columns[differs], minlength=len(counts))
    is_sibling = (counts == previous_counts) & (differences == 1)  # the diagonals always differ
    is_chained = (counts == previous_counts - 1) & (rows[starts[:-1] - counts] == index)
    is_chained &= ~np.roll(is_sibling, 1) & ~np.roll(is_sibling, -1) & (is_short == np.roll(is_short, 1))
    return _run_firsts(~(is_sibling | is_chained)), index - (index - _run_firsts(~is_chained)) % TILE


def _update_tables(
    factor: Elimination, columns: np.ndarray, keys: np.ndarray, is_short: np.ndarray
) -> Tables:
    starts, rows, size = factor.starts, factor.rows, len(factor.order)
    supernodes, panels = _supernodes(factor, columns, is_short)
    is_last = np.r_[supernodes[1:] != supernodes[:-1], True]
    # Each update is named by the entry of its first target row in its last source column. An inner
    # one comes from the earlier columns of the target's own panel, and an outer one from before that panel.
    is_inner = (panels[rows] == panels[columns]) & (rows == columns + 1)
    is_outer = (panels[rows] > columns) & (is_last[columns] | (panels[rows] == columns + 1))
    heads = np.flatnonzero((is_inner | is_outer) & ~is_short[columns])
    sources, targets = columns[heads], rows[heads]
    firsts = np.where(is_inner[heads], panels[sources], supernodes[sources])

    # Updates from one wide supernode to one panel become one.
    joins = (np.diff(sources, prepend=-1) == 0) & (np.diff(panels[targets], prepend=-1) == 0)
    kept = np.flatnonzero(~(joins & (sources + 1 - firsts >= _TILED_SUPERNODE)))
    widths = np.diff(kept, append=len(heads))
    by_target = np.argsort(targets[kept], kind="stable")
    kept, widths = kept[by_target], widths[by_target]
    heads, sources, targets, firsts = heads[kept], sources[kept], targets[kept], firsts[kept]
    tails = starts[sources + 1] - heads

    # Updates of a column's leading rows, as in bands and dense blocks, share one countdown.
    counts = np.diff(starts)
    longest = counts.max(initial=0)
    is_leading = rows[starts[targets] + tails - 1] == rows[heads + tails - 1]
    lengths = np.where(is_leading, 0, tails)
    check_length(lengths.sum())
    owners = np.repeat(targets, lengths)
    distances = starts[owners + 1] - np.searchsorted(keys, owners * size + rows[ranges(heads, lengths)])
    maps = np.where(is_leading, longest - counts[targets], longest + offsets(lengths)[:-1])
    update_starts, updates = _grouped(targets, size, firsts, sources + 1, tails, widths, maps)
    countdown = np.arange(longest, 0, -1)
    return {UPDATE_STARTS: update_starts, UPDATES: updates, DISTANCES: np.r_[countdown, distances]}
