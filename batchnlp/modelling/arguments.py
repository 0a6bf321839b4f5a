"""Checks of what users pass to the modelling functions."""

import operator
from typing import Any

import numpy as np


def no_matrix(value: Any) -> Any:
    """An operand of NumPy's arithmetic. With a `numpy.matrix`, the result would have to be one too."""
    if isinstance(value, list | tuple):
        for item in value:
            no_matrix(item)
    elif isinstance(value, np.matrix):
        raise TypeError(
            "a numpy.matrix changes what *, ** and indexing mean, and expressions act as arrays; "
            "convert it with numpy.asarray(), or use toarray() for todense(), and write products with @"
        )
    return value


def as_count(value: Any, what: str) -> int:
    """`value` as a non-negative integer, or an error that names `what`."""
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{what} must be an integer, got {value!r}") from None
    if count < 0:
        raise ValueError(f"{what} must not be negative, got {count}")
    return count


def as_shape(value: Any, what: str) -> tuple[int, ...]:
    """A length or a tuple of them as a shape, or an error that names `what`."""
    return tuple(as_count(length, what) for length in (value if isinstance(value, tuple) else (value,)))
