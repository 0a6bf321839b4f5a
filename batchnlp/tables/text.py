"""CSV files as people save them, checked in one pass and kept as raw numbers in a temporary file."""

import re
import tempfile
from array import array
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from typing import IO, NamedTuple

import numpy as np

from batchnlp.tables.binary import StoredArray
from batchnlp.tables.cells import NumberReader, is_number, numeric_separator, split
from batchnlp.tables.headers import choose_columns, parse_label
from batchnlp.tables.layout import Layout, Part, Table, count_instances, listing

LONGEST_LINE = 2**27  # characters: five million numbers at full precision
MOST_TITLE_LINES = 100
_FEWEST_NUMBERED_COLUMNS = 5  # a shorter row 0, 1, 2, … may well be an instance
_BLANK = re.compile(r'[\s,;|"\x1a]*')
# A spreadsheet's error value, such as #DIV/0! or #N/A, begins an instance with a bad cell, not a comment.
_COMMENT = re.compile(r"\s*#(?![A-Z/0]+[!?]|N/?[ADV]\b|#+[,;\t])")


class _Line(NamedTuple):
    number: int
    text: str

    @property
    def is_comment(self) -> bool:
        return _COMMENT.match(self.text) is not None


def _filled_lines(stream: IO[str]) -> Iterator[_Line]:
    for number, text in enumerate(iter(lambda: stream.readline(LONGEST_LINE + 1), ""), start=1):
        if len(text) > LONGEST_LINE:
            raise ValueError(f"line {number} is longer than {LONGEST_LINE} characters; use .npy or HDF5")
        if "\0" in text:
            raise ValueError(
                f"line {number} is not UTF-8 text (UTF-16, or a binary file?); save it as UTF-8 CSV"
            )
        if not _BLANK.fullmatch(text):
            yield _Line(number, text)


def _text_columns(line: _Line, separator: str) -> list[int]:
    return [
        position for position, cell in enumerate(split(line.text, separator)) if cell and not is_number(cell)
    ]


def _find_table(lines: Iterator[_Line]) -> tuple[list[_Line], list[_Line], str]:
    """The lines above the numbers, the first line or two of numbers, and their separator."""
    above: list[_Line] = []
    line = next(lines, None)
    while line and len(above) <= MOST_TITLE_LINES:
        following = next(lines, None)
        if not line.is_comment and (separator := numeric_separator(line.text)):
            # Text beside numbers is a column of labels if the next line has it too; else it is a title.
            labels = _text_columns(line, separator)
            if not labels or not following or labels == _text_columns(following, separator):
                return above, [line, following] if following else [line], separator
        above.append(line)
        line = following
    last = f"; line {above[-1].number} is {listing([above[-1].text.strip()])}" if above else ""
    limit = f" in the first {MOST_TITLE_LINES} lines" if len(above) > MOST_TITLE_LINES else ""
    raise ValueError(f"found no row of numbers{limit}{last}")


def _width(cells: list[str]) -> int:
    return next((position + 1 for position in reversed(range(len(cells))) if cells[position]), 0)


def _find_header(
    above: list[_Line], first_row: list[str], separator: str, layout: Layout
) -> list[str] | None:
    """The line that names most columns after blocks, else the last that is as wide as the table."""
    header, most_named = None, 0
    for line in above:
        text = line.text.lstrip().removeprefix("#") if line.is_comment else line.text
        cells = split(text, separator)
        named = sum(parse_label(cell, layout) is not None for cell in cells)
        fits = _width(first_row) <= len(cells) and _width(cells) <= len(first_row)
        if not fits and named > 1:
            raise ValueError(
                f"the header on line {line.number} has {_width(cells)} columns, "
                f"but the row below it has {_width(first_row)}"
            )
        numbers = 0 if line.is_comment else sum(map(is_number, cells))
        if fits and numbers and (_width(cells) == _width(first_row) or 2 * numbers > len(cells) + 1):
            text = listing(cell for cell in cells if cell and not is_number(cell))
            raise ValueError(
                f"line {line.number} is neither a header nor an instance: it has numbers and {text}"
            )
        if fits and not numbers and any(cells) and named >= most_named:
            header, most_named = cells, named
    return header


def _numbers_the_columns(rows: list[_Line], separator: str) -> bool:
    """Whether the first row is the header 0, 1, 2, … that a data frame without column names writes."""
    cells = split(rows[0].text, separator)
    labels = cells if cells[0] else cells[1:]
    if len(rows) < 2 or rows[1].is_comment or labels != [str(position) for position in range(len(labels))]:
        return False
    following = split(rows[1].text, separator)
    if not cells[0] and following[0]:
        return True  # above a column of row labels
    wide = len(labels) >= _FEWEST_NUMBERED_COLUMNS
    decimals_follow = not any(cell.lstrip("-").isdigit() for cell in following)
    if wide != decimals_follow:
        raise ValueError(
            f"line {rows[0].number} counts from 0, so it may be a header or an instance: "
            "delete it, or write its first number as 0.0"
        )
    return wide


def read_text(stream: IO[str], layout: Layout, source: str, stack: ExitStack) -> Table:
    """Read a whole text table. Its numbers stay in a temporary file that `stack` removes."""
    lines = _filled_lines(stream)
    above, rows, separator = _find_table(lines)
    if layout.size == 1 and separator == "," and above and "," not in above[-1].text:
        separator = ";"  # under a header of one cell, a comma can only be a decimal mark
    header = _find_header(above, split(rows[0].text, separator), separator, layout)
    if header is None and _numbers_the_columns(rows, separator):
        header = split(rows.pop(0).text, separator)
    first_row = split(rows[0].text, separator)
    columns = choose_columns(header, first_row, layout)
    width = max(_width(first_row), _width(header or []))
    margin = next((position for position, cell in enumerate(first_row) if cell), 0)

    numbers = NumberReader(separator)
    values = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    count = 0
    for line in chain(rows, lines):
        if line.is_comment:
            continue
        cells = split(line.text, separator)
        if len(cells) < width or any(cells[width:]):
            raise ValueError(f"line {line.number} has {_width(cells)} columns, but the table has {width}")
        if header is None and any(cells[:margin]):
            raise ValueError(
                f"line {rows[0].number}, column 1: the cell is empty; write nan for a missing value"
            )
        values.write(array("d", numbers.convert(cells, columns.positions, line.number)))
        count += 1
    numbers.finish()

    stored = StoredArray(values, 0, (count, len(columns.positions)), np.dtype(np.float64))
    if isinstance(columns.entries, slice):
        count = count_instances(stored.shape, layout.size, layout.name)
    return Table(layout, source, [Part(stored, count, columns.entries)], columns.notes)
