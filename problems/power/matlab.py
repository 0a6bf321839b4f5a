"""The part of MATLAB that case files are written in: assignments of matrices, with arithmetic and indexing.

Case files are programs, and many convert units after their tables. Whatever is outside this subset is refused
with its line. Nothing is ever handed to Python's `eval`.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from batchnlp.problems.power.scanner import Scanner

MAX_NESTING = 40
# How many numbers the statements may compute: enough for many passes over every table.
BASE_WORK = 1_000_000
WORK_PER_CHARACTER = 4

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*+(?:\.[A-Za-z][A-Za-z0-9_]*+)*+")
_NUMBER = re.compile(r"(?:[0-9]++(?:\.(?![*/^]|\.\.)[0-9]*+)?|\.[0-9]++)(?:[eEdD][-+]?[0-9]++)?")
_STRING = re.compile(r"""'(?:[^'\n]|'')*+'|"(?:[^"\n]|"")*+\"""")
_FUNCTION = re.compile(r"function\b")
_SIGNATURE = re.compile(r"[^\n;,(%]*+(?:\([^\n)]*+\))?")  # people name it after the file, identifier or not
_END = re.compile(r"end\b")
_SEPARATOR = re.compile(r"[,;\n]")
_ROW_END = re.compile(r"[;\n]")
_SIGN = re.compile(r"[-+]")
_PRODUCT = re.compile(r"\.?[*/]")
_POWER = re.compile(r"\.?\^")

_CONSTANTS = {"pi": np.pi, "Inf": np.inf, "inf": np.inf, "NaN": np.nan, "nan": np.nan}
_FUNCTIONS = {
    name: getattr(np, name)
    for name in ("abs", "sqrt", "exp", "log", "sin", "cos", "tan", "asin", "acos", "atan")
}
_OPERATORS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}
_SUBSET = "a case file may hold only assignments of numbers, tables and arithmetic on them"

# Numbers are always two-dimensional. Text can only be stored; cell arrays and empty structs become "".
Value = np.ndarray | str


class Variable(NamedTuple):
    """A value, the line that assigned it, and the line of each of its rows."""

    value: Value
    line: int
    row_lines: np.ndarray


class Workspace(NamedTuple):
    """What a file leaves behind. A field of a struct is a variable with a dotted name."""

    variables: dict[str, Variable]
    function: str  # empty for a script, as are the outputs
    outputs: list[str]
    last_line: int


def run_matlab(text: str, path: str, index_functions: Mapping[str, Mapping[str, int]]) -> Workspace:
    """Run a file. `index_functions` gives the named outputs of `idx_bus` and its kin, in order."""
    with np.errstate(all="ignore"):  # as in MATLAB; the reader of the tables refuses NaN where it matters
        return _Interpreter(text, path, index_functions).run()


