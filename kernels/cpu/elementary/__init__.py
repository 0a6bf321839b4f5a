"""Elementary functions of a `Vector`, under their NumPy names and with NumPy's special values.

Each is within 4 units in the last place over its whole range, in float64 and in float32.
"""

from collections.abc import Callable

from batchnlp.kernels.cpu.elementary import (
    error_function,
    exponential,
    hyperbolic,
    inverse_trigonometric,
    logarithm,
    power,
    remainder,
    trigonometric,
)
from batchnlp.kernels.cpu.vector import StrictVector, Vector


def _strictly(function: Callable[..., StrictVector]) -> Callable[..., Vector]:
    """Run `function` with one rounding per operator, so that the caller's arithmetic cannot fuse into it."""

    def traced(*vectors: Vector) -> Vector:
        result = function(*(StrictVector(x.builder, x.value, x.memo) for x in vectors))
        return Vector(result.builder, result.value)

    return traced


FUNCTIONS: dict[str, Callable[..., Vector]] = {
    "sin": _strictly(trigonometric.sin),
    "cos": _strictly(trigonometric.cos),
    "tan": _strictly(trigonometric.tan),
    "arcsin": _strictly(inverse_trigonometric.arcsin),
    "arccos": _strictly(inverse_trigonometric.arccos),
    "arctan": _strictly(inverse_trigonometric.arctan),
    "arctan2": _strictly(inverse_trigonometric.arctan2),
    "sinh": _strictly(hyperbolic.sinh),
    "cosh": _strictly(hyperbolic.cosh),
    "tanh": _strictly(hyperbolic.tanh),
    "arcsinh": _strictly(hyperbolic.arcsinh),
    "arccosh": _strictly(hyperbolic.arccosh),
    "arctanh": _strictly(hyperbolic.arctanh),
    "exp": _strictly(exponential.exp),
    "expm1": _strictly(exponential.expm1),
    "log": _strictly(logarithm.log),
    "log1p": _strictly(logarithm.log1p),
    "log10": _strictly(logarithm.log10),
    "power": _strictly(power.power),
    "fmod": _strictly(remainder.fmod),
    "erf": _strictly(error_function.erf),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "absolute": abs,
    "minimum": lambda a, b: b.replace(a < b, a).replace(a != a, a),
    "maximum": lambda a, b: b.replace(a > b, a).replace(a != a, a),
    "where": lambda mask, a, b: b.replace(mask, a),
}
