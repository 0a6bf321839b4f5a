"""The factorisation and the substitutions as small tasks, in levels that the workers of a CUDA block share.

Each of the three *sweeps* computes sums (see `tables` for U = L·D):

    elimination   U[i, j] = A[i, j] − Σₖ U[i, k] · U[j, k] / d[k]
    forward       w[j] = (b[j] − Σₖ U[j, k] · w[k]) / d[j]
    backward      x[j] = w[j] − Σᵢ U[i, j] · x[i] / d[j]

Most tasks subtract up to `PRODUCTS` terms from one entry, and their record names every operand, so that all
their loads are in flight together. The rest apply one tile of a wide supernode's update. The tasks of a level
write different entries and read only what earlier levels have finished. The tasks do not depend on the
number of workers, so neither does rounding.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from batchnlp.kernels.ir.ranges import ranges
from batchnlp.kernels.ldl import tables as layout
from batchnlp.kernels.ldl.ordering import Elimination, native_pass
from batchnlp.kernels.ldl.tables import TILE, Tables, check_length

PRODUCTS = 4  # of a task, so that the indices of each operand are one 16-byte load

# A record starts with four words, and then has `PRODUCTS` indices for each operand.
TARGET, KIND, DETAIL = range(3)
# A `PARTIAL` task only subtracts, and a `FINAL` one then finishes a pivot or an unknown.
# In a substitution, the detail is the entry of the unknown's pivot.
# A `TILED` task's target is an update, and its detail the first row of one tile of it.
PARTIAL, FINAL, TILED = range(3)
FACTOR_WORDS, SUBSTITUTION_WORDS = 4 * PRODUCTS, 3 * PRODUCTS

# An update from so many columns, or of so many rows, goes by tiles: they load less and take fewer records.
_TILED_COLUMNS, _TILED_ROWS = 8, 64


class _Pairs(NamedTuple):
    """A relation between tasks and data."""

    tasks: np.ndarray
    data: np.ndarray  # for each, a number that stands for some entries


class _Tasks(NamedTuple):
    """Tasks in no order.

    Attributes:
        copies: The tiles of an update, which is scheduled as a whole, or else 1.
        heights: The height in the tree of the last column that each needs. Sorting by it gives a valid order.
        awaits: What must be written before a task runs.
        writes: What it writes.
    """

    records: np.ndarray
    copies: np.ndarray
    heights: np.ndarray
    awaits: list[_Pairs]
    writes: list[_Pairs]


def schedule_tables(factor: Elimination, tables: Tables) -> Tables:
    """The levels and records of the three sweeps, given the `tables` that both devices use."""
    size, nnz = len(factor.order), len(factor.rows)
    zero = nnz + int(tables[layout.MATRIX_STARTS][-1]) + size
    columns = np.repeat(np.arange(size), np.diff(factor.starts))
    below = np.flatnonzero(factor.rows != columns)
    rows, cols, heights = factor.rows[below], columns[below], factor.levels
    sweeps = {
        layout.ELIMINATION: _elimination(factor, columns, tables, zero),
        layout.FORWARD: _substitution(factor, below, rows, cols, heights, zero),
        layout.BACKWARD: _substitution(factor, below, cols, rows, heights.max(initial=0) - heights, zero),
    }
    result: Tables = {}
    for name, tasks in sweeps.items():
        levels = _levels(tasks)
        order = np.lexsort((tasks.records[:, TARGET], tasks.records[:, KIND] != TILED, levels))
        copies = tasks.copies[order]
        check_length(int(copies.sum()) * FACTOR_WORDS)
        records = np.repeat(tasks.records[order].astype(np.int32), copies, axis=0)
        records[:, DETAIL] += TILE * ranges(0 * copies, copies)
        ends = np.cumsum(np.bincount(levels, tasks.copies)).astype(int)
        result |= {name: np.r_[len(ends), ends], name + 1: records}
    return result


def _chunks(targets: np.ndarray, heights: np.ndarray, finished: np.ndarray) -> tuple[np.ndarray, ...]:
    """Cut the products of each target into tasks, by the `heights` of their sources.

    The last task is the full one, so that the others need not wait for the last source. Each of the
    `finished` targets gets a task even if it has no product. Returns each task's target, its products
    (−1: none) and whether it is its target's last.
    """
    counts = np.bincount(targets, minlength=finished.max(initial=-1) + 1)
    chunks = -(-counts // PRODUCTS)
    chunks[finished] = np.maximum(chunks[finished], 1)
    check_length(int(chunks.sum()) * FACTOR_WORDS)
    products = np.full(chunks.sum() * PRODUCTS, -1)
    products[ranges(np.cumsum(chunks) * PRODUCTS - counts, counts)] = np.lexsort((heights, targets))
    owners = np.repeat(np.arange(len(counts)), chunks)
    return owners, products.reshape(-1, PRODUCTS), np.diff(owners, append=-1) != 0


def _padded(values: np.ndarray, products: np.ndarray, padding: np.ndarray | int) -> np.ndarray:
    return np.where(products >= 0, np.append(values, 0)[products], padding)


def _sources(sources: np.ndarray, products: np.ndarray) -> _Pairs:
    tasks, slots = np.nonzero(products >= 0)
    return _Pairs(tasks, sources[products[tasks, slots]])


def _substitution(
    factor: Elimination,
    entries: np.ndarray,
    targets: np.ndarray,
    sources: np.ndarray,
    heights: np.ndarray,
    zero: int,
) -> _Tasks:
    """Each of the factor's `entries` carries an unknown of `sources` to one of `targets`."""
    owners, products, is_last = _chunks(targets, heights[sources], np.arange(len(heights)))
    head = owners, np.where(is_last, FINAL, PARTIAL), factor.starts[owners], 0 * owners
    operands = _padded(entries, products, zero), _padded(sources, products, owners[:, None])
    own = _Pairs(np.arange(len(owners)), owners)
    latest = _padded(heights[sources], products[:, -1], -1)
    records = np.column_stack([*head, *operands])
    return _Tasks(records, np.ones_like(owners), latest, [own, _sources(sources, products)], [own])


