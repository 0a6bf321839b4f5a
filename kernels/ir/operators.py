"""The table of scalar operators: one row holds an operator's code and its derivative."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

LARGEST_MULTIPLIED_POWER = 16
TAKE = "take"


@dataclass(frozen=True, eq=False)
class Operator:
    """A function of one to three numbers. Conditions are the numbers 0 and 1.

    Rules receive `o`, which has a method for each row of the table, and symbolic operands.

    Attributes:
        code: A Python expression over `{0}`, `{1}`, `{2}`, NumPy's function names and `real(literal)`.
            Every back end runs this same text. None for an operator that only has `expand`.
        partials: `(o, result, *operands)` to one partial derivative per operand, None where it is zero
            everywhere. `o.only(condition, slope)` is exactly zero off the condition, even times a NaN.
        cost: Rough processor cycles for a vector; it decides between recomputing and storing.
        expand: `(o, *operands)` to the same value from simpler operators, or None to keep `code`.
            It is applied after differentiation, so its pieces may have kinks.
    """

    name: str
    arity: int
    code: str | None
    partials: Callable[..., tuple[Any, ...]] | None = None
    cost: int = 1
    expand: Callable[..., Any] | None = None


def _power_partials(o: Any, y: Any, a: Any, b: Any) -> tuple[Any, ...]:
    if b.number is not None:
        return b * a ** (b - 1), None
    # a**0 is flat in a, and 0**b is flat in b > 0, although both formulas read 0·∞ there.
    return (
        o.only(o.either(o.ne(b, 0), o.ne(a, 0)), b * a ** (b - 1)),
        o.only(o.either(o.le(b, 0), o.ne(a, 0)), y * o.log(a)),
    )


def _expand_power(o: Any, a: Any, b: Any) -> Any:
    exponent = b.number
    if exponent is None or not abs(exponent) <= LARGEST_MULTIPLIED_POWER:
        return None
    if exponent == int(exponent):
        result, square = 1, a if exponent > 0 else 1 / a
        for bit in reversed(f"{abs(int(exponent)):b}"):
            result, square = result * square if bit == "1" else result, square * square
        return result
    if abs(exponent) in (0.5, 1.5, 2.5):
        base = o.where(o.either(o.eq(a, -math.inf), o.eq(a, 0)), o.abs(a), a)  # as pow treats −∞ and −0
        root = o.sqrt(base)
        return (root if exponent > 0 else 1 / root) * base ** int(exponent)
    return None


def _root_partials(o: Any, y: Any, a: Any, b: Any) -> tuple[Any, ...]:
    slope = b * o.root(a, b - 1)
    return slope if b.number >= 1 else o.only(o.ne(a, 0), slope), None


def _share_of_maximum(o: Any, a: Any, b: Any) -> Any:
    return o.only(o.eq(o.lt(a, b), 0), o.where(o.eq(a, b), 0.5, 1))


def _share_of_fmax(o: Any, a: Any, b: Any) -> Any:
    return o.only(o.either(o.le(b, a), o.ne(b, b)), o.where(o.eq(a, b), 0.5, 1))


def _remainder_partials(o: Any, y: Any, a: Any, b: Any) -> tuple[Any, ...]:
    # Not floor(a / b), which may round up to the next whole number.
    return 1, -o.floor((a - y) / b + 0.5)


def _expand_remainder(o: Any, a: Any, b: Any) -> Any:
    rest = o.fmod(a, b)
    return o.where(o.where(o.lt(b, 0), o.lt(0, rest), o.lt(rest, 0)), rest + b, rest)


def _expand_sigmoid(o: Any, a: Any) -> Any:
    small = o.exp(-o.abs(a))
    return o.where(o.lt(a, 0), small, 1) * (1 / (1 + small))


def _inverse_cosine(o: Any, a: Any) -> Any:
    return 1 / o.sqrt(1 - a**2)


# fmt: off
_ROWS = [
    Operator("add", 2, "{0} + {1}", lambda o, y, a, b: (1, 1)),
    Operator("sub", 2, "{0} - {1}", lambda o, y, a, b: (1, -1)),
    Operator("mul", 2, "{0} * {1}", lambda o, y, a, b: (b, a)),
    Operator("div", 2, "{0} / {1}", lambda o, y, a, b: (1 / b, -(y * (1 / b))), 10),
    Operator("neg", 1, "-{0}", lambda o, y, a: (-1,), 0),
    Operator("pow", 2, "power({0}, {1})", _power_partials, 60, _expand_power),
    Operator("sqrt", 1, "sqrt({0})", lambda o, y, a: (0.5 / y,), 15),
    Operator("exp", 1, "exp({0})", lambda o, y, a: (y,), 20),
    Operator("expm1", 1, "expm1({0})", lambda o, y, a: (o.exp(a),), 25),
    Operator("log", 1, "log({0})", lambda o, y, a: (1 / a,), 30),
    Operator("log1p", 1, "log1p({0})", lambda o, y, a: (1 / (1 + a),), 35),
    Operator("log10", 1, "log10({0})", lambda o, y, a: (1 / math.log(10) / a,), 30),
    Operator("sin", 1, "sin({0})", lambda o, y, a: (o.cos(a),), 25),
    Operator("cos", 1, "cos({0})", lambda o, y, a: (-o.sin(a),), 25),
    Operator("tan", 1, "tan({0})", lambda o, y, a: (1 + y**2,), 40),
    Operator("asin", 1, "arcsin({0})", lambda o, y, a: (_inverse_cosine(o, a),), 50),
    Operator("acos", 1, "arccos({0})", lambda o, y, a: (-_inverse_cosine(o, a),), 50),
    Operator("atan", 1, "arctan({0})", lambda o, y, a: (1 / (1 + a**2),), 40),
    Operator("atan2", 2, "arctan2({0}, {1})", lambda o, y, a, b: (b / (a**2 + b**2), -a / (a**2 + b**2)), 50),
    Operator("sinh", 1, "sinh({0})", lambda o, y, a: (o.cosh(a),), 40),
    Operator("cosh", 1, "cosh({0})", lambda o, y, a: (o.sinh(a),), 40),
    Operator("tanh", 1, "tanh({0})", lambda o, y, a: (1 - y**2,), 35),
    Operator("asinh", 1, "arcsinh({0})", lambda o, y, a: (1 / o.sqrt(1 + a**2),), 60),
    Operator("acosh", 1, "arccosh({0})", lambda o, y, a: (1 / o.sqrt((a - 1) * (a + 1)),), 60),
    Operator("atanh", 1, "arctanh({0})", lambda o, y, a: (1 / ((1 - a) * (1 + a)),), 50),
    Operator("erf", 1, "erf({0})", lambda o, y, a: (2 / math.sqrt(math.pi) * o.exp(-(a**2)),), 50),
    Operator("abs", 1, "absolute({0})", lambda o, y, a: (o.sign(a),)),
    Operator("minimum", 2, "minimum({0}, {1})",
             lambda o, y, a, b: (_share_of_maximum(o, b, a), _share_of_maximum(o, a, b)), 2),
    Operator("maximum", 2, "maximum({0}, {1})",
             lambda o, y, a, b: (_share_of_maximum(o, a, b), _share_of_maximum(o, b, a)), 2),
    Operator("where", 3, "where({0} != real(0), {1}, {2})",
             lambda o, y, a, b, c: (None, o.only(a, 1), o.only(o.eq(a, 0), 1))),
    Operator("fmod", 2, "fmod({0}, {1})", _remainder_partials, 25),
    Operator("floor", 1, "floor({0})"),
    Operator("ceil", 1, "ceil({0})"),
    Operator("lt", 2, "where({0} < {1}, real(1), real(0))"),
    Operator("le", 2, "where({0} <= {1}, real(1), real(0))"),
    Operator("eq", 2, "where({0} == {1}, real(1), real(0))"),
    Operator("ne", 2, "where({0} != {1}, real(1), real(0))"),
    # The indexed load, from a table at a position. Back ends spell it themselves, since it reads memory.
    Operator(TAKE, 2, "take({0}, {1})", cost=16),
    # a within 0 … b, and 0 for a NaN. Every position comes from one of these.
    Operator("clamped", 2, "where({0} > real(0), where({0} < {1}, {0}, {1}), real(0))"),
    Operator("both", 2, None, expand=lambda o, a, b: o.where(a, b, 0)),
    Operator("either", 2, None, expand=lambda o, a, b: o.where(a, 1, b)),
    Operator("detach", 1, None, None, 0, lambda o, a: a),
    # Computed once, so that all its uses see the same rounding.
    Operator("stored", 1, "{0}", lambda o, y, a: (1,), 0),
    # The value of a, with the derivative of b.
    Operator("with_slope", 2, None, lambda o, y, a, b: (None, 1), 0, lambda o, a, b: a),
    Operator("sign", 1, None, None, 4, lambda o, a: o.where(o.lt(0, a), 1, o.where(o.lt(a, 0), -1, a))),
    Operator("relu", 1, None, lambda o, y, a: (o.only(o.lt(0, a), 1),), 2,
             lambda o, a: o.where(o.le(a, 0), 0, a)),
    Operator("remainder", 2, None, _remainder_partials, 30, _expand_remainder),
    Operator("fmin", 2, None, lambda o, y, a, b: (_share_of_fmax(o, -a, -b), _share_of_fmax(o, -b, -a)), 4,
             lambda o, a, b: o.where(o.either(o.lt(a, b), o.ne(b, b)), a, b)),
    Operator("fmax", 2, None, lambda o, y, a, b: (_share_of_fmax(o, a, b), _share_of_fmax(o, b, a)), 4,
             lambda o, a, b: o.where(o.either(o.lt(b, a), o.ne(b, b)), a, b)),
    # It is flat in b at a = 0, although the formula reads 0/0 where b is zero too.
    Operator("xlogy", 2, None, lambda o, y, a, b: (o.log(b), o.only(o.either(o.ne(a, 0), o.ne(b, 0)), a / b)),
             35, lambda o, a, b: o.only(o.either(o.ne(a, 0), o.ne(b, b)), a * o.log(b))),
    Operator("sigmoid", 1, None, lambda o, y, a: (y * o.sigmoid(-a),), 35, _expand_sigmoid),
    Operator("softplus", 1, None, lambda o, y, a: (o.sigmoid(a),), 55,
             lambda o, a: o.relu(a) + o.softplus_tail(a)),
    Operator("logaddexp", 2, None, lambda o, y, a, b: (o.sigmoid(a - b), o.sigmoid(b - a)), 60,
             lambda o, a, b: o.maximum(a, b) + o.softplus_tail(o.where(o.eq(a, b), 0, a - b))),
    # softplus(a) − maximum(a, 0), differentiated as that difference so that its kink cancels maximum's.
    Operator("softplus_tail", 1, None,
             lambda o, y, a: (o.where(o.lt(0, a), -o.sigmoid(-a), o.sigmoid(a) - 0.5 * o.eq(a, 0)),), 55,
             lambda o, a: o.log1p(o.exp(-o.abs(a)))),
    # A constant power of a sum of squares. At zero the chain rule reads ∞·0, where the limit is 0.
    Operator("root", 2, None, _root_partials, 20, lambda o, a, b: o.sqrt(a) if b.number == 0.5 else a**b),
]
# fmt: on

OPERATORS: dict[str, Operator] = {row.name: row for row in _ROWS}

# fmt: off
NUMPY_FUNCTIONS = (
    "absolute", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "ceil", "cos",
    "cosh", "exp", "expm1", "floor", "fmod", "log", "log10", "log1p", "maximum", "minimum", "power", "sin",
    "sinh", "sqrt", "tan", "tanh", "where",
)
# fmt: on


def numpy_namespace(real: Callable[[float], Any]) -> dict[str, Any]:
    """The names that `Operator.code` uses, bound to NumPy and SciPy."""
    import numpy as np

    def erf(a: Any) -> Any:
        from scipy import special  # slow to import, and rarely needed

        return special.erf(a)

    return {name: getattr(np, name) for name in NUMPY_FUNCTIONS} | {"erf": erf, "real": real}
