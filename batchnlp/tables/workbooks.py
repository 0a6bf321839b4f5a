"""A sheet of an Excel workbook, as the lines of a text table."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from batchnlp.tables.layout import Layout, Table, listing
from batchnlp.tables.text import read_text

MOST_UNPACKED_BYTES = 2**28
MOST_CELLS = 2**24  # with the empty ones between the filled
_MOST_PADDING = 256
# openpyxl has no error of its own for a damaged file. That of an XML parser is a SyntaxError.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, SyntaxError, TypeError, RuntimeError)
_SEPARATING = re.compile(r'[\t\r\n";|]')


def _open(path: Path, stack: ExitStack, data_only: bool) -> Any:
    try:
        import openpyxl  # type: ignore[import-untyped]
    except ImportError as error:
        raise ImportError("reading .xlsx needs openpyxl; install batchnlp with its `excel` extra") from error
    return stack.enter_context(closing(openpyxl.load_workbook(path, read_only=True, data_only=data_only)))


def _rows(sheet: Any) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # some programs state too small a range
    cells = 0
    for row in sheet.iter_rows():
        if (cells := cells + max(1, len(row))) > MOST_CELLS:
            raise ValueError(f"a sheet may span {MOST_CELLS:,} cells; save it as CSV")
        yield row


def _choose_sheet(book: Any, wanted: str, vector: str) -> Any:
    """The sheet that is asked for, else that named after the vector, else the only filled one."""
    for sheet in book.worksheets:
        if sheet.title.casefold() == (wanted or vector).casefold():
            return sheet
    if wanted:
        raise ValueError(f"there is no sheet {wanted!r}; the file holds {listing(book.sheetnames)}")
    visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    if len(visible) > 1:
        visible = [s for s in visible if any(cell.value is not None for row in _rows(s) for cell in row)]
    if len(visible) != 1:
        raise ValueError(
            f"it has the sheets {listing(book.sheetnames)}: name one after the file, as in "
            f"book.xlsx/{book.sheetnames[0]}, or call it {vector!r}"
        )
    return visible[0]


def _text(value: Any) -> str:
    if isinstance(value, bool | int | float):
        return repr(value + 0).removesuffix(".0")
    return "" if value is None else _SEPARATING.sub(" ", str(value))


def _lines(path: Path, sheet: Any, stack: ExitStack) -> Iterator[str]:
    def formulas() -> Iterator[tuple[int, tuple[Any, ...]]]:
        yield from enumerate(_rows(_open(path, stack, data_only=False)[sheet.title]), start=1)

    written, width = formulas(), min(sheet.max_column or 0, _MOST_PADDING)
    for number, row in enumerate(_rows(sheet), start=1):
        cells = [_text(cell.value) for cell in row]
        # A row of formulas without stored values would pass for a blank one.
        if cells and not any(cells) and all(cell.data_type != "str" for cell in row):
            twin = next(twin for at, twin in written if at == number)
            if any(cell.data_type == "f" for cell in twin):
                raise ValueError(f"line {number} has formulas without values: save the file in a spreadsheet")
        if any(cells):
            width = max(width, len(cells))
            cells += [""] * (width - len(cells))
        yield "\t".join(cells)


def read_workbook(path: Path, sheet: str, layout: Layout, source: str, stack: ExitStack) -> Table:
    """The table in a sheet, by the rules of text tables. A line is a row of the sheet."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_UNPACKED_BYTES:
                raise ValueError(f"a workbook may unpack to {MOST_UNPACKED_BYTES >> 20} MiB; save it as CSV")
            # Libraries that write formulas set this, and some of them store 0 in place of the values.
            is_computed = b'fullCalcOnLoad="1"' not in archive.read("xl/workbook.xml")
        with ExitStack() as books, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and charts that it drops
            chosen = _choose_sheet(_open(path, books, data_only=is_computed), sheet, layout.name)
            return read_text(_lines(path, chosen, books), layout, source, stack, "\t")
    except _DAMAGE as error:
        raise ValueError(f"not a readable .xlsx workbook ({error})") from error
