"""A matrix arranged for ordinary cores: rows in a good order, with hub rows cut into segments."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import reverse_cuthill_mckee

from batchnlp.kernels.ir.ranges import ranges
from batchnlp.kernels.sparse.adjacency import Csr, entry_rows

# In place of the number of a stored entry: the constants that follow a matrix's values.
ZERO, ONE = -2, -1

GROUP = 4  # the entries whose columns, or weights, a CUDA thread loads at once

_SORTED_SEGMENTS = 256
_NEARBY_ROWS = 512
_FEWEST_REORDERED_ROWS = 4096
_HIGHEST_ORDERED_DEGREE = 512


class Pass(NamedTuple):
    """Segment s sums the source's rows `columns[starts[s] : starts[s + 1]]`, weighted by those `entries`.

    The sum is row `targets[s]` of the result or, if that is negative, row `~targets[s]` of the `partials`
    rows that are the next pass's source. No two segments write one row, so nothing needs atomics.
    """

    starts: np.ndarray
    targets: np.ndarray
    columns: np.ndarray
    entries: np.ndarray
    partials: int


def cut_into_passes(csr: Csr, rows: np.ndarray, longest: int) -> list[Pass]:
    """Passes that compute `rows`, in about that order, in segments of at most `longest` entries."""
    passes: list[Pass] = []
    firsts, lengths = csr.indptr[rows].astype(np.int64), np.diff(csr.indptr)[rows]
    while len(rows):
        pieces = np.maximum(1, -(-lengths // longest))
        owner, done = np.repeat(np.arange(len(rows)), pieces), ranges(0 * pieces, pieces) * longest
        sizes, is_partial = np.minimum(longest, lengths[owner] - done), pieces[owner] > 1
        targets = np.where(is_partial, -np.cumsum(is_partial), rows[owner])
        # Neighbours of one length keep a processor's branches predictable, and a warp's threads together.
        order = np.lexsort((sizes, np.arange(len(sizes)) // _SORTED_SEGMENTS))
        picked = ranges((firsts[owner] + done)[order], sizes[order])
        columns, entries = (picked, np.full(len(picked), ONE)) if passes else (csr.indices[picked], picked)
        starts, targets = np.cumsum(np.append(0, sizes[order])), targets[order].astype(np.int32)
        passes.append(Pass(starts, targets, columns.astype(np.int32), entries, int(is_partial.sum())))
        rows, lengths = rows[pieces > 1], pieces[pieces > 1]
        firsts = np.cumsum(lengths) - lengths
    return passes


def aligned(step: Pass) -> Pass:
    """The pass with each segment starting at the next multiple of `GROUP` from its `starts` on."""
    sizes = np.diff(step.starts)
    room = sizes + -sizes % GROUP
    firsts = np.cumsum(room) - room
    columns, entries = np.zeros(room.sum(), np.int32), np.full(room.sum(), ZERO)
    places = ranges(firsts, sizes)
    columns[places], entries[places] = step.columns, step.entries
    return step._replace(starts=np.append(0, firsts + sizes), columns=columns, entries=entries)


def copying_pass(rows: int) -> Pass:
    """The pass that hands its source on unchanged."""
    numbers = np.arange(rows, dtype=np.int32)
    return Pass(np.arange(rows + 1), ~numbers, numbers, np.full(rows, ONE), rows)


def miss_rate(csr: Csr) -> float:
    """The share of entries whose column no row shortly before theirs has."""
    csc = csr.tocsc()
    gaps = np.diff(csc.indices)
    is_hit = np.append(False, gaps <= _NEARBY_ROWS)[: csc.nnz]
    is_hit[csc.indptr[:-1][np.diff(csc.indptr) > 0]] = False
    return 1 - np.count_nonzero(is_hit) / max(1, csc.nnz)


def row_order(csr: Csr) -> np.ndarray:
    """Reverse Cuthill–McKee order if it finds many more of X's rows in the cache, else the given order."""
    size, given = csr.shape[0], np.arange(csr.shape[0])
    if size != csr.shape[1] or size < _FEWEST_REORDERED_ROWS or (misses := miss_rate(csr)) < 0.3:
        return given
    # Hubs are near everything, and the ordering takes quadratic time in a node's degree.
    rows, columns = entry_rows(csr), csr.indices
    is_plain = np.diff(csr.indptr) + np.bincount(columns, minlength=size) <= _HIGHEST_ORDERED_DEGREE
    links = is_plain[rows] & is_plain[columns]
    graph = csr_array((links[links], (rows[links], columns[links])), csr.shape)
    order = reverse_cuthill_mckee(graph)
    return order if miss_rate(csr[order]) < 0.7 * misses else given
