"""The operators of the table applied to nodes, and the table's rules written on nodes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from batchnlp.graph.constructors.arrays import constant, filled
from batchnlp.graph.nodes import (
    Apply,
    Constant,
    Data,
    Node,
    number_of,
    operands,
    operator_of,
)
from batchnlp.kernels.ir.operators import OPERATORS, numpy_namespace


def apply(op: str | Data, *args: Node | float) -> Node:
    """`op` of nodes of one size; plain numbers are repeated to that size."""
    size = next(arg.size for arg in args if isinstance(arg, Node))
    nodes = tuple([arg if isinstance(arg, Node) else filled(arg, size) for arg in args])
    if all(isinstance(node, Constant) for node in nodes):
        return _fold(op, nodes)
    return _simplify(op, nodes) or Apply(size, nodes, op)


def only(condition: Node | None, value: Node) -> Node:
    """`value` where `condition` holds (None: everywhere), and exactly zero elsewhere."""
    return value if condition is None else apply("where", condition, value, 0)


def split_only(node: Node) -> tuple[Node | None, Node]:
    """The inverse of `only`."""
    args = operands(node, "where")
    return (args[0], args[1]) if args and number_of(args[2]) == 0 else (None, node)


def _fold(op: str | Data, nodes: Sequence[Any]) -> Node:
    if operator_of(op).code is None:
        simpler = expanded(op, nodes)
        assert simpler is not None
        return simpler
    with np.errstate(all="ignore"):
        values = numpy_function(op)(*(node.fields[0].array for node in nodes))
    return filled(values[0], nodes[0].size) if len(values) == 1 else constant(values)


def numpy_function(op: str | Data) -> Callable[..., Any]:
    if isinstance(op, Data):
        return lambda position: op.array[_evaluator("clamped")(position, len(op) - 1).astype(np.int64)]
    return _evaluator(op)


@functools.cache
def _evaluator(op: str) -> Callable[..., Any]:
    names = "abc"[: OPERATORS[op].arity]
    code = str(OPERATORS[op].code).format(*names)
    return eval(f"lambda {', '.join(names)}: {code}", numpy_namespace(np.float64))


def _simplify(op: str | Data, nodes: tuple[Node, ...]) -> Node | None:
    a, b = nodes[0], nodes[-1]
    negated_a, negated_b = operands(a, "neg"), operands(b, "neg")
    left, right = number_of(a), number_of(b)
    match op:
        case "add" | "sub" if right == 0:
            return a
        case "add" | "sub" if left == 0:
            return b if op == "add" else apply("neg", b)
        case "add" | "sub" if negated_b:
            return apply("sub" if op == "add" else "add", a, *negated_b)
        case "add" if negated_a:
            return apply("sub", b, *negated_a)
        case "mul" if isinstance(b, Constant):
            return apply("mul", b, a)
        case "mul" if left in (1, -1):
            return b if left == 1 else apply("neg", b)
        case "mul" | "div" if negated_a:
            return apply("neg", apply(op, *negated_a, b))
        case "mul" | "div" if negated_b:
            return apply("neg", apply(op, a, *negated_b))
        case "div" if right is not None and 1e-9 < abs(right) < 1e9 and abs(np.frexp(right)[0]) == 0.5:
            return apply("mul", 1 / right, a)  # exact, for a power of two
        case "neg" if negated_a:
            return negated_a[0]
        case "abs" | "cos" | "cosh" | "softplus_tail" if negated_a:
            return apply(op, *negated_a)
        case "pow" | "root" if right in (0, 1):
            return a if right == 1 else filled(1, a.size)
        case "where" if isinstance(a, Constant) and (a.values.all() or not a.values.any()):
            return nodes[1] if a.values.all() else b
        case "where" if nodes[1] is b:
            return b
        case "both" | "either" if a is b:
            return a
    return None


class Symbol:
    """A node with arithmetic, on which the operator table's rules are written."""

    __slots__ = ("node",)

    def __init__(self, node: Node) -> None:
        self.node = node

    @property
    def number(self) -> float | None:
        return number_of(self.node)

    def __neg__(self) -> "Symbol":
        return Symbol(apply("neg", self.node))

    @staticmethod
    def _binary(op: str) -> tuple[Callable[..., "Symbol"], Callable[..., "Symbol"]]:
        return (lambda a, b: _call(op, a, b)), (lambda a, b: _call(op, b, a))

    __add__, __radd__ = _binary("add")
    __sub__, __rsub__ = _binary("sub")
    __mul__, __rmul__ = _binary("mul")
    __truediv__, __rtruediv__ = _binary("div")
    __pow__, __rpow__ = _binary("pow")


def _call(op: str, *args: Symbol | float) -> Symbol:
    return Symbol(apply(op, *(arg.node if isinstance(arg, Symbol) else arg for arg in args)))


class _RuleOperators:
    """The `o` of the operator table's rules."""

    def __getattr__(self, op: str) -> Callable[..., Symbol]:
        return functools.partial(_call, op)

    def only(self, condition: Symbol, value: Symbol | float) -> Symbol:
        return _call("where", condition, value, 0)


def _as_node(value: Symbol | float | None, size: int) -> Node | None:
    if value is None:
        return None
    return value.node if isinstance(value, Symbol) else filled(value, size)


def expanded(op: str | Data, args: Sequence[Node]) -> Node | None:
    """`op` of `args` in simpler operators, if the table has such a form."""
    rule = operator_of(op).expand
    return _as_node(rule(_RuleOperators(), *map(Symbol, args)), args[0].size) if rule else None


def partials(node: Apply) -> list[Node | None]:
    """The derivative of `node` by each of its arguments; None where it is zero everywhere."""
    rule = operator_of(node.op).partials
    assert rule is not None
    return [_as_node(slope, node.size) for slope in rule(_RuleOperators(), *map(Symbol, (node, *node.args)))]
