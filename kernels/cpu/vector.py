"""SIMD values whose Python operators emit LLVM instructions.

Running plain Python on them inside an intrinsic's code generator traces the arithmetic into the kernel, with
no type inference per operation. The IR names no target, so LLVM fits it to any processor.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np
from llvmlite import ir


def splat(builder: ir.IRBuilder, scalar: ir.Value, width: int) -> Vector:
    """Return a vector with the floating-point `scalar` in each of its `width` elements."""
    index = ir.IntType(32)
    undefined = ir.Constant(ir.VectorType(scalar.type, width), ir.Undefined)
    first = builder.insert_element(undefined, scalar, index(0))
    return Vector(builder, builder.shuffle_vector(first, undefined, ir.VectorType(index, width)(None)))


def either_way(builder: ir.IRBuilder, condition: ir.Value, *ways: Callable[[], list[Vector]]) -> list[Vector]:
    """Branch on `condition`, which is likely: return what the first of two `ways` emits, else the second."""
    taken = []
    with builder.if_else(condition, likely=True) as branches:
        for branch, way in zip(branches, ways, strict=True):
            with branch:
                taken.append((way(), builder.block))
    joined = [Vector(builder, builder.phi(vector.value.type)) for vector in taken[0][0]]
    for vectors, block in taken:
        for phi, vector in zip(joined, vectors, strict=True):
            phi.value.add_incoming(vector.value, block)
    return joined


@lru_cache(maxsize=1024)
def _float_constant(is_double: bool, width: int, hexadecimal: str) -> ir.Constant:
    # Cached because formatting constants is most of the cost of tracing; keyed by text as 0.0 == -0.0.
    element, dtype = (ir.DoubleType(), np.float64) if is_double else (ir.FloatType(), np.float32)
    with np.errstate(over="ignore"):
        rounded = float(dtype(float.fromhex(hexadecimal)))
    return ir.Constant(ir.VectorType(element, width), [element(rounded)] * width)


class _Elements:
    """An LLVM vector value, with the builder that receives the operations on it."""

    __array_ufunc__ = None  # NumPy scalars defer to the reflected operators

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder = builder
        self.value = value

    def __bool__(self) -> bool:
        raise TypeError(f"a {type(self).__name__} has no truth value while it is traced; use where()")

    @property
    def width(self) -> int:
        """The number of elements."""
        return self.value.type.count

    def _like(self, value: ir.Value) -> Self:
        return type(self)(self.builder, value)


class Mask(_Elements):
    """One truth value per element."""

    def __and__(self, other: Mask) -> Mask:
        return self._like(self.builder.and_(self.value, other.value))

    def __or__(self, other: Mask) -> Mask:
        return self._like(self.builder.or_(self.value, other.value))

    def __invert__(self) -> Mask:
        return self._like(self.builder.not_(self.value))

    def any(self) -> ir.Value:
        """Return a scalar `i1` that tells whether some element is true."""
        packed = ir.IntType(self.width)
        return self.builder.icmp_unsigned("!=", self.builder.bitcast(self.value, packed), packed(0))


class Bits(_Elements):
    """The elements of a `Vector` read as unsigned integers, whose arithmetic wraps around."""

    def _apply(self, emit: Callable[..., ir.Value], other: Bits | int) -> Bits:
        operand = other.value if isinstance(other, Bits) else self.value.type([other] * self.width)
        return self._like(emit(self.value, operand))

    def __add__(self, other: Bits | int) -> Bits:
        return self._apply(self.builder.add, other)

    def __sub__(self, other: Bits | int) -> Bits:
        return self._apply(self.builder.sub, other)

    def __and__(self, other: Bits | int) -> Bits:
        return self._apply(self.builder.and_, other)

    def __or__(self, other: Bits | int) -> Bits:
        return self._apply(self.builder.or_, other)

    def __xor__(self, other: Bits | int) -> Bits:
        return self._apply(self.builder.xor, other)

    def __lshift__(self, count: int) -> Bits:
        return self._apply(self.builder.shl, count)

    def __rshift__(self, count: int) -> Bits:
        return self._apply(self.builder.lshr, count)

    def nonzero(self) -> Mask:
        """Tell which elements have any bit set."""
        return Mask(self.builder, self.builder.icmp_unsigned("!=", self.value, self.value.type(None)))

    def top_bit(self) -> Mask:
        """Tell which elements have their highest bit, the sign of a float, set."""
        return Mask(self.builder, self.builder.icmp_signed("<", self.value, self.value.type(None)))


class Vector(_Elements):
    """Elements of float64 or float32. Python numbers in its arithmetic take its precision.

    A product and a sum may be fused into one rounding; everything else follows IEEE 754.
    """

    _flags: ClassVar[tuple[str, ...]] = ("contract",)

    def __init__(self, builder: ir.IRBuilder, value: ir.Value, memo: dict[str, Any] | None = None) -> None:
        super().__init__(builder, value)
        # Work that several functions of this value share. It is valid wherever its first use dominates.
        self.memo = {} if memo is None else memo

    @property
    def dtype(self) -> type[np.floating]:
        """The NumPy type of one element."""
        return np.float64 if isinstance(self.value.type.element, ir.DoubleType) else np.float32

    def constant(self, number: float) -> Self:
        """Return `number` in every element of a vector of this type."""
        return self._like(_float_constant(self.dtype is np.float64, self.width, float(number).hex()))

    def intrinsic(self, name: str, *others: Vector | float) -> Self:
        """Apply `llvm.<name>` to this vector and `others`."""
        kind, arguments = self.value.type, [self.value, *map(self._operand, others)]
        symbol = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
        callee = self.builder.module.declare_intrinsic(
            symbol, fnty=ir.FunctionType(kind, [kind] * len(arguments))
        )
        return self._like(self.builder.call(callee, arguments))

    def bits(self) -> Bits:
        """Reinterpret the elements as integers."""
        kind = ir.VectorType(ir.IntType(np.finfo(self.dtype).bits), self.width)
        return Bits(self.builder, self.builder.bitcast(self.value, kind))

    def from_bits(self, bits: Bits) -> Self:
        """Reinterpret `bits` as a vector of this type."""
        return self._like(self.builder.bitcast(bits.value, self.value.type))

    def replace(self, mask: Mask, other: Vector | float) -> Self:
        """Return this vector with `other` in the elements where `mask` holds."""
        return self._like(self.builder.select(mask.value, self._operand(other), self.value))

    def reduced(self, combine: Callable[[Self, Self], Self]) -> ir.Value:
        """Return the scalar that `combine` makes of all elements, pair by pair."""
        index, vector, half = ir.IntType(32), self, self.width // 2
        while half:
            picks = ir.VectorType(index, self.width)([element ^ half for element in range(self.width)])
            swapped = self._like(self.builder.shuffle_vector(vector.value, vector.value, picks))
            vector, half = combine(vector, swapped), half // 2
        return self.builder.extract_element(vector.value, index(0))

    def _operand(self, other: Vector | float) -> ir.Value:
        return other.value if isinstance(other, Vector) else self.constant(other).value

    def _apply(self, emit: Callable[..., ir.Value], left: Vector | float, right: Vector | float) -> Self:
        return self._like(emit(self._operand(left), self._operand(right), flags=self._flags))

    def _compare(self, operator: str, other: Vector | float) -> Mask:
        emit = self.builder.fcmp_unordered if operator == "!=" else self.builder.fcmp_ordered
        return Mask(self.builder, emit(operator, self.value, self._operand(other)))

    def __add__(self, other: Vector | float) -> Self:
        return self._apply(self.builder.fadd, self, other)

    def __radd__(self, other: float) -> Self:
        return self._apply(self.builder.fadd, other, self)

    def __sub__(self, other: Vector | float) -> Self:
        return self._apply(self.builder.fsub, self, other)

    def __rsub__(self, other: float) -> Self:
        return self._apply(self.builder.fsub, other, self)

    def __mul__(self, other: Vector | float) -> Self:
        return self._apply(self.builder.fmul, self, other)

    def __rmul__(self, other: float) -> Self:
        return self._apply(self.builder.fmul, other, self)

    def __truediv__(self, other: Vector | float) -> Self:
        return self._apply(self.builder.fdiv, self, other)

    def __rtruediv__(self, other: float) -> Self:
        return self._apply(self.builder.fdiv, other, self)

    def __neg__(self) -> Self:
        return self._like(self.builder.fneg(self.value, flags=self._flags))

    def __abs__(self) -> Self:
        return self.intrinsic("fabs")

    def __lt__(self, other: Vector | float) -> Mask:
        return self._compare("<", other)

    def __le__(self, other: Vector | float) -> Mask:
        return self._compare("<=", other)

    def __gt__(self, other: Vector | float) -> Mask:
        return self._compare(">", other)

    def __ge__(self, other: Vector | float) -> Mask:
        return self._compare(">=", other)

    def __eq__(self, other: Vector | float) -> Mask:  # type: ignore[override]
        return self._compare("==", other)

    def __ne__(self, other: Vector | float) -> Mask:  # type: ignore[override]
        return self._compare("!=", other)


class StrictVector(Vector):
    """A `Vector` whose operators each round once, for code that reasons about its rounding errors."""

    _flags = ()

    def fma(self, factor: Vector | float, addend: Vector | float) -> Self:
        """Return `self * factor + addend` rounded once; a library call on processors that cannot fuse."""
        return self.intrinsic("fma", factor, addend)

    def muladd(self, factor: Vector | float, addend: Vector | float) -> Self:
        """Return `self * factor + addend`, fused only where the processor can."""
        return self.intrinsic("fmuladd", factor, addend)


def transposed(lines: list[Vector]) -> list[Vector]:
    """As many vectors as each has elements, with those rows as columns."""
    builder, width = lines[0].builder, len(lines)
    picks = ir.VectorType(ir.IntType(32), width)
    span = 1
    while span < width:  # swap the off-diagonal blocks of size `span`
        low = picks([width + i - span if i & span else i for i in range(width)])
        high = picks([width + i if i & span else i + span for i in range(width)])
        pairs = [(lines[i & ~span].value, lines[i | span].value) for i in range(width)]
        lines = [
            Vector(builder, builder.shuffle_vector(*pairs[i], high if i & span else low))
            for i in range(width)
        ]
        span *= 2
    return lines
