"""Elimination and substitution as programs that work in place in the scratch, level by level.

All levels have the same few bodies, so the machine code does not depend on the matrix.
"""

from collections.abc import Callable, Iterator

import numpy as np

from batchnlp.compiler.terms import Location, Store, make_terms
from batchnlp.graph import build
from batchnlp.graph.build import apply
from batchnlp.graph.grouping import ranks
from batchnlp.graph.nodes import Data, Input, Node
from batchnlp.kernels.ir.commands import SCRATCH, STATE, Copy, Evaluation
from batchnlp.kernels.ir.program import Program, Stage
from batchnlp.loops.lu.pivots import Triangles

_STATE, _SCRATCH = Input(0, (), "state"), Input(0, (), "scratch")
_LOCATIONS: dict[Node, Location] = {_STATE: Location(STATE, 0), _SCRATCH: Location(SCRATCH, 0)}


def elimination(lu: Triangles, places: np.ndarray, values: np.ndarray, result: range) -> Evaluation:
    """Factorise the matrix whose entries lie in the state's rows `values`, and belong at `places`."""
    rows, columns, one = lu.rows, lu.columns, len(lu.rows)
    pivot, diagonal = np.minimum(rows, columns), np.flatnonzero(rows == columns)
    lower, upper = np.flatnonzero(rows > columns), np.flatnonzero(rows < columns)
    level = _levels(lu.size, np.maximum(rows, columns)[rows != columns], pivot[rows != columns])[pivot]

    # Each entry (i, k) of L meets each entry (k, j) of U.
    partners = np.bincount(rows[upper], minlength=lu.size)[columns[lower]]
    left = np.repeat(lower, partners)
    right = diagonal[columns[left]] + 1 + ranks(partners)
    targets = lu.places(rows[left], columns[right])
    updated = np.unique(targets)
    targets, left, right = (
        np.r_[updated, targets],
        np.r_[updated, left],
        np.r_[np.full(len(updated), one), right],
    )

    fill, order = np.setdiff1d(np.arange(one), places), np.argsort(places, kind="stable")
    stages = [[_sums(_state(values[order]), places[order]), _filled(0, fill), _filled(1, np.array([one]))]]
    count = level.max() + 1
    for sums, scaled in zip(
        _by_level(level[targets], targets, count), _by_level(level[lower], lower, count), strict=True
    ):
        stages.append([_sums(apply("mul", _work(left[sums]), _work(right[sums])), targets[sums])])
        stages.append([_over_pivots(lower[scaled], diagonal[pivot[lower[scaled]]])])
    stages.append([_over_pivots(upper, diagonal[pivot[upper]])])
    stages.append([Store(apply("div", 1, _work(diagonal)), SCRATCH, diagonal)])
    return _evaluation(stages, result)


def substitution(
    lu: Triangles, factors: np.ndarray | range, is_transposed: bool, rhs: range, result: range
) -> Evaluation:
    """Solve with `factors`, which are the values that all instances share, or else rows of the state."""
    rows, columns, sources, homes = lu.rows, lu.columns, lu.row_order, lu.column_order
    if is_transposed:
        rows, columns, sources, homes = columns, rows, homes, sources
    coefficient: Callable[[np.ndarray], Node] = (
        (lambda places: _state(factors.start + places))
        if isinstance(factors, range)
        else (lambda places: build.constant(factors[places]))
    )

    def sweep(is_forward: bool) -> Iterator[list[Store]]:
        """Each unknown becomes a sum over itself and those before it."""
        entries = np.flatnonzero(rows > columns if is_forward else rows < columns)
        i, j, last = rows[entries], columns[entries], lu.size - 1
        level = _levels(lu.size, i, j) if is_forward else _levels(lu.size, last - i, last - j)[::-1]
        own = np.unique(i) if is_forward else np.arange(lu.size)
        scales = np.full(len(own), len(rows)) if is_forward else np.flatnonzero(rows == columns)
        i, j, entries = np.r_[own, i], np.r_[own, j], np.r_[scales, entries]
        for at in _by_level(level[i], i, level.max() + 1):
            yield [_sums(apply("mul", coefficient(entries[at]), _work(homes[j[at]])), homes[i[at]])]

    copy = Store(_state(rhs.start + sources), SCRATCH, homes)
    return _evaluation([[copy], *sweep(True), *sweep(False)], result)


def _levels(size: int, later: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """For each number, the longest chain of pairs (later, earlier) that ends in it."""
    level, order = [0] * size, np.argsort(later)
    for i, j in zip(later[order].tolist(), earlier[order].tolist(), strict=True):
        level[i] = max(level[i], level[j] + 1)
    return np.array(level)


def _by_level(levels: np.ndarray, targets: np.ndarray, count: int) -> list[np.ndarray]:
    """The positions at each level, with equal targets adjacent."""
    return np.split(np.lexsort((targets, levels)), np.cumsum(np.bincount(levels, minlength=count))[:-1])


def _state(rows: np.ndarray) -> Node:
    return build.gather(_STATE, rows)


def _work(rows: np.ndarray) -> Node:
    return build.gather(_SCRATCH, rows)


def _filled(number: float, rows: np.ndarray) -> Store:
    return Store(build.filled(number, len(rows)), SCRATCH, rows)


def _sums(terms: Node, targets: np.ndarray) -> Store:
    is_first = np.diff(targets, prepend=-1) != 0
    return Store(terms, SCRATCH, targets[is_first], "add", Data(np.cumsum(is_first) - 1))


def _over_pivots(entries: np.ndarray, pivots: np.ndarray) -> Store:
    return Store(apply("neg", apply("div", _work(entries), _work(pivots))), SCRATCH, entries)


def _evaluation(stages: list[list[Store]], result: range) -> Evaluation:
    terms = [make_terms([store for store in stores if len(store.rows)], _LOCATIONS) for stores in stages]
    program = Program(("state",), (result.stop,), len(result), [Stage(some, []) for some in terms if some])
    return Evaluation(program, [], [Copy(0, result.start, len(result))], [])
