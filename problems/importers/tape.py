"""All the expressions of a model, as one list of scalar tokens that each know their operator.

A *cell* is a value that tokens can refer to. Cells 0 to n − 1 are the inputs, and cell n + i is the value
of token i. Each expression is in prefix order, and may refer to the cells of earlier expressions.
"""

from array import array
from collections.abc import Iterable

from batchnlp.problems.importers.operators import NUMBER, OPERATORS, SUM

NO_PARENT = -1


class Tape:
    """What an importer writes, whatever its source.

    Attributes:
        inputs: How many variables and parameters there are.
        operators: The table that the codes refer to, to which an importer may add its own.
        codes: Each token's operator, `NUMBER` or `VARIABLE`.
        values: The number, or the cell that is referred to.
        parents: The token's operator, or `NO_PARENT` for the first token of an expression.
        linear: The linear parts, as the cell that gets each product, the cell in it, and its coefficient.
        constraints: The cell of each constraint's body.
        objective: The cell of the objective, if there is one.
    """

    def __init__(self, inputs: int) -> None:
        self.inputs = inputs
        self.operators = list(OPERATORS)
        self.codes, self.values, self.parents = array("h"), array("d"), array("i")
        self.linear: tuple[array, array, array] = array("q"), array("q"), array("d")
        self.constraints: list[int] = []
        self.objective: int | None = None

    def append(self, code: int, parent: int, value: float = 0.0) -> int:
        """Add a token as the next operand of `parent`, and return its position."""
        self.codes.append(code)
        self.values.append(value)
        self.parents.append(parent)
        return len(self.codes) - 1

    def append_listed(self, code: int, parent: int, count: int) -> list[int]:
        """Add an operator of `count` operands, and return the parent of each. Only a sum may have none."""
        if code == SUM:
            return [self.append(SUM if count else NUMBER, parent)] * count
        # A balanced tree of pairs, so that a maximum of thousands is a dozen levels deep.
        parents = [parent]
        for pair in range(count - 1):
            parents += [self.append(code, parents[pair])] * 2
        return parents[count - 1 :]

    def add_linear(self, owner: int, entries: Iterable[tuple[int, float]]) -> None:
        """Add Σ coefficient·cell, from pairs (cell, coefficient), to the expression whose cell is `owner`."""
        owners, cells, coefficients = self.linear
        for cell, coefficient in entries:
            owners.append(owner)
            cells.append(cell)
            coefficients.append(coefficient)

    def truncate(self, length: int) -> None:
        """Forget the tokens from this position on."""
        del self.codes[length:], self.values[length:], self.parents[length:]

    def error(self, message: str, token: int) -> ValueError:
        """An error about the expression that holds `token`. An importer may add where that came from."""
        return ValueError(message)
