"""Interval propagation: one sweep up a graph and one down (HC4), for any θ.

An interval array has shape (2, size). What has no rule here is unbounded. Rounding is not directed.
"""

from typing import Any

import numpy as np

from batchnlp.graph.nodes import Apply, Constant, Gather, Input, Node, Scatter, number_of, ordered

_X = Input(0, (), "x")
_RANGES: dict[object, tuple[float, ...]] = {
    **dict.fromkeys(["sin", "cos", "tanh", "erf"], (-1.0, 1.0)),
    **dict.fromkeys(["exp", "sqrt", "abs", "relu", "softplus"], (0.0, np.inf)),
    "sigmoid": (0.0, 1.0),
}


@np.errstate(all="ignore")
def implied_box(rows: Node, limits: np.ndarray, box: np.ndarray) -> np.ndarray:
    """A box that holds every x of `box` at which `rows` lie within `limits`."""
    order = ordered([rows])
    found = {node: interval.copy() for node, interval in _upward(order, box).items()}
    _narrow(found[rows], limits)
    for node in reversed(order):
        if "x" not in node.reads:
            continue
        if isinstance(node, Gather):
            np.fmax.at(found[node.source][0], node.index.array, found[node][0])
            np.fmin.at(found[node.source][1], node.index.array, found[node][1])
        else:
            for arg, interval in zip(node.args, _operands(node, found), strict=False):
                _narrow(found[arg], interval)
    return found.get(_X, box)


def repeated(size: int, lower: float = -np.inf, upper: float = np.inf) -> np.ndarray:
    return np.repeat([[lower], [upper]], size, axis=1)


def _upward(order: list[Node], box: np.ndarray) -> dict[Node, np.ndarray]:
    found: dict[Node, np.ndarray] = {_X: box}
    for node in order:
        if not isinstance(node, Input):
            found[node] = _result(node, found)
    return found


def _result(node: Node, found: dict[Node, np.ndarray]) -> np.ndarray:
    if isinstance(node, Constant):
        return np.array([node.values, node.values])
    if isinstance(node, Gather) and node.source in found:
        return found[node.source][:, node.index.array]
    if isinstance(node, Scatter) and node.fold == "add":
        return _sums(node, [found[part] for part in node.args])[:, :-1]
    if not isinstance(node, Apply):
        return repeated(node.size)
    a, b = found[node.args[0]], found[node.args[-1]]
    if power := _even_power(node):
        return np.array([np.maximum(np.maximum(a[0], -a[1]), 0), abs(a).max(axis=0)]) ** power
    match node.op:
        case "add":
            return a + b
        case "sub":
            return a - b[::-1]
        case "neg":
            return -a[::-1]
        case "mul":
            return _product(a, b)
        case "div":
            return _quotient(a, b)
    return repeated(node.size, *_RANGES.get(node.op, ()))


def _operands(node: Node, found: dict[Node, np.ndarray]) -> list[np.ndarray]:
    """What the node's interval leaves for its first arguments. NaN stands for no bound."""
    result = found[node]
    if isinstance(node, Scatter) and node.fold == "add":
        return _summands(node, result, [found[part] for part in node.args])
    if not isinstance(node, Apply):
        return []
    a, b = found[node.args[0]], found[node.args[-1]]
    if power := _even_power(node):
        return [np.outer([-1, 1], result[1] ** (1 / power))]
    match node.op:
        case "add":
            return [result - b[::-1], result - a[::-1]]
        case "sub":
            return [result + b, a - result[::-1]]
        case "neg":
            return [-result[::-1]]
        case "mul":
            return [_quotient(result, b), _quotient(result, a)]
        case "div":
            return [_product(result, b)]
    return []


def _summands(node: Scatter, result: np.ndarray, parts: list[np.ndarray]) -> list[np.ndarray]:
    """Each is the sum less the others, whose infinite ends are counted apart."""
    finite = [np.where(np.isfinite(part), part, 0) for part in parts]
    infinite = [~np.isfinite(part) for part in parts]
    totals, counts = _sums(node, finite), _sums(node, infinite)
    result = np.hstack([result, repeated(1)])
    return [
        result[:, target] - np.where(counts[:, target] > is_open, np.nan, totals[:, target] - own)[::-1]
        for (_, target), own, is_open in zip(node.parts, finite, infinite, strict=True)
    ]


def _sums(node: Scatter, parts: list[Any]) -> np.ndarray:
    """With a spare place at the end, for the dropped elements."""
    places = np.concatenate([target.array for target in node.targets]) % (node.size + 1)
    return np.array([np.bincount(places, ends, node.size + 1) for ends in np.hstack(parts)])


def _even_power(node: Apply) -> float:
    """The power to which the node raises its first argument if that is even, and else 0."""
    if node.op == "mul" and node.args[0] is node.args[1]:
        return 2
    power = number_of(node.args[1]) if node.op == "pow" else None
    return power if power and power > 0 and power % 2 == 0 else 0


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    corners = np.where((a[:, None] == 0) | (b == 0), 0, a[:, None] * b).reshape(4, -1)
    return np.array([corners.min(axis=0), corners.max(axis=0)])


def _quotient(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where((b[0] > 0) | (b[1] < 0), _product(a, 1 / b[::-1]), repeated(1))


def _narrow(interval: np.ndarray, to: np.ndarray) -> None:
    interval[0], interval[1] = np.fmax(interval[0], to[0]), np.fmin(interval[1], to[1])
