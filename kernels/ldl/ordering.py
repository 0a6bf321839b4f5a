"""The order of the pivots, and the pattern of the factor that follows from it."""

import ctypes
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import qdldl
import scipy.sparse

from batchnlp.kernels.cpu.native import helper, native
from batchnlp.kernels.cpu.words import pointer
from batchnlp.kernels.ldl.pattern import Pattern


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
        run_pass(
            _make_hold_back, size, graph.indptr, graph.indices, order, weak, strong_neighbours, state, held
        )
        order = held

    parents, counts, levels, places, work = np.zeros((5, size + 1), np.int64)
    permuted = graph[order][:, order]
    run_pass(_make_tree, size, permuted.indptr, permuted.indices, parents, counts, levels, work)
    run_pass(_make_postorder, size, parents, np.ones_like(work), places)
    moved = inverse(places[:size])
    order, parents, starts = order[moved], places[parents[moved]], offsets(counts[moved])

    rows, permuted = np.empty(starts[-1], np.int64), graph[order][:, order]
    run_pass(_make_fill, size, permuted.indptr, permuted.indices, parents, starts.copy(), work, rows)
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


def run_pass(make: Callable[[], Callable[..., None]], size: int, *arrays: np.ndarray) -> None:
    """Call a pass on the addresses of `arrays`. Those that it writes must be contiguous and of int64."""
    words = [np.ascontiguousarray(array, np.int64) for array in arrays]
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * (1 + len(words)))(native(make))
    function(size, *(array.ctypes.data for array in words))


@helper
def integers_at(address: int) -> np.ndarray:
    return pointer(address, np.int64)


_UNSEEN, _WAITING, _FREE, _DONE = range(4)


def _make_hold_back() -> Callable[..., None]:
    def hold_back(
        size: int, starts: int, neighbours: int, order: int, weak: int, pending: int, states: int, result: int
    ) -> None:
        """Let each weak row wait for a strong neighbour of its own, or else for all its strong neighbours.

        Two weak rows cannot share one: the second pivot would cancel to zero.
        """
        state, placed = integers_at(states), 0
        for position in range(size):
            row = integers_at(order)[position]
            is_weak = integers_at(weak)[row] != 0
            state[row] = _WAITING if is_weak else _FREE
            for link in range(integers_at(starts)[row], integers_at(starts)[row + 1]):
                other = integers_at(neighbours)[link]
                if state[row] == _WAITING and state[other] == _FREE:
                    state[row] = state[other] = _DONE
            if state[row] == _WAITING and integers_at(pending)[row] == 0:
                state[row] = _DONE
            if state[row] != _WAITING:
                integers_at(result)[placed] = row
                placed += 1
            if is_weak:
                continue
            for link in range(integers_at(starts)[row], integers_at(starts)[row + 1]):
                other = integers_at(neighbours)[link]
                integers_at(pending)[other] -= 1
                if state[other] == _WAITING and (state[row] == _FREE or integers_at(pending)[other] == 0):
                    state[row] = state[other] = _DONE
                    integers_at(result)[placed] = other
                    placed += 1

    return hold_back


def _make_tree() -> Callable[..., None]:
    def tree(
        size: int, starts: int, neighbours: int, parents: int, counts: int, levels: int, marks: int
    ) -> None:
        """Row i of the factor is the paths from its neighbours up to i. Roots get the parent `size`."""
        parent, mark, level = integers_at(parents), integers_at(marks), integers_at(levels)
        for row in range(size):
            parent[row], mark[row], integers_at(counts)[row] = size, row, 1
            for link in range(integers_at(starts)[row], integers_at(starts)[row + 1]):
                column = integers_at(neighbours)[link]
                while column < row and mark[column] != row:
                    mark[column] = row
                    integers_at(counts)[column] += 1
                    if parent[column] == size:
                        parent[column] = row
                        level[row] = max(level[row], level[column] + 1)
                    column = parent[column]

    return tree


def _make_postorder() -> Callable[..., None]:
    def postorder(size: int, parents: int, ones: int, places: int) -> None:
        parent, room, place = integers_at(parents), integers_at(ones), integers_at(places)
        for node in range(size):
            room[parent[node]] += room[node]
        # From the root down, a node's `room` changes from its subtree's size to the end of its free places.
        place[size] = room[size] = size
        for node in range(size - 1, -1, -1):
            place[node] = room[parent[node]] - 1
            room[parent[node]] -= room[node]
            room[node] = place[node]

    return postorder


def _make_fill() -> Callable[..., None]:
    def fill(
        size: int, starts: int, neighbours: int, parents: int, cursors: int, marks: int, rows: int
    ) -> None:
        cursor, mark = integers_at(cursors), integers_at(marks)
        for row in range(size):
            mark[row] = integers_at(rows)[cursor[row]] = row
            cursor[row] += 1
            for link in range(integers_at(starts)[row], integers_at(starts)[row + 1]):
                column = integers_at(neighbours)[link]
                while column < row and mark[column] != row:
                    mark[column] = integers_at(rows)[cursor[column]] = row
                    cursor[column] += 1
                    column = integers_at(parents)[column]

    return fill
