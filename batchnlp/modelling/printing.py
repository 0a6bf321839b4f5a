"""Readable text for a graph, in the names of its model."""

import numpy as np

from batchnlp.graph.nodes import Apply, Constant, Gather, Input, Integers, Node, Product, Scatter
from batchnlp.modelling.blocks import Block

_MOST_NODES = 80
_MOST_LISTED = 4
_COMPARE, _ADD, _MULTIPLY, _NEGATE, _POWER, _ATOM = range(6)
_INFIX = {
    "lt": ("<", _COMPARE),
    "le": ("<=", _COMPARE),
    "eq": ("==", _COMPARE),
    "ne": ("!=", _COMPARE),
    "both": ("&", _ADD),
    "either": ("|", _ADD),
    "add": ("+", _ADD),
    "sub": ("-", _ADD),
    "mul": ("*", _MULTIPLY),
    "div": ("/", _MULTIPLY),
    "pow": ("**", _POWER),
    "root": ("**", _POWER),
}


def describe(node: Node, blocks: list[Block]) -> str:
    """A formula for `node`, cut short with "…" when large. Indices count in flattened arrays."""
    return _Printer(blocks).text(node, _COMPARE)


def _listed(values: np.ndarray) -> str:
    shown = [f"{value:.6g}" for value in values[:_MOST_LISTED]]
    return "[" + ", ".join(shown + ["…"] * (len(values) > _MOST_LISTED)) + "]"


def _subscript(index: Integers, size: int) -> str:
    steps = np.unique(np.diff(index))
    if not steps.any():
        return "" if size == 1 else f"[{index[0]}]"
    if len(steps) == 1 and steps[0] > 0:
        step = f":{steps[0]}" if steps[0] > 1 else ""
        return "" if len(index) == size else f"[{index[0]}:{index[-1] + 1}{step}]"
    return f"[{_listed(index)}]"


class _Printer:
    def __init__(self, blocks: list[Block]) -> None:
        self.blocks = blocks
        self.budget = _MOST_NODES  # also bounds the recursion

    def text(self, node: Node, least: int) -> str:
        self.budget -= 1
        if self.budget < 0:
            return "…"
        text, binding = self._spell(node)
        return text if binding >= least else f"({text})"

    def _spell(self, node: Node) -> tuple[str, int]:
        if isinstance(node, Constant):
            if node.number is None or node.size == 0:
                return _listed(node.values), _ATOM
            return f"{node.number:.6g}", _NEGATE if node.number < 0 else _ATOM
        if isinstance(node, Gather):
            if isinstance(node.source, Input):
                return self._name(node.source.name, node.index.array), _ATOM
            return self.text(node.source, _ATOM) + _subscript(node.index.array, node.source.size), _ATOM
        if isinstance(node, Product):
            return " @ ".join(self.text(arg, _NEGATE) for arg in node.args), _MULTIPLY
        if isinstance(node, Scatter):
            whole = "sum" if node.fold == "add" else "max"
            return self._call(
                "join" if node.is_disjoint else whole if node.size == 1 else f"segment_{whole}", node
            )
        assert isinstance(node, Apply)
        if node.op in ("with_slope", "detach", "stored"):  # these have their first argument's value
            return self._spell(node.args[0])
        if node.op == "neg":
            return "-" + self.text(node.args[0], _MULTIPLY), _MULTIPLY
        if node.op not in _INFIX:
            return self._call(node.op, node)
        sign, binding = _INFIX[node.op]
        left = self.text(node.args[0], binding + (binding == _POWER))
        return f"{left} {sign} {self.text(node.args[1], binding + 1)}", binding

    def _call(self, name: str, node: Node) -> tuple[str, int]:
        args = [self.text(arg, _COMPARE) for arg in node.args[:_MOST_LISTED]]
        return f"{name}({', '.join(args + ['…'] * (len(node.args) > _MOST_LISTED))})", _ATOM

    def _name(self, input_name: str, index: Integers) -> str:
        lowest, highest = index.min(), index.max()
        for block in self.blocks:
            start, stop = block.span.start, block.span.stop
            if block.input == input_name and start <= lowest and highest < stop:
                subscript = _subscript(index - start, stop - start)
                return block.name + (".flat" if subscript and len(block.shape) > 1 else "") + subscript
        return f"{input_name}[{_listed(index)}]"
