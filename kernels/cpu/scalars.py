"""Integers, truth values and pointers whose Python operators emit LLVM instructions, as a `Vector`'s do."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from batchnlp.kernels.cpu.words import WORD


class Scalar:
    """An LLVM value, with the builder that receives the operations on it."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value

    def __bool__(self) -> bool:
        raise TypeError("a traced value can only be tested by `if` or `while`; combine tests with & and |")


class Flag(Scalar):
    """A truth value."""

    def __and__(self, other: Flag) -> Flag:
        return Flag(self.builder, self.builder.and_(self.value, other.value))

    def __or__(self, other: Flag) -> Flag:
        return Flag(self.builder, self.builder.or_(self.value, other.value))


def word(number: Word | int) -> ir.Value:
    return number.value if isinstance(number, Word) else WORD(number)


def _arithmetic(name: str, is_reflected: bool = False) -> Callable[[Word, Word | int], Word]:
    def apply(self: Word, other: Word | int) -> Word:
        left, right = (word(other), self.value) if is_reflected else (self.value, word(other))
        return Word(self.builder, getattr(self.builder, name)(left, right, flags=["nsw"]))

    return apply


def _comparison(symbol: str) -> Any:
    return lambda self, other: Flag(self.builder, self.builder.icmp_signed(symbol, self.value, word(other)))


class Word(Scalar):
    """A signed 64-bit integer, whose arithmetic must not overflow."""

    __add__, __sub__, __mul__ = _arithmetic("add"), _arithmetic("sub"), _arithmetic("mul")
    __radd__, __rsub__, __rmul__ = __add__, _arithmetic("sub", is_reflected=True), __mul__
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_comparison, ("<", "<=", ">", ">=", "==", "!="))


def _chosen(is_before: Callable[[Any, Any], Any], a: Word | int, b: Word | int) -> Word | int:
    test = is_before(a, b)
    if isinstance(test, Flag):
        return Word(test.builder, test.builder.select(test.value, word(a), word(b)))
    return a if test else b


smaller = functools.partial(_chosen, lambda a, b: a < b)
larger = functools.partial(_chosen, lambda a, b: a > b)


class Table(Scalar):
    """A pointer to integers that nothing writes while the kernel runs, so that no store forces a reload."""

    def __getitem__(self, position: Word | int) -> Word:
        entry = self.builder.load(self.builder.gep(self.value, [word(position)], inbounds=True))
        entry.set_metadata("invariant.load", self.builder.module.add_metadata([]))
        return Word(self.builder, self.builder.sext(entry, WORD))
