"""CasADi's `interpolant`s as SciPy's splines.

CasADi has no call that returns their tables. They are read from the serialization, in which `debug` puts
each field's name before its value.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy.interpolate import NdBSpline

import batchnlp as bn

_SCALARS = {"J": "<i8", "d": "<f8"}  # the letter before each number tells its type


def components(function: Any) -> list[Callable[..., bn.Expr]]:
    """For each number of the result, a function of the coordinates."""
    if function.n_in() > 1 or function.size2_in(0) > 1:
        raise ValueError(
            f"the interpolant {function.name()} is parametric or batched, which is not supported"
        )
    letters = np.frombuffer(function.serialize({"debug": True}).encode(), np.uint8) - ord("a")
    field = partial(_vector, (letters[::2] + 16 * letters[1::2]).tobytes())
    is_linear = function.class_name() == "LinearInterpolant"
    if is_linear:
        grids = np.split(field("Interpolant::grid"), field("Interpolant::offset")[1:-1])
        knots, degrees = [np.pad(grid, 1, "edge") for grid in grids], [1] * len(grids)
        values = field("Interpolant::values")
    else:
        knots = np.split(field("BSplineCommon::knots"), field("BSplineCommon::offset")[1:-1])
        degrees, values = field("BSplineCommon::degree").tolist(), field("BSpline::coeffs")
    shape = [len(t) - k - 1 for t, k in zip(knots, degrees, strict=True)]
    splines = [
        NdBSpline(tuple(knots), table, tuple(degrees)) for table in values.reshape(-1, *shape, order="F")
    ]
    return [partial(bn.spline if is_linear else _zero_outside, spline) for spline in splines]


def _vector(data: bytes, name: str) -> np.ndarray:
    """A vector is "VJ", its length, and then each number after its letter."""
    start = data.index(label := name.encode() + b"VJ") + len(label)
    (length,) = np.frombuffer(data, "<i8", 1, start)
    record = np.dtype([("letter", "S1"), ("number", _SCALARS[chr(data[start + 8])])])
    return np.frombuffer(data, record, length, start + 8)["number"].copy()


def _zero_outside(spline: Any, *point: Any) -> bn.Expr:
    inside = [(t[0] <= x) & (x <= t[-1]) for t, x in zip(spline.t, point, strict=True)]
    return bn.where(reduce(np.logical_and, inside), bn.spline(spline, *point), 0.0)
