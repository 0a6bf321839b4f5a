"""The exponential, as 2ⁿ·eʳ with |r| ≤ ln(2)/2."""

import math
from fractions import Fraction

import numpy as np

from batchnlp.kernels.cpu.elementary.approximation import (
    Coefficients,
    at_least,
    at_most,
    polynomial,
    round_product,
    split_constant,
)
from batchnlp.kernels.cpu.vector import Bits, StrictVector

_LN2 = Fraction("0.6931471805599453094172321214581765680755")

# (eʳ − 1 − r)/r² for |r| ≤ 0.3467; errors in eʳ − 1 of 2^-54.7 and 2^-25.8.
_EXPM1: Coefficients = {
    np.float64: (
        0.5000000000000006,
        0.16666666666666588,
        0.04166666666657657,
        0.008333333333389635,
        0.0013888888931630618,
        0.0001984126971890465,
        2.480150518907147e-05,
        2.7557407543230486e-06,
        2.7626073519184495e-07,
        2.5053807822481223e-08,
    ),
    np.float32: (0.49999997, 0.16666543, 0.0416672, 0.008366538, 0.0013882514),
}


def split_ln2(dtype: type[np.floating]) -> tuple[float, ...]:
    """Return ln 2 in two pieces, the first so short that its product with any binary exponent is exact."""
    info = np.finfo(dtype)
    return split_constant(_LN2, info.nmant + 1 - info.nexp, info.nmant + 1)


def saturation(dtype: type[np.floating]) -> float:
    """Return a magnitude beyond which eˣ is 0 or ∞ in this precision."""
    info = np.finfo(dtype)
    return (info.maxexp + info.nmant) * math.log(2)


def overflow(dtype: type[np.floating]) -> float:
    """Return an argument at which eˣ/2 overflows but eˣ/4 is still within reach of `scaled_expm1`."""
    return (np.finfo(dtype).maxexp + 1.25) * math.log(2)


def exp(x: StrictVector, tail: StrictVector | None = None) -> StrictVector:
    """Return e to the power `x + tail`, where `tail` is a small correction."""
    info, limit = np.finfo(x.dtype), saturation(x.dtype)
    fraction, exponents = _reduce(at_least(at_most(x, limit), -limit), 2 * (info.maxexp - 1), tail)
    # 2ⁿ is applied in two halves, so that the last product overflows or turns subnormal by itself.
    half = exponents >> 1
    first, second = x.from_bits(half << info.nmant), x.from_bits(exponents - half << info.nmant)
    return fraction.muladd(first, first) * second


def expm1(x: StrictVector) -> StrictVector:
    """Return eˣ − 1."""
    info = np.finfo(x.dtype)
    bounded = at_least(at_most(x, overflow(x.dtype)), -info.nmant)
    return keep_tiny(x, scaled_expm1(bounded, 2) * 4)


def scaled_expm1(x: StrictVector, halvings: int) -> StrictVector:
    """Return (eˣ − 1)/2^halvings, for arguments at which eˣ/2^halvings is a normal number."""
    info = np.finfo(x.dtype)
    fraction, exponent = _reduce(x, info.maxexp - 1 - halvings)
    scale = x.from_bits(exponent << info.nmant)
    return fraction.muladd(scale, scale - 0.5**halvings)


def keep_tiny(x: StrictVector, result: StrictVector) -> StrictVector:
    """Return `result`, or `x` where it is so small that f(x) = x and scaling could lose bits or the sign."""
    return result.replace(abs(x) < float(np.finfo(x.dtype).eps) / 4, x)


def _reduce(x: StrictVector, bias: int, tail: StrictVector | None = None) -> tuple[StrictVector, Bits]:
    """Write `x + tail` as n·ln 2 + r; return eʳ − 1 and elements whose low bits hold `n + bias`."""
    n, exponent = round_product(x, 1 / math.log(2), bias)
    high, low = split_ln2(x.dtype)
    r = n.muladd(-high, x)
    r = n.muladd(-low, r) if tail is None else r + n.muladd(-low, tail)
    return polynomial(r, _EXPM1).muladd(r * r, r), exponent
