"""Lines of a text table as cells, and cells as numbers."""

import csv
import re

from batchnlp.tables.layout import listing

_GROUPED_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_DRESSED_NUMBER = re.compile(
    r"[-+−(]?[$€£]? ?[-+−]?(\d{1,3}([.,'\s]\d{3})+|\d+)([.,]\d+)?\)?(\s*[%$€£]|\s+[^\W\d]+)?"
)
_MISSING = re.compile(r"n/?a|<na>|null|none|missing|error|failed|[-–?.]+|#[\w/]+[!?]?|=.+", re.IGNORECASE)


def split(line: str, separator: str) -> list[str]:
    """The cells of a line, without quotes or padding. A space as the separator stands for any run of them."""
    if '"' in line:
        try:
            cells = next(csv.reader([line.strip("\n ")], delimiter=separator, skipinitialspace=True))
        except csv.Error:  # a cell too long to be one: this is not the separator
            cells = [line]
    else:
        cells = line.split(None if separator == " " else separator)
    return list(map(str.strip, cells))


def width_of(cells: list[str]) -> int:
    """The number of cells up to the last that is filled."""
    return next((position + 1 for position in reversed(range(len(cells))) if cells[position]), 0)


def _number(cell: str) -> float:
    if "_" in cell:  # Python reads the label 1_2 as twelve
        raise ValueError(cell)
    return float(cell.replace(",", ".").replace("−", "-"))


def is_number(cell: str) -> bool:
    """Whether a cell is a number with either decimal mark."""
    try:
        _number(cell)
    except ValueError:
        return False
    return True


def is_spoilt_instance(cells: list[str]) -> bool:
    """Whether cells that could pass for labels are values such as `5 %`, or marks such as `NA`."""
    filled = [cell for cell in cells if cell]
    return bool(filled) and all(
        is_number(cell) or _DRESSED_NUMBER.fullmatch(cell) or _MISSING.fullmatch(cell) for cell in filled
    )


def numeric_separator(line: str) -> str | None:
    """The separator that makes at least half of a line's cells numbers; None for a title or a header."""
    # A comma beside any other separator but a space is a decimal mark.
    candidates = [separator for separator in ";\t|" if separator in line] or [",", " "]
    shares = {}
    for separator in candidates:
        filled = [cell for cell in split(line, separator) if cell]
        shares[separator] = sum(map(is_number, filled)) / max(1, len(filled))
    best = max(shares, key=shares.__getitem__)
    return best if shares[best] >= (1 if best == " " else 0.5) else None


class NumberReader:
    """Converts rows to numbers, and refuses a file in which a comma or a point may group thousands."""

    def __init__(self, separator: str) -> None:
        self._first_use: dict[str, str] = {}
        # Semicolons separate cells where the comma marks decimals and the point groups thousands.
        self._doubtful: str | None = "." if separator == ";" else ","

    def convert(self, cells: list[str], positions: list[int], line: int) -> list[float]:
        """The numbers in the given columns of one line."""
        chosen = [cells[position] for position in positions]
        text = "".join(chosen)
        try:
            values = list(map(_number if "," in text or "−" in text or "_" in text else float, chosen))
        except ValueError:
            position = next(position for position in positions if not is_number(cells[position]))
            raise ValueError(f"line {line}, column {position + 1}: {_complaint(cells[position])}") from None
        for mark in ".,":
            if mark in text and mark not in self._first_use:
                example = next(cell for cell in chosen if mark in cell)
                self._first_use[mark] = f"{listing([example])} on line {line}"
        if len(self._first_use) == 2:
            raise ValueError(
                f"{self._first_use['.']} has a point and {self._first_use[',']} a comma: "
                "use one decimal mark and no thousands separator"
            )
        if (doubtful := self._doubtful) and doubtful in text:
            is_decimal = any(doubtful in cell and not _GROUPED_THOUSANDS.fullmatch(cell) for cell in chosen)
            self._doubtful = None if is_decimal else doubtful
        return values

    def finish(self) -> None:
        """Refuse the file if nothing in it showed what its commas or points mean."""
        if self._doubtful in self._first_use:
            raise ValueError(
                f"the {'comma' if self._doubtful == ',' else 'point'} in {self._first_use[self._doubtful]} "
                "may mark decimals or thousands: write no thousands separator, and one more decimal"
            )


def _complaint(cell: str) -> str:
    if not cell:
        return "the cell is empty; write nan for a missing value"
    if cell.startswith("="):
        return f"the formula {listing([cell])} has no value yet; open and save the file in a spreadsheet"
    grouped = is_number(re.sub(r"[.,'\s]", "", cell))
    return f"{listing([cell])} is not a number" + (
        "; write it without thousands separators" if grouped else ""
    )
