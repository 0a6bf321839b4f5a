"""Writing an angle as n·π/2 + r, with |r| < 0.79 and r accurate to its last place.

Moderate angles take three fused multiply-adds. Huge ones take Payne and Hanek's method in wide integers, on
an unlikely branch. The C library is no substitute there: glibc 2.36 has cos(1.4918079000152377e239) wrong by
50,000 units in the last place.
"""

import math
from fractions import Fraction

import numpy as np
from llvmlite import ir

from batchnlp.kernels.cpu.elementary.approximation import round_product, split_constant
from batchnlp.kernels.cpu.vector import Bits, StrictVector

# Up to here, three pieces of π/2 are enough even next to one of its multiples.
_MODERATE = {np.float64: 2.0**40, np.float32: 2.0**15}

# Bits kept of x·2/π modulo 4. The last 53 are inexact, and no float64 has more than 62 leading zeros in r.
_WINDOW = 192
_LARGEST_BIASED_EXPONENT, _LARGEST_LAST_PLACE = 2046, 971


def _half_pi(bits: int) -> Fraction:
    """Sum k!/(2k + 1)!! in fixed point; all but about the last ten bits are right."""
    total, term, k = 0, 1 << bits, 0
    while term:
        k += 1
        total, term = total + term, term * k // (2 * k + 1)
    return Fraction(total, 1 << bits)


_HALF_PI = _half_pi(1280)


def reduce_angle(x: StrictVector) -> tuple[StrictVector, Bits]:
    """Return r, and elements whose two lowest bits hold n modulo 4."""
    builder, limit = x.builder, _MODERATE[x.dtype]
    n, quadrant = round_product(x, 2 / math.pi)
    r = x
    for piece in split_constant(_HALF_PI, *[np.finfo(x.dtype).nmant + 1] * 3):
        r = n.fma(-piece, r)

    magnitude = abs(x)
    huge = (magnitude > limit) & (magnitude < math.inf)
    fast, fast_block = (r.value, quadrant.value), builder.block
    with builder.if_then(huge.any(), likely=False):
        exact = _reduce_in_memory(x.constant(limit).replace(huge, x), quadrant.value.type)
        slow = [builder.select(huge.value, new, old) for new, old in zip(exact, fast, strict=True)]
        slow_block = builder.block
    merged = [builder.phi(value.type) for value in fast]
    for phi, fast_value, slow_value in zip(merged, fast, slow, strict=True):
        phi.add_incoming(fast_value, fast_block)
        phi.add_incoming(slow_value, slow_block)
    return StrictVector(builder, merged[0]), Bits(builder, merged[1])


def _reduce_in_memory(x: StrictVector, integers: ir.VectorType) -> list[ir.Value]:
    builder = x.builder
    with builder.goto_entry_block():  # anywhere else, the stack would grow with each turn of a loop
        slots = [builder.alloca(x.value.type), builder.alloca(integers)]
    builder.store(x.value, slots[0])
    loop = _lane_loop(builder.module, x.value.type, integers)
    builder.call(loop, [builder.bitcast(slot, arg.type) for slot, arg in zip(slots, loop.args, strict=True)])
    return [builder.load(slot) for slot in slots]


def _lane_loop(module: ir.Module, floats: ir.VectorType, integers: ir.VectorType) -> ir.Function:
    """Return the module's one function that overwrites huge angles with r, and stores their quadrants."""
    name = f"batchnlp.reduce_huge.v{floats.count}{floats.element.intrinsic_name}"
    if name in module.globals:
        return module.globals[name]
    signature = ir.FunctionType(ir.VoidType(), [floats.element.as_pointer(), integers.element.as_pointer()])
    function = ir.Function(module, signature, name)
    function.linkage = "internal"
    for attribute in ("cold", "noinline", "nounwind", "optsize"):
        function.attributes.add(attribute)
    entry, body, done = (function.append_basic_block(label) for label in ("entry", "body", "done"))
    builder, index = ir.IRBuilder(entry), ir.IntType(32)
    builder.branch(body)

    builder.position_at_end(body)
    element = builder.phi(index)
    angle_address, quadrant_address = (builder.gep(pointer, [element]) for pointer in function.args)
    r, quadrant = _reduce_huge(builder, builder.fpext(builder.load(angle_address), ir.DoubleType()))
    builder.store(builder.fptrunc(r, floats.element), angle_address)
    builder.store(builder.trunc(quadrant, integers.element), quadrant_address)
    following = builder.add(element, index(1))
    element.add_incoming(index(0), entry)
    element.add_incoming(following, body)
    builder.cbranch(builder.icmp_unsigned("<", following, index(floats.count)), body, done)

    builder.position_at_end(done)
    builder.ret_void()
    return function


def _reduce_huge(builder: ir.IRBuilder, angle: ir.Value) -> tuple[ir.Value, ir.Value]:
    """Return r and the quadrant of one finite float64."""
    window, word, double = ir.IntType(_WINDOW), ir.IntType(64), ir.DoubleType()
    turns = _quarter_turns(builder, angle)
    quadrant = builder.lshr(builder.add(turns, window(1 << _WINDOW - 3)), window(_WINDOW - 2))

    # Without its two integer bits and read as signed, `turns` is the distance to the nearest integer.
    distance = builder.ashr(builder.shl(turns, window(2)), window(64))
    r = builder.mul(distance, window(round(_HALF_PI * 2**63)))  # in units of 2^(1 − _WINDOW)
    high, low = (builder.trunc(builder.lshr(r, window(_WINDOW - end)), word) for end in (64, 128))
    total = builder.fadd(
        builder.sitofp(high, double), builder.fmul(builder.uitofp(low, double), double(2.0**-64))
    )
    return builder.fmul(total, double(2.0**-63)), quadrant


def _quarter_turns(builder: ir.IRBuilder, angle: ir.Value) -> ir.Value:
    """Return angle·2/π modulo 4 in fixed point, using only the digits of 2/π that can affect it."""
    places = _LARGEST_LAST_PLACE + _WINDOW - 2
    window, word, table = ir.IntType(_WINDOW), ir.IntType(64), ir.IntType(places)
    bits = builder.bitcast(angle, word)
    exponent = builder.and_(builder.lshr(bits, word(52)), word(0x7FF))
    significand = builder.or_(builder.and_(bits, word(2**52 - 1)), word(2**52))
    unused = builder.zext(builder.sub(word(_LARGEST_BIASED_EXPONENT), exponent), table)
    digits = builder.trunc(builder.lshr(table(2**places // _HALF_PI), unused), window)
    turns = builder.mul(builder.zext(significand, window), digits)
    return builder.select(builder.icmp_signed("<", bits, word(0)), builder.neg(turns), turns)
