"""Writing nodes as formulas, with no more parentheses than they need."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from batchnlp.graph.nodes import Integers, Node

_MOST_NODES = 80
_MOST_LISTED = 4
COMPARE, ADD, MULTIPLY, NEGATE, POWER, ATOM = range(6)


class Spelling(NamedTuple):
    """A formula, and the precedence of its outermost operator: from `COMPARE`, the lowest, to `ATOM`."""

    text: str
    precedence: int = ATOM


class Printer:
    """Writes one formula, and cuts it short with "…" when it is large.

    Attributes:
        spell: Writes a node by the rule of its kind.
        name: Names elements of an input, such as ("x", [3, 4]), as their model does.
    """

    def __init__(
        self, spell: Callable[[Node, "Printer"], Spelling], name: Callable[[str, Integers], str]
    ) -> None:
        self.spell, self.name = spell, name
        self._budget = _MOST_NODES  # also bounds the recursion

    def text(self, node: Node, least: int = COMPARE) -> str:
        """The formula of `node`, in parentheses if its precedence is below `least`."""
        self._budget -= 1
        if self._budget < 0:
            return "…"
        text, precedence = self.spell(node, self)
        return text if precedence >= least else f"({text})"

    def call(self, name: str, node: Node) -> Spelling:
        """`node` as the function `name` of its arguments."""
        args = [self.text(arg) for arg in node.args[:_MOST_LISTED]]
        return Spelling(f"{name}({', '.join(args + ['…'] * (len(node.args) > _MOST_LISTED))})")


def listed(values: np.ndarray) -> str:
    """The first few values, in brackets."""
    shown = [f"{value:.6g}" for value in values[:_MOST_LISTED]]
    return "[" + ", ".join(shown + ["…"] * (len(values) > _MOST_LISTED)) + "]"


def subscript(index: Integers, size: int) -> str:
    """How Python would pick `index` from `size` elements: by nothing, a number, a slice or a list."""
    steps = np.unique(np.diff(index))
    if not steps.any():
        return "" if size == 1 else f"[{index[0]}]"
    if len(steps) == 1 and steps[0] > 0:
        step = f":{steps[0]}" if steps[0] > 1 else ""
        return "" if len(index) == size else f"[{index[0]}:{index[-1] + 1}{step}]"
    return f"[{listed(index)}]"
