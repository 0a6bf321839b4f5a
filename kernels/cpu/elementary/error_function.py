"""The error function: a polynomial below 1, and one minus the exponential of another above."""

import numpy as np

from batchnlp.kernels.cpu.elementary.approximation import Coefficients, at_most, polynomial
from batchnlp.kernels.cpu.elementary.exponential import exp
from batchnlp.kernels.cpu.vector import StrictVector

_ERF_IS_ONE = {np.float64: 6.0, np.float32: 4.0}

# erf(x)/x − 1 in z = x², for |x| ≤ 1; errors 2^-55.9 and 2^-29.1.
_ERF: Coefficients = {
    np.float64: (
        0.12837916709551256,
        -0.37612638903183343,
        0.11283791670936949,
        -0.02686617064195855,
        0.0052239775967263995,
        -0.0008548325484215109,
        0.00012055280459138586,
        -1.4924464553618002e-05,
        1.6444131226541267e-06,
        -1.6183785418211793e-07,
        1.3615504133709637e-08,
        -7.604904504836323e-10,
    ),
    np.float32: (
        0.12837917,
        -0.37612626,
        0.11283579,
        -0.026853347,
        0.0051871645,
        -0.0007997887,
        7.8070574e-05,
    ),
}
# log(erfc(1 + t)) from t = 0 until erf rounds to 1, weighted by erfc; absolute errors 2^-54.7 and 2^-25.9.
_LOG_ERFC: Coefficients = {
    np.float64: (
        -1.8496055099332485,
        -2.6389675142347184,
        -0.843107256362541,
        -0.04156109795955454,
        0.010033824477388957,
        -0.001977896780990082,
        0.00023729843780929673,
        2.6345817756715055e-05,
        -2.729451915962327e-05,
        9.803864223180499e-06,
        -2.2656373098673076e-06,
        3.0346662042462114e-07,
        4.9871563426856054e-09,
        -1.292603050443546e-08,
        3.009151942031885e-09,
        -3.3931533296065576e-10,
        1.61283537653752e-11,
    ),
    np.float32: (-1.8496056, -2.63896, -0.8432181, -0.04104714, 0.009046301, -0.0011569578),
}


def erf(x: StrictVector) -> StrictVector:
    """Return the error function."""
    a = at_most(abs(x), _ERF_IS_ONE[x.dtype])
    near = polynomial(a * a, _ERF).muladd(a, a)
    far = 1 - exp(polynomial(a - 1, _LOG_ERFC))
    return near.replace(a > 1, far).intrinsic("copysign", x)
