"""The arrays of .npy, .npz and HDF5 files, left on disk until some of their rows are asked for."""

import math
import shutil
import tempfile
import zipfile
import zlib
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tokenize import TokenError
from types import EllipsisType
from typing import IO

import numpy as np
from numpy.lib import format as npy

from batchnlp.tables.layout import Array, listing

# What zipfile raises for damaged, truncated, encrypted (RuntimeError) or oddly compressed members.
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)


@dataclass(frozen=True)
class StoredArray:
    """Raw values in a seekable stream. Unlike a memory map, it also works inside an archive."""

    stream: IO[bytes]
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran_order: bool = False

    def __getitem__(self, rows: slice | EllipsisType) -> np.ndarray:
        if not isinstance(rows, slice):
            values = self._read(0, math.prod(self.shape))
            return values.reshape(self.shape, order="F" if self.fortran_order else "C")
        count, width = rows.stop - rows.start, math.prod(self.shape[1:])
        if not self.fortran_order:
            return self._read(rows.start * width, count * width).reshape(count, *self.shape[1:])
        columns = [self._read(column * self.shape[0] + rows.start, count) for column in range(width)]
        return np.reshape(columns, (*self.shape[:0:-1], count)).T

    def _read(self, first: int, count: int) -> np.ndarray:
        try:
            self.stream.seek(self.offset + first * self.dtype.itemsize)
            return np.frombuffer(self.stream.read(count * self.dtype.itemsize), self.dtype, count)
        except _ARCHIVE_ERRORS as error:
            raise ValueError(f"the archive is damaged ({error})") from error


@dataclass(frozen=True)
class Unreadable:
    """Something under a name that may hold numbers but cannot be read, which matters only if it is needed."""

    reason: str
    shape = ()
    dtype = np.dtype(np.float64)

    def __getitem__(self, rows: slice | EllipsisType) -> np.ndarray:
        raise ValueError(self.reason)


def _stored_array(stream: IO[bytes], length: int) -> StoredArray:
    """Read the header only: the values are taken as raw numbers, so nothing is ever unpickled."""
    try:
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(stream)[0] == 1 else npy.read_array_header_2_0
        )
        shape, fortran_order, dtype = read_header(stream)
    except (ValueError, TypeError, SyntaxError, TokenError) as error:
        raise ValueError(f"not a NumPy array ({str(error)[:200]})") from error
    if min(shape, default=0) < 0:
        raise ValueError(f"not a NumPy array (its shape is {shape})")
    if not dtype.hasobject and stream.tell() + math.prod(shape) * dtype.itemsize > length:
        raise ValueError(f"the file is cut short: {length} bytes cannot hold {dtype} values of shape {shape}")
    return StoredArray(stream, stream.tell(), shape, dtype, fortran_order)


def npy_arrays(path: Path, stack: ExitStack) -> dict[str, Array]:
    """The one array of a .npy file, which has no name."""
    return {"": _stored_array(stack.enter_context(path.open("rb")), path.stat().st_size)}


def npz_arrays(path: Path, stack: ExitStack) -> dict[str, Array]:
    """The arrays of a .npz file, compressed or not, by name."""
    arrays: dict[str, Array] = {}
    try:
        archive = stack.enter_context(zipfile.ZipFile(path))
        for member in archive.infolist():
            if not member.filename.endswith(".npy"):
                continue
            array = _stored_array(stack.enter_context(archive.open(member)), member.file_size)
            if array.fortran_order:
                # Its rows are scattered, and an archive can only seek back by reading from the start.
                copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                shutil.copyfileobj(array.stream, copy)
                array = replace(array, stream=copy, offset=0)
            arrays[member.filename.removesuffix(".npy")] = array
    except _ARCHIVE_ERRORS as error:
        raise ValueError(f"not a readable .npz archive ({error})") from error
    return arrays


def hdf5_arrays(path: Path, stack: ExitStack) -> dict[str, Array]:
    """The datasets of an HDF5 file by their paths. Links, also to other files, are not followed."""
    import h5py  # slow to import, and only this format needs it

    arrays: dict[str, Array] = {}

    def collect(key: str, link: object) -> None:
        if not isinstance(link, h5py.HardLink):
            arrays[key] = Unreadable("is a link, which is not followed: store the array itself")
        elif isinstance(item := file[key], h5py.Dataset):
            arrays[key] = item

    try:
        file = stack.enter_context(h5py.File(path, "r"))
        file.visititems_links(collect)
    except (OSError, RuntimeError, KeyError) as error:
        raise ValueError(f"not a readable HDF5 file ({error})") from error
    return arrays


def select(arrays: dict[str, Array], member: str) -> dict[str, Array]:
    """The array of this name, or else the arrays of this group."""
    if member in arrays:
        return {"": arrays[member]}
    prefix = member + "/"
    inside = {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}
    if not inside:
        raise ValueError(f"there is no array or group {member!r}; the file holds {listing(arrays)}")
    return inside
