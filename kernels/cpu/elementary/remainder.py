"""The remainder of a division, which is always exact."""

import numpy as np

from batchnlp.kernels.cpu.vector import StrictVector, Vector, either_way


def fmod(a: StrictVector, b: StrictVector) -> StrictVector:
    """a − trunc(a / b)·b. The C library takes over where the quotient is too large to be held exactly."""
    builder, top, bottom = a.builder, abs(a), abs(b)
    quotient = (top / bottom).intrinsic("floor")
    is_plain = (quotient < 2.0 ** np.finfo(a.dtype).nmant) & (bottom < np.inf)

    def fused() -> list[Vector]:
        rest = (-quotient).fma(bottom, top)  # negative if the division rounded up to a whole number
        return [rest.replace(rest < 0, rest + bottom).intrinsic("copysign", a)]

    def by_library() -> list[Vector]:
        return [Vector(builder, builder.frem(a.value, b.value))]

    (result,) = either_way(builder, builder.not_((~is_plain).any()), fused, by_library)
    return StrictVector(builder, result.value)