class _Interpreter:
    """Evaluates as it parses, by recursive descent."""

    def __init__(self, text: str, path: str, index_functions: Mapping[str, Mapping[str, int]]) -> None:
        self.source = Scanner(text, path)
        self.index_functions = index_functions
        self.variables: dict[str, Variable] = {}
        self.structs: set[str] = set()
        self.work_left = BASE_WORK + WORK_PER_CHARACTER * len(text)
        self.depth = 0
        self.in_matrix = False
        self.last_matrix: tuple[Value, list[int]] = ("", [])

    def run(self) -> Workspace:
        source = self.source
        self.skip_separators()
        function, outputs = self.header() if source.take(_FUNCTION) else ("", [])
        self.skip_separators()
        while not source.at_end and self.statement():
            if not source.at_end and not source.take(_SEPARATOR):
                raise source.unexpected("the end of the statement")
            self.skip_separators()
        return Workspace(self.variables, function, outputs, source.line)

    def skip_separators(self) -> None:
        while self.source.take(_SEPARATOR):
            pass

    def header(self) -> tuple[str, list[str]]:
        outputs = self.names() if self.source.accept("[") else [self.source.take(_NAME)]
        self.source.expect("=")
        return self.source.take(_SIGNATURE), outputs

    def names(self) -> list[str]:
        names = []
        while not self.source.accept("]"):
            name = "~" if self.source.accept("~") else self.source.take(_NAME)
            if not name:
                raise self.source.unexpected("a name")
            names.append(name)
            self.source.accept(",")
        return names

    def statement(self) -> bool:
        """Run one statement, and say whether the program goes on."""
        source, line = self.source, self.source.line
        if source.accept("["):
            self.assign_indices(line)
            return True
        name = source.take(_NAME)
        if not name:
            raise source.unexpected("an assignment")
        if source.accept("="):
            self.assign(name, self.expression(), line)
        elif name in self.variables and source.accept("("):
            self.assign_part(name)
        elif name == "define_constants":
            for constants in self.index_functions.values():
                for constant, number in constants.items():
                    self.assign(constant, _scalar(number), line)
        elif name in ("end", "endfunction"):
            self.skip_separators()
            if not source.at_end:
                raise source.unexpected(f"nothing after {name!r}")
        elif name == "return":
            return False
        else:
            raise source.error(f"cannot run the statement that starts with {name[:40]!r}: {_SUBSET}", line)
        return True

    def assign(self, name: str, value: Value, line: int) -> None:
        if name in self.structs:
            raise self.source.error(f"{name[:40]} is replaced after its fields were set", line)
        if "." in name:
            self.structs.add(name.partition(".")[0])
        matrix, lines = self.last_matrix
        rows = 0 if isinstance(value, str) else len(value)
        self.variables[name] = Variable(value, line, np.array(lines if value is matrix else [line] * rows))

    def assign_indices(self, line: int) -> None:
        """`[PQ, PV, ...] = idx_bus`: the outputs go by position, whatever the file calls them."""
        names = self.names()
        self.source.expect("=")
        function = self.source.take(_NAME)
        if self.source.accept("("):
            self.source.expect(")")
        numbers = self.index_functions.get(function, {}).values()
        if len(names) > len(numbers):
            raise self.source.error(
                f"cannot get {len(names)} results from {function[:40]!r}: {_SUBSET}", line
            )
        for name, number in zip(names, numbers, strict=False):
            self.assign(name, _scalar(number), line)

    def assign_part(self, name: str) -> None:
        """`table(rows, columns) = value`."""
        variable = self.variables[name]
        table = self.numeric(variable.value)
        rows, columns = self.subscripts(table)
        self.source.expect("=")
        value = self.numeric(self.expression())
        wanted = (rows.size, columns.size)
        if 1 in wanted and 1 in value.shape and value.size == rows.size * columns.size:
            value = value.reshape(wanted)
        if value.shape not in ((1, 1), wanted):
            raise self.source.error(f"cannot assign {_size(value.shape)} values to {_size(wanted)} entries")
        table[rows, columns] = value

    def expression(self) -> Value:
        value = self.product()
        while not self.sign_starts_entry() and (operator := self.source.take(_SIGN)):
            value = self.apply(operator, value, self.product())
        return value

    def sign_starts_entry(self) -> bool:
        """`[1 -2]` has two entries, while `[1 - 2]` and `[1-2]` have one."""
        return self.in_matrix and self.source.after_space and not self.source.peek(2)[1:].isspace()

    def product(self) -> Value:
        value = self.signed_power()
        while operator := self.source.take(_PRODUCT):
            value = self.apply(operator, value, self.signed_power())
        return value

    def signed_power(self) -> Value:
        negative = self.signs()
        value = self.operand()
        while operator := self.source.take(_POWER):
            exponent_sign = -1.0 if self.signs() else 1.0
            value = self.apply(operator, value, exponent_sign * self.numeric(self.operand()))
        return -self.numeric(value) if negative else value

    def signs(self) -> bool:
        negative = False
        while sign := self.source.take(_SIGN):
            negative ^= sign == "-"
        return negative

    def operand(self) -> Value:
        source = self.source
        value: Value
        if number := source.take(_NUMBER):
            value = _scalar(float(number.lower().replace("d", "e")))
        elif name := source.take(_NAME):
            value = self.named(name)
        elif text := source.take(_STRING):
            return text[1:-1]
        elif source.peek() == "{":
            source.skip_cell_array()
            value = ""
        elif source.peek() == "[":
            value = self.matrix()
        elif source.accept("("):
            value = self.nested(in_matrix=False)
            source.expect(")")
        else:
            raise source.unexpected("a number")
        if not source.after_space and source.accept("'"):
            return value if isinstance(value, str) else value.T
        return value

    def nested(self, in_matrix: bool) -> Value:
        """An expression within brackets of either kind."""
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise self.source.error(f"brackets are nested more than {MAX_NESTING} deep")
        outer, self.in_matrix = self.in_matrix, in_matrix
        value = self.expression()
        self.in_matrix = outer
        self.depth -= 1
        return value

    def named(self, name: str) -> Value:
        source = self.source
        has_arguments = not (self.in_matrix and source.after_space) and source.accept("(")
        if name in self.variables:
            value = self.variables[name].value
            if has_arguments:
                table = self.numeric(value)
                return table[self.subscripts(table)]
            if isinstance(value, str):
                return value
            self.spend(value.size + len(value))
            return value.copy()  # MATLAB has no aliases
        if has_arguments and name in _FUNCTIONS:
            argument = self.numeric(self.nested(in_matrix=False))
            source.expect(")")
            return _FUNCTIONS[name](argument)
        if not has_arguments and name in _CONSTANTS:
            return _scalar(_CONSTANTS[name])
        if name == "struct" and (not has_arguments or source.accept(")")):
            return ""
        if self.in_matrix and source.peek() == "=":
            raise source.error("the table before this statement is not closed with ']'")
        raise source.error(f"{name[:40]!r} is not defined: {_SUBSET}")

    def subscripts(self, table: np.ndarray) -> tuple[np.ndarray, ...]:
        """`rows, columns)`, as an index into the table."""
        rows = self.subscript(table.shape[0])
        self.source.expect(",")
        columns = self.subscript(table.shape[1])
        self.source.expect(")")
        self.spend(rows.size * columns.size)
        return np.ix_(rows, columns)

    def subscript(self, length: int) -> np.ndarray:
        if self.source.accept(":"):
            self.spend(length)
            return np.arange(length)
        index = self.positions(length)
        if self.source.accept(":"):
            last = self.positions(length)
            if index.size != 1 or last.size != 1:
                raise self.source.error("a range needs one number at each end")
            index = np.arange(index[0], last[0] + 1)
            self.spend(index.size)
        return index

    def positions(self, length: int) -> np.ndarray:
        if self.source.take(_END):
            return np.arange(max(length - 1, 0), length)
        index = self.numeric(self.nested(in_matrix=False)).ravel(order="F")
        valid = (index >= 1) & (index <= length) & (index == np.floor(index))
        if not valid.all():
            raise self.source.error(
                f"the index {index[~valid][0]:g} is not a whole number from 1 to {length}"
            )
        return index.astype(np.intp) - 1

    def matrix(self) -> Value:
        source, opened = self.source, self.source.line
        source.expect("[")
        blocks: list[np.ndarray] = []
        lines: list[int] = []
        has_text = False
        while not source.accept("]"):
            if source.take(_ROW_END):
                continue
            block, block_lines = source.take_plain_rows() or self.row(opened)
            if isinstance(block, str):
                has_text = True
            elif block.size:
                if blocks and block.shape[1] != blocks[0].shape[1]:
                    message = f"this row has {block.shape[1]} columns, the one before it {blocks[0].shape[1]}"
                    raise source.error(message, block_lines[0])
                blocks.append(block)
                lines += block_lines
        if has_text:
            return ""
        value = np.concatenate(blocks) if blocks else np.empty((0, 0))
        self.last_matrix = (value, lines)
        return value

    def row(self, opened: int) -> tuple[Value, list[int]]:
        """One row of a matrix, entry by entry, and its line."""
        source, line = self.source, self.source.line
        entries = []
        tight_comma = blank_separator = False
        while source.peek() not in (";", "\n", "]"):
            if source.at_end:
                raise source.cut_short("table", opened)
            entries.append(self.nested(in_matrix=True))
            if source.accept(","):
                tight_comma |= not source.after_space and source.peek().isdigit()
            elif source.peek() not in (";", "\n", "]", ""):
                if not source.after_space:
                    raise source.unexpected("a space or a comma")
                blank_separator = True
        if tight_comma and blank_separator:
            raise source.error("this row seems to have decimal commas; write decimal points", line)
        parts = [entry for entry in entries if not isinstance(entry, str)]
        if len(parts) < len(entries):
            return "", [line]
        parts = [part for part in parts if part.size]
        if len({len(part) for part in parts}) > 1:
            raise source.error("the parts of this row differ in height", line)
        block = np.concatenate(parts, axis=1) if parts else np.empty((0, 0))
        return block, [line] * len(block)

    def apply(self, operator: str, left: Value, right: Value) -> np.ndarray:
        a, b = self.numeric(left), self.numeric(right)
        elementwise = {"*": a.size == 1 or b.size == 1, "/": b.size == 1, "^": a.size == b.size == 1}
        if not elementwise.get(operator, True):
            raise self.source.error(f"matrix algebra is not supported; did you mean '.{operator}'?")
        if a.shape != b.shape and (1, 1) not in (a.shape, b.shape):
            raise self.source.error(f"cannot combine {_size(a.shape)} and {_size(b.shape)} values")
        self.spend(max(a.size, b.size))
        return _OPERATORS[operator[-1]](a, b)

    def numeric(self, value: Value) -> np.ndarray:
        if isinstance(value, str):
            raise self.source.error("expected numbers, found text or a cell array")
        return value

    def spend(self, entries: int) -> None:
        """Keep time and memory linear in the file: a few lines of `a = [a a]` would fill any machine."""
        self.work_left -= entries
        if self.work_left < 0:
            raise self.source.error("the statements up to here compute far more numbers than the file holds")


def _scalar(number: float) -> np.ndarray:
    return np.array([[number]], dtype=float)


def _size(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape))
