"""A warp's product of a 16×4 tile and a 4×8 block on tensor cores, as inline PTX.

Thread 4·g + t gives the tile's (g, t) and (g + 8, t) and the block's (t, g). It gets the product's (g, 2t),
(g, 2t + 1), (g + 8, 2t) and (g + 8, 2t + 1). That is the layout of one m16n8k4 in TF32, and of two m8n8k4
in float64. The caller adds the products up, because tensor cores truncate their own sums.
"""

from types import SimpleNamespace
from typing import Any

from llvmlite import ir

_F64 = "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64"
_TF32 = "mma.sync.aligned.m16n8k4.row.col.f32.tf32.tf32.f32"
_RESULTS, _ZEROS = "{$0, $1, $2, $3}", "{zero, zero, zero, zero}"

# $0 to $3 are the results, $4 and $5 the tile's values, and $6 the block's.
_DOUBLE = [
    ".reg .f64 zero",
    "mov.f64 zero, 0d0000000000000000",
    _F64 + " {$0, $1}, {$4}, {$6}, {zero, zero}",
    _F64 + " {$2, $3}, {$5}, {$6}, {zero, zero}",
]
_ROUNDING = [
    ".reg .f32 zero, rest",
    ".reg .b32 high4, high5, high6, low4, low5, low6",
    "mov.f32 zero, 0f00000000",
    *(f"cvt.rna.tf32.f32 high{i}, ${i}" for i in (4, 5, 6)),
]
_ROUNDED = [*_ROUNDING, f"{_TF32} {_RESULTS}, {{high4, high5}}, {{high6}}, {_ZEROS}"]
# Each factor is a sum of two TF32 numbers. The product of the two low parts is below float32's rounding.
_SPLIT = [
    *_ROUNDING,
    *(line for i in (4, 5, 6) for line in (f"sub.f32 rest, ${i}, high{i}", f"cvt.rna.tf32.f32 low{i}, rest")),
    f"{_TF32} {_RESULTS}, {{low4, low5}}, {{high6}}, {_ZEROS}",
    f"{_TF32} {_RESULTS}, {{high4, high5}}, {{low6}}, {_RESULTS}",
    f"{_TF32} {_RESULTS}, {{high4, high5}}, {{high6}}, {_RESULTS}",
]


def tile_product(operations: SimpleNamespace, precision: str) -> Any:
    """The device function `(upper, lower, block) -> four results`. All 32 threads must call it together."""
    from numba import types

    if not isinstance(operations.real, types.Type):
        raise RuntimeError("the CUDA simulator has no tensor cores; use tensor_cores='off'")
    real = operations.real
    is_double = real.bitwidth == 64
    lines = _DOUBLE if is_double else _ROUNDED if precision == "tf32" else _SPLIT
    element, register = (ir.DoubleType(), "d") if is_double else (ir.FloatType(), "f")

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.LiteralStructType([element] * 4), [element] * 3)
        constraints = ",".join([f"={register}"] * 4 + [register] * 3)
        text = "{ " + "".join(f"{line}; " for line in lines) + "}"
        results = builder.call(
            ir.InlineAsm(kind, text, constraints, side_effect=True), args, attrs=["convergent"]
        )
        return context.make_tuple(
            builder, signature.return_type, [builder.extract_value(results, i) for i in range(4)]
        )

    @operations.intrinsic
    def multiply(_: Any, upper: Any, lower: Any, block: Any) -> Any:
        return types.UniTuple(real, 4)(real, real, real), emit

    return multiply
