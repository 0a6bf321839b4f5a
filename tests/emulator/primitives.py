"""What the interpreter needs and Numba lacks: raw memory, bit counts, and calls by address."""

import numba
from llvmlite import ir
from numba.extending import intrinsic

from tests.emulator.tables import WARP

# Without Numba's runtime, passing an array counts no references.
compiled = numba.njit(
    _nrt=False, error_model="numpy", forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True
)

_WORD = numba.int64


@intrinsic
def pointer(_, address, kind):
    """`address` as a pointer to the NumPy type `kind`, or as a record of that dtype."""
    result = kind.dtype if isinstance(kind.dtype, numba.types.Record) else numba.types.CPointer(kind.dtype)

    def emit(context, builder, signature, args):
        return builder.inttoptr(args[0], context.get_value_type(result))

    return result(_WORD, kind), emit


@intrinsic
def reinterpreted(_, value, kind):
    """The same bits as another NumPy type of the same width."""

    def emit(context, builder, signature, args):
        return builder.bitcast(args[0], context.get_value_type(kind.dtype))

    return kind.dtype(value, kind), emit


@intrinsic
def lowest_bit(_, mask):
    return _WORD(_WORD), lambda context, builder, signature, args: builder.cttz(args[0], ir.IntType(1)(1))


@intrinsic
def bit_count(_, mask):
    return _WORD(_WORD), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def true_lanes(_, address):
    """The mask of the lanes in which the predicate register at `address` holds."""

    def emit(context, builder, signature, args):
        row = ir.VectorType(ir.IntType(64), WARP)
        words = builder.load(builder.inttoptr(args[0], row.as_pointer()), align=8)
        flags = builder.trunc(words, ir.VectorType(ir.IntType(1), WARP))
        return builder.zext(builder.bitcast(flags, ir.IntType(WARP)), ir.IntType(64))

    return _WORD(_WORD), emit


@intrinsic
def call(_, function, registers, operands, mask):
    """Call what `lanes.compile_formula` made."""

    def emit(context, builder, signature, args):
        kind = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * 3)
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), args[1:])

    return numba.void(_WORD, _WORD, _WORD, _WORD), emit


@compiled
def ballot(registers, number):
    return true_lanes(registers.ctypes.data + 8 * WARP * number)
