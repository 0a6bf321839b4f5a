"""Text tables as people save them, checked in one pass."""

import re
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, islice, pairwise

from batchnlp.tables.arrays import count_instances
from batchnlp.tables.binary import StoredArray
from batchnlp.tables.cells import NumberReader, is_number, split, width_of
from batchnlp.tables.first_row import is_header_of_numbers
from batchnlp.tables.headers import Columns, choose_columns
from batchnlp.tables.instances import Instances, summary_label
from batchnlp.tables.layout import Layout, Part, Table
from batchnlp.tables.lines import Line, filled_lines, find_header, find_table

_ROWS_COMPARED = 4  # with the first, to tell whether that is a header


def _has_decimal_commas(above: list[Line], rows: list[Line]) -> bool:
    """Whether a table of one column, as its header of one cell shows it to be, has decimal commas."""
    if not above or "," in above[-1].text:
        return False
    starts = [split(row.text, ",")[0] for row in rows if "," in row.text]
    is_counted = all(map(str.isdecimal, starts)) and all(int(a) + 1 == int(b) for a, b in pairwise(starts))
    if len(starts) == len(rows) > 1 and is_counted and int(starts[0]) <= 1:
        raise ValueError(
            f"the comma on line {rows[0].number} may mark decimals or follow the row's number: "
            "write decimal points, or a header for each column"
        )
    return True


def _refuse_spoilt_instance(above: list[Line], first_row: list[str], separator: str) -> None:
    """A line without numbers is no title if it has a label like the first instance's, such as a date."""
    if above and not is_number(first_row[0]) and any(map(str.isdigit, first_row[0])):
        label = split(above[-1].text, separator)[0]
        if re.sub(r"\d+", "0", label) == re.sub(r"\d+", "0", first_row[0]):
            raise ValueError(f"line {above[-1].number} looks like an instance, but has no plain number")


def read_text(
    texts: Iterable[str], layout: Layout, source: str, stack: ExitStack, separator: str | None = None
) -> Table:
    """Read a whole table from its lines. Its numbers stay in a temporary file that `stack` removes."""
    lines = filled_lines(texts)
    above, rows, found = find_table(lines, layout)
    rows = [line for line in chain(rows, islice(lines, _ROWS_COMPARED - 1)) if not line.is_comment]
    numbers = NumberReader(separator := separator or found)
    if layout.size == 1 and separator == "," and _has_decimal_commas(above, rows):
        separator = ";"
    first_row, *below = (split(row.text, separator) for row in rows)
    _refuse_spoilt_instance(above, first_row, separator)
    header = find_header(above, first_row, separator, layout)
    # Under repeated labels, such as `pd,pd,pd`, a second header may tell the columns apart.
    labels = [label for label in header or [] if label]
    is_open = len(set(labels)) < len(labels) or not labels
    if is_open and is_header_of_numbers(rows[0].number, first_row, below, layout):
        header, first_row, rows = _joined(header, first_row), below[0], rows[1:]
    columns = choose_columns(header, first_row, layout)
    width = max(width_of(first_row), width_of(header or []))
    margin = 0 if header else next((position for position, cell in enumerate(first_row) if cell), 0)
    of_labels = columns.of_labels(width)

    instances = Instances(stack, len(columns.positions))
    for line in chain(rows, lines):
        if line.is_comment:
            continue
        cells = split(line.text, separator)
        if len(cells) < width or any(cells[width:]):
            raise ValueError(f"line {line.number} has {width_of(cells)} columns, but the table has {width}")
        label = summary_label(cells[position] for position in of_labels) if of_labels else None
        if any(cells[:margin]) and not label:
            raise ValueError(
                f"line {rows[0].number}, column 1: the cell is empty; write nan for a missing value"
            )
        for position in columns.doubtful:
            if position < len(cells) and is_number(cells[position]):
                columns.refuse(position)
        values = numbers.convert(cells, columns.positions, line.number)
        if label:
            instances.append_labelled(values, label, f"line {line.number}")
        else:
            instances.append(values)
    numbers.finish()
    stored = instances.finish(has_header=header is not None)
    return replace(table_of_instances(stored, columns, layout, source), labels=header or ())


def _joined(header: list[str] | None, numbers: list[str]) -> list[str]:
    """The labels `pd[101]` of a header in two lines."""
    if header is None:
        return numbers
    return [f"{a}[{b}]" if a and is_number(b) else a for a, b in zip(header, numbers, strict=False)]


def table_of_instances(stored: StoredArray, columns: Columns, layout: Layout, source: str) -> Table:
    """The table of rows that were read from these columns. A single column may be one instance."""
    count = stored.shape[0]
    if isinstance(columns.entries, slice) or not count:
        count = count_instances(stored.shape, (layout.size,), layout.name)
    return Table(layout, source, [Part(stored, count, columns.entries)], columns.notes)
