"""Opening a file of instances, whatever its format."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rich.progress import Progress

from batchnlp.tables.binary import hdf5_arrays, npy_arrays, npz_arrays, select
from batchnlp.tables.layout import Layout, Table, table_of_arrays
from batchnlp.tables.text import read_text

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
