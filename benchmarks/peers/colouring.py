"""Plans that recover a sparse Jacobian or Hessian from a few products with it."""

from dataclasses import dataclass
from functools import lru_cache

import numba
import numpy as np
import scipy.sparse

from benchmarks.calls import CALLS, Pattern, pattern_of
from benchmarks.peers.lifting import lift
from benchmarks.workloads import Workload


@dataclass(frozen=True)
class Plan:
    """Multiply the matrix of `workload` by each seed, take `picks` of that, and add them at `targets`."""

    name: str
    workload: Workload
    source: np.ndarray | None  # the workload's variables are x[source]; None if they are x
    seeds: np.ndarray  # (colours, size)
    transposed: bool  # the seeds multiply from the left
    picks: np.ndarray
    targets: np.ndarray  # sorted
    pattern: Pattern


@lru_cache(maxsize=2)
def plans(workload: Workload, call: str) -> list[Plan]:
    """The plain plan, and the one on lifted variables if that has fewer colours; fewest colours first."""
    plain = _plan("coloured", workload, call, None)
    if CALLS[call].wrt != "x":
        return [plain]
    lifted, source = lift(workload)
    copied = _plan("lifted", lifted, call, source)
    return [copied, plain] if len(copied.seeds) < len(plain.seeds) else [plain]


def _plan(name: str, workload: Workload, call: str, source: np.ndarray | None) -> Plan:
    """The pattern is batchnlp's; the values, which are checked, are the peer's own."""
    model, (first, second) = workload.batched, CALLS[call].pair
    sizes = {"x": model.nvar, "theta": model.npar}
    is_jacobian = CALLS[call].method == "constraints_jacobian"
    rows, cols = np.array(pattern_of(model, call), np.int64)
    shape = (model.ncon if is_jacobian else sizes[first], sizes[second])
    matrix = scipy.sparse.csr_array((np.ones(len(rows)), (rows, cols)), shape)
    variable = np.arange(shape[1]) if source is None else source
    if is_jacobian or first != second:
        seeds, transposed, picks = _one_sided(matrix, is_jacobian)
        cols = variable[cols]
    else:
        matrix = (matrix + matrix.T).astype(bool).astype(float)
        rows, cols = _entries(matrix)
        (seeds, picks), transposed = _star(matrix), False
        lower = variable[rows] >= variable[cols]
        rows, cols, picks = variable[rows[lower]], variable[cols[lower]], picks[lower]
    keys, targets = np.unique((rows << 32) + cols, return_inverse=True)
    order = np.argsort(targets, kind="stable")
    pattern = np.divmod(keys, 1 << 32)
    return Plan(name, workload, source, seeds, transposed, picks[order], targets[order], pattern)


def _entries(matrix: scipy.sparse.csr_array) -> np.ndarray:
    return np.array(matrix.nonzero(), np.int64)


def _one_sided(matrix: scipy.sparse.csr_array, may_transpose: bool) -> tuple[np.ndarray, bool, np.ndarray]:
    """Colour the columns or the rows, whichever takes fewer colours."""
    (rows, cols), transpose = _entries(matrix), matrix.T.tocsr()
    by_row, by_column = (matrix.indptr, matrix.indices), (transpose.indptr, transpose.indices)
    forward, reverse = _greedy_colours(*by_column, *by_row), _greedy_colours(*by_row, *by_column)
    if forward.max() <= reverse.max() or not may_transpose:
        return _seeds(forward), False, forward[cols] * matrix.shape[0] + rows
    return _seeds(reverse), True, reverse[rows] * matrix.shape[1] + cols


def _star(matrix: scipy.sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """A star colouring leaves each entry of a symmetric matrix alone in its row or in its column."""
    (rows, cols), size = _entries(matrix), matrix.shape[0]
    colour = _star_colours(matrix.indptr, matrix.indices, np.argsort(-np.diff(matrix.indptr), kind="stable"))
    seeds = _seeds(colour)
    alone = (matrix @ seeds.T)[rows, colour[cols]] == 1
    return seeds, np.where(alone, colour[cols] * size + rows, colour[rows] * size + cols)


def _seeds(colour: np.ndarray) -> np.ndarray:
    return (colour == np.arange(colour.max() + 1)[:, None]).astype(float)


@numba.njit
def _greedy_colours(
    starts: np.ndarray, links: np.ndarray, back_starts: np.ndarray, back: np.ndarray
) -> np.ndarray:
    """For each vertex in turn, the first colour of no vertex that shares a link with it."""
    size = len(starts) - 1
    colour, barred_for = np.full(size, size), np.full(size + 1, -1)
    for vertex in range(size):
        for link in links[starts[vertex] : starts[vertex + 1]]:
            for other in back[back_starts[link] : back_starts[link + 1]]:
                barred_for[colour[other]] = vertex
        colour[vertex] = 0
        while barred_for[colour[vertex]] == vertex:
            colour[vertex] += 1
    return colour


@numba.njit
def _star_colours(starts: np.ndarray, neighbours: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Two vertices may share a colour only if every vertex between them already has a lower one.

    A path of four vertices in two colours would need each of its colours to be below the other.
    """
    size = len(order)
    colour, barred_for = np.full(size, size), np.full(size + 1, -1)  # `size` is no colour yet
    for vertex in order:
        for near in neighbours[starts[vertex] : starts[vertex + 1]]:
            barred_for[colour[near]] = vertex
            for far in neighbours[starts[near] : starts[near + 1]]:
                if colour[near] > colour[far]:
                    barred_for[colour[far]] = vertex
        colour[vertex] = 0
        while barred_for[colour[vertex]] == vertex:
            colour[vertex] += 1
    return colour
