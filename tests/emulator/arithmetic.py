"""The instructions in which each lane computes registers from its own registers, one row each.

A row's key is the mnemonic without its type and without the modifiers of `_MODIFIERS`. Its parameters'
names give the operands' types: `p` is a predicate, `n` and `m` are u32, `w` has twice the instruction's
width, `low` and `high` half of it, `carry` is the carry flag, and the others have the instruction's type.
"""

import functools
import inspect
import re
from collections.abc import Callable
from typing import NamedTuple

from tests.emulator.lanes import Lanes, bits_of, compile_formula
from tests.emulator.tables import LOCAL_WINDOW, SHARED_WINDOW

_TYPE = re.compile(r"pred|[bus](8|16|32|64)|f(16|32|64)")
_TO_INTEGER = {"rni": "roundeven", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_DIRECTED = {"rz", "rm", "rp"}
_MODIFIERS = {"rn", "approx", "full", "ftz", "sat", *_DIRECTED, *_TO_INTEGER}


def _is_unordered(a, b):
    return ~((a == a) & (b == b))


def _high(a, b):
    return a.like((a.wide * b.wide) >> a.bits)


def _quotient(a, b):
    if a.is_real:
        return a / b
    # What would trap on the host is only an unspecified value on a card.
    is_minus_one = (b == -1) if a.is_signed else (b != b)
    quotient = a / (~((b == 0) | is_minus_one)).choose(b, 1)
    return (b != 0).choose(is_minus_one.choose(-a, quotient), -1)


def _extreme(name):
    return lambda a, b: a.llvm(f"{name}num" if a.is_real else f"{'s' if a.is_signed else 'u'}{name}", b)


def _left(a, n):
    return (n < a.bits).choose(a << n, 0)


def _right(a, n):
    return (n < a.bits).choose(a >> n, a >> (a.bits - 1) if a.is_signed else 0)


def _joined(low, high):
    return low.wide | (high.wide << low.bits)


def _field(a, n, m):
    start, length = n & 255, m & 255
    spare = length.like(a.bits) - length.llvm("umin", a.bits)
    return (length != 0).choose(_right(_left(_right(a, start), spare), spare), 0)


def _inserted(a, b, n, m):
    mask = _left(~_left(a.like(-1), m & 255), n & 255)
    return (b & ~mask) | (_left(a, n & 255) & mask)


def _leading_zeros(a):
    for step in range(a.bits.bit_length() - 1):
        a = a | (a >> (1 << step))
    return (~a).llvm("ctpop")


def _permuted(a, b, c):
    result = a.like(0)
    for position in range(4):
        selector = c >> (4 * position)
        byte = (_joined(a, b) >> ((selector & 7) * 8)).to("s8")
        result = result | (a.like(((selector & 8) != 0).choose(byte >> 7, byte).to("u8")) << (8 * position))
    return result


def _sum(a, b, carry=None, sign=1):
    """The result and the carry, or with a `sign` of -1 the borrow."""
    a, b = (each.to(f"u{each.bits}").wide for each in (a, b))
    total = a + (b if carry is None else b + carry) * sign
    return total.to(f"u{a.bits // 2}"), (total >> (a.bits // 2)).to("pred")


def _tf32(a):
    return (a.llvm("fabs") < float("inf")).choose((a.view("b32") + 0x1000) & ~0x1FFF, a.view("b32"))


ROWS: dict[str, Callable] = {
    "mov": lambda a: a,
    "mov.join": lambda low, high: _joined(low, high),  # mov d, {low, high}
    "mov.split": lambda a: (a.to(f"b{a.bits // 2}"), a >> (a.bits // 2)),  # mov {low, high}, a
    "selp": lambda a, b, p: p.choose(a, b),
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "mul.lo": lambda a, b: a * b,
    "mul.hi": _high,
    "mul.wide": lambda a, b: a.wide * b.wide,
    "mad.lo": lambda a, b, c: a * b + c,
    "mad.hi": lambda a, b, c: _high(a, b) + c,
    "mad.wide": lambda a, b, w: a.wide * b.wide + w,
    "fma": lambda a, b, c: a.llvm("fma", b, c),
    "div": _quotient,
    "rem": lambda a, b: a - _quotient(a, b) * b,
    "neg": lambda a: -a,
    "abs": lambda a: a.llvm("fabs") if a.is_real else (a < 0).choose(-a, a),
    "min": _extreme("min"),
    "max": _extreme("max"),
    "min.NaN": lambda a, b: a.llvm("minimum", b),
    "max.NaN": lambda a, b: a.llvm("maximum", b),
    "copysign": lambda a, b: b.llvm("copysign", a),
    "rcp": lambda a: a.like(1.0) / a,
    "sqrt": lambda a: a.llvm("sqrt"),
    "rsqrt": lambda a: a.like(1.0) / a.llvm("sqrt"),
    "ex2": lambda a: a.llvm("exp2"),
    "lg2": lambda a: a.llvm("log2"),
    "sin": lambda a: a.llvm("sin"),
    "cos": lambda a: a.llvm("cos"),
    "and": lambda a, b: a & b,
    "or": lambda a, b: a | b,
    "xor": lambda a, b: a ^ b,
    "not": lambda a: ~a,
    "shl": _left,
    "shr": _right,
    "shf.l.wrap": lambda a, b, n: b.llvm("fshl", a, n),
    "shf.r.wrap": lambda a, b, n: b.llvm("fshr", a, n),
    "bfe": _field,
    "bfi": _inserted,
    "prmt": _permuted,
    "popc": lambda a: a.llvm("ctpop"),
    "brev": lambda a: a.llvm("bitreverse"),
    "clz": _leading_zeros,
    "bfind.shiftamt": lambda a: (a != 0).choose(_leading_zeros(a), -1),
    "add.cc": lambda a, b: _sum(a, b),
    "addc": lambda a, b, carry: _sum(a, b, carry)[0],
    "addc.cc": lambda a, b, carry: _sum(a, b, carry),
    "sub.cc": lambda a, b: _sum(a, b, sign=-1),
    "subc": lambda a, b, carry: _sum(a, b, carry, -1)[0],
    "subc.cc": lambda a, b, carry: _sum(a, b, carry, -1),
    "mad.lo.cc": lambda a, b, c: _sum(a * b, c),
    "mad.hi.cc": lambda a, b, c: _sum(_high(a, b), c),
    "madc.lo.cc": lambda a, b, c, carry: _sum(a * b, c, carry),
    "madc.hi": lambda a, b, c, carry: _sum(_high(a, b), c, carry)[0],
    "madc.hi.cc": lambda a, b, c, carry: _sum(_high(a, b), c, carry),
    "setp.eq": lambda a, b: a == b,
    "setp.ne": lambda a, b: a != b,
    "setp.lt": lambda a, b: a < b,
    "setp.le": lambda a, b: a <= b,
    "setp.gt": lambda a, b: a > b,
    "setp.ge": lambda a, b: a >= b,
    "setp.equ": lambda a, b: ~(a != b),
    "setp.neu": lambda a, b: ~(a == b),
    "setp.ltu": lambda a, b: ~(a >= b),
    "setp.leu": lambda a, b: ~(a > b),
    "setp.gtu": lambda a, b: ~(a <= b),
    "setp.geu": lambda a, b: ~(a < b),
    "setp.nan": _is_unordered,
    "setp.num": lambda a, b: ~_is_unordered(a, b),
    "testp.finite": lambda a: a.llvm("fabs") < float("inf"),
    "cvt.rna.tf32": _tf32,
    "cvta.global": lambda a: a,
    "cvta.const": lambda a: a,
    "cvta.shared": lambda a: a + SHARED_WINDOW,
    "cvta.local": lambda a: a + LOCAL_WINDOW,
    "cvta.to.global": lambda a: a,
    "cvta.to.shared": lambda a: a - SHARED_WINDOW,
    "cvta.to.local": lambda a: a - LOCAL_WINDOW,
}


class Compiled(NamedTuple):
    address: int
    inputs: int  # with the carry flag, which comes last, as it does among the outputs
    outputs: int
    reads_carry: bool
    writes_carry: bool


@functools.cache
def compile_instruction(mnemonic: str) -> Compiled | None:
    """None if no row describes it."""
    *words, kind = mnemonic.split(".")
    modifiers = _MODIFIERS.intersection(words)
    key = [word for word in words if word not in modifiers]
    if not _TYPE.fullmatch(kind) or not key:
        return None
    is_conversion = len(key) == 2 and key[0] == "cvt" and _TYPE.fullmatch(key[1])
    result_kind = key[1] if is_conversion else kind
    row = _conversion(result_kind, modifiers) if is_conversion else ROWS.get(".".join(key))
    # Directed rounding is done from a float64, which must be as good as exact.
    is_beyond = modifiers & _DIRECTED and result_kind != "f32"
    if row is None or is_beyond or ("sat" in modifiers and result_kind[0] != "f"):
        return None
    names, bits = list(inspect.signature(row).parameters), bits_of(kind)
    kinds = {"p": "pred", "carry": "pred", "n": "u32", "m": "u32", "w": f"{kind[0]}{2 * bits}"}
    kinds |= dict.fromkeys(("low", "high"), f"b{bits // 2}")
    formula = functools.partial(_modified, row, modifiers)
    address = compile_formula(mnemonic, formula, [kinds.get(name, kind) for name in names])
    outputs = 2 if key[-1] in ("cc", "split") else 1
    return Compiled(address, len(names), outputs, "carry" in names, "cc" in key)


def _conversion(kind: str, modifiers: set[str]) -> Callable[[Lanes], Lanes]:
    def convert(a):
        for mode in modifiers.intersection(_TO_INTEGER):
            a = a.llvm(_TO_INTEGER[mode])
        result = a.to("f64" if modifiers & _DIRECTED else kind)
        if a.is_real and not result.is_real and 64 in (a.bits, result.bits):
            return (a == a).choose(result, 1 << (result.bits - 1))  # other NaNs give 0
        return result

    return convert


def _modified(row: Callable, modifiers: set[str], *operands: Lanes) -> tuple[Lanes, ...]:
    """The row's results under the modifiers. An approximate instruction gets the exact value."""
    is_coarse = {"approx", "ftz"} <= modifiers and operands[0].kind == "f64"
    narrowed = _upper_word if is_coarse else _flushed if "ftz" in modifiers else lambda a: a
    operands = tuple(map(narrowed, operands))
    if mode := modifiers & _DIRECTED:
        result = _directed(row(*(a.to("f64") for a in operands)), *mode)
    else:
        result = row(*operands)
    if isinstance(result, tuple):
        return result
    if "sat" in modifiers:
        result = result.llvm("maxnum", 0.0).llvm("minnum", 1.0)
    return (narrowed(result),)


def _flushed(a: Lanes) -> Lanes:
    return (a.llvm("fabs") < 2.0**-126).choose(a * 0.0, a) if a.kind == "f32" else a


def _upper_word(a: Lanes) -> Lanes:
    """All that the approximate float64 instructions read and write."""
    return (a.view("b64") & -(1 << 32)).view("f64")


def _directed(exact: Lanes, mode: str) -> Lanes:
    nearest = exact.to("f32")
    back = nearest.to("f64")
    is_outside = back.llvm("fabs") > exact.llvm("fabs")
    is_wrong = {"rz": is_outside, "rm": back > exact, "rp": back < exact}[mode]
    word = nearest.view("b32")
    return is_wrong.choose(is_outside.choose(word - 1, word + 1), word).view("f32")
