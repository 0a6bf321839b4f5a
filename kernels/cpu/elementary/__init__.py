"""Elementary functions of a `Vector`, under their NumPy names and with NumPy's special values."""

from collections.abc import Callable

from llvmlite import ir

from batchnlp.kernels.cpu.vector import Vector


def _per_lane(name: str) -> Callable[..., Vector]:
    def function(*vectors: Vector) -> Vector:
        x = vectors[0]
        builder, element, result = x.builder, x.value.type.element, x.value
        symbol = name + ("f" if isinstance(element, ir.FloatType) else "")
        callee = builder.module.declare_intrinsic(
            symbol, fnty=ir.FunctionType(element, [element] * len(vectors))
        )
        for lane in map(ir.IntType(32), range(x.width)):
            scalars = [builder.extract_element(vector.value, lane) for vector in vectors]
            result = builder.insert_element(result, builder.call(callee, scalars), lane)
        return Vector(builder, result)

    return function


_LIBM = "sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh exp expm1 log log1p log10 erf"

FUNCTIONS: dict[str, Callable[..., Vector]] = {
    **{name: _per_lane(name.replace("arc", "a")) for name in _LIBM.split()},
    "power": _per_lane("pow"),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "absolute": abs,
    "minimum": lambda a, b: b.replace(a < b, a).replace(a != a, a),
    "maximum": lambda a, b: b.replace(a > b, a).replace(a != a, a),
    "where": lambda mask, a, b: b.replace(mask, a),
}
