"""`spline`: SciPy's splines and piecewise polynomials, as tables of each cell's Taylor coefficients."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import interpolate

from batchnlp.modelling.expression import Expr, as_expr
from batchnlp.modelling.functions import where
from batchnlp.modelling.piecewise import check_entries, check_knots, find_piece, take
from batchnlp.modelling.symbolic import real_array

Reals = NDArray[np.float64]
# Beyond the knots: the outer pieces go on, the value at the edge stays, all repeats, or this number applies.
Outside = Literal["extend", "clamp", "periodic"] | float

_OF_EXT: dict[int, Outside] = {0: "extend", 1: 0.0, 2: math.nan, 3: "clamp"}  # `UnivariateSpline`'s option
_DEGREES = {"linear": 1, "slinear": 1, "cubic": 3, "quintic": 5}  # of `RegularGridInterpolator`'s methods


class _Cells(NamedTuple):
    """In cell (i, j, …), Σ coefficients[i, j, …, p, q, …]·(x − knots[0][i])ᵖ·(y − knots[1][j])^q·….

    The axes of the value, if it is no scalar, come last.
    """

    knots: list[Reals]
    coefficients: Reals
    outside: Outside


def spline(fitted: Any, *points: Any) -> Expr:
    """A spline or piecewise polynomial from `scipy.interpolate`, at points that are expressions.

    There is one argument for each of its dimensions, and these are broadcast together. The values are
    SciPy's, also beyond the knots, except that they are NaN where SciPy would raise. `fitted` is copied.
    """
    cells = _cells(fitted)
    if len(points) != len(cells.knots):
        raise TypeError(
            f"this {type(fitted).__name__} has {len(cells.knots)} dimension(s), and spline() takes one "
            f"argument for each, got {len(points)}"
        )
    coordinates = [as_expr(point, "a spline's argument") for point in points]
    shape = np.broadcast_shapes(*(x.shape for x in coordinates))
    values = _evaluated(cells, [x.broadcast_to(shape).reshape(-1, 1) for x in coordinates])
    values = values.reshape(shape + cells.coefficients.shape[2 * len(points) :])
    if axis := getattr(fitted, "axis", 0):  # where SciPy puts the axes of the points among those of the value
        axes = np.arange(len(shape))
        return values.rearranged(np.moveaxis(values.positions, list(axes), list(axes + axis)))
    return values


def _evaluated(cells: _Cells, columns: list[Expr]) -> Expr:
    """A row of values for each point."""
    cell, offsets, is_outside = as_expr(0), [], as_expr(0) != 0
    table, dimensions = as_expr(cells.coefficients), len(columns)
    orders = table.shape[dimensions : 2 * dimensions]
    for knots, column in zip(cells.knots, columns, strict=True):
        x = _brought_inside(column, knots, cells.outside)
        sign = -1 if knots[0] > knots[-1] else 1  # a `PPoly` may run backwards
        check_knots(sign * knots, "a spline's knots")
        piece = find_piece(as_expr(sign * knots), sign * x)
        is_outside |= (x < knots.min()) | (x > knots.max())
        cell = cell * (len(knots) - 1) + piece
        offsets.append(x - take(as_expr(knots[:-1]), piece))
    places = np.arange(math.prod(table.shape[dimensions:])).reshape(*orders, 1, -1)
    table = table.reshape(-1, places.size)

    def horner(places: NDArray[np.int64], offsets: list[Expr]) -> Expr:
        """Along the first dimension. Even a polynomial of degree 0 is NaN at a NaN."""
        if not offsets:
            return take(table, cell, places)
        total = horner(places[-1], offsets[1:])
        for lower in places[-2::-1]:
            total = total * offsets[0] + horner(lower, offsets[1:])
        return total if len(places) > 1 else where(offsets[0] == offsets[0], total, math.nan)

    values = horner(places, offsets)
    return values if isinstance(cells.outside, str) else where(is_outside, cells.outside, values)


def _brought_inside(x: Expr, knots: Reals, outside: Outside) -> Expr:
    if outside == "periodic":
        return knots[0] + (x - knots[0]) % (knots[-1] - knots[0])
    if outside == "clamp":  # `clip` would halve the slope at the edge
        return where(x < knots[0], knots[0], where(x > knots[-1], knots[-1], x))
    return x


def _cells(fitted: Any) -> _Cells:
    match fitted:
        case interpolate.PPoly():
            return _of_powers([fitted.x], fitted.c, _outside(fitted.extrapolate))
        case interpolate.NdPPoly():
            return _of_powers(fitted.x, fitted.c, _outside(fitted.extrapolate))
        case interpolate.BPoly():
            return _cells(interpolate.PPoly.from_bernstein_basis(fitted))
        case interpolate.BSpline():
            return _of_b_splines([fitted.t], fitted.c, [fitted.k], _outside(fitted.extrapolate))
        case interpolate.NdBSpline():
            return _of_b_splines(fitted.t, fitted.c, fitted.k, _outside(fitted.extrapolate))
        case interpolate.UnivariateSpline():
            inner, weights = fitted.get_knots(), fitted.get_coeffs()
            degree = len(weights) - len(inner) + 1
            return _of_b_splines([np.pad(inner, degree, "edge")], weights, [degree], _OF_EXT[fitted.ext])
        case interpolate.BivariateSpline():
            knots, degrees = fitted.get_knots(), fitted.degrees
            weights = fitted.get_coeffs().reshape(len(knots[0]) - degrees[0] - 1, -1)
            return _of_b_splines(knots, weights, degrees, "clamp")
        case interpolate.RegularGridInterpolator():
            return _of_grid(fitted)
    raise TypeError(
        "spline() takes scipy.interpolate's PPoly (such as CubicSpline), BPoly, BSpline, UnivariateSpline, "
        f"BivariateSpline, NdPPoly, NdBSpline or RegularGridInterpolator, got {type(fitted).__name__}; "
        "for a tuple (t, c, k), pass BSpline(t, c, k), and for straight lines use numpy.interp"
    )


def _outside(extrapolate: bool | str) -> Outside:
    return "periodic" if extrapolate == "periodic" else "extend" if extrapolate else math.nan


def _of_powers(knots: Sequence[Reals], powers: Any, outside: Outside) -> _Cells:
    """SciPy's axes of powers come first, and run from the highest down."""
    check_entries(powers.size)
    axes = tuple(range(len(knots)))
    rising = np.flip(real_array(powers, "a spline's coefficients"), axes)
    return _Cells([*knots], np.moveaxis(rising, axes, np.add(axes, len(axes)).tolist()), outside)


