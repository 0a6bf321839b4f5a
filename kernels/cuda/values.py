"""One thread's reals and pointers, whose Python operators emit LLVM instructions as a `Word`'s do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from batchnlp.kernels.tracing.scalars import WORD, Flag, Scalar, Word, word


def _arithmetic(name: str, is_reflected: bool = False) -> Callable[[Real, Real | float], Real]:
    def apply(self: Real, other: Real | float) -> Real:
        operands = self.value, self.like(other).value
        return Real(self.builder, getattr(self.builder, name)(*operands[:: -1 if is_reflected else 1]))

    return apply


def _comparison(symbol: str) -> Any:
    def compare(self: Real, other: Real | float) -> Flag:
        test = self.builder.fcmp_unordered if symbol == "!=" else self.builder.fcmp_ordered
        return Flag(self.builder, test(symbol, self.value, self.like(other).value))

    return compare


class Real(Scalar):
    """A float or a double."""

    __add__, __sub__, __mul__, __truediv__ = map(_arithmetic, ("fadd", "fsub", "fmul", "fdiv"))
    __radd__, __rmul__ = __add__, __mul__
    __rsub__, __rtruediv__ = _arithmetic("fsub", is_reflected=True), _arithmetic("fdiv", is_reflected=True)
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_comparison, ("<", "<=", ">", ">=", "==", "!="))

    def like(self, number: Real | Word | float) -> Real:
        """The number in this one's precision."""
        if isinstance(number, Word):
            return Real(self.builder, self.builder.sitofp(number.value, self.value.type))
        return number if isinstance(number, Real) else Real(self.builder, self.value.type(float(number)))

    def __neg__(self) -> Real:
        return -0.0 - self  # NVVM's LLVM has no `fneg`

    def __abs__(self) -> Real:
        return self.through("fabs")

    def through(self, name: str, *others: Real) -> Real:
        """The function of C's `math.h` with this name, from libdevice."""
        kind, values = self.value.type, [self.value, *(other.value for other in others)]
        symbol = f"__nv_{name}{'f' * isinstance(kind, ir.FloatType)}"
        signature = ir.FunctionType(kind, [kind] * len(values))
        function = cgutils.get_or_insert_function(self.builder.module, signature, symbol)
        return Real(self.builder, self.builder.call(function, values))


def wrapped(builder: ir.IRBuilder, value: ir.Value) -> Any:
    """A `Pointer`, a `Real`, or a `Word` for a signed integer of any width."""
    if isinstance(value.type, ir.IntType):
        return Word(builder, builder.sext(value, WORD))
    return (Pointer if value.type.is_pointer else Real)(builder, value)


class Pointer(Scalar):
    """To reals or to integers, in any of the card's memories."""

    def moved(self, position: Word | int) -> Pointer:
        return Pointer(self.builder, self.builder.gep(self.value, [word(position)]))

    def __getitem__(self, position: Word | int) -> Any:
        return wrapped(self.builder, self.builder.load(self.moved(position).value))

    def __setitem__(self, position: Word | int, item: Any) -> None:
        kind = self.value.type.pointee
        is_integer = isinstance(kind, ir.IntType)
        value = (
            self.builder.trunc(word(item), kind)
            if is_integer
            else Real(self.builder, kind(0)).like(item).value
        )
        self.builder.store(value, self.moved(position).value)
