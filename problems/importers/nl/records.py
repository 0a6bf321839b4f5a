"""The header of an `.nl` file, and the records after it, which are the same in text and in binary.

A record is an optional key character and some fields, whose kinds are spelled as in `struct`:
`i` and `h` for integers and `d` for a real.
"""

import codecs
import re
import struct
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

HEADER_LINES = 10
_LINE = re.compile(rb"\s*([^\r\n]*)(?:\r\n?|\n|$)")
_FEWEST_COUNTS = (3, 2, 2, 2, 2, 2, 2, 2, 3)  # on lines 2 to 10; older writers leave out the later counts
_TOKEN_FIELDS = {"o": "i", "v": "i", "n": "d", "s": "h", "l": "i"}


class Header(NamedTuple):
    """The counts of the header that matter here."""

    variables: int
    constraints: int
    objectives: int
    logical_constraints: int
    complementarities: int
    functions: int
    integers: int
    linear_entries: int  # of the J and G segments together
    defined_variables: int


class Records(ABC):
    """A cursor over the records. `position` is that of the latest one."""

    position: int

    def __init__(self, source: str, size: int) -> None:
        self.source, self.size = source, size

    def error(self, message: str, position: int | None = None) -> ValueError:
        """An error that names the file and the place, by default that of the latest record."""
        place = self.place(self.position if position is None else position)
        return ValueError(f"{self.source}, {place}: {message}")

    @abstractmethod
    def place(self, position: int) -> str:
        """A position, in words."""

    @abstractmethod
    def key(self) -> str:
        """Begin a record that has a key. The key is empty at the end of the file."""

    @abstractmethod
    def fields(self, kinds: str) -> Any:
        """The next fields of the record that was begun."""

    @abstractmethod
    def row(self, kinds: str) -> Any:
        """The fields of a whole record that has no key."""

    @abstractmethod
    def word(self) -> str:
        """A name that ends the record."""

    @abstractmethod
    def token(self) -> tuple[str, Any]:
        """The key and the number of an operator, a variable or a constant; any other key comes with None."""


class TextRecords(Records):
    """One record on each line."""

    def __init__(self, source: str, data: bytes, start: int) -> None:
        super().__init__(source, len(data))
        self.position = len(data[:start].splitlines())
        self._lines = enumerate(data[start:].splitlines(), self.position + 1)
        self._words: list[bytes] = []
        self._tokens: dict[bytes, tuple[str, Any]] = {}
        self._line = b""

    def place(self, position: int) -> str:
        return f"line {position}"

    def _advance(self) -> bytes:
        for number, line in self._lines:
            self.position = number
            if line := line.partition(b"#")[0].strip():
                self._line = line
                return line
        self._line = b""
        return b""

    def key(self) -> str:
        line = self._advance()
        self._words = line[1:].split()
        return line[:1].decode("latin-1")

    def fields(self, kinds: str) -> Any:
        words, self._words = self._words, self._words[len(kinds) :]
        try:
            numbers = [float(words[i]) if kind == "d" else int(words[i]) for i, kind in enumerate(kinds)]
        except (ValueError, IndexError):
            raise self._mismatch(kinds) from None
        if any(number != number for number in numbers):
            raise self._mismatch(kinds)
        return numbers

    def _mismatch(self, kinds: str) -> ValueError:
        if not self._line:
            return self.error("the file ends too early")
        wanted = " and ".join("a number" if kind == "d" else "an integer" for kind in kinds)
        return self.error(f"expected {wanted}, got {self._line[:40].decode('latin-1')!r}")

    def row(self, kinds: str) -> Any:
        self._words = self._advance().split()
        return self.fields(kinds)

    def word(self) -> str:
        return b"".join(self._words[:1]).decode("latin-1")

    def token(self) -> tuple[str, Any]:
        line = self._advance()
        token = self._tokens.get(line)  # most lines of a large file repeat
        if token is None:
            token = self._tokens[line] = self._parse_token(line)
        return token

    def _parse_token(self, line: bytes) -> tuple[str, Any]:
        key, self._words = line[:1].decode("latin-1"), line[1:].split()
        return key, self.fields("i" if key in "ov" else "d")[0] if key in _TOKEN_FIELDS else None


class BinaryRecords(Records):
    """Packed fields, in the byte order `order`."""

    def __init__(self, source: str, data: bytes, start: int, order: str) -> None:
        super().__init__(source, len(data))
        self._data, self._order = data, order
        self.position = self._next = start

    def place(self, position: int) -> str:
        return f"byte {position}"

    def key(self) -> str:
        self.position = self._next
        self._next += 1
        return chr(self._data[self.position]) if self.position < self.size else ""

    def fields(self, kinds: str) -> Any:
        layout = self._order + kinds
        try:
            numbers = struct.unpack_from(layout, self._data, self._next)
        except struct.error:
            raise self.error("the file ends too early") from None
        self._next += struct.calcsize(layout)
        if numbers and (numbers[0] != numbers[0] or numbers[-1] != numbers[-1]):
            raise self.error("expected a number, got NaN")
        return numbers

    def row(self, kinds: str) -> Any:
        self.position = self._next
        return self.fields(kinds)

    def word(self) -> str:
        (length,) = self.fields("i")
        return self.fields(f"{length}s")[0].decode("latin-1")

    def token(self) -> tuple[str, Any]:
        key = self.key()
        return key, self.fields(_TOKEN_FIELDS[key])[0] if key in _TOKEN_FIELDS else None


def open_records(source: str, data: bytes) -> tuple[Header, Records]:
    """Read the header, which is text in both formats. `source` names the file in messages."""
    data = data.removeprefix(codecs.BOM_UTF8)
    lines, start = [], 0
    for _ in range(HEADER_LINES):
        match = _LINE.match(data, start)
        assert match is not None
        lines.append(match)
        start = match.end()

    def error(line: int, message: str) -> ValueError:
        number = len((data[: lines[line].start(1)] + b".").splitlines())
        return ValueError(f"{source}, line {number}: {message}")

    if not re.match(rb"[gb](?![a-zA-Z])", lines[0][1]):
        raise error(0, f"an .nl file begins with g (ASCII text) or b (binary), got {lines[0][1][:20]!r}")
    counts = []
    for line, fewest in enumerate(_FEWEST_COUNTS, 1):
        words = lines[line][1].partition(b"#")[0].split()
        if len(words) < fewest or not all(word.isdigit() and len(word) < 19 for word in words):
            raise error(line, f"expected {fewest} or more counts in the header, got {lines[line][1][:40]!r}")
        counts.append([*map(int, words), 0, 0, 0, 0])
    sizes, nonlinear, _, _, options, discrete, nonzeros, _, defined = counts
    if sum(sizes[:3]) > len(data):  # each has a record of its own
        claim = f"{sizes[0]:,} variables, {sizes[1]:,} constraints and {sizes[2]:,} objectives"
        raise error(1, f"the header claims {claim}, more than a file of {len(data):,} bytes can hold")
    header = Header(
        variables=sizes[0],
        constraints=sizes[1],
        objectives=sizes[2],
        logical_constraints=sizes[5],
        complementarities=sum(nonlinear[2:4]),
        functions=options[1],
        integers=sum(discrete[:5]),
        linear_entries=sum(nonzeros[:2]),
        defined_variables=sum(defined[:5]),
    )
    if lines[0][1].startswith(b"g"):
        return header, TextRecords(source, data, start)
    if options[2] > 2:
        raise error(5, f"the binary numbers are not IEEE doubles (arithmetic kind {options[2]})")
    return header, BinaryRecords(source, data, start, ">" if options[2] == 2 else "<")
