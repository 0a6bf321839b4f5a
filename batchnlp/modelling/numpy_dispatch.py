"""What NumPy's own functions do when they are given an expression."""

import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from batchnlp.kernels.ir.operators import OPERATORS
from batchnlp.kernels.runtime.masks import unmasked
from batchnlp.modelling import array_functions, contractions, linear_algebra, piecewise, reductions
from batchnlp.modelling.arguments import no_matrix
from batchnlp.modelling.products import matmul
from batchnlp.modelling.symbolic import S, Symbolic

# fmt: off
_OPERATOR_OF_UFUNC = {name: name for name in OPERATORS} | {
    "subtract": "sub", "multiply": "mul", "divide": "div", "negative": "neg", "power": "pow",
    "float_power": "pow", "absolute": "abs", "fabs": "abs", "expit": "sigmoid",
    "arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2",
    "arcsinh": "asinh", "arccosh": "acosh", "arctanh": "atanh",
    "less": "lt", "less_equal": "le", "equal": "eq", "not_equal": "ne",
    "logical_and": "both", "bitwise_and": "both", "logical_or": "either", "bitwise_or": "either",
}
# fmt: on


def _apply(op: str, a: S, *others: Any) -> S:
    return a.elementwise(op, a, *others)


# Their operands are all expressions by the time of the call.
_UFUNCS: dict[str, Callable[..., Any]] = {
    name: partial(_apply, op) for name, op in _OPERATOR_OF_UFUNC.items()
} | {
    "greater": lambda a, b: _apply("lt", b, a),
    "greater_equal": lambda a, b: _apply("le", b, a),
    "logical_not": lambda a: ~a,
    "invert": lambda a: ~a,
    "positive": lambda a: a,
    "square": lambda a: a**2,
    "reciprocal": lambda a: 1 / a,
    "hypot": lambda a, b: _apply("sqrt", a**2 + b**2),
    "exp2": lambda a: 2**a,
    "log2": lambda a: _apply("log", a) / np.log(2),
    **dict.fromkeys(("deg2rad", "radians"), lambda a: a * (np.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda a: a * (180 / np.pi)),
    "vecdot": lambda a, b: contractions.einsum(type(a), "...i,...i", a, b),
    "logit": lambda a: _apply("log", a) - _apply("log1p", -a),
}


def _rearrange(function: Callable[..., Any], a: S, *args: Any, **options: Any) -> S | list[S]:
    positions = function(a.positions, *args, **options)
    if isinstance(positions, list):
        return [a.rearranged(part) for part in positions]
    return a.rearranged(np.asarray(positions))


# fmt: off
_REARRANGING = (
    np.reshape, np.ravel, np.transpose, np.swapaxes, np.moveaxis, np.squeeze, np.expand_dims, np.broadcast_to,
    np.roll, np.flip, np.fliplr, np.flipud, np.rot90, np.tile, np.repeat, np.take, np.delete, np.diagonal,
    np.copy, np.split, np.array_split, np.hsplit, np.vsplit,
)
_JOINING = (np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack)
_NAMESAKES = {
    Symbolic: (np.sum, np.mean),
    reductions: (np.max, np.min),
    array_functions: (
        np.cumsum, np.cumprod, np.prod, np.var, np.std, np.average, np.linalg.norm, np.trace, np.clip,
        np.diff, np.trapezoid, np.polyval, np.sinc, np.linspace, np.append, np.pad, np.where,
    ),
    contractions: (np.dot, np.inner, np.vdot, np.outer, np.tensordot, np.kron, np.cross),
    piecewise: (np.interp,),
    linear_algebra: (np.linalg.solve, np.linalg.inv, np.linalg.det, np.linalg.cholesky),
}
# fmt: on


def _join(function: Callable[..., Any], cls: type[S], values: Any, *args: Any, **options: Any) -> S:
    return cls.join(function, values, *args, **options)


# These have no array as their first argument, so they are told the class of their result before it.
_GIVEN_THE_CLASS: dict[Any, Callable[..., Any]] = {
    **{f: partial(_join, f) for f in _JOINING},
    np.block: array_functions.block,
    np.einsum: contractions.einsum,
}

_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **_GIVEN_THE_CLASS,
    **{f: partial(_rearrange, f) for f in _REARRANGING},
    **{f: partial(array_functions.with_zeros, f) for f in (np.diag, np.triu, np.tril)},
    **{f: getattr(module, f.__name__) for module, originals in _NAMESAKES.items() for f in originals},
    np.amax: reductions.max,
    np.amin: reductions.min,
    np.atleast_1d: lambda a: _rearrange(np.atleast_1d, a),
    np.atleast_2d: lambda a: _rearrange(np.atleast_2d, a),
    np.zeros_like: lambda a: a.lift(np.zeros(a.shape)),
    np.ones_like: lambda a: a.lift(np.ones(a.shape)),
    np.full_like: lambda a, fill_value: a.lift(fill_value).broadcast_to(a.shape),
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: np.size(a.positions, axis),
}

_signature = cache(inspect.signature)
_SEE_MANUAL = "is not supported on expressions; the manual's page on modelling lists what is"


def call_ufunc(
    cls: type[S], ufunc: np.ufunc, method: str, args: tuple[Any, ...], options: dict[str, Any]
) -> S:
    """NumPy's `__array_ufunc__`, for the class `cls`."""
    if ufunc is np.matmul and method == "__call__" and not options:
        return matmul(cls, *no_matrix(args))  # the only one that takes a sparse matrix
    if "out" in options:
        raise TypeError(
            "an expression cannot be stored in a NumPy array; write `a = a + expr`, not `a += expr`"
        )
    if method not in ("__call__", "outer") or options or ufunc.__name__ not in _UFUNCS:
        call = ufunc.__name__ + ("" if method == "__call__" else f".{method}")
        raise TypeError(f"{call}({', '.join(['…', *options])}) {_SEE_MANUAL}")
    operands = [cls.lift(arg) for arg in no_matrix(args)]
    if method == "outer":
        left, right = operands
        operands = [left.reshape(left.shape + (1,) * right.ndim), right]
    return _UFUNCS[ufunc.__name__](*operands)


def call_function(
    cls: type[Symbolic], function: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    """NumPy's `__array_function__`, for the class `cls`."""
    name = f"{function.__module__}.{function.__name__}()"
    if function not in _FUNCTIONS:
        raise TypeError(f"{name} {_SEE_MANUAL}")
    leading = [cls] if function in _GIVEN_THE_CLASS else []
    try:
        call = _signature(_FUNCTIONS[function]).bind(*leading, *args, **options)
    except TypeError as error:
        raise TypeError(f"{name} on expressions: {error}") from None
    unmasked(no_matrix([*args, *options.values()]), f"an argument of {name}")
    if not leading:
        first = next(iter(call.arguments))
        call.arguments[first] = cls.lift(call.arguments[first])
    return _FUNCTIONS[function](*call.args, **call.kwargs)
