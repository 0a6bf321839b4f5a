"""Pyomo's expressions as nodes of a graph of scalars."""

from functools import cache
from numbers import Real
from typing import Any

from pyomo.common.numeric_types import native_types
from pyomo.core import expr as kinds
from pyomo.core.expr import numeric_expr

from batchnlp.problems.importers.dag import Dag
from batchnlp.problems.importers.operators import CODES

_OPERATORS = {
    kinds.SumExpression: "sum",
    kinds.ProductExpression: "multiply",
    kinds.DivisionExpression: "divide",
    kinds.PowExpression: "power",
    kinds.NegationExpression: "negate",
    kinds.Expr_ifExpression: "where",
    numeric_expr.MinExpression: "minimum",
    numeric_expr.MaxExpression: "maximum",
    kinds.EqualityExpression: "equal",
    kinds.NotEqualExpression: "not_equal",
    kinds.NotExpression: "not",
    kinds.AndExpression: "all",
    kinds.OrExpression: "any",
}


@cache
def _code(kind: type) -> int | None:
    return next((CODES[_OPERATORS[base]] for base in kind.__mro__ if base in _OPERATORS), None)


class Translator:
    """Adds expressions to a graph without recursion, and an object that several of them hold only once.

    Attributes:
        known: The node of each object by its `id`. The caller enters the variables and parameters.
    """

    def __init__(self, dag: Dag) -> None:
        self.dag = dag
        self.known: dict[int, int] = {}
        self._alive: list[Any] = []  # so that no other object gets the `id` of a temporary one

    def node(self, root: Any) -> int:
        known, number = self.known, self.dag.number
        if root.__class__ in native_types:
            return number(root)
        self._alive.append(root)
        pending: list[tuple[Any, Any]] = [(root, None)]
        while pending:
            expression, args = pending.pop()
            if args is not None:
                operands = [number(arg) if arg.__class__ in native_types else known[id(arg)] for arg in args]
                known[id(expression)] = self._operator(expression, operands)
            elif id(expression) in known:
                continue
            elif isinstance(expression, Real) or not expression.is_expression_type():
                known[id(expression)] = number(_constant(expression))
            else:
                pending.append((expression, args := _arguments(expression)))
                pending += [
                    (a, None) for a in args[::-1] if a.__class__ not in native_types and id(a) not in known
                ]
        return known[id(root)]

    def _operator(self, expression: Any, operands: list[int]) -> int:
        dag = self.dag
        if (code := _code(expression.__class__)) is not None:
            return dag.add(code, operands)
        if expression.is_named_expression_type():
            return operands[0]
        if isinstance(expression, kinds.UnaryFunctionExpression) and expression.getname() in CODES:
            return dag.apply(expression.getname(), *operands)
        if isinstance(expression, kinds.InequalityExpression):
            return dag.apply(_comparison(expression.strict), *operands)
        if isinstance(expression, kinds.RangedExpression):
            sides = (dag.apply(_comparison(expression.strict[i]), *operands[i : i + 2]) for i in (0, 1))
            return dag.apply("and", *sides)
        raise ValueError(f"the operator {expression.getname()} is not supported")


def _comparison(is_strict: bool) -> str:
    return "less" if is_strict else "less_equal"


def _arguments(expression: Any) -> Any:
    if _code(expression.__class__) is None:
        if isinstance(expression, kinds.ExternalFunctionExpression):
            raise ValueError(f"the external function {expression.getname()} is not supported")
        if expression.is_named_expression_type() and expression.expr is None:
            raise ValueError(f"the Expression {expression.name} is empty")
    return expression.args


def _constant(leaf: Any) -> Any:
    """The value of a leaf that is no variable or parameter of the model: a number, a unit or a constant."""
    if isinstance(leaf, Real):
        return leaf
    if not callable(leaf) or (leaf.is_variable_type() and not leaf.is_fixed()):
        raise ValueError(f"{leaf.name} is not a Var of this model")
    if not isinstance(value := leaf(exception=False), Real):
        raise ValueError(f"{leaf.name} has no value; give it one")
    return value
