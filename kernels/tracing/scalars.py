"""Integers, truth values and pointers whose Python operators emit LLVM instructions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

WORD = ir.IntType(64)


def typed(builder: ir.IRBuilder, address: ir.Value, kind: ir.Type) -> ir.Value:
    """An integer or a pointer as a pointer to `kind`."""
    if isinstance(address.type, ir.PointerType):
        return builder.bitcast(address, kind.as_pointer())
    return builder.inttoptr(address, kind.as_pointer())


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

    def __xor__(self, other: bool) -> Flag:
        return Flag(self.builder, self.builder.xor(self.value, self.value.type(other)))


def word(number: Word | int) -> ir.Value:
    return number.value if isinstance(number, Word) else WORD(number)


def _arithmetic(name: str, is_reflected: bool = False) -> Callable[[Word, Word | int], Word]:
    flags = ["nsw"] if name in ("add", "sub", "mul") else []

    def apply(self: Word, other: Word | int) -> Word:
        left, right = (word(other), self.value) if is_reflected else (self.value, word(other))
        return Word(self.builder, getattr(self.builder, name)(left, right, flags=flags))

    return apply


def _comparison(symbol: str) -> Any:
    return lambda self, other: Flag(self.builder, self.builder.icmp_signed(symbol, self.value, word(other)))


class Word(Scalar):
    """A signed 64-bit integer, whose arithmetic must not overflow."""

    __add__, __sub__, __mul__ = _arithmetic("add"), _arithmetic("sub"), _arithmetic("mul")
    __radd__, __rsub__, __rmul__ = __add__, _arithmetic("sub", is_reflected=True), __mul__
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_comparison, ("<", "<=", ">", ">=", "==", "!="))
    __and__, __or__, __xor__, __lshift__, __rshift__ = map(_arithmetic, ("and_", "or_", "xor", "shl", "ashr"))
    __ror__, __rlshift__ = __or__, _arithmetic("shl", is_reflected=True)

    def __neg__(self) -> Word:
        return 0 - self

    def __invert__(self) -> Word:
        return self ^ -1

    def bit_count(self) -> Word:
        return Word(self.builder, self.builder.ctpop(self.value))

    def lowest_bit(self) -> Word:
        """The position of the lowest bit that is set."""
        return Word(self.builder, self.builder.cttz(self.value, ir.IntType(1)(0)))


def chosen(test: Flag | bool, a: Word | int, b: Word | int) -> Any:
    """`a if test else b`."""
    if isinstance(test, Flag):
        return Word(test.builder, test.builder.select(test.value, word(a), word(b)))
    return a if test else b


def smaller(a: Word | int, b: Word | int) -> Word | int:
    return chosen(a < b, a, b)


def larger(a: Word | int, b: Word | int) -> Word | int:
    return chosen(a > b, a, b)


class Table(Scalar):
    """A pointer to integers that nothing writes while the kernel runs, so that no store forces a reload."""

    def __getitem__(self, position: Word | int) -> Word:
        entry = self.builder.load(self.builder.gep(self.value, [word(position)], inbounds=True))
        entry.set_metadata("invariant.load", self.builder.module.add_metadata([]))
        return Word(self.builder, self.builder.sext(entry, WORD))


class Words:
    """The 64-bit integers at an address, to read and to write."""

    def __init__(self, address: Word) -> None:
        self.builder, self._start = address.builder, typed(address.builder, address.value, WORD)

    def _place(self, position: Word | int) -> ir.Value:
        return self.builder.gep(self._start, [word(position)])

    def __getitem__(self, position: Word | int) -> Any:  # which may bound a traced `range`
        return Word(self.builder, self.builder.load(self._place(position)))

    def __setitem__(self, position: Word | int, value: Word | int) -> None:
        self.builder.store(word(value), self._place(position))

    def atomic_load(self) -> Word:
        return Word(self.builder, self.builder.load_atomic(self._start, "seq_cst", 8))

    def atomic_add(self, value: Word) -> Word:
        """Add to the first one, and return its old value."""
        return Word(self.builder, self.builder.atomic_rmw("add", self._start, value.value, "seq_cst"))


class Record:
    """One of the records of 64-bit integers at an address, with its fields as attributes."""

    def __init__(self, dtype: np.dtype, address: Word, position: Word | int = 0) -> None:
        words = Words(address + position * dtype.itemsize)
        vars(self).update(builder=address.builder, _words=words, _names=dtype.names)

    def __getattr__(self, name: str) -> Any:
        return self._words[self._names.index(name)]

    def __setattr__(self, name: str, value: Word | int) -> None:
        self._words[self._names.index(name)] = value


def call(address: Word, *words: Word | int) -> None:
    """Call the C function at `address`, and ignore its result."""
    kind = ir.FunctionType(ir.VoidType(), [WORD] * len(words))
    address.builder.call(typed(address.builder, address.value, kind), [*map(word, words)])
