"""Opening a file of instances, whatever its format."""

import gzip
import os
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from numpy.typing import ArrayLike
from rich.progress import Progress

from batchnlp.tables.arrays import table_of_arrays, table_of_columns
from batchnlp.tables.binary import hdf5_arrays, npy_arrays, npz_arrays, select
from batchnlp.tables.layout import Layout, Table
from batchnlp.tables.lines import LONGEST_LINE
from batchnlp.tables.matlab import mat_arrays
from batchnlp.tables.text import read_text
from batchnlp.tables.workbooks import read_workbook

Source = ArrayLike | str | os.PathLike[str]
Vectors = Source | Mapping[str, ArrayLike]  # x and θ may also be dicts of blocks

MOST_UNPACKED_BYTES = 2**30
_GREATEST_RATIO = 1032  # of deflate
_ARRAYS = {
    ".npy": npy_arrays,
    ".npz": npz_arrays,
    ".h5": hdf5_arrays,
    ".hdf5": hdf5_arrays,
    ".mat": mat_arrays,
}
_CONTAINERS = (".npz", ".h5", ".hdf5", ".mat", ".xlsx")
_FORMATS = (*_ARRAYS, ".csv", ".tsv", ".txt", ".xlsx", ".parquet")


def _format(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def holds_arrays(path: Path) -> bool:
    """Whether the file's format has arrays by name, and not columns."""
    return _format(path) in _ARRAYS


def locate(source: str | os.PathLike[str]) -> tuple[Path, str]:
    """The file and the array, group or sheet in it: `runs.h5/test` is the group `test` of `runs.h5`."""
    path = Path(source)
    for parent in path.parents:
        if _format(parent) in _CONTAINERS and parent.is_file():
            return parent, path.relative_to(parent).as_posix()
    return path, ""


def group_of(member: str, layout: Layout) -> str:
    """The group that holds the vector, given the member that names either."""
    group, _, name = member.rpartition("/")
    return group if name == layout.name else member


def _unpacked(path: Path, stack: ExitStack) -> Path:
    """A temporary copy of what a gzipped file holds, in which readers can seek."""
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "unpacked" + _format(path))
    too_large = ValueError(f"it unpacks to more than {MOST_UNPACKED_BYTES >> 20} MiB; gunzip it first")
    with path.open("rb") as stream:  # its last four bytes give the size, but only modulo 4 GiB
        stream.seek(max(0, (size := path.stat().st_size) - 4))
        if MOST_UNPACKED_BYTES < int.from_bytes(stream.read(), "little") <= _GREATEST_RATIO * size:
            raise too_large
    try:
        with gzip.open(path) as packed, copy.open("wb") as unpacked:
            while piece := packed.read(2**22):
                if unpacked.tell() + len(piece) > MOST_UNPACKED_BYTES:
                    raise too_large
                unpacked.write(piece)
    except (EOFError, zlib.error) as error:
        raise ValueError(f"not a readable gzip file ({error})") from error
    return copy


def _read(label: str, layout: Layout, stack: ExitStack, progress: Progress) -> Table:
    path, member = locate(label)
    if (suffix := _format(path)) not in _FORMATS:
        raise ValueError(f"the name must end in one of {', '.join(_FORMATS)}, which .gz may follow")
    path.stat()  # a missing file reads the same in every format
    if path.suffix.lower() == ".gz":
        path = _unpacked(path, stack)
    if suffix in _ARRAYS:
        arrays = _ARRAYS[suffix](path, stack)
        table = table_of_arrays(select(arrays, member) if member else arrays, layout, label)
        group = group_of(member, layout)
        return replace(table, labels=select(arrays, group) if group else arrays)
    if suffix == ".xlsx":
        return read_workbook(path, member, layout, label, stack)
    if suffix == ".parquet":
        from batchnlp.tables.parquet import read_parquet  # it needs an extra

        return read_parquet(path, layout, label, stack)
    # Only titles can hold other letters, so it does no harm if they are not UTF-8.
    with progress.open(
        path, "rt", encoding="utf-8-sig", errors="replace", description=f"Reading {layout.name}"
    ) as stream:
        return read_text(iter(lambda: stream.readline(LONGEST_LINE + 1), ""), layout, label, stack)


@contextmanager
def open_table(
    source: str | os.PathLike[str], layout: Layout, progress: Progress | None = None
) -> Iterator[Table]:
    """Open a file with one instance per row. Whatever is wrong with it is a ValueError that names it."""
    label = os.fspath(source)
    with ExitStack() as stack:
        try:
            table = _read(label, layout, stack, progress or Progress(disable=True))
        except OSError as error:
            raise ValueError(f"{label}: {error.strerror or error}") from error
        except ValueError as error:
            raise ValueError(f"{label}: {error}") from error
        yield table


def open_source(stack: ExitStack, source: Source, layout: Layout, progress: Progress | None = None) -> Table:
    """The table of a file, which stays open until `stack` closes, or of an array with a column for each."""
    if not isinstance(source, str | os.PathLike):
        return table_of_columns(source, layout)
    if not layout.size:
        raise ValueError(f"{source}: this problem has no {layout.name}")
    return stack.enter_context(open_table(source, layout, progress))
