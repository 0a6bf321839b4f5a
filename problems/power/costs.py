"""MATPOWER's cost tables: polynomials, and piecewise-linear curves as real cases have them."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from batchnlp.problems.power.grid import Costs
from batchnlp.problems.power.tables import Table

MAX_COST_DEGREE = 20
_PIECEWISE_LINEAR, _POLYNOMIAL = 1, 2
_FIRST_COST_COLUMN = 4
# Published curves have rounded points, which bend straight stretches slightly the wrong way.
_SLIGHT_BEND = 1e-4  # of the cost
_ROUNDING = 0.005  # of the curve's range of costs
_CENT = 0.01


class _Point(NamedTuple):
    power: float
    cost: float


def read_costs(cost: Table, lower: np.ndarray, upper: np.ndarray, base: float) -> Costs:
    """The costs of a table's rows, for powers between these limits in MW."""
    kind, count, data = cost["MODEL"], cost["NCOST"], cost.values[:, _FIRST_COST_COLUMN:]
    piecewise = kind == _PIECEWISE_LINEAR
    cost.require(piecewise | (kind == _POLYNOMIAL), "the cost model is {}, but must be 1 or 2", kind)
    cost.require((count == np.floor(count)) & (count >= piecewise), "NCOST cannot be {}", count)
    cost.require(
        count <= data.shape[1] / (1 + piecewise),
        f"NCOST is {{}}, but only {data.shape[1]} numbers follow",
        count,
    )
    count = count.astype(int)
    used = np.arange(data.shape[1]) < (count * (1 + piecewise))[:, None]
    cost.require((np.isfinite(data) | ~used).all(axis=1), "a cost is not finite")
    cost.require(piecewise | (count <= MAX_COST_DEGREE + 1), f"the degree is above {MAX_COST_DEGREE}")

    row, column = np.nonzero(used & ~piecewise[:, None])
    degree = count[row] - 1 - column
    polynomial = np.zeros((len(cost), degree.max(initial=0) + 1))
    polynomial[row, degree] = data[row, column] * base**degree

    segments, was_misread = [], False
    for owner in np.flatnonzero(piecewise):
        points = [_Point(*pair) for pair in data[owner, : 2 * count[owner]].reshape(-1, 2).tolist()]
        bends_slightly = _bends_slightly(points)
        if not (bends_slightly and _is_near_its_segments(points)):
            was_misread |= bends_slightly
            points = _straightened(points, lower[owner], upper[owner], cost.rows(np.array([owner])))
        slopes = [_slope(*ends) for ends in pairwise(points)] or [0.0]  # a lone point is a constant cost
        segments += [(owner, slope, *start) for slope, start in zip(slopes, points, strict=False)]
    owners, slope, power, at_power = np.array(segments, float).reshape(-1, 4).T
    return Costs(polynomial, owners.astype(np.int64), slope * base, at_power - slope * power, was_misread)


def _slope(left: _Point, right: _Point) -> float:
    return (right.cost - left.cost) / (right.power - left.power)


def _bends_slightly(points: list[_Point]) -> bool:
    """Whether the powers rise, and no point bends the curve far the wrong way."""
    if any(right.power <= left.power for left, right in pairwise(points)):
        return False
    power, cost = np.transpose(points)
    width, size = np.diff(power), np.maximum(abs(cost[:-1]), abs(cost[1:]))
    return bool((-np.diff(np.diff(cost) / width) * width[1:] <= _SLIGHT_BEND * size[1:]).all())


def _is_near_its_segments(points: list[_Point]) -> bool:
    """Whether the largest of the segments, which is what the model takes, is the curve itself."""
    power, cost = np.transpose(points)
    width = np.diff(power)
    slope = np.diff(cost) / width
    # Bounds on how far a segment passes above the curve, to its right and to its left.
    onward = (np.maximum.accumulate(slope) - slope) @ width
    backward = (slope - np.minimum.accumulate(slope[::-1])[::-1]) @ width
    return bool(max(onward, backward) <= _ROUNDING * abs(cost).max())


def _straightened(points: list[_Point], lower: float, upper: float, row: Table) -> list[_Point]:
    """The lower convex hull of the part of a curve between the limits, which is what PowerModels solves."""
    power = np.array([point.power for point in points])
    falls = np.diff(power) < 0
    if falls.any():
        before, after = power[np.argmax(falls) :][:2]
        raise row.row_error(
            f"the points of a piecewise-linear cost must increase, but {after:g} follows {before:g}"
        )
    # Many curves rise steeply from the origin to the least output, where the unit never runs.
    first = np.searchsorted(power, min(lower, power[-1]), "right") - 1
    last = np.searchsorted(power, max(upper, power[0]), "left")
    if upper > power[-1]:  # the last segment goes on
        first = min(first, np.searchsorted(power, power[-1], "left") - 1)
    if lower < power[0]:
        last = max(last, np.searchsorted(power, power[0], "right"))
    points = points[max(0, min(first, last)) : max(first, last) + 1]

    hull: list[_Point] = []
    for point in sorted(points):
        if hull and hull[-1].power == point.power:
            continue
        while len(hull) > 1 and _slope(*hull[-2:]) >= _slope(hull[-1], point):
            hull.pop()
        hull.append(point)

    power, cost = np.transpose(points)
    excess = cost - np.interp(power, *np.transpose(hull))
    if excess.max() > _ROUNDING * np.ptp(cost) + _SLIGHT_BEND * abs(cost).max() + _CENT:
        raise row.row_error(
            f"a piecewise-linear cost must be convex, but at {power[excess.argmax()]:g} MW it is "
            f"{excess.max():.6g} $/h too high for that, which is more than rounding"
        )
    return hull