def _of_b_splines(vectors: Sequence[Reals], weights: Any, degrees: Sequence[int], outside: Outside) -> _Cells:
    knots = [np.unique(t[k : len(t) - k]) for t, k in zip(vectors, degrees, strict=True)]
    counts = [(len(x) - 1) * (int(k) + 1) for x, k in zip(knots, degrees, strict=True)]
    check_entries(math.prod([*counts, *weights.shape[len(knots) :]]))
    table = real_array(weights, "a spline's coefficients")
    for axis, (t, k) in enumerate(zip(vectors, degrees, strict=True)):
        along = interpolate.BSpline(t, table, k, axis=axis)
        taylor = [along(knots[axis][:-1], power) / math.factorial(power) for power in range(k + 1)]
        table = np.stack(taylor, len(knots) + axis)
    return _Cells(knots, table, outside)


def _of_grid(grid: interpolate.RegularGridInterpolator) -> _Cells:
    if grid.method not in _DEGREES:
        raise ValueError(
            f"spline() takes RegularGridInterpolator's methods {', '.join(_DEGREES)}, got {grid.method!r}"
        )
    degree, vectors, weights = _DEGREES[grid.method], [], grid.values
    for axis, points in enumerate(grid.grid):
        along = interpolate.make_interp_spline(points, weights, degree, axis=axis)
        vectors.append(along.t)
        weights = np.moveaxis(along.c, 0, axis)
    fill = math.nan if grid.bounds_error else grid.fill_value
    return _of_b_splines(vectors, weights, [degree] * len(vectors), "extend" if fill is None else float(fill))
