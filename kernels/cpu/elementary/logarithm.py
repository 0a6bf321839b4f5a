"""Logarithms, from x = 2ᵏ(1 + f) and log(1 + f) = 2·artanh(s) with s = f/(2 + f)."""

import math

import numpy as np

from batchnlp.kernels.cpu.elementary.approximation import Coefficients, polynomial
from batchnlp.kernels.cpu.vector import StrictVector

# (2·artanh(s)/s − 2)/z in z = s², for |s| ≤ 3 − 2√2; errors 2^-59.5 and 2^-30.2.
_ARTANH: Coefficients = {
    np.float64: (
        0.6666666666666735,
        0.3999999999940935,
        0.2857142874368661,
        0.22222198428954926,
        0.18183572356657668,
        0.15313832106180672,
        0.14798259528156904,
    ),
    np.float32: (0.66666776, 0.39977568, 0.2987146),
}


def log(x: StrictVector) -> StrictVector:
    """Return the natural logarithm."""
    k, f = decompose(x)
    return k.muladd(math.log(2), _log1p_near_zero(f))


def log10(x: StrictVector) -> StrictVector:
    """Return the logarithm to base 10."""
    k, f = decompose(x)
    return k.muladd(math.log10(2), _log1p_near_zero(f) * math.log10(math.e))


def log1p(x: StrictVector) -> StrictVector:
    """Return log(1 + x)."""
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded  # what rounding the sum took from its logarithm; NaN at 0 and ∞
    return (log(rounded) + lost.replace(lost != lost, 0)).replace(rounded == 1, x)


def decompose(x: StrictVector) -> tuple[StrictVector, StrictVector]:
    """Return k and f with x = 2ᵏ(1 + f) exactly and √½ ≤ 1 + f < √2.

    f is always finite. Where the logarithm is infinite or NaN, k has that value.
    """
    info = np.finfo(x.dtype)
    subnormal = x < float(info.smallest_normal)
    normal = x.replace(subnormal, x * 2.0**info.nmant)

    # With this added to the bits, the exponent steps up at √2 instead of at 2.
    root_half = int(x.dtype(math.sqrt(0.5)).view(f"u{info.dtype.itemsize}"))
    bias = info.maxexp - 1
    shifted = normal.bits() + ((bias << info.nmant) - root_half)
    f = x.from_bits((shifted & (1 << info.nmant) - 1) + root_half) - 1

    # As the low bits of 2^nmant, the exponent becomes a float; AVX2 cannot convert 64-bit integers.
    carrier = 2.0**info.nmant
    exponent = x.from_bits(shifted >> info.nmant | x.constant(carrier).bits())
    offset = x.constant(-carrier - bias).replace(subnormal, -carrier - bias - info.nmant)
    offset = offset.replace(x == 0, -math.inf).replace(x == math.inf, math.inf).replace(~(x >= 0), math.nan)
    return exponent + offset, f


def _log1p_near_zero(f: StrictVector) -> StrictVector:
    # 2s = f − s·f, so the exact f leads and the rounding of s touches only a small term.
    s = f / (f + 2)
    z = s * s
    return polynomial(z, _ARTANH).muladd(z, -f).muladd(s, f)
