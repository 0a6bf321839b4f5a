"""`cached_property` as Python 3.12 has it."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

_Value = TypeVar("_Value")


class cached_property(functools.cached_property[_Value]):
    """In Python 3.11 all instances share one lock, which a forked child may inherit held."""

    def __init__(self, function: Callable[[Any], _Value]) -> None:
        super().__init__(function)
        self.lock = contextlib.nullcontext()
