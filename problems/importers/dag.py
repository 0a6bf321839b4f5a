"""Scalar expressions that share their parts, as libraries hold them in memory, and their tape."""

from collections.abc import Sequence

from batchnlp.problems.importers.operators import CODES, LISTED, NUMBER, OPERATORS, VARIABLE
from batchnlp.problems.importers.tape import NO_PARENT, Tape

_MOST_REPEATED = 32  # tokens


class Dag:
    """A directed acyclic graph of numbered nodes: the variables, the parameters, and then what is added.

    Attributes:
        operators: The table that the codes refer to, to which an importer may add its own.
        codes: Each node's operator, `NUMBER`, or `VARIABLE` for an input.
        operands: Each node's operands, which are earlier nodes.
        numbers: The value of each node that is a number.
    """

    def __init__(self, variables: int, parameters: int) -> None:
        self.variables, self.inputs = variables, variables + parameters
        self.operators = list(OPERATORS)
        self.codes = [VARIABLE] * self.inputs
        self.operands: list[tuple[int, ...]] = [()] * self.inputs
        self.numbers: dict[int, float] = {}

    def number(self, value: float) -> int:
        """Add a number, and return its node."""
        self.numbers[len(self.codes)] = float(value)
        return self.add(NUMBER, ())

    def add(self, code: int, operands: Sequence[int]) -> int:
        """Add an operator by its code, and return its node."""
        self.codes.append(code)
        self.operands.append(tuple(operands))  # which, unlike a list, the garbage collector soon ignores
        return len(self.codes) - 1

    def apply(self, name: str, *operands: int) -> int:
        """Add an operator by its name, and return its node."""
        return self.add(CODES[name], operands)

    def tape(self, rows: Sequence[int], objective: int | None = None) -> Tape:
        """A tape with these nodes as its constraints and objective. Shared nodes become cells."""
        tape = Tape(self.inputs)
        tape.operators = self.operators
        cells = {node: node for node in range(self.inputs)}
        for node in self._shared([*rows, objective] if objective is not None else list(rows)):
            cells[node] = self._write(tape, node, cells)
        tape.constraints = [self._write(tape, node, cells) for node in rows]
        if objective is not None:
            tape.objective = self._write(tape, objective, cells)
        return tape

    def _shared(self, pending: list[int]) -> list[int]:
        """The operators that these nodes reach more than once, in order, unless they are cheap to repeat."""
        uses: dict[int, int] = {}
        while pending:
            node = pending.pop()
            if node in uses:
                uses[node] += 1
            elif operands := self.operands[node]:
                uses[node] = 1
                pending += operands
        return sorted(
            node for node, n in uses.items() if n > 2 or (n == 2 and not self._is_small(node, uses))
        )

    def _is_small(self, root: int, uses: dict[int, int]) -> bool:
        """Whether it is a short formula with no shared part.

        Written twice, it fuses with both readers. As a cell, it may send their derivatives through memory.
        """
        parts = list(self.operands[root])
        for node in parts:
            parts += self.operands[node]
            if uses.get(node, 1) > 1 or len(parts) > _MOST_REPEATED:
                return False
        return True

    def _write(self, tape: Tape, root: int, cells: dict[int, int]) -> int:
        """Append an expression down to the nodes that have `cells`, and return its own cell."""
        first, append = len(tape.codes), tape.append
        pending = [(root, NO_PARENT)]
        while pending:
            node, parent = pending.pop()
            code, operands = self.codes[node], self.operands[node]
            if node in cells:
                append(VARIABLE, parent, cells[node])
            elif code == NUMBER:
                append(NUMBER, parent, self.numbers[node])
            elif self.operators[code].arity == LISTED:
                pending += zip(operands[::-1], tape.append_listed(code, parent, len(operands)), strict=True)
            else:
                token = append(code, parent)
                for operand in operands[::-1]:
                    pending.append((operand, token))
        return self.inputs + first
