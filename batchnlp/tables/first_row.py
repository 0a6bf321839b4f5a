"""Whether a first row of numbers is a header or an instance."""

import re

import numpy as np

from batchnlp.tables.cells import is_number, width_of
from batchnlp.tables.layout import ROW_LABELS, Layout

_FEWEST_NUMBERED_COLUMNS = 5  # a shorter row 0, 1, 2, … may well be an instance
_FEWEST_STEPPED_COLUMNS = 4
_NEAR = 0.25  # of a value, for a scenario that varies it
_ALIKE = 0.9  # a correlation
_SMALL_GAP = 9  # what numbers of one digit can differ by
_WHOLE = re.compile(r"0|[1-9][0-9]{0,14}")
_WHOLE_WITH_POINT = re.compile(r"[-+−]?[0-9]+[.,]0+")


def labels_by_number(cells: list[str], first_row: list[str], layout: Layout) -> bool:
    """Whether a line is a header such as `,101,102,205`, above a column of row labels."""
    corner, *labels = cells[: width_of(cells)] or [""]
    is_corner = corner.casefold() in ROW_LABELS and first_row[0] != ""
    is_series = labels == ["0"]  # one column, which may be one instance
    return is_corner and (len(labels) == layout.size or is_series) and _are_ids(labels)


def _are_ids(cells: list[str]) -> bool:
    return all(map(_WHOLE.fullmatch, cells)) and len(set(cells)) == len(cells)


def _values(cells: list[list[str]]) -> np.ndarray:
    return np.char.replace(np.char.replace(cells, ",", "."), "−", "-").astype(float)


@np.errstate(all="ignore")
def is_header_of_numbers(line: int, first: list[str], below: list[list[str]], layout: Layout) -> bool:
    """Whether a table's first row is the numbers of its columns. Where it could be either, it is refused."""
    if not below:
        return False
    if labels_by_number(first, below[0], layout):
        return True
    positions = [position for position, cell in enumerate(first) if is_number(cell)]
    labels = [first[position] for position in positions]
    cells = [[row[position] for position in positions] for row in below if len(row) >= width_of(first)]
    cells = [row for row in cells if all(map(is_number, row))]
    if not cells or not labels:
        return False
    top, rest = _values([labels])[0], _values(cells)
    doubt = (
        "so it may be a header or an instance: delete a header, and put the columns' names above an instance"
    )
    if not _are_ids(labels):
        # `numpy.savetxt` writes instances with exponents, and nobody writes a header so.
        if _is_axis(top, rest) and "e" not in "".join(labels).lower():
            raise ValueError(f"line {line} rises in equal steps and is unlike the rest, {doubt}")
        return False

    is_decimal = np.array([[not cell.lstrip("-+−").isdigit() for cell in row] for row in cells])
    is_wide, is_count = len(top) >= _FEWEST_NUMBERED_COLUMNS, top[0] <= 1 and (np.diff(top) == 1).all()
    is_known = len(top) > 1 and {(int(label),) for label in labels} == set(layout.members(None) or ())
    is_from_zero = is_count and top[0] == 0  # as a data frame without names numbers its columns
    is_frame = is_wide and is_from_zero and is_decimal[0].all()
    if not (is_frame or _stands_out(top, rest, is_decimal, is_known or is_from_zero)):
        return False
    if is_known and not is_count:
        return True
    if is_wide and (is_frame or is_known):
        # The count is an instance only among rows that rise like it, and a data frame would write it as 0.0.
        keeps_point = any(_WHOLE_WITH_POINT.fullmatch(cell) for row in cells for cell in row)
        if keeps_point or not np.corrcoef(top, rest.mean(axis=0))[0, 1] > _ALIKE:
            return True
    raise ValueError(
        f"line {line} has only whole numbers and is unlike the rest, {doubt} "
        f"(or, in a text file, write {labels[0]} as {labels[0]}.0)"
    )


def _is_axis(top: np.ndarray, rest: np.ndarray) -> bool:
    """Whether a row looks like times or positions, such as 0.5, 1, 1.5, 2, over values of another kind."""

    def is_stepped(row: np.ndarray) -> bool:
        return bool(row[1] > row[0] and np.allclose(np.diff(row), row[1] - row[0], 1e-6, 0))

    if len(top) < _FEWEST_STEPPED_COLUMNS or not is_stepped(top) or any(map(is_stepped, rest)):
        return False
    margin = _NEAR * np.ptp(rest)
    return bool(((top < rest.min() - margin) | (top > rest.max() + margin)).mean() >= 0.5)


def _stands_out(top: np.ndarray, rest: np.ndarray, is_decimal: np.ndarray, is_known: bool) -> bool:
    """Whether distinct whole numbers, which may be known as the columns' ids, are unlike the rows below."""
    if len(top) == 1:
        return bool(is_decimal.all() and (top == 0 or top > 10 * abs(rest).max()))
    # A base case above its variations. Ids of one size could be near the values by chance.
    if top.max() >= 2 * top.min() and (abs(rest - top) <= _NEAR * top).all():
        return False
    steps, gaps = np.diff(top), np.maximum(rest.min(axis=0) - top, top - rest.max(axis=0))
    may_be_ids = is_known or bool((steps > 0).all())
    is_far = bool((gaps > (0 if is_known else _SMALL_GAP)).any())
    if is_decimal.mean() >= 0.5 or (is_known and is_decimal.any()):
        return may_be_ids or is_far
    if len(top) >= _FEWEST_NUMBERED_COLUMNS and (steps == 1).all():
        return bool(is_decimal.any() or (np.diff(rest[0]) != 1).any())
    # Mostly whole numbers: small ones are data, and so is a series such as 10, 20, 30 and 20, 40, 60.
    is_series = np.ptp(rest[0] - top) == 0 or (rest[0] * top[-1] == top * rest[0, -1]).all()
    is_apart = is_decimal.any() or ((gaps > 0).all() and rest.size > 2 and not is_series)
    return bool(may_be_ids and is_far and is_apart)
