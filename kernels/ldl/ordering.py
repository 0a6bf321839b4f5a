"""The order of the pivots, and the pattern of the factor that follows from it."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import qdldl
import scipy.sparse
from llvmlite import ir

from batchnlp.kernels.cpu.native import native
from batchnlp.kernels.ldl.pattern import Pattern
from batchnlp.kernels.tracing.scalars import Word, Words, chosen
from batchnlp.kernels.tracing.statements import traced, word_function


class Elimination(NamedTuple):
    """The factor's pattern by columns, each with its diagonal first, numbered in the order of elimination."""

    order: np.ndarray  # the matrix's row for each pivot
    starts: np.ndarray
    rows: np.ndarray
    levels: np.ndarray  # height in the elimination tree; columns of one level are independent


def eliminate(pattern: Pattern, weak: np.ndarray | None) -> Elimination:
    """Order by approximate minimum degree, hold back the `weak` rows, and make subtrees contiguous."""
    size = pattern.size
    ends = np.r_[pattern.rows, pattern.cols], np.r_[pattern.cols, pattern.rows]
    graph = scipy.sparse.csr_array((np.ones(len(ends[0]), bool), ends), (size, size))
    order = _minimum_degree(graph)
    if weak is not None:
        strong_neighbours = graph @ (~weak).astype(np.int64)
        state, held = np.zeros(size, np.int64), np.empty_like(order)
        _hold_back(size, graph.indptr, graph.indices, order, weak, strong_neighbours, state, held)
        order = held

    parents, counts, levels, places, work = np.zeros((5, size + 1), np.int64)
    permuted = graph[order][:, order]
    _tree(size, permuted.indptr, permuted.indices, parents, counts, levels, work)
    _postorder(size, parents, np.ones_like(work), places)
    moved = inverse(places[:size])
    order, parents, starts = order[moved], places[parents[moved]], offsets(counts[moved])

    rows, permuted = np.empty(starts[-1], np.int64), graph[order][:, order]
    _fill(size, permuted.indptr, permuted.indices, parents, starts.copy(), work, rows)
    return Elimination(order, starts, rows, levels[moved])


def inverse(permutation: np.ndarray) -> np.ndarray:
    result = np.empty_like(permutation)
    result[permutation] = np.arange(len(permutation))
    return result


def offsets(counts: np.ndarray) -> np.ndarray:
    """Where each of consecutive lists of these lengths starts, and where the last one ends."""
    return np.r_[0, np.cumsum(counts)].astype(np.int64)


def _minimum_degree(graph: scipy.sparse.csr_array) -> np.ndarray:
    size = graph.shape[0]
    if size == 0:
        return np.empty(0, np.int64)
    # QDLDL shows its ordering only after factorising, so it gets an identity with explicit zeros.
    upper = scipy.sparse.csc_matrix(scipy.sparse.triu(graph + scipy.sparse.eye_array(size)))
    upper.data = (upper.indices == np.repeat(np.arange(size), np.diff(upper.indptr))).astype(float)
    return np.array(qdldl.Solver(upper, upper=True).factors()[2], np.int64)


def native_pass(body: Callable[..., None]) -> Callable[..., None]:
    """`body(size, *arrays)`, traced and compiled. Arrays that it writes must be contiguous and of int64."""
    arity = body.__code__.co_argcount

    @functools.wraps(body)  # the cache knows it by its name
    def make() -> ir.Function:
        def on_addresses(size: Word, *addresses: Word) -> None:
            traced(body)(size, *map(Words, addresses))

        return word_function(on_addresses, arity)

    def run(size: int, *arrays: np.ndarray) -> None:
        words = [np.ascontiguousarray(array, np.int64) for array in arrays]
        function = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * arity)(native(make))
        function(size, *(array.ctypes.data for array in words))

    return run


_UNSEEN, _WAITING, _FREE, _DONE = range(4)


@native_pass
def _hold_back(
    size: int, starts: Any, neighbours: Any, order: Any, weak: Any, pending: Any, state: Any, result: Any
) -> None:
    """Let each weak row wait for a strong neighbour of its own, or else for all its strong neighbours.

    Two weak rows cannot share one: the second pivot would cancel to zero.
    """
    placed = 0
    for position in range(size):
        row = order[position]
        state[row] = chosen(weak[row] != 0, _WAITING, _FREE)
        for link in range(starts[row], starts[row + 1]):
            other = neighbours[link]
            if (state[row] == _WAITING) & (state[other] == _FREE):
                state[row] = state[other] = _DONE
        if (state[row] == _WAITING) & (pending[row] == 0):
            state[row] = _DONE
        if state[row] != _WAITING:
            result[placed] = row
            placed += 1
        if not weak[row]:
            for link in range(starts[row], starts[row + 1]):
                other = neighbours[link]
                pending[other] -= 1
                if (state[other] == _WAITING) & ((state[row] == _FREE) | (pending[other] == 0)):
                    state[row] = state[other] = _DONE
                    result[placed] = other
                    placed += 1


@native_pass
def _tree(size: int, starts: Any, neighbours: Any, parent: Any, count: Any, level: Any, mark: Any) -> None:
    """Row i of the factor is the paths from its neighbours up to i. Roots get the parent `size`."""
    for row in range(size):
        parent[row], mark[row], count[row] = size, row, 1
        for link in range(starts[row], starts[row + 1]):
            column = neighbours[link]
            while (column < row) & (mark[column] != row):
                mark[column] = row
                count[column] += 1
                if parent[column] == size:
                    parent[column] = row
                    level[row] = max(level[row], level[column] + 1)
                column = parent[column]


@native_pass
def _postorder(size: int, parent: Any, room: Any, place: Any) -> None:
    """`room` holds ones at first."""
    for node in range(size):
        room[parent[node]] += room[node]
    # From the root down, a node's `room` changes from its subtree's size to the end of its free places.
    place[size] = room[size] = size
    for node in range(size - 1, -1, -1):
        place[node] = room[parent[node]] - 1
        room[parent[node]] -= room[node]
        room[node] = place[node]


@native_pass
def _fill(size: int, starts: Any, neighbours: Any, parent: Any, cursor: Any, mark: Any, rows: Any) -> None:
    for row in range(size):
        mark[row] = rows[cursor[row]] = row
        cursor[row] += 1
        for link in range(starts[row], starts[row + 1]):
            column = neighbours[link]
            while (column < row) & (mark[column] != row):
                mark[column] = rows[cursor[column]] = row
                cursor[column] += 1
                column = parent[column]
