"""Lines of a text table as cells, and cells as numbers."""

import csv
import re

from batchnlp.tables.layout import listing

_GROUPED_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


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


def _number(cell: str) -> float:
    return float(cell.replace(",", ".").replace("−", "-"))


def is_number(cell: str) -> bool:
    """Whether a cell is a number with either decimal mark."""
    try:
        _number(cell)
    except ValueError:
        return False
    return True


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
        self._comma_is_decimal = separator == ";"

    def convert(self, cells: list[str], positions: list[int], line: int) -> list[float]:
        """The numbers in the given columns of one line."""
        chosen = [cells[position] for position in positions]
        text = "".join(chosen)
        try:
            values = list(map(_number if "," in text or "−" in text else float, chosen))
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
        if "," in text and not self._comma_is_decimal:
            self._comma_is_decimal = any("," in c and not _GROUPED_THOUSANDS.fullmatch(c) for c in chosen)
        return values

    def finish(self) -> None:
        """Refuse the file if nothing in it showed what its commas mean."""
        if "," in self._first_use and not self._comma_is_decimal:
            raise ValueError(
                f"the comma in {self._first_use[',']} may mark decimals or thousands: "
                "write decimal points and no thousands separator"
            )


def _complaint(cell: str) -> str:
    if not cell:
        return "the cell is empty; write nan for a missing value"
    grouped = is_number(re.sub(r"[.,'\s]", "", cell))
    return f"{listing([cell])} is not a number" + (
        "; write it without thousands separators" if grouped else ""
    )
