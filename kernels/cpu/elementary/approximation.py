"""What the approximations share: polynomials, rounding to an integer, and constants in several pieces.

Every table of coefficients in this package is a Remez minimax fit, lowest degree first. The error quoted
beside it is that of the function built on it, relative, with the rounded coefficients and exact arithmetic.
"""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import cache

import numpy as np

from batchnlp.kernels.cpu.vector import Bits, StrictVector

Coefficients = Mapping[type[np.floating], Sequence[float]]

_LONGEST_CHAIN = 7  # coefficients; beyond it, halving the latency is worth one more multiplication


def polynomial(x: StrictVector, table: Coefficients) -> StrictVector:
    """Evaluate the polynomial that `table` holds for the precision of `x`."""
    coefficients = table[x.dtype]
    if len(coefficients) <= _LONGEST_CHAIN:
        return _horner(x, coefficients)
    # Even and odd terms cancel where signs alternate, so the two largest join last, one at a time.
    square = x * x
    rest = _horner(square, coefficients[3::2]).muladd(x, _horner(square, coefficients[2::2]))
    return rest.muladd(x, coefficients[1]).muladd(x, coefficients[0])


def _horner(x: StrictVector, coefficients: Sequence[float]) -> StrictVector:
    total = x.constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.muladd(x, coefficient)
    return total


def round_product(x: StrictVector, factor: float, bias: int = 0) -> tuple[StrictVector, Bits]:
    """Return the integer n nearest to `x * factor`, and elements whose low bits hold `n + bias`."""
    shifter = 1.5 * 2.0 ** np.finfo(x.dtype).nmant + bias  # its last place is worth 1
    shifted = x.muladd(factor, shifter)
    return shifted - shifter, shifted.bits()


@cache
def split_constant(exact: Fraction, *lengths: int) -> tuple[float, ...]:
    """Cut a positive number into pieces of the given numbers of significant bits.

    The pieces are all positive, so a zero or an infinity keeps one sign through its products with them.
    """
    pieces = []
    for length in lengths:
        last_place = Fraction(2) ** (math.frexp(exact)[1] - length)
        piece, exact = divmod(exact, last_place)
        pieces.append(float(piece * last_place))
    return tuple(pieces)


def at_most(x: StrictVector, limit: float) -> StrictVector:
    """Cap `x` from above, keeping NaN."""
    return x.replace(x > limit, limit)


def at_least(x: StrictVector, limit: float) -> StrictVector:
    """Cap `x` from below, keeping NaN."""
    return x.replace(x < limit, limit)
