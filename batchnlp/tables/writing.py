"""Writing results a few rows at a time, to a file that appears only once it is complete."""

import codecs
import csv
import io
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from batchnlp.files.drafts import draft_folder, hdf5_file, open_draft, replacing
from batchnlp.tables.layout import plain_names
from batchnlp.tables.marks import Mark, csv_header, npy_header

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


def _structures(fields: Mapping[str, Field]) -> dict[str, np.ndarray]:
    return dict(item.structure for item in fields.values() if item.structure)


def _array_writer(
    streams: Mapping[str, io.BufferedRandom], fields: Mapping[str, Field], mark: Mark
) -> Append:
    for name, item in fields.items():
        streams[name].write(npy_header(item.shape, item.dtype, mark))

    def append(rows: Mapping[str, np.ndarray]) -> None:
        for name, item in fields.items():
            streams[name].write(np.ascontiguousarray(rows[name], item.dtype).data)

    return append


@contextmanager
def _write_npy(path: Path, fields: Mapping[str, Field], mark: Mark) -> Iterator[Append]:
    if len(fields) != 1 or _structures(fields):
        names = ", ".join([*fields, *_structures(fields)])
        raise ValueError(f"a .npy file holds one array, not {names}: write .npz, or choose one output")
    with replacing(path) as stream:
        yield _array_writer(dict.fromkeys(fields, stream), fields, mark)


@contextmanager
def _write_npz(path: Path, fields: Mapping[str, Field], mark: Mark) -> Iterator[Append]:
    # An archive takes one member at a time, so the arrays first grow side by side in the draft's folder.
    with draft_folder(path) as folder, replacing(path, folder) as stream:
        members = {name: folder / f"{name}.npy" for name in fields}
        with ExitStack() as stack:
            streams = {name: stack.enter_context(open_draft(members[name], path)) for name in fields}
            yield _array_writer(streams, fields, mark)
        with zipfile.ZipFile(stream, "w") as archive:
            archive.comment = mark.encode()
            for member in members.values():
                archive.write(member, member.name)
                member.unlink()
            for name, structure in _structures(fields).items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    npy.write_array(entry, structure)


@contextmanager
def _write_hdf5(path: Path, fields: Mapping[str, Field], mark: Mark) -> Iterator[Append]:
    with replacing(path) as stream, hdf5_file(stream, {mark.value: 1}) as file:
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
def _write_csv(path: Path, fields: Mapping[str, Field], mark: Mark) -> Iterator[Append]:
    with replacing(path) as stream:
        writer = csv.writer(codecs.getwriter("utf-8")(stream), lineterminator="\n")
        labels = [label for name, item in fields.items() for label in _labels(name, item)]
        stream.write(csv_header(labels, mark).encode())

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
def open_writer(path: Path, fields: Mapping[str, Field], mark: Mark = Mark.PLAIN) -> Iterator[Append]:
    """A function that appends rows to every field. `path` changes only if the block ends without an error."""
    if path.suffix.lower() not in _WRITERS:
        raise ValueError(f"cannot write {path}: the name must end in one of {', '.join(_WRITERS)}")
    with _WRITERS[path.suffix.lower()](path, fields, mark) as append:
        yield append
