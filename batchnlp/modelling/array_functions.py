"""NumPy's array functions, composed from the basic operations on expressions.

Each has the name and the arguments of its original, less those that an expression has no use for.
`numpy_dispatch` makes the first argument an expression, whichever argument NumPy found one in.
"""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from batchnlp.modelling import reductions
from batchnlp.modelling.arguments import as_count
from batchnlp.modelling.symbolic import Axis, S, real_array

# Fusion unrolls a tree of pairs into one scalar formula, whose Hessian has a term for each two leaves.
_LONGEST_FUSED_LEVEL = 4
# sin(t) / t as a polynomial in t², highest power first. For |t| < 1 it gives four derivatives to rounding.
_SINC_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(11))]


def _axis_first(a: S, axis: int) -> S:
    return a.rearranged(np.moveaxis(a.positions, axis, 0))


def _axis_back(a: S, axis: int) -> S:
    return a.rearranged(np.moveaxis(a.positions, 0, axis))


def _level(a: S) -> S:
    return a.elementwise("stored", a) if len(a) > _LONGEST_FUSED_LEVEL else a


def _scan(combine: Callable[[S, S], S], a: S) -> S:
    """Running results along the first axis, from those of the pairs: linear work in log₂ n steps."""
    a, n = _level(a), len(a)
    if n < 2:
        return a
    odd = _scan(combine, combine(a[:-1:2], a[1::2]))
    even = combine(odd[: (n - 1) // 2], a[2::2])
    return a.join(np.concatenate, [a[:1], odd, even])[np.argsort(np.r_[0, 1:n:2, 2:n:2])]


def _accumulate(combine: Callable[[S, S], S], a: S, axis: int | None) -> S:
    if axis is None:
        return _scan(combine, a.ravel())
    return _axis_back(_scan(combine, _axis_first(a, axis)), axis)


def cumsum(a: S, axis: int | None = None) -> S:
    return _accumulate(operator.add, a, axis)


def cumprod(a: S, axis: int | None = None) -> S:
    return _accumulate(operator.mul, a, axis)


def prod(a: S, axis: Axis = None, *, keepdims: bool = False) -> S:
    shape, target = a.reduction(axis, keepdims)
    if not a.size:
        return a.lift(np.ones(shape))
    factors = a.rearranged(np.argsort(target, kind="stable").reshape(math.prod(shape), -1).T)
    while len(factors) > 1:
        factors, half = _level(factors), len(factors) // 2
        factors = a.join(np.concatenate, [factors[:half] * factors[half : 2 * half], factors[2 * half :]])
    return factors.reshape(shape)


def _deviations(a: S, axis: Axis, ddof: float) -> tuple[S, float]:
    mean = a.mean(axis, keepdims=True)
    count = a.size // mean.size if mean.size else math.inf
    if count <= ddof:
        raise ValueError(f"the variance of {count} element(s) is undefined with ddof={ddof}")
    return a - mean, count - ddof


def var(a: S, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> S:
    deviations, count = _deviations(a, axis, ddof)
    return (deviations**2).sum(axis, keepdims=keepdims) / count


def std(a: S, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> S:
    deviations, count = _deviations(a, axis, ddof)
    return reductions.norm(deviations, axis, keepdims=keepdims) / math.sqrt(count)


def average(a: S, axis: int | None = None, weights: Any = None, *, keepdims: bool = False) -> S:
    if weights is None:
        return a.mean(axis, keepdims=keepdims)
    weights = a.lift(weights, "weights")
    if weights.shape != a.shape:
        if axis is None or weights.shape != (a.shape[normalize_axis_index(axis, a.ndim)],):
            raise ValueError(f"weights of shape {weights.shape} do not fit shape {a.shape} and axis {axis}")
        weights = _axis_back(weights.reshape(-1, *[1] * (a.ndim - 1)), axis)
    return (a * weights).sum(axis, keepdims=keepdims) / weights.sum(axis, keepdims=keepdims)


def norm(x: S, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> S:
    is_vector = (x.ndim if axis is None else len(normalize_axis_tuple(axis, x.ndim))) == 1
    if ord in (None, 2 if is_vector else "fro"):
        return reductions.norm(x, axis, keepdims=keepdims)
    if not is_vector or isinstance(ord, str) or not ord >= 1:
        raise ValueError(
            f"expressions have the vector norms of ord ≥ 1 and the Frobenius norm, got ord={ord!r}"
        )
    magnitudes = x.elementwise("abs", x)
    if ord == np.inf:
        return reductions.max(magnitudes, axis, keepdims=keepdims)
    total = (magnitudes**ord).sum(axis, keepdims=keepdims)
    return total if ord == 1 else x.elementwise("where", total == 0, 0, total ** (1 / ord))


def trace(a: S, offset: int = 0, axis1: int = 0, axis2: int = 1) -> S:
    return a.rearranged(a.positions.diagonal(offset, axis1, axis2)).sum(-1)


def where(condition: S, x: Any, y: Any) -> S:
    return condition.elementwise("where", condition, x, y)


def clip(a: S, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> S:
    lower, upper = a_min if min is None else min, a_max if max is None else max
    a = a if lower is None else a.elementwise("maximum", a, lower)
    return a if upper is None else a.elementwise("minimum", a, upper)


def diff(a: S, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> S:
    if as_count(n, "diff's n") == 0:
        return a
    end_shape = (1, *_axis_first(a, axis).shape[1:])
    pieces = [a.lift(piece) for piece in (prepend, a, append) if piece is not None]
    rows = a.join(
        np.concatenate, [_axis_first(p, axis) if p.ndim else p.broadcast_to(end_shape) for p in pieces]
    )
    for _ in range(n):
        rows = rows[1:] - rows[:-1]
    return _axis_back(rows, axis)


def trapezoid(y: S, x: Any = None, dx: Any = 1.0, axis: int = -1) -> S:
    heights = _axis_first(y, axis).T  # the axis last, where a vector of widths broadcasts
    if x is not None:
        x = y.lift(x, "x")
        dx = diff(x if x.ndim == 1 else _axis_first(x, axis).T)
    return (dx * (heights[..., 1:] + heights[..., :-1]) / 2).sum(-1).T


def polyval(p: S, x: Any) -> S:
    x = p.lift(x, "x")
    total = p.lift(np.zeros(x.shape))
    for i, coefficient in enumerate(p):
        total = (total * x if i else total) + coefficient
    return total


def sinc(x: S) -> S:
    """Near zero by its series, since the derivatives of the quotient cancel there."""
    t: S = x * np.pi
    return x.elementwise(
        "where", abs(t) < 1, polyval(x.lift(_SINC_SERIES), t**2), x.elementwise("sin", t) / t
    )


def linspace(start: S, stop: Any, num: int = 50, endpoint: bool = True) -> S:
    stop = start.lift(stop, "stop")
    shares = np.linspace(0, 1, num, endpoint).reshape(num, *[1] * max(start.ndim, stop.ndim))
    return start * (1 - shares) + stop * shares


def append(arr: S, values: Any, axis: int | None = None) -> S:
    return arr.join(np.concatenate, [arr, values], axis)


def block(cls: type[S], arrays: Any) -> S:
    def leaves(nested: Any) -> list[Any]:
        if isinstance(nested, tuple):
            raise TypeError("numpy.block arranges blocks by nested lists, not by tuples")
        return [leaf for item in nested for leaf in leaves(item)] if isinstance(nested, list) else [nested]

    def replaced(nested: Any, pieces: Iterator[Any]) -> Any:
        return [replaced(item, pieces) for item in nested] if isinstance(nested, list) else next(pieces)

    def arrange(pieces: list[Any]) -> Any:
        return np.block(replaced(arrays, iter(pieces)))

    return cls.join(arrange, leaves(arrays))


def with_zeros(arrange: Callable[..., Any], a: S, *args: Any, **options: Any) -> S:
    """A NumPy function such as `triu`, each of whose results is an element of `a` or zero."""
    return a.join(np.concatenate, [[0], a.ravel()])[arrange(a.positions + 1, *args, **options)]


def pad(array: S, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> S:
    modes = ("constant", "edge", "reflect", "symmetric", "wrap")
    if mode not in modes:
        raise ValueError(f"expressions are padded in the modes {', '.join(modes)}, got {mode!r}")
    padded = with_zeros(np.pad, array, pad_width, mode)
    if mode != "constant":
        return padded
    constants = real_array(constant_values, "constant_values")
    return padded + np.pad(np.zeros(array.shape), pad_width, constant_values=constants)
