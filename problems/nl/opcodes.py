"""The operators of the format, by their number in it."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import batchnlp as bn

ADD, SUBTRACT, MULTIPLY, POWER, MAXIMUM, NEGATE, SUM, PIECEWISE = 0, 1, 2, 5, 12, 16, 54, 64
NUMBER, VARIABLE = -1, -2  # the leaves
LISTED = 0  # the arity of an operator whose operands the file counts


class Opcode(NamedTuple):
    """How many operands follow an operator, and what it makes of arrays of them."""

    arity: int
    function: Callable[..., Any]


def _quotient(a: Any, b: Any) -> bn.Expr:
    ratio = a / b
    return bn.where(ratio < 0, bn.ceil(ratio), bn.floor(ratio))


def _listed(function: Callable[[Any, Any], Any]) -> Opcode:
    return Opcode(LISTED, lambda *operands: reduce(function, operands))


_unary, _binary = partial(Opcode, 1), partial(Opcode, 2)

OPCODES = {
    ADD: _binary(operator.add),
    SUBTRACT: _binary(operator.sub),
    MULTIPLY: _binary(operator.mul),
    3: _binary(operator.truediv),
    4: _binary(lambda a, b: a - b * _quotient(a, b)),  # mod, with the sign of a
    POWER: _binary(operator.pow),
    6: _binary(lambda a, b: bn.relu(a - b)),  # less
    11: _listed(bn.minimum),
    MAXIMUM: _listed(bn.maximum),
    13: _unary(bn.floor),
    14: _unary(bn.ceil),
    15: _unary(bn.abs),
    NEGATE: _unary(operator.neg),
    20: _binary(operator.or_),
    21: _binary(operator.and_),
    22: _binary(operator.lt),
    23: _binary(operator.le),
    24: _binary(operator.eq),
    28: _binary(operator.ge),
    29: _binary(operator.gt),
    30: _binary(operator.ne),
    34: _unary(operator.invert),
    35: Opcode(3, bn.where),
    37: _unary(bn.tanh),
    38: _unary(bn.tan),
    39: _unary(bn.sqrt),
    40: _unary(bn.sinh),
    41: _unary(bn.sin),
    42: _unary(bn.log10),
    43: _unary(bn.log),
    44: _unary(bn.exp),
    45: _unary(bn.cosh),
    46: _unary(bn.cos),
    47: _unary(bn.atanh),
    48: _binary(bn.atan2),
    49: _unary(bn.atan),
    50: _unary(bn.asinh),
    51: _unary(bn.asin),
    52: _unary(bn.acosh),
    53: _unary(bn.acos),
    SUM: _listed(operator.add),
    55: _binary(_quotient),  # div
    70: _listed(operator.and_),  # forall
    71: _listed(operator.or_),  # exists
    72: Opcode(3, bn.where),  # ==> else
    73: _binary(lambda a, b: (a != 0) == (b != 0)),  # <==>
    76: _binary(operator.pow),  # a constant exponent
    77: _unary(lambda a: a**2),
    78: _binary(operator.pow),  # a constant base
}

REFUSED = {
    56: "the rounding operator precision",
    57: "the rounding operator round",
    58: "the rounding operator trunc",
    59: "the counting operator count",
    60: "the counting operator numberof",
    61: "the counting operator numberof",
    62: "the counting operator atleast",
    63: "the counting operator atmost",
    65: "if-then-else on strings",
    66: "the counting operator exactly",
    67: "the counting operator !atleast",
    68: "the counting operator !atmost",
    69: "the counting operator !exactly",
    74: "the all-different operator alldiff",
    75: "the all-different operator !alldiff",
}
