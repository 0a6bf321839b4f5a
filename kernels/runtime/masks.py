"""Masked arrays, whose hidden values `numpy.asarray` would expose."""

from typing import Any

import numpy as np

_MAY_HIDE = (list, tuple, np.ma.MaskedArray)


def unmasked(value: Any, what: str) -> Any:
    """`value` itself, unless it or an item of its nested lists has masked entries."""
    if isinstance(value, list | tuple):
        if any(issubclass(kind, _MAY_HIDE) for kind in set(map(type, value))):
            for item in value:
                unmasked(item, what)
    elif isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise TypeError(f"{what} has masked entries; fill them first, as with .filled(0), or leave them out")
    return value
