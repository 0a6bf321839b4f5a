"""Reading the expressions of an `.nl` file onto a tape."""

import math
from bisect import bisect_right
from typing import Any

from batchnlp.problems.importers.nl.opcodes import OPCODES, PIECEWISE, REFUSED
from batchnlp.problems.importers.nl.records import Records
from batchnlp.problems.importers.operators import (
    CODES,
    LISTED,
    MAXIMUM,
    MULTIPLY,
    NUMBER,
    OPERATORS,
    SUM,
    VARIABLE,
)
from batchnlp.problems.importers.tape import NO_PARENT, Tape

_CODES = {opcode: CODES[name] for opcode, name in OPCODES.items()}
_ARITIES = [operator.arity for operator in OPERATORS]


class NlTape(Tape):
    """Reads expressions without recursion, however deep they are.

    Attributes:
        roots: The first token of each expression.
        defined: The cell of each defined variable, by its index in the file.
    """

    def __init__(self, records: Records, variables: int) -> None:
        super().__init__(variables)
        self.records = records
        self.roots: list[int] = []
        self.defined: dict[int, int] = {}
        self._positions: list[int] = []

    def error(self, message: str, token: int) -> ValueError:
        """An error at the start of the expression that holds `token`."""
        return self.records.error(message, self._positions[bisect_right(self.roots, token) - 1])

    def cell(self, index: int) -> int:
        """The cell of the variable or defined variable that has this index in the file."""
        if 0 <= index < self.inputs:
            return index
        if index not in self.defined:
            raise self.records.error(
                f"variable {index} is neither one of the {self.inputs} variables nor defined earlier"
            )
        return self.defined[index]

    def read(self) -> int:
        """Append the expression that comes next in the file, and return its cell."""
        self.roots.append(len(self.codes))
        self._positions.append(self.records.position)
        next_token, append = self.records.token, self.append
        waiting = [NO_PARENT]  # the operator of each operand still to come
        while waiting:
            key, number = next_token()
            parent = waiting.pop()
            if key == "v":
                append(VARIABLE, parent, self.cell(number))
            elif key != "o":
                append(NUMBER, parent, self._constant(key, number))
            elif (code := _CODES.get(number)) is None:
                self._read_special(number, parent)
            elif (arity := _ARITIES[code]) != LISTED:
                waiting += [append(code, parent)] * arity
            elif (count := self._count(len(waiting))) or code == SUM:
                waiting += self.append_listed(code, parent, count)
            else:
                raise self.records.error(f"operator o{number} needs at least one operand")
        return self.inputs + self.roots[-1]

    def discard_latest(self) -> None:
        """Forget the expression that was read last."""
        self.truncate(self.roots.pop())
        self._positions.pop()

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
        total = self.append(SUM, parent)

        def scaled(factor: float) -> int:
            product = self.append(MULTIPLY, total)
            self.append(NUMBER, product, factor)
            return product

        self.append(VARIABLE, scaled(slopes[0]), cell)
        for before, after, point in zip(slopes, slopes[1:], breaks, strict=False):
            hinge = self.append(MAXIMUM, scaled(after - before))
            self.append(VARIABLE, hinge, cell)
            self.append(NUMBER, hinge, point)
            self.append(NUMBER, total, (before - after) * max(point, 0))
