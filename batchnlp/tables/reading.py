"""Opening a file of instances, whatever its format."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from numpy.typing import ArrayLike
from rich.progress import Progress

from batchnlp.tables.binary import hdf5_arrays, npy_arrays, npz_arrays, select
from batchnlp.tables.layout import Layout, Table, table_of_arrays, table_of_columns
from batchnlp.tables.text import read_text

Source = ArrayLike | str | os.PathLike[str]

_CONTAINERS = {".npz": npz_arrays, ".h5": hdf5_arrays, ".hdf5": hdf5_arrays}
_BINARY = {".npy": npy_arrays, **_CONTAINERS}
_TEXT = (".csv", ".tsv", ".txt")


def locate(source: str | os.PathLike[str]) -> tuple[Path, str]:
    """The file and the array or group in it: `runs.h5/test` is the group `test` of `runs.h5`."""
    path = Path(source)
    for parent in path.parents:
        if parent.suffix.lower() in _CONTAINERS and parent.is_file():
            return parent, path.relative_to(parent).as_posix()
    return path, ""


@contextmanager
def open_table(
    source: str | os.PathLike[str], layout: Layout, progress: Progress | None = None
) -> Iterator[Table]:
    """Open a file with one instance per row. Whatever is wrong with it is a ValueError that names it."""
    path, member = locate(source)
    suffix, label = path.suffix.lower(), os.fspath(source)
    with ExitStack() as stack:
        try:
            if suffix in _BINARY:
                path.stat()  # a missing file reads the same in every format
                arrays = _BINARY[suffix](path, stack)
                table = table_of_arrays(select(arrays, member) if member else arrays, layout, label)
            elif suffix in _TEXT:
                # Only titles can hold other letters, so it does no harm if they are not UTF-8.
                with (progress or Progress(disable=True)).open(
                    path, "rt", encoding="utf-8-sig", errors="replace", description=f"Reading {layout.name}"
                ) as stream:
                    table = read_text(stream, layout, label, stack)
            else:
                raise ValueError(f"the name must end in one of {', '.join([*_BINARY, *_TEXT])}")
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


def refuse_overwriting(out: Path, sources: Mapping[str, Source | None]) -> None:
    """An error if `out` is the file of one of these open sources."""
    for name, source in sources.items():
        if isinstance(source, str | os.PathLike) and out.exists() and out.samefile(locate(source)[0]):
            raise ValueError(f"{out} is also the {name} file: write the results to another one")
