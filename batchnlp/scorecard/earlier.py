"""Whether an existing file is an earlier output, which alone may be replaced.

The first release left no mark in its files, and CSV and .npy have no room for one. Those are known by what
they hold.
"""

import csv
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from batchnlp.tables.layout import listing
from batchnlp.tables.writing import MARK, Field

# Users' own files have arrays of these names too.
_COMMON = {"x", "y", "theta", "z_lower", "z_upper", "objective", "status", "solved", "iterations"}
_OURS = {
    *("objective_gradient", "constraints", "constraints_jacobian", "jacobian_structure"),
    *("constraint_violations", "bound_violations", "primal_residual", "dual_residual", "complementarity"),
}
_ENTRY = re.compile(r"(\w+)(?:\..*\[\d+\]|(?<=jacobian)\[\d+,\d+\])")
_LONGEST_HEADER = 2**27


class _Contents(NamedTuple):
    names: set[str]
    is_marked: bool


def _npz(path: Path) -> _Contents:
    with zipfile.ZipFile(path) as archive:
        names = {name.removesuffix(".npy") for name in archive.namelist()}
        return _Contents(names, archive.comment == MARK.encode())


def _hdf5(path: Path) -> _Contents:
    import h5py  # slow to import

    with h5py.File(path, "r") as file:
        names = {key if isinstance(file.get(key), h5py.Dataset) else f"{key}/" for key in file}
        owners = [file, *(file[key] for key in names if not key.endswith("/"))]
        attributes = {f"@{key}" for owner in owners for key in owner.attrs}
        return _Contents(names | (attributes - {f"@{MARK}"}), MARK in file.attrs)


def _csv(path: Path) -> _Contents:
    with path.open(encoding="utf-8", errors="replace", newline="") as stream:
        labels = next(csv.reader([stream.readline(_LONGEST_HEADER)]))
    entries = [_ENTRY.fullmatch(label) for label in labels]
    names = {entry[1] if entry else label for label, entry in zip(labels, entries, strict=True)}
    return _Contents(names, any(entries))


def _unlike_array(path: Path, shape: tuple[int, ...]) -> str | None:
    old = np.lib.format.open_memmap(path, "r")
    # The batch or the model may have changed since.
    fits = old.ndim == len(shape) and (old.ndim == 1 or np.equal(old.shape, shape).any())
    return None if fits and old.dtype.kind == "f" else f"it holds {old.dtype} values of shape {old.shape}"


def why_not_earlier(path: Path, fields: Mapping[str, Field]) -> str | None:
    """What shows that the file is no earlier output, or None if it is one or is empty."""
    suffix = path.suffix.lower()
    try:
        if not path.stat().st_size:
            return None
        if suffix == ".npy":
            return _unlike_array(path, next(iter(fields.values())).shape)
        names, is_marked = {".npz": _npz, ".csv": _csv}.get(suffix, _hdf5)(path)
    except (OSError, ValueError, KeyError, RuntimeError, csv.Error, zipfile.BadZipFile):
        return f"it cannot be read as a {suffix} file of results"
    if others := names - _COMMON - _OURS:
        return f"it holds {listing(sorted(others))}"
    # A CSV file's vectors always have their blocks' names.
    same = {name for name, item in fields.items() if suffix != ".csv" or len(item.shape) == 1}
    if is_marked or names & _OURS or names == same == set(fields):
        return None
    return f"it holds {listing(sorted(names)) or 'something else'}"
