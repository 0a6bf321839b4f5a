"""Writing results a few rows at a time, to a file that appears only once it is complete."""

import csv
import os
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from batchnlp.tables.layout import plain_names

Append = Callable[[Mapping[str, np.ndarray]], None]


@dataclass(frozen=True)
class Field:
    """One array of a file: its shape, with instances first, and what each of its columns is.

    The columns of a vector are named by `blocks`. Those of a sparse matrix are given by `structure`: the
    name under which to store them, and a `(2, nnz)` array of rows and columns.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    blocks: Mapping[str, slice] = field(default_factory=dict)
    structure: tuple[str, np.ndarray] | None = None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path in a private folder beside `path`, moved onto it if the block ends without an error."""
    if path.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder")
    try:
        folder = tempfile.TemporaryDirectory(prefix=".batchnlp-", dir=path.parent)
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror}") from error
    with folder:
        draft = Path(folder.name, "draft" + path.suffix)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)


def _structures(fields: Mapping[str, Field]) -> dict[str, np.ndarray]:
    return dict(item.structure for item in fields.values() if item.structure)


@contextmanager
def _write_array(path: Path, name: str, item: Field) -> Iterator[Append]:
    with path.open("wb") as stream:
        header = {"descr": npy.dtype_to_descr(item.dtype), "fortran_order": False, "shape": item.shape}
        npy.write_array_header_1_0(stream, header)

        def append(rows: Mapping[str, np.ndarray]) -> None:
            stream.write(np.ascontiguousarray(rows[name], item.dtype).data)

        yield append


@contextmanager
def _write_npy(path: Path, fields: Mapping[str, Field]) -> Iterator[Append]:
    if len(fields) != 1 or _structures(fields):
        names = ", ".join([*fields, *_structures(fields)])
        raise ValueError(f"a .npy file holds one array, not {names}: write .npz, or choose one output")
    with _write_array(path, *next(iter(fields.items()))) as append:
        yield append


@contextmanager
def _write_npz(path: Path, fields: Mapping[str, Field]) -> Iterator[Append]:
    # An archive takes one member at a time, so the arrays first grow side by side in the draft's folder.
    members = {name: path.with_name(f"{name}.npy") for name in [*fields, *_structures(fields)]}
    with ExitStack() as stack:
        appends = [stack.enter_context(_write_array(members[name], name, fields[name])) for name in fields]

        def append(rows: Mapping[str, np.ndarray]) -> None:
            for append_one in appends:
                append_one(rows)

        yield append
    for name, structure in _structures(fields).items():
        np.save(members[name], structure)
    with zipfile.ZipFile(path, "w") as archive:
        for member in members.values():
            archive.write(member, member.name)
            member.unlink()


@contextmanager
def _write_hdf5(path: Path, fields: Mapping[str, Field]) -> Iterator[Append]:
    import h5py  # slow to import, and only this format needs it

    with h5py.File(path, "w") as file:
        file.update(_structures(fields))
        datasets = {name: file.create_dataset(name, item.shape, item.dtype) for name, item in fields.items()}
        start = 0

        def append(rows: Mapping[str, np.ndarray]) -> None:
            nonlocal start
            for name, dataset in datasets.items():
                stop = start + len(rows[name])
                dataset[start:stop] = rows[name]
            start = stop

        yield append


def _labels(name: str, item: Field) -> Iterable[str]:
    if len(item.shape) == 1:
        yield name
    elif item.structure:
        yield from (f"{name}[{row},{column}]" for row, column in item.structure[1].T.tolist())
    else:
        for plain, entries in zip(plain_names(item.blocks).values(), item.blocks.values(), strict=True):
            yield from (f"{name}.{plain}[{index}]" for index in range(entries.stop - entries.start))


@contextmanager
def _write_csv(path: Path, fields: Mapping[str, Field]) -> Iterator[Append]:
    with path.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(label for name, item in fields.items() for label in _labels(name, item))

        def append(rows: Mapping[str, np.ndarray]) -> None:
            writer.writerows(row.tolist() for row in np.column_stack([rows[name] for name in fields]))

        yield append


_WRITERS = {
    ".npz": _write_npz,
    ".npy": _write_npy,
    ".h5": _write_hdf5,
    ".hdf5": _write_hdf5,
    ".csv": _write_csv,
}


@contextmanager
def open_writer(path: Path, fields: Mapping[str, Field]) -> Iterator[Append]:
    """A function that appends rows to every field. `path` changes only if the block ends without an error."""
    if path.suffix.lower() not in _WRITERS:
        raise ValueError(f"cannot write {path}: the name must end in one of {', '.join(_WRITERS)}")
    with replacing(path) as draft, _WRITERS[path.suffix.lower()](draft, fields) as append:
        yield append
