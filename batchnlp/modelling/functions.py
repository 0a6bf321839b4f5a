"""The functions that models are written with. Each takes expressions, arrays and numbers."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from batchnlp.graph import build
from batchnlp.kernels.ir.operators import OPERATORS
from batchnlp.kernels.runtime.masks import unmasked
from batchnlp.modelling import array_functions, reductions
from batchnlp.modelling.arguments import as_count
from batchnlp.modelling.expression import Expr, as_expr, elementwise, join
from batchnlp.modelling.stable import log_sum_exp
from batchnlp.modelling.symbolic import Axis


def _function(op: str, summary: str) -> Callable[..., Expr]:
    def function(*args: Any) -> Expr:
        if len(args) != OPERATORS[op].arity:
            raise TypeError(f"{op}() takes {OPERATORS[op].arity} argument(s), got {len(args)}")
        return elementwise(op, *args)

    function.__name__ = function.__qualname__ = op
    function.__doc__ = f"{summary}, element by element."
    return function


sin = _function("sin", "Sine")
cos = _function("cos", "Cosine")
tan = _function("tan", "Tangent")
asin = _function("asin", "Inverse sine")
acos = _function("acos", "Inverse cosine")
atan = _function("atan", "Inverse tangent")
atan2 = _function("atan2", "`atan2(y, x)`: the angle of the point (x, y)")
sinh = _function("sinh", "Hyperbolic sine")
cosh = _function("cosh", "Hyperbolic cosine")
tanh = _function("tanh", "Hyperbolic tangent")
asinh = _function("asinh", "Inverse hyperbolic sine")
acosh = _function("acosh", "Inverse hyperbolic cosine")
atanh = _function("atanh", "Inverse hyperbolic tangent")
exp = _function("exp", "The exponential")
expm1 = _function("expm1", "exp(x) − 1, accurate near zero")
log = _function("log", "The natural logarithm")
log1p = _function("log1p", "log(1 + x), accurate near zero")
log10 = _function("log10", "The decimal logarithm")
logaddexp = _function("logaddexp", "log(exp(a) + exp(b)) without overflow")
sqrt = _function("sqrt", "The square root")
abs = _function("abs", "The absolute value, with slope 0 at 0")
sign = _function("sign", "−1, 0 or 1")
floor = _function("floor", "Rounding down, with slope 0")
ceil = _function("ceil", "Rounding up, with slope 0")
minimum = _function("minimum", "The smaller of two values; at a tie each gets half the slope")
maximum = _function("maximum", "The larger of two values; at a tie each gets half the slope")
fmin = _function("fmin", "`minimum`, but of a number and a NaN the number")
fmax = _function("fmax", "`maximum`, but of a number and a NaN the number")
where = _function("where", "`where(condition, a, b)`; the branch not taken has no effect on any derivative")
relu = _function("relu", "max(x, 0), with slope 0 at 0")
sigmoid = _function("sigmoid", "1 / (1 + exp(−x)) without overflow")
softplus = _function("softplus", "log(1 + exp(x)) without overflow")
erf = _function("erf", "The error function")
xlogy = _function("xlogy", "`xlogy(x, y)`: x·log(y), which is 0 at x = 0 even if y is 0")


def sinc(x: Any) -> Expr:
    """sin(πx) / (πx), element by element, with accurate derivatives at and near 0."""
    return array_functions.sinc(as_expr(x))


def sum(values: Any, axis: Axis = None, *, keepdims: bool = False) -> Expr:
    """The sum over `axis`, by default over everything."""
    return as_expr(values).sum(axis, keepdims=keepdims)


def mean(values: Any, axis: Axis = None, *, keepdims: bool = False) -> Expr:
    """The mean over `axis`, by default over everything."""
    return as_expr(values).mean(axis, keepdims=keepdims)


def norm(values: Any, axis: Axis = None, *, keepdims: bool = False) -> Expr:
    """The Euclidean norm over `axis`, by default over everything. Its derivatives at zero are zero."""
    return reductions.norm(as_expr(values), axis, keepdims=keepdims)


def logsumexp(values: Any, axis: Axis = None, *, keepdims: bool = False) -> Expr:
    """log Σ exp over `axis`, by default over everything, without overflow."""
    terms = as_expr(values)
    shape, target = terms.reduction(axis, keepdims)
    return Expr(log_sum_exp(math.prod(shape), [(terms.node, target)]), shape, terms.block)


def max(values: Any, axis: Axis = None, *, keepdims: bool = False) -> Expr:
    """The largest element over `axis`, by default of all. Elements that tie share the slope equally."""
    return reductions.max(as_expr(values), axis, keepdims=keepdims)


def min(values: Any, axis: Axis = None, *, keepdims: bool = False) -> Expr:
    """The smallest element over `axis`, by default of all. Elements that tie share the slope equally."""
    return reductions.min(as_expr(values), axis, keepdims=keepdims)


def concatenate(values: Iterable[Any], axis: int | None = 0) -> Expr:
    """Join along an existing axis, as `numpy.concatenate` does."""
    return join(np.concatenate, values, axis)


def stack(values: Iterable[Any], axis: int = 0) -> Expr:
    """Join along a new axis, as `numpy.stack` does."""
    return join(np.stack, values, axis)


def segment_sum(values: Any, ids: ArrayLike, count: int) -> Expr:
    """Add row i of `values` into row `ids[i]` of a result with `count` rows; the others are zero."""
    rows, segments = as_expr(values), np.asarray(unmasked(ids, "ids"))
    count = as_count(count, "segment_sum's count")
    if segments.size and segments.dtype.kind not in "iu":
        raise TypeError(f"segment_sum's ids must be constant integers, got {segments.dtype}")
    if segments.ndim == 0 or segments.shape != rows.shape[: segments.ndim]:
        raise ValueError(
            f"segment_sum needs one id per row of shape {rows.shape}, got shape {segments.shape}"
        )
    if len(outside := segments[(segments < 0) | (segments >= count)]):
        raise IndexError(f"segment_sum's id {outside[0]} is out of range for {count} segments")
    rest = rows.shape[segments.ndim :]
    width = math.prod(rest)
    target = segments.astype(np.int64).reshape(-1, 1) * width + np.arange(width)
    return Expr(build.scatter(count * width, [(rows.node, target)]), (count, *rest), rows.block)
