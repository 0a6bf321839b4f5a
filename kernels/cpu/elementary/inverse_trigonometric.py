"""Inverse trigonometric functions, each the polar angle of some point."""

import math

import numpy as np

from batchnlp.kernels.cpu.elementary.approximation import Coefficients, polynomial
from batchnlp.kernels.cpu.vector import StrictVector

# (arctan(t)/t − 1)/z in z = t², for 0 ≤ t ≤ 1; errors 2^-55.8 and 2^-25.6.
_ARCTAN: Coefficients = {
    np.float64: (
        -0.3333333333333307,
        0.1999999999995175,
        -0.14285714282588194,
        0.11111111007345327,
        -0.09090907007856036,
        0.07692279889551872,
        -0.06666404428322296,
        0.05880529837060763,
        -0.052535269113255054,
        0.04722348821726981,
        -0.0421924485906136,
        0.03664318805977366,
        -0.029905795333449635,
        0.021987140545385597,
        -0.013902639352502896,
        0.0071979292096688244,
        -0.0028856316878754134,
        0.0008315672248353639,
        -0.00015221275978404163,
        1.3230159894561096e-05,
    ),
    np.float32: (
        -0.33333153,
        0.19993767,
        -0.14211008,
        0.106658205,
        -0.075518295,
        0.04320738,
        -0.01636519,
        0.0029200048,
    ),
}


def arctan(x: StrictVector) -> StrictVector:
    """Return the inverse tangent."""
    return _first_quadrant_angle(abs(x), x.constant(1)).intrinsic("copysign", x)


def arctan2(y: StrictVector, x: StrictVector) -> StrictVector:
    """Return the angle of the point (x, y), in [−π, π]."""
    height, width = abs(y), abs(x)
    # The two cases in which the slope is NaN though neither coordinate is: ∞/∞ and 0/0.
    angle = _first_quadrant_angle(height, width).replace(height == width, math.pi / 4)
    angle = angle.replace(height + width == 0, 0)
    return _mirror_if_negative(angle, x).intrinsic("copysign", y)


def arcsin(x: StrictVector) -> StrictVector:
    """Return the inverse sine."""
    return _first_quadrant_angle(abs(x), _other_leg(x)).intrinsic("copysign", x)


def arccos(x: StrictVector) -> StrictVector:
    """Return the inverse cosine."""
    return _mirror_if_negative(_first_quadrant_angle(_other_leg(x), abs(x)), x)


def _other_leg(x: StrictVector) -> StrictVector:
    return (-x).fma(x, 1).intrinsic("sqrt")


def _mirror_if_negative(angle: StrictVector, x: StrictVector) -> StrictVector:
    return angle.replace(x.bits().top_bit(), math.pi - angle)


def _first_quadrant_angle(height: StrictVector, width: StrictVector) -> StrictVector:
    steep = height > width
    t = height.replace(steep, width) / width.replace(steep, height)
    z = t * t
    angle = polynomial(z, _ARCTAN).muladd(z * t, t)
    return angle.replace(steep, math.pi / 2 - angle)
