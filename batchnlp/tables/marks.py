"""How a file of results shows that batchnlp wrote it, and in which order. Other readers see no difference."""

import csv
import io
import re
import struct
import zipfile
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

# A .npy file's mark is a header of twice NumPy's length. Some readers refuse a longer one, or a trailer.
_NPY_BYTES = 256
_NPY_START = npy.magic(1, 0) + struct.pack("<H", _NPY_BYTES - npy.MAGIC_LEN - 2)
_NPY_HEADER = re.compile(re.escape(_NPY_START) + rb"\{[^{}]*\),( {1,2})\} {64,}\n")
_ENTRY = re.compile(r"(\w+)(?:\..*\[\d+\]|(?<=jacobian)\[\d+,\d+\])")
_LONGEST_HEADER = 2**27


class Mark(StrEnum):
    """An archive's comment, and the name of an attribute in HDF5."""

    PLAIN = "batchnlp results"
    BY_SUBSCRIPT = "batchnlp results by subscript"  # of an .nl file's model, which has another order too


class Contents(NamedTuple):
    """A file's mark, the names of its arrays, groups and attributes, and a dataset file's recipe as JSON."""

    mark: Mark | None = None
    names: frozenset[str] = frozenset()
    recipe: str | None = None


def npy_header(shape: tuple[int, ...], dtype: np.dtype, mark: Mark) -> bytes:
    """A header whose padding is the mark."""
    fields = (
        f"'descr': {npy.dtype_to_descr(dtype)!r}, 'fortran_order': False, 'shape': {tuple(map(int, shape))},"
    )
    text = "{" + fields + ("  }" if mark is Mark.BY_SUBSCRIPT else " }")
    return (_NPY_START + text.encode()).ljust(_NPY_BYTES - 1) + b"\n"


def csv_header(labels: list[str], mark: Mark) -> str:
    """Labels such as `x.pg[0]` are the plain mark. Without one, or for the other mark, all are in quotes."""
    is_told = mark is Mark.PLAIN and any(map(_ENTRY.fullmatch, labels))
    line = io.StringIO()
    csv.writer(line, lineterminator="\n", quoting=csv.QUOTE_MINIMAL if is_told else csv.QUOTE_ALL).writerow(
        labels
    )
    return line.getvalue()


def _npy(path: Path) -> Contents:
    with path.open("rb") as stream:
        header = _NPY_HEADER.fullmatch(stream.read(_NPY_BYTES))
    return Contents(Mark.PLAIN if header[1] == b" " else Mark.BY_SUBSCRIPT) if header else Contents()


def _npz(path: Path) -> Contents:
    with zipfile.ZipFile(path) as archive:
        mark = next((mark for mark in Mark if archive.comment == mark.encode()), None)
        return Contents(mark, frozenset(name.removesuffix(".npy") for name in archive.namelist()))


def _hdf5(path: Path) -> Contents:
    import h5py  # slow to import

    with h5py.File(path, "r") as file:
        mark = next((mark for mark in Mark if mark.value in file.attrs), None)
        names = {key if isinstance(file.get(key), h5py.Dataset) else f"{key}/" for key in file}
        owners: list[Any] = [file, *(file[key] for key in names if not key.endswith("/"))]
        names |= {f"@{key}" for owner in owners for key in owner.attrs if key != mark}
        recipe = file.attrs["recipe"] if str(file.attrs.get("format")) == "batchnlp dataset" else None
        return Contents(mark, frozenset(names), recipe)


def _csv(path: Path) -> Contents:
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        line = stream.readline(_LONGEST_HEADER)
    labels = next(csv.reader([line]))
    entries = [_ENTRY.fullmatch(label) for label in labels]
    may_be_ours = any(entries) or labels == ["objective"]  # R puts any header in quotes
    mark = next((mark for mark in Mark if may_be_ours and line == csv_header(labels, mark)), None)
    names = (entry[1] if entry else label for label, entry in zip(labels, entries, strict=True))
    return Contents(mark, frozenset(names))


_READERS: dict[str, Callable[[Path], Contents]] = {
    ".npy": _npy,
    ".npz": _npz,
    ".h5": _hdf5,
    ".hdf5": _hdf5,
    ".csv": _csv,
}


def contents_of(path: Path) -> Contents:
    """What is known of a file, which is nothing if it is damaged or in a format that we do not write."""
    try:
        return _READERS[path.suffix.lower()](path)
    except (OSError, ValueError, KeyError, RuntimeError, csv.Error, zipfile.BadZipFile):
        return Contents()
