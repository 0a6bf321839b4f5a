"""What NumPy's own functions do when they are given an expression."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from batchnlp.kernels.operators import OPERATORS
from batchnlp.modelling import functions
from batchnlp.modelling.expression import Axis, Expr, as_expr, elementwise, join
from batchnlp.modelling.products import matmul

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

_UFUNCS: dict[str, Callable[..., Expr]] = {
    name: partial(elementwise, op) for name, op in _OPERATOR_OF_UFUNC.items()
} | {
    "matmul": matmul,
    "greater": lambda a, b: elementwise("lt", b, a),
    "greater_equal": lambda a, b: elementwise("le", b, a),
    "logical_not": lambda a: ~a,
    "invert": lambda a: ~a,
    "positive": lambda a: a,
    "square": lambda a: a**2,
    "reciprocal": lambda a: 1 / a,
    "hypot": lambda a, b: functions.sqrt(as_expr(a) ** 2 + as_expr(b) ** 2),
    "exp2": lambda a: 2**a,
    "log2": lambda a: functions.log(a) / np.log(2),
}


def _norm(x: Expr, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Expr:
    is_vector = isinstance(axis, int) or x.ndim == 1
    if is_vector and ord == 1:
        return abs(x).sum(axis, keepdims=keepdims)
    if ord not in (None, 2 if is_vector else "fro"):
        raise ValueError(f"expressions have the 1-norm and the Euclidean norm, got ord={ord!r}")
    return functions.norm(x, axis, keepdims=keepdims)


def _dot(a: Any, b: Any) -> Expr:
    a, b = as_expr(a), as_expr(b)
    if b.ndim > 2:
        raise ValueError(f"dot() takes a vector or a matrix on the right, got shape {b.shape}; use @")
    return matmul(a, b) if a.ndim and b.ndim else a * b


def _clip(a: Expr, a_min: Any = None, a_max: Any = None) -> Expr:
    a = a if a_min is None else functions.maximum(a, a_min)
    return a if a_max is None else functions.minimum(a, a_max)


def _diff(a: Any, n: int = 1, axis: int = -1) -> Expr:
    a = np.moveaxis(a, axis, 0)
    for _ in range(n):
        a = a[1:] - a[:-1]
    return np.moveaxis(a, 0, axis)


def _rearrange(function: Callable[..., Any], a: Expr, *args: Any, **options: Any) -> Expr:
    return a.rearranged(np.asarray(function(a.positions, *args, **options)))


# fmt: off
_REARRANGING = (
    np.reshape, np.ravel, np.transpose, np.swapaxes, np.moveaxis, np.squeeze, np.expand_dims, np.broadcast_to,
    np.roll, np.flip, np.tile, np.repeat, np.take, np.diagonal, np.atleast_1d, np.atleast_2d,
)
# fmt: on

_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{f: partial(_rearrange, f) for f in _REARRANGING},
    **{f: partial(join, f) for f in (np.concatenate, np.stack, np.hstack, np.vstack, np.column_stack)},
    np.sum: functions.sum,
    np.max: functions.max,
    np.min: functions.min,
    np.mean: functions.mean,
    np.where: functions.where,
    np.linalg.norm: _norm,
    np.dot: _dot,
    np.outer: lambda a, b: as_expr(a).reshape(-1, 1) * as_expr(b).ravel(),
    np.trace: lambda a: np.diagonal(a).sum(-1),
    np.clip: _clip,
    np.diff: _diff,
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a: a.size,
}


def call_ufunc(ufunc: np.ufunc, method: str, args: tuple[Any, ...], options: dict[str, Any]) -> Expr:
    if "out" in options:
        raise TypeError(
            "an expression cannot be stored in a NumPy array; write `a = a + expr`, not `a += expr`"
        )
    if method != "__call__" or options or ufunc.__name__ not in _UFUNCS:
        call = ufunc.__name__ + ("" if method == "__call__" else f".{method}")
        raise TypeError(f"numpy.{call}({', '.join(['…', *options])}) is not supported on expressions")
    return _UFUNCS[ufunc.__name__](*args)


def call_function(function: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if function not in _FUNCTIONS:
        raise TypeError(f"numpy.{function.__name__}() is not supported on expressions")
    return _FUNCTIONS[function](*args, **options)
