"""A register's 32 lanes as an LLVM vector with Python's operators, and the function made from a formula."""

from collections.abc import Callable, Sequence

from llvmlite import ir

from tests.emulator.machine_code import address_of
from tests.emulator.tables import WARP

_REALS = {"f16": ir.HalfType(), "f32": ir.FloatType(), "f64": ir.DoubleType()}


def bits_of(kind: str) -> int:
    return 1 if kind == "pred" else int(kind[1:])


def _vector(kind: str) -> ir.VectorType:
    return ir.VectorType(_REALS.get(kind) or ir.IntType(bits_of(kind)), WARP)


def _operator(unsigned: str, signed: str | None = None, real: str | None = None) -> Callable[..., "Lanes"]:
    def apply(self: "Lanes", other: "Lanes | float") -> "Lanes":
        name = real if self.is_real else (self.is_signed and signed) or unsigned
        return self.like(getattr(self.builder, name)(self.value, self.like(other).value))

    return apply


def _comparison(symbol: str) -> Callable[..., "Lanes"]:
    """Like PTX's plain comparisons, it is false for a NaN, and so is `!=`."""

    def apply(self: "Lanes", other: "Lanes | float") -> "Lanes":
        name = "fcmp_ordered" if self.is_real else "icmp_signed" if self.is_signed else "icmp_unsigned"
        value = getattr(self.builder, name)(symbol, self.value, self.like(other).value)
        return Lanes(self.builder, value, "pred")

    return apply


class Lanes:
    """Values of a PTX type, the `kind`: "pred", or b, u, s or f with a number of bits."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value, kind: str) -> None:
        self.builder, self.value, self.kind = builder, value, kind
        self.bits, self.is_real, self.is_signed = bits_of(kind), kind[0] == "f", kind[0] == "s"

    __add__ = _operator("add", real="fadd")
    __sub__ = _operator("sub", real="fsub")
    __mul__ = _operator("mul", real="fmul")
    __truediv__ = _operator("udiv", "sdiv", "fdiv")
    __and__, __or__, __xor__ = map(_operator, ("and_", "or_", "xor"))
    __lshift__, __rshift__ = _operator("shl"), _operator("lshr", "ashr")
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(_comparison, ("==", "!=", "<", "<=", ">", ">="))

    def __invert__(self) -> "Lanes":
        return self ^ -1

    def __neg__(self) -> "Lanes":
        return self.like(self.builder.fneg(self.value)) if self.is_real else self.like(0) - self

    def like(self, other: "Lanes | ir.Value | float") -> "Lanes":
        """`other` in this one's type."""
        if isinstance(other, Lanes):
            return other.to(self.kind)
        if not isinstance(other, ir.Value):
            other = self.value.type([self.value.type.element(other)] * WARP)
        return Lanes(self.builder, other, self.kind)

    def to(self, kind: str) -> "Lanes":
        """Converted as by a cast in C, but a real saturates on its way to an integer."""
        is_wider = bits_of(kind) > self.bits
        if self.is_real and kind[0] != "f":
            name = f"llvm.fpto{'s' if kind[0] == 's' else 'u'}i.sat.v{WARP}i{bits_of(kind)}"
            return self._call(name, kind, [self.value])
        if self.is_real:
            name = "fpext" if is_wider else "fptrunc"
        elif kind[0] == "f":
            name = "sitofp" if self.is_signed else "uitofp"
        else:
            name = "trunc" if not is_wider else "sext" if self.is_signed else "zext"
        return Lanes(self.builder, getattr(self.builder, name)(self.value, _vector(kind)), kind)

    def view(self, kind: str) -> "Lanes":
        return Lanes(self.builder, self.builder.bitcast(self.value, _vector(kind)), kind)

    @property
    def wide(self) -> "Lanes":
        return self.to(f"{self.kind[0]}{2 * self.bits}")

    def choose(self, chosen: "Lanes", other: "Lanes | float") -> "Lanes":
        """`chosen` where this predicate holds."""
        return chosen.like(self.builder.select(self.value, chosen.value, chosen.like(other).value))

    def llvm(self, name: str, *others: "Lanes | float") -> "Lanes":
        """An intrinsic whose operands and result all have this type."""
        return self._call(f"llvm.{name}", self.kind, [self.like(each).value for each in (self, *others)])

    def _call(self, name: str, kind: str, values: list[ir.Value]) -> "Lanes":
        name, module = f"{name}.v{WARP}{'f' if self.is_real else 'i'}{self.bits}", self.builder.module
        signature = ir.FunctionType(_vector(kind), [value.type for value in values])
        function = module.globals.get(name) or ir.Function(module, signature, name)
        return Lanes(self.builder, self.builder.call(function, values), kind)


def compile_formula(name: str, formula: Callable[..., Sequence[Lanes]], kinds: Sequence[str]) -> int:
    """The address of `f(registers, operands, mask)`, which applies `formula` in the lanes of `mask`.

    `operands` points to the numbers of the registers: those read, which have `kinds`, then those written.
    """
    i32, i64, row = ir.IntType(32), ir.IntType(64), _vector("b64")
    signature = ir.FunctionType(ir.VoidType(), [row.as_pointer(), i32.as_pointer(), i64])
    function = ir.Function(ir.Module(), signature, name)
    builder, (registers, operands, mask) = ir.IRBuilder(function.append_basic_block()), function.args
    is_active = Lanes(builder, builder.bitcast(builder.trunc(mask, i32), _vector("pred")), "pred")

    def place(position: int) -> ir.Value:
        return builder.gep(registers, [builder.load(builder.gep(operands, [i32(position)]))])

    def read(position: int, kind: str) -> Lanes:
        word = Lanes(builder, builder.load(place(position), align=8), "b64")
        if kind[0] != "f":
            return word.to(kind)
        return is_active.choose(word.to("b" + kind[1:]).view(kind), 1.0)  # stale bits are slow subnormals

    for position, result in enumerate(formula(*map(read, range(len(kinds)), kinds)), len(kinds)):
        word = (result.view(f"b{result.bits}") if result.is_real else result).to("b64")
        builder.store(is_active.choose(word, read(position, "b64")).value, place(position), align=8)
    builder.ret_void()
    return address_of(function)