def _elimination(factor: Elimination, columns: np.ndarray, tables: Tables, zero: int) -> _Tasks:
    """The tasks of L D Lᵀ = A.

    In what they await and write, j stands for all of column j, `size` + j for what tiles write in it, and
    2·`size` + e for the entry e.
    """
    starts, size, updates = factor.starts, len(factor.order), tables[layout.UPDATES]
    first, stop, tail, width, _ = updates.T
    is_tiled = (tail >= TILE) & ((stop - first >= _TILED_COLUMNS) | (tail > _TILED_ROWS))
    work = (stop - first) * tail * width
    is_tiled &= 2 * work[is_tiled].sum() > work.sum()  # a kernel with tiles needs twice the registers

    tiled = np.flatnonzero(is_tiled)
    spans, numbers = (stop - first)[tiled], np.arange(len(tiled))
    read = _Pairs(np.repeat(numbers, spans), ranges(first[tiled], spans))
    written = _Pairs(
        np.repeat(numbers, width[tiled]),
        factor.rows[ranges((starts[stop] - tail)[tiled], width[tiled])],
    )
    tile_heights = np.full(len(tiled), -1)
    np.maximum.at(tile_heights, read.tasks, factor.levels[read.data])

    targets, sources, left, right = _products(factor, updates[~is_tiled], tables[layout.DISTANCES])
    owners, products, is_last = _chunks(targets, factor.levels[sources], starts[:-1])
    is_final = is_last & (owners == starts[columns[owners]])
    head = owners, np.where(is_final, FINAL, PARTIAL), 0 * owners, 0 * owners
    records = np.column_stack([*head, *(_padded(v, products, zero) for v in (left, right, starts[sources]))])
    heights = _padded(factor.levels[sources], products[:, -1], -1)
    heights[is_final] = factor.levels[columns[owners[is_final]]] - 1  # after every tile of its column

    own = len(tiled) + np.arange(len(owners))
    needing, needed = _sources(sources, products)
    entry, column = _Pairs(own, 2 * size + owners), columns[owners]
    tile_records = np.zeros((len(tiled), FACTOR_WORDS), int)
    tile_records[:, TARGET], tile_records[:, KIND] = tiled, TILED
    return _Tasks(
        np.vstack([tile_records, records]),
        np.r_[-(-tail[tiled] // TILE), np.ones_like(owners)],
        np.r_[tile_heights, heights],
        [read, written, _Pairs(own[needing], needed), entry, _Pairs(own, size + column)],
        [written, _Pairs(written.tasks, size + written.data), entry, _Pairs(own, column)],
    )


def _products(factor: Elimination, updates: np.ndarray, distances: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each L[i, k]·L[j, k] of these updates: the entry (i, j), the column k, and the entries of both."""
    starts, (first, stop, tail, width, maps) = factor.starts, updates.T
    update, source = np.repeat(np.arange(len(updates)), stop - first), ranges(first, stop - first)
    target = ranges(0 * update, width[update])
    update, source = np.repeat([update, source], width[update], axis=1)
    head, lengths = starts[source + 1] - tail[update], tail[update] - target
    check_length(int(lengths.sum()))
    end = starts[factor.rows[head + target] + 1]
    entries = np.repeat(end, lengths) - distances[ranges(maps[update] + target, lengths)]
    return (
        entries,
        np.repeat(source, lengths),
        ranges(head + target, lengths),
        np.repeat(head + target, lengths),
    )


def _levels(tasks: _Tasks) -> np.ndarray:
    """The earliest level of each task."""
    count, order = len(tasks.records), np.argsort(tasks.heights, kind="stable")
    things = 1 + max(int(numbers.max(initial=0)) for _, numbers in tasks.awaits + tasks.writes)
    lists = []
    for pairs in (tasks.awaits, tasks.writes):
        owners, numbers = np.hstack(pairs)
        matrix = scipy.sparse.csr_array((np.ones(len(owners), bool), (owners, numbers)), (count, things))
        lists += [matrix.indptr, matrix.indices]
    ready, levels = np.zeros(things, np.int64), np.zeros(count, np.int64)
    _find_levels(count, order, *lists, ready, levels)
    return levels


@native_pass
def _find_levels(
    count: int,
    order: Any,
    await_starts: Any,
    awaits: Any,
    write_starts: Any,
    writes: Any,
    ready: Any,
    levels: Any,
) -> None:
    """`ready` holds the first level in which each thing may be used."""
    for position in range(count):
        task, level = order[position], 0
        for link in range(await_starts[task], await_starts[task + 1]):
            level = max(level, ready[awaits[link]])
        for link in range(write_starts[task], write_starts[task + 1]):
            ready[writes[link]] = max(ready[writes[link]], level + 1)
        levels[task] = level
