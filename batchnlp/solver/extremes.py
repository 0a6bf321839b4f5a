"""Largest entries and clipping, for traced methods."""

from typing import Any

import numpy as np

from batchnlp.graph import build
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr


def largest(*parts: Expr) -> Any:
    """The largest entry of all the parts, or zero if that is larger. A NaN stays one."""
    result: Any = 0.0
    for part in parts:
        result = fn.maximum(result, fn.max(part)) if part.size else result
    return result


def clip(value: Any, low: Any, high: Any) -> Expr:
    return fn.minimum(fn.maximum(value, low), high)


def segment_maxima(values: Expr, ids: np.ndarray, count: int) -> Expr:
    """For each segment the largest of its values, or zero if that is larger."""
    return fn.maximum(Expr(build.scatter(count, [(values.node, ids)], "maximum"), (count,), None), 0)
