"""Names such as `flow['north',2]`, by which files call the entries of a block."""

import re
from typing import Any

Subscript = tuple[int | float | str, ...]

_QUOTED = r"""'[^']*'|"[^"]*\""""
_BRACKETS = re.compile(rf"\[((?:(?<=[\[,])(?:{_QUOTED})(?=[\],])|[^\[\]])*+)\]")
_ITEM = re.compile(rf"\s*({_QUOTED}|[^,]+)")
_NUMBER = re.compile(r"[-+]?(?:[0-9]{1,30}(\.[0-9]*)?|(\.[0-9]+))([eE][-+]?[0-9]+)?")
_DIGITS = re.compile(r"([0-9]{1,30})")


def as_item(text: str) -> int | float | str:
    """One part of a subscript: a number, or text without its quotes."""
    text = text.strip("() ")
    if number := _NUMBER.fullmatch(text):
        return float(text) if number.lastindex else int(text)
    return text.strip("'\"")


def split_name(name: str) -> tuple[str, Subscript]:
    """`unit[1].flow['a']` as `("unit.flow", (1, "a"))`."""
    items = [as_item(item) for inside in _BRACKETS.findall(name) for item in _ITEM.findall(inside)]
    return _BRACKETS.sub("", name), tuple(items)


def natural_order(subscript: Subscript) -> list[tuple[bool, Any]]:
    """A key that sorts numbers by value and before text, and `g2` before `g10`."""
    return [(True, _text_order(item)) if isinstance(item, str) else (False, item) for item in subscript]


def _text_order(text: str) -> list[Any]:
    return [int(part) if position % 2 else part for position, part in enumerate(_DIGITS.split(text))]
