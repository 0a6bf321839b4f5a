"""The lines of a text table, and where among them its titles end and its instances begin."""

import re
from collections.abc import Iterable, Iterator
from itertools import compress
from typing import NamedTuple

from batchnlp.tables.cells import is_number, is_spoilt_instance, numeric_separator, split, width_of
from batchnlp.tables.first_row import labels_by_number
from batchnlp.tables.labels import parse_label
from batchnlp.tables.layout import Layout, listing

LONGEST_LINE = 2**27  # characters: five million numbers at full precision
MOST_TITLE_LINES = 100
_BLANK = re.compile(r'(?!""$)[\s,;|"\x1a]*')  # pandas writes a lone missing value as ""
# A spreadsheet's error value, such as #DIV/0! or #N/A, begins an instance with a bad cell, not a comment.
_COMMENT = re.compile(r"\s*#(?![A-Z/0]+[!?]|N/?[ADV]\b|#*[,;\t])")


class Line(NamedTuple):
    number: int
    text: str

    @property
    def is_comment(self) -> bool:
        return _COMMENT.match(self.text) is not None


def filled_lines(texts: Iterable[str]) -> Iterator[Line]:
    """The lines that are not blank, with their numbers."""
    for number, text in enumerate(texts, start=1):
        if len(text) > LONGEST_LINE:
            raise ValueError(f"line {number} is longer than {LONGEST_LINE} characters; use .npy or HDF5")
        if "\0" in text:
            raise ValueError(
                f"line {number} is not UTF-8 text (UTF-16, or a binary file?); save it as UTF-8 CSV"
            )
        if not _BLANK.fullmatch(text):
            yield Line(number, text)


def _text_columns(line: Line, separator: str) -> list[int]:
    return [
        position for position, cell in enumerate(split(line.text, separator)) if cell and not is_number(cell)
    ]


def _separator_under(header: Line, line: Line, layout: Layout) -> str | None:
    """The separator by which `line` has a value under a block's name, whatever its other cells hold."""
    for separator in ";\t|,":
        if separator in header.text and not header.is_comment:
            labels, cells = split(header.text, separator), split(line.text, separator)
            pairs = zip(labels, cells, strict=False)
            if not any(map(is_number, labels)) and any(
                is_number(b) and parse_label(a, layout) for a, b in pairs
            ):
                return separator
    return None


def find_table(lines: Iterator[Line], layout: Layout) -> tuple[list[Line], list[Line], str]:
    """The lines above the numbers, the first line or two of numbers, and their separator."""
    above: list[Line] = []
    line = next(lines, None)
    while line and len(above) <= MOST_TITLE_LINES:
        following = next(lines, None)
        rows = [line, following] if following else [line]
        if not line.is_comment:
            separator = numeric_separator(line.text)
            # Text beside numbers is a column of labels if the next line has it too; else it is a title.
            labels = _text_columns(line, separator) if separator else []
            if separator and (not labels or not following or labels == _text_columns(following, separator)):
                return above, rows, separator
            if above and (separator := _separator_under(above[-1], line, layout)):
                return above, rows, separator
        above.append(line)
        line = following
    last = f"; line {above[-1].number} is {listing([above[-1].text.strip()])}" if above else ""
    limit = f" in the first {MOST_TITLE_LINES} lines" if len(above) > MOST_TITLE_LINES else ""
    raise ValueError(f"found no row of numbers{limit}{last}")


def _refuse_if_instance(line: Line, cells: list[str], first_row: list[str], fits: bool) -> None:
    """A line above the first clean instance may be one with a fault, which must not pass for a title."""
    is_numeric = list(map(is_number, first_row))
    under = list(compress(cells, is_numeric))
    numbers, numbers_below = sum(map(is_number, cells)), sum(is_numeric)
    is_as_wide = fits and numbers and width_of(cells) == width_of(first_row)
    if is_as_wide or (numbers and 2 * sum(map(is_number, under)) > numbers_below):
        text = listing(cell for cell in cells if cell and not is_number(cell))
        raise ValueError(f"line {line.number} is neither a header nor an instance: it has numbers and {text}")
    if len(under) == numbers_below and is_spoilt_instance(under) and (all(under) or not numbers):
        raise ValueError(
            f"line {line.number} looks like an instance, but {listing([next(filter(None, under))])} is not "
            "a number: write plain numbers, and nan for a missing value"
        )


def find_header(above: list[Line], first_row: list[str], separator: str, layout: Layout) -> list[str] | None:
    """The line that names most columns after blocks, else the first with a label over every number."""
    header, most_named = None, 0
    for line in above:
        text = line.text.lstrip().removeprefix("#") if line.is_comment else line.text
        cells = split(text, separator)
        if len(cells) == 1 < len(words := re.split(r"[\s,;|]+", cells[0])) == len(first_row):
            # `numpy.savetxt` writes its header as given, whatever the delimiter.
            cells = words if all(parse_label(word, layout) for word in words) else cells
        named = sum(parse_label(cell, layout) is not None for cell in cells)
        fits = width_of(first_row) <= len(cells) and width_of(cells) <= len(first_row)
        if not fits and named > 1:
            raise ValueError(
                f"the header on line {line.number} has {width_of(cells)} columns, "
                f"but the row below it has {width_of(first_row)}"
            )
        if fits and not named and not line.is_comment and labels_by_number(cells, first_row, layout):
            header = header if most_named else ["", *cells[1:]]
            continue
        if not line.is_comment:
            _refuse_if_instance(line, cells, first_row, fits)
        if not fits or (not line.is_comment and any(map(is_number, cells))):
            continue
        if named and named >= most_named:
            header, most_named = cells, named
        elif header is None and not line.is_comment and _covers(cells, first_row):
            header = cells
    return header


def _covers(cells: list[str], first_row: list[str]) -> bool:
    labels = [cell for cell, below in zip(cells, first_row, strict=False) if is_number(below)]
    return any(labels) and all(labels[1:])  # row numbers may have no label
