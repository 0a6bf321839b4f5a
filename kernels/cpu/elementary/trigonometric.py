"""Sine, cosine and tangent, from one reduction by multiples of π/2."""

import numpy as np

from batchnlp.kernels.cpu.elementary.angle_reduction import reduce_angle
from batchnlp.kernels.cpu.elementary.approximation import Coefficients, polynomial
from batchnlp.kernels.cpu.vector import StrictVector

# (sin(r)/r − 1)/z in z = r², for |r| ≤ 0.79; errors 2^-57.8 and 2^-27.8.
_SINE: Coefficients = {
    np.float64: (
        -0.16666666666666627,
        0.008333333333321128,
        -0.00019841269828771625,
        2.755731332991293e-06,
        -2.5050701027494896e-08,
        1.589346293569056e-10,
    ),
    np.float32: (-0.16666654, 0.008332106, -0.00019507883),
}
# (cos(r) − 1)/z on the same interval; errors 2^-63.8 and 2^-32.9. A term fewer leaves tan no margin.
_COSINE: Coefficients = {
    np.float64: (
        -0.5,
        0.04166666666666659,
        -0.0013888888888872167,
        2.4801587288274783e-05,
        -2.7557314007372594e-07,
        2.087567684212024e-09,
        -1.1357264517440036e-11,
    ),
    np.float32: (-0.5, 0.041666646, -0.0013887304, 2.4431201e-05),
}


def sin(x: StrictVector) -> StrictVector:
    """Return the sine."""
    return _shared_sincos(x)[0]


def cos(x: StrictVector) -> StrictVector:
    """Return the cosine."""
    return _shared_sincos(x)[1]


def tan(x: StrictVector) -> StrictVector:
    """Return the tangent."""
    sine, cosine = _shared_sincos(x)
    return sine / cosine


def _shared_sincos(x: StrictVector) -> tuple[StrictVector, StrictVector]:
    if "sincos" not in x.memo:
        x.memo["sincos"] = _sincos(x)
    return x.memo["sincos"]


def _sincos(x: StrictVector) -> tuple[StrictVector, StrictVector]:
    info = np.finfo(x.dtype)
    r, quadrant = reduce_angle(x)
    z = r * r
    sine = polynomial(z, _SINE).muladd(z, 1) * r  # a product keeps the sign of a zero
    cosine = polynomial(z, _COSINE).muladd(z, 1)

    odd = (quadrant & 1).nonzero()
    half_turn = quadrant << info.bits - 2
    sign_bit = 1 << info.bits - 1
    return (
        x.from_bits(sine.replace(odd, cosine).bits() ^ (half_turn & sign_bit)),
        x.from_bits(cosine.replace(odd, -sine).bits() ^ (half_turn & sign_bit)),
    )
