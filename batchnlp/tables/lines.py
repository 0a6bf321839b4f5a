"""The lines of a text table, and where among them its titles end and its instances begin."""

import re
from collections.abc import Iterable, Iterator
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np

from batchnlp.tables.cells import is_number, is_spoilt_instance, numeric_separator, split
from batchnlp.tables.labels import parse_label
from batchnlp.tables.layout import ROW_LABELS, Layout, listing

LONGEST_LINE = 2**27  # characters: five million numbers at full precision
MOST_TITLE_LINES = 100
_FEWEST_NUMBERED_COLUMNS = 5  # a shorter row 0, 1, 2, … may well be an instance
_BLANK = re.compile(r'(?!""$)[\s,;|"\x1a]*')  # pandas writes a lone missing value as ""
# A spreadsheet's error value, such as #DIV/0! or #N/A, begins an instance with a bad cell, not a comment.
_COMMENT = re.compile(r"\s*#(?![A-Z/0]+[!?]|N/?[ADV]\b|#*[,;\t])")
_WHOLE = re.compile(r"0|[1-9][0-9]{0,14}")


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


def width_of(cells: list[str]) -> int:
    """The number of cells up to the last that is filled."""
    return next((position + 1 for position in reversed(range(len(cells))) if cells[position]), 0)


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
        if fits and not named and not line.is_comment and _labels_by_number(cells, first_row, layout):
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


def _labels_by_number(cells: list[str], first_row: list[str], layout: Layout) -> bool:
    """Whether a line is a header such as `,101,102,205`, above a column of row labels."""
    corner, *labels = cells[: width_of(cells)] or [""]
    is_corner = corner.casefold() in ROW_LABELS and first_row[0] != ""
    is_series = labels == ["0"]  # one column, which may be one instance
    return is_corner and (len(labels) == layout.size or is_series) and _are_ids(labels)


def _are_ids(cells: list[str]) -> bool:
    return all(map(_WHOLE.fullmatch, cells)) and len(set(cells)) == len(cells)


def is_header_of_numbers(line: Line, first: list[str], below: list[list[str]], layout: Layout) -> bool:
    """Whether a table's first row is the numbers of its columns. Where it could be either, it is refused."""
    if not below:
        return False
    if _labels_by_number(first, below[0], layout):
        return True
    positions = [position for position, cell in enumerate(first) if is_number(cell)]
    labels = [first[position] for position in positions]
    cells = [[row[position] for position in positions] for row in below if len(row) >= width_of(first)]
    cells = [row for row in cells if all(map(is_number, row))]
    if not cells or not labels or not _are_ids(labels):
        return False
    ids = [int(label) for label in labels]
    is_decimal = np.array([[not cell.lstrip("-+−").isdigit() for cell in row] for row in cells])
    if ids == list(range(len(ids))) and len(ids) >= _FEWEST_NUMBERED_COLUMNS and is_decimal[0].all():
        return True  # what a data frame without column names writes
    if not _stands_out(ids, cells, is_decimal):
        return False
    if len(ids) > 1 and {(number,) for number in ids} == set(layout.members(None) or ()):
        return True
    raise ValueError(
        f"line {line.number} has only whole numbers and is unlike the rest, so it may be a header or an "
        "instance: delete a header, and put the columns' names above an instance "
        f"(or, in a text file, write {labels[0]} as {labels[0]}.0)"
    )


def _stands_out(ids: list[int], cells: list[list[str]], is_decimal: np.ndarray) -> bool:
    first = np.array(ids, float)
    rest = np.char.replace(np.char.replace(cells, ",", "."), "−", "-").astype(float)
    if len(ids) == 1:
        return bool(is_decimal.all() and (first == 0 or first > 10 * abs(rest).max()))
    rises = all(left < right for left, right in pairwise(ids))
    if is_decimal.mean() >= 0.5 or (rises and is_decimal.any()):
        return True
    if len(ids) >= _FEWEST_NUMBERED_COLUMNS and (np.diff(first) == 1).all():
        return bool((np.diff(rest[0]) != 1).any())
    # Whole numbers throughout: a series such as 1, 2, 3 and 2, 4, 6 is data.
    is_series = np.ptp(rest[0] - first) == 0 or (rest[0] * first[-1] == first * rest[0, -1]).all()
    is_apart = ((first < rest.min(axis=0)) | (first > rest.max(axis=0))).all()
    return bool(rises and is_apart and not is_series and rest.size > 2)
