"""xʸ as exp(y·log x). The exponential magnifies errors, so its argument is carried as a sum of two floats."""

import math
from fractions import Fraction

import numpy as np

from batchnlp.kernels.cpu.elementary.approximation import Coefficients, polynomial, split_constant
from batchnlp.kernels.cpu.elementary.exponential import exp, saturation, split_ln2
from batchnlp.kernels.cpu.elementary.logarithm import decompose
from batchnlp.kernels.cpu.vector import StrictVector

_Pair = tuple[StrictVector, StrictVector]

# (2·artanh(s)/s − 2 − 2z/3)/z² in z = s², for |s| ≤ 3 − 2√2; errors 2^-66.3 and 2^-36.8.
_ARTANH_TAIL: Coefficients = {
    np.float64: (
        0.4000000000000227,
        0.28571428570091234,
        0.22222222521476326,
        0.18181784225951994,
        0.15386764059115404,
        0.13256656189665111,
        0.13197870757416835,
    ),
    np.float32: (0.40000153, 0.28547087, 0.23419769),
}


def power(x: StrictVector, y: StrictVector) -> StrictVector:
    """Return `x` to the power `y`, with the special cases of C's `pow`."""
    base = abs(x)
    logarithm, logarithm_tail = _extended_log(base)
    exponent, tail = _exact_product(y, logarithm)
    tail = y.muladd(logarithm_tail, tail).replace(~(abs(exponent) < saturation(x.dtype)), 0)
    magnitude = exp(exponent, tail).replace((base == 1) | (y == 0), 1)

    whole, half = y.intrinsic("floor") == y, y * 0.5
    odd = whole & (half.intrinsic("floor") != half)
    signed = magnitude.replace(odd, magnitude.intrinsic("copysign", x))
    return signed.replace((x < 0) & (x > -math.inf) & ~whole, math.nan)


def _extended_log(x: StrictVector) -> _Pair:
    """Return log x = k·ln 2 + 2s + s³(2/3 + z·P(z)) as a sum, with about eleven more bits than one float."""
    k, f = decompose(x)
    inverse = 1 / (f + 2)
    s = f * inverse
    s_tail = (-s).fma(f, s.muladd(-2, f)) * inverse

    z, z_tail = _exact_product(s, s)
    cube, cube_tail = _exact_product(z, s)
    two_thirds, two_thirds_tail = split_constant(Fraction(2, 3), *[np.finfo(x.dtype).nmant + 1] * 2)
    factor, factor_tail = _exact_sum(
        x.constant(two_thirds), polynomial(z, _ARTANH_TAIL).muladd(z, two_thirds_tail)
    )
    series, tail = _exact_product(cube, factor)
    tail = z_tail.muladd(s, cube_tail).muladd(factor, cube.muladd(factor_tail, tail))
    tail = s_tail.muladd(z.muladd(2, 2).muladd(z, 2), tail)  # the series' slope is 2/(1 − z)

    ln2, ln2_tail = split_ln2(x.dtype)
    leading, first_error = _exact_sum(k * ln2, s + s)
    total, second_error = _exact_sum(leading, series)
    return total, k.muladd(ln2_tail, tail) + (first_error + second_error)


def _exact_product(a: StrictVector, b: StrictVector) -> _Pair:
    """Return the rounded product and its rounding error."""
    product = a * b
    return product, a.fma(b, -product)


def _exact_sum(larger: StrictVector, smaller: StrictVector) -> _Pair:
    """Return the rounded sum and its rounding error; `larger` must be larger in magnitude, or zero."""
    total = larger + smaller
    return total, (larger - total) + smaller
