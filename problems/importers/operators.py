"""The scalar operators that a tape can hold. A token's *code* is its operator's position in the table."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

import batchnlp as bn

NUMBER, VARIABLE = -1, -2  # the codes of the leaves
LISTED = 0  # the arity of an operator that takes any number of operands


class Operator(NamedTuple):
    """How many operands follow an operator, and what it makes of arrays of them."""

    arity: int
    function: Callable[..., Any]


def _quotient(a: Any, b: Any) -> bn.Expr:
    ratio = a / b
    return bn.where(ratio < 0, bn.ceil(ratio), bn.floor(ratio))


def _nearest_remainder(a: Any, b: Any) -> bn.Expr:
    """IEEE's: the quotient is rounded to the nearest integer, and at a tie to the even one."""
    shifted = a / b + 0.5
    nearest = bn.floor(shifted)
    return a - b * bn.where(nearest == shifted, 2 * bn.floor(nearest / 2), nearest)


def _listed(function: Callable[[Any, Any], Any]) -> Operator:
    return Operator(LISTED, lambda *operands: reduce(function, operands))


_unary, _binary = partial(Operator, 1), partial(Operator, 2)

_BY_NAME = {
    "add": _binary(operator.add),
    "subtract": _binary(operator.sub),
    "multiply": _binary(operator.mul),
    "divide": _binary(operator.truediv),
    "remainder": _binary(lambda a, b: a - b * _quotient(a, b)),  # with the sign of a
    "power": _binary(operator.pow),
    "positive_difference": _binary(lambda a, b: bn.relu(a - b)),
    "minimum": _listed(bn.minimum),
    "maximum": _listed(bn.maximum),
    "floor": _unary(bn.floor),
    "ceil": _unary(bn.ceil),
    "abs": _unary(bn.abs),
    "negate": _unary(operator.neg),
    "or": _binary(operator.or_),
    "and": _binary(operator.and_),
    "less": _binary(operator.lt),
    "less_equal": _binary(operator.le),
    "equal": _binary(operator.eq),
    "greater_equal": _binary(operator.ge),
    "greater": _binary(operator.gt),
    "not_equal": _binary(operator.ne),
    "not": _unary(operator.invert),
    "where": Operator(3, bn.where),
    "tanh": _unary(bn.tanh),
    "tan": _unary(bn.tan),
    "sqrt": _unary(bn.sqrt),
    "sinh": _unary(bn.sinh),
    "sin": _unary(bn.sin),
    "log10": _unary(bn.log10),
    "log": _unary(bn.log),
    "exp": _unary(bn.exp),
    "cosh": _unary(bn.cosh),
    "cos": _unary(bn.cos),
    "atanh": _unary(bn.atanh),
    "atan2": _binary(bn.atan2),
    "atan": _unary(bn.atan),
    "asinh": _unary(bn.asinh),
    "asin": _unary(bn.asin),
    "acosh": _unary(bn.acosh),
    "acos": _unary(bn.acos),
    "sum": _listed(operator.add),
    "quotient": _binary(_quotient),
    "all": _listed(operator.and_),
    "any": _listed(operator.or_),
    "equivalent": _binary(lambda a, b: (a != 0) == (b != 0)),
    "square": _unary(lambda a: a**2),
    "sign": _unary(bn.sign),
    "copysign": _binary(lambda a, b: bn.where(b < 0, -1.0, 1.0) * bn.abs(a)),
    "erf": _unary(bn.erf),
    "log1p": _unary(bn.log1p),
    "expm1": _unary(bn.expm1),
    "fmin": _binary(bn.fmin),
    "fmax": _binary(bn.fmax),
    "fmod": _binary(np.fmod),
    "hypot": _binary(np.hypot),
    "nearest_remainder": _binary(_nearest_remainder),
}

OPERATORS = tuple(_BY_NAME.values())
CODES = {name: code for code, name in enumerate(_BY_NAME)}
ADD, SUBTRACT, MULTIPLY, POWER, MAXIMUM, NEGATE, SUM = (
    CODES[name] for name in ("add", "subtract", "multiply", "power", "maximum", "negate", "sum")
)
