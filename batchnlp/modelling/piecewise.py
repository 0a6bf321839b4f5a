"""Piecewise functions of expressions: the search for a point's piece, and `numpy.interp`."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchnlp.graph.constructors import lookups
from batchnlp.graph.nodes import Constant, Integers
from batchnlp.modelling.array_functions import where
from batchnlp.modelling.blocks import newest
from batchnlp.modelling.symbolic import S, real_array

_MOST_COMPARED = 8  # up to so many rows, choosing among them is faster than an indexed load
_BUCKETS_PER_PIECE = 2  # so that evenly spaced knots lie in a bucket each
# Relative to the largest knot, this bounds float32's error in the knots and in finding a point's bucket.
_ROUNDING = 8 * float(np.finfo(np.float32).eps)


def check_entries(count: int) -> None:
    if count > lookups.MOST_TABLE_ENTRIES:
        raise ValueError(
            f"this table needs {count:,} numbers, and the limit is {lookups.MOST_TABLE_ENTRIES:,}; "
            "use fewer knots"
        )


def take(table: S, row: S, columns: Integers | int = 0) -> S:
    """`table[row, columns]`, where a vector counts as one column."""
    table, shape = table.reshape(len(table), -1), np.broadcast_shapes(row.shape, np.shape(columns))
    if len(table) <= _MOST_COMPARED:
        entries = [each[columns].broadcast_to(shape).node for each in table]
        node = lookups.chosen(entries, row.broadcast_to(shape).node)
    else:
        node = lookups.take(table.node, (row * table.shape[1] + columns).node)
    return table.of(node, shape, newest(table.block, row.block))


def find_piece(knots: S, x: S) -> S:
    """The last i with knots[i] ≤ x, among the pieces 0 … len(knots) − 2, by a binary search."""
    piece, candidates = x.lift(0).broadcast_to(x.shape), len(knots) - 1
    if candidates <= _MOST_COMPARED:
        return sum((knot <= x for knot in knots[1:-1]), piece)
    if isinstance(knots.node, Constant):
        piece, candidates = _narrowed(knots.node.values, x) or (piece, candidates)
    while half := candidates // 2:
        piece = where(take(knots[:-1], piece + half) <= x, piece + half, piece)
        candidates -= half
    return piece


def _narrowed(knots: NDArray[np.float64], x: S) -> tuple[S, int] | None:
    """The first piece that x may lie in and the number of candidates, from even buckets, if that pays."""
    pieces = len(knots) - 1
    count, span = min(_BUCKETS_PER_PIECE * pieces, lookups.MOST_TABLE_ENTRIES), knots[-1] - knots[0]
    if not 1e-20 < span < 1e20:  # float32 must hold the scale
        return None
    borders, slack = np.linspace(knots[0], knots[-1], count + 1)[1:-1], _ROUNDING * abs(knots).max()
    first = np.append(0, np.searchsorted(knots[1:-1], borders - slack))
    last = np.append(np.searchsorted(knots[1:-1], borders + slack, "right"), pieces - 1)
    candidates = int((last - first).max()) + 1
    if 4 * candidates > pieces:
        return None
    return take(x.lift(np.minimum(first, pieces - candidates)), (x - knots[0]) * (count / span)), candidates


def interp(x: S, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> S:
    knots, values = x.lift(xp, "interp's xp"), x.lift(fp, "interp's fp")
    if knots.ndim != 1 or knots.shape != values.shape or not knots.size:
        raise ValueError(
            f"interp's xp and fp must be non-empty vectors of one length, got {knots.shape}, {values.shape}"
        )
    if period is not None:
        (x, knots, values), left, right = _one_period(x, xp, values, period), None, None
    check_entries(knots.size)
    if isinstance(knots.node, Constant):
        check_knots(knots.node.values, "interp's xp")
    if knots.size == 1:
        knots, values = knots[[0, 0]], values[[0, 0]]

    piece, ends = find_piece(knots, x), (knots[:-1], knots[1:], values[:-1], values[1:])
    if isinstance(knots.node, Constant) and isinstance(values.node, Constant):
        start, slope = (take(table, piece) for table in _line(*ends))
    else:
        start, slope = _line(*(take(table, piece) for table in ends))
    y = start + slope * (x - take(knots[:-1], piece))
    y = where(x > knots[-1], values[-1] if right is None else right, y)
    return where(x < knots[0], values[0] if left is None else left, y)


def check_knots(knots: NDArray[np.float64], what: str) -> None:
    if not np.isfinite(knots).all():
        raise ValueError(f"{what} must be finite, got {knots[~np.isfinite(knots)][0]}")
    if len(falls := np.flatnonzero(np.diff(knots) < 0)):
        i = falls[0]
        raise ValueError(
            f"{what} must not decrease, but {knots[i]} at index {i} is followed by {knots[i + 1]}"
        )


def _line(x0: S, x1: S, y0: S, y1: S) -> tuple[S, S]:
    """The value at x0 and the slope. A piece of no width, between repeated knots, has the later value."""
    is_wide = x1 > x0
    return where(is_wide, y0, y1), where(is_wide, (y1 - y0) / (x1 - x0), 0)


def _one_period(x: S, xp: Any, values: S, period: Any) -> tuple[S, S, S]:
    """The points, knots and values within one period, and one more knot at either end."""
    length = abs(float(real_array(period, "interp's period")))
    if not 0 < length < math.inf:
        raise ValueError(f"interp's period must be finite and not zero, got {period}")
    knots = real_array(xp, "with a period, interp's xp") % length
    order = np.argsort(knots)[np.r_[-1, : len(knots), 0]]
    return x % length, x.lift(knots[order] + np.r_[-length, np.zeros(len(knots)), length]), values[order]
