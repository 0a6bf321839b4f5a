"""Hyperbolic functions and their inverses, through expm1 and log1p so that nothing cancels near zero."""

import math

import numpy as np

from batchnlp.kernels.cpu.elementary.approximation import at_most
from batchnlp.kernels.cpu.elementary.exponential import keep_tiny, overflow, scaled_expm1
from batchnlp.kernels.cpu.elementary.logarithm import log1p
from batchnlp.kernels.cpu.vector import StrictVector

_TANH_IS_ONE = 20.0


def sinh(x: StrictVector) -> StrictVector:
    """Return the hyperbolic sine."""
    quarter = _quarter_expm1(x)
    magnitude = (quarter / (quarter + 0.25)).muladd(0.5, quarter + quarter)
    return keep_tiny(x, magnitude.intrinsic("copysign", x))


def cosh(x: StrictVector) -> StrictVector:
    """Return the hyperbolic cosine."""
    quarter = _quarter_expm1(x) + 0.25
    return quarter.muladd(2, 0.125 / quarter)


def tanh(x: StrictVector) -> StrictVector:
    """Return the hyperbolic tangent."""
    grown = scaled_expm1(at_most(abs(x), _TANH_IS_ONE) * 2, 0)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def arcsinh(x: StrictVector) -> StrictVector:
    """Return the inverse hyperbolic sine."""
    a = abs(x)
    excess = a * a / (a.muladd(a, 1).intrinsic("sqrt") + 1)
    return _log1p_or_asymptote(a + excess, a).intrinsic("copysign", x)


def arccosh(x: StrictVector) -> StrictVector:
    """Return the inverse hyperbolic cosine."""
    t = x - 1
    return _log1p_or_asymptote(t + t.muladd(t, t + t).intrinsic("sqrt"), x).replace(x < 1, math.nan)


def arctanh(x: StrictVector) -> StrictVector:
    """Return the inverse hyperbolic tangent."""
    a = abs(x)
    return (log1p((a + a) / (1 - a)) * 0.5).intrinsic("copysign", x)


def _quarter_expm1(x: StrictVector) -> StrictVector:
    # A quarter, because sinh and cosh are still finite just after the exponential has overflowed.
    return scaled_expm1(at_most(abs(x), overflow(x.dtype)), 2)


def _log1p_or_asymptote(argument: StrictVector, x: StrictVector) -> StrictVector:
    """Return log1p(argument), or log(2x) for large x, whose square in `argument` may have overflowed."""
    large = x > 1 / float(np.finfo(x.dtype).eps)
    logarithm = log1p(argument.replace(large, x))
    return logarithm.replace(large, logarithm + math.log(2))
