"""All the expressions of a file, as one list of scalar tokens that each know their operator.

A *cell* is a value that tokens can refer to. Cells 0 to n − 1 are the variables, and cell n + i is the value
of token i. An operator stands before its operands, and they stand in order.
"""

import math
from array import array
from bisect import bisect_right
from typing import Any

from batchnlp.problems.nl.opcodes import (
    LISTED,
    MAXIMUM,
    MULTIPLY,
    NUMBER,
    OPCODES,
    PIECEWISE,
    REFUSED,
    SUM,
    VARIABLE,
)
from batchnlp.problems.nl.records import Records

NO_PARENT = -1
_ARITIES = {code: opcode.arity for code, opcode in OPCODES.items()}


class Tape:
    """Reads expressions without recursion, however deep they are.

    Attributes:
        codes: Each token's opcode, `NUMBER` or `VARIABLE`.
        values: The number, or the cell that is referred to.
        parents: The token's operator, or `NO_PARENT`.
        roots: The first token of each expression.
        defined: The cell of each defined variable, by its index in the file.
    """

    def __init__(self, records: Records, variables: int) -> None:
        self.records, self.variables = records, variables
        self.codes, self.values, self.parents = array("b"), array("d"), array("i")
        self.roots: list[int] = []
        self.defined: dict[int, int] = {}
        self._positions: list[int] = []

    def error(self, message: str, token: int) -> ValueError:
        """An error at the start of the expression that holds `token`."""
        return self.records.error(message, self._positions[bisect_right(self.roots, token) - 1])

    def cell(self, index: int) -> int:
        """The cell of the variable or defined variable that has this index in the file."""
        if 0 <= index < self.variables:
            return index
        if index not in self.defined:
            raise self.records.error(
                f"variable {index} is neither one of the {self.variables} variables nor defined earlier"
            )
        return self.defined[index]

    def read(self) -> int:
        """Append the expression that comes next in the file, and return its cell."""
        self.roots.append(len(self.codes))
        self._positions.append(self.records.position)
        next_token, append = self.records.token, self._append
        waiting = [NO_PARENT]  # the operator of each operand still to come
        while waiting:
            key, number = next_token()
            parent = waiting.pop()
            if key == "v":
                append(VARIABLE, parent, self.cell(number))
            elif key != "o":
                append(NUMBER, parent, self._constant(key, number))
            elif (arity := _ARITIES.get(number)) is None:
                self._read_special(number, parent)
            elif arity != LISTED:
                waiting += [append(number, parent)] * arity
            else:
                waiting += self._list(number, parent, self._count(len(waiting)))
        return self.variables + self.roots[-1]

    def discard_latest(self) -> None:
        """Forget the expression that was read last."""
        start = self.roots.pop()
        del self.codes[start:], self.values[start:], self.parents[start:], self._positions[-1]

    def _append(self, code: int, parent: int, value: float = 0.0) -> int:
        self.codes.append(code)
        self.values.append(value)
        self.parents.append(parent)
        return len(self.codes) - 1

    def _constant(self, key: str, number: Any) -> float:
        if key in ("n", "s", "l"):
            return number
        if key == "f":
            raise self.records.error("calls of an imported function are not supported")
        raise self.records.error(f"expected an expression, got {key!r}" if key else "the file ends too early")

    def _count(self, promised: int) -> int:
        (count,) = self.records.row("i")
        if not 0 <= count <= self.records.size // 3 - promised:  # no operand is shorter than three bytes
            raise self.records.error(f"a file of this size cannot hold a list of {count} operands")
        return count

    def _list(self, code: int, parent: int, count: int) -> list[int]:
        """Append an operator of `count` operands, and return the parent of each."""
        if code == SUM:
            return [self._append(SUM if count else NUMBER, parent)] * count
        if count == 0:
            raise self.records.error(f"operator o{code} needs at least one operand")
        # A balanced tree of pairs, so that a maximum of thousands is a dozen levels deep.
        parents = [parent]
        for pair in range(count - 1):
            parents += [self._append(code, parents[pair])] * 2
        return parents[count - 1 :]

    def _read_special(self, code: int, parent: int) -> None:
        if code in REFUSED:
            raise self.records.error(f"{REFUSED[code]} is not supported")
        if code != PIECEWISE:
            raise self.records.error(f"unknown operator o{code}")
        pieces = self._count(0)
        numbers = [self._constant(*self.records.token()) for _ in range(2 * pieces - 1)]
        key, index = self.records.token()
        if pieces == 0 or key != "v" or not all(map(math.isfinite, numbers)):
            raise self.records.error("a piecewise-linear term needs finite slopes and breaks, and a variable")
        self._append_piecewise(numbers[::2], numbers[1::2], self.cell(index), parent)

    def _append_piecewise(self, slopes: list[float], breaks: list[float], cell: int, parent: int) -> None:
        """The first slope times x, plus a hinge at each break; the whole is zero at zero."""
        total = self._append(SUM, parent)

        def scaled(factor: float) -> int:
            product = self._append(MULTIPLY, total)
            self._append(NUMBER, product, factor)
            return product

        self._append(VARIABLE, scaled(slopes[0]), cell)
        for before, after, point in zip(slopes, slopes[1:], breaks, strict=False):
            hinge = self._append(MAXIMUM, scaled(after - before))
            self._append(VARIABLE, hinge, cell)
            self._append(NUMBER, hinge, point)
            self._append(NUMBER, total, (before - after) * max(point, 0))
