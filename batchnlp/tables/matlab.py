"""The variables of a MATLAB `.mat` file, with their rows and columns as MATLAB shows them."""

import math
import zlib
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import EllipsisType
from typing import Any

import numpy as np

from batchnlp.tables.binary import Unreadable, hdf5_arrays
from batchnlp.tables.layout import Array, Shape

MOST_VALUES = 2**28  # in one variable before version 7.3, which is what MATLAB itself can save
_HDF5_VERSION = 2
_NUMERIC = {
    "double",
    "single",
    "logical",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
}
_DAMAGE = (zlib.error, TypeError, IndexError, EOFError, OSError)


def _without_vector_axis(shape: Shape) -> Shape:
    """MATLAB has no arrays of one axis, so a row and a column are the same to us."""
    return (math.prod(shape),) if len(shape) == 2 and 1 in shape else shape


@dataclass(frozen=True)
class _Variable:
    """SciPy reads a variable whole, so that waits until it is needed."""

    path: Path
    name: str
    shape: Shape
    dtype: np.dtype

    @cached_property
    def _values(self) -> np.ndarray:
        from scipy.io import loadmat

        try:
            values = loadmat(self.path, variable_names=[self.name])[self.name]
        except _DAMAGE as error:
            raise ValueError(f"{self.name!r} is damaged ({error})") from error
        if values.dtype.kind == "c":
            raise ValueError(f"{self.name!r} must hold real numbers, not {values.dtype}")
        return values.reshape(self.shape)

    def __getitem__(self, rows: slice | EllipsisType) -> np.ndarray:
        return self._values[rows]


class _Reversed:
    """An array of version 7.3, which is HDF5 with the axes in reverse."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self.dtype = dataset, dataset.dtype
        self.shape = _without_vector_axis(dataset.shape[::-1])

    def __getitem__(self, rows: slice | EllipsisType) -> np.ndarray:
        if rows is ... or len(self.shape) == 1:
            return self._dataset[...].T.reshape(self.shape)[rows]
        return self._dataset[..., rows].T


def _other(kind: str) -> Array:
    if kind == "char":
        return np.zeros(0, str)
    return Unreadable(f"is of class {kind}: save full numeric arrays, and a struct's fields with -struct")


def _hdf5_variable(dataset: Any) -> Array:
    if isinstance(dataset, Unreadable):
        return dataset
    kind = bytes(dataset.attrs.get("MATLAB_class", b"unknown")).decode()
    if dataset.attrs.get("MATLAB_empty"):  # it then holds its shape
        return np.zeros(0)
    return _Reversed(dataset) if kind in _NUMERIC else _other(kind)


def mat_arrays(path: Path, stack: ExitStack) -> dict[str, Array]:
    """The variables of a file of any version, by name."""
    from scipy.io.matlab import MatReadError, matfile_version, whosmat  # slow to import

    try:
        if matfile_version(path)[0] == _HDF5_VERSION:
            stored = hdf5_arrays(path, stack)
            return {key: _hdf5_variable(item) for key, item in stored.items() if not key.startswith("#")}
        variables = whosmat(path)
    except (MatReadError, ValueError, *_DAMAGE) as error:
        raise ValueError(f"not a readable MATLAB file ({error}); in Octave, save with -v7") from error
    arrays: dict[str, Array] = {}
    for name, shape, kind in variables:
        if kind not in _NUMERIC:
            arrays[name] = _other(kind)
        elif math.prod(shape) > MOST_VALUES:
            arrays[name] = Unreadable(f"has more than {MOST_VALUES:,} values: save it with -v7.3")
        else:
            arrays[name] = _Variable(path, name, _without_vector_axis(shape), np.dtype(np.float64))
    return arrays
