"""From the journal to the HDF5 files of the three splits."""

import io
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from batchnlp.datasets.folder import FORMAT, FORMAT_VERSION, UNFINISHED, Journal
from batchnlp.datasets.layout import MODEL_FILE, SPLITS, TEXT, Array, FileLayout
from batchnlp.files.drafts import hdf5_file, naming, open_draft, release_cache, sync
from batchnlp.moments import Moments, Statistics

SOLVED, EVALUATED = "solved", "evaluated"
GOOD = (SOLVED, EVALUATED)
DRAFTS = f"{UNFINISHED}/drafts"
_FINEST_SHARE = 10**6
_LEAST_FOLLOWED_BYTES, _CHUNK_BYTES = 2**23, 2**20


def train_count(good: Any, test_share: float) -> Any:
    """How many of the first `good` samples are for training. So a sample's split depends on no later one."""
    share = 1 - Fraction(test_share).limit_denominator(_FINEST_SHARE)
    return good * share.numerator // share.denominator


def split_sizes(statuses: Mapping[str, int], test_share: float) -> dict[str, int]:
    """The number of samples in each split."""
    good = sum(statuses.get(status, 0) for status in GOOD)
    train = train_count(good, test_share)
    return dict(zip(SPLITS, (train, good - train, sum(statuses.values()) - good), strict=True))


def arrays_of(layout: FileLayout, records: np.ndarray) -> Iterator[tuple[Array, np.ndarray]]:
    """Each array, with its rows for these records."""
    derived = layout.derived(records) if layout.derived else {}
    for array in layout.arrays:
        yield array, derived[array.name] if array.name in derived else _rows(array, records)


def _rows(array: Array, records: np.ndarray) -> np.ndarray:
    if array.source is None:
        shape = (len(records), *array.shape)
        return np.full(shape, array.fill, object if array.dtype == TEXT else array.dtype)
    rows = array.take(records[array.source])
    return rows.astype(object) if array.dtype == TEXT else rows


def _dtype(array: Array, record: np.dtype) -> Any:
    import h5py

    if array.dtype == TEXT:
        return h5py.string_dtype()
    return np.dtype(array.dtype or record[array.source or "objective"].base)


@contextmanager
def new_file(folder: Path, name: str) -> Iterator[io.BufferedRandom]:
    """The draft of one of the dataset's files."""
    draft = folder / DRAFTS / name
    with naming(folder / name):
        draft.parent.mkdir(parents=True, exist_ok=True)
        draft.unlink(missing_ok=True)  # a run that has lost the folder may still hold it open
    with open_draft(draft, folder / name) as stream:
        yield stream
        sync(stream, folder / name)


class SplitFiles:
    """The drafts of the HDF5 files. They follow the journal, so that they are written while solving goes on.

    A run that resumes begins them again.
    """

    def __init__(self, folder: Path, journal: Journal, layout: FileLayout, recipe: Mapping[str, Any]) -> None:
        self._folder, self._journal, self._layout, self._recipe = folder, journal, layout, recipe
        self._stack, self._streams = ExitStack(), list[io.BufferedRandom]()
        self._files: dict[str, Any] = {}
        self._targets: dict[tuple[str, str], Any] = {}
        self._written, self.objective = dict.fromkeys(SPLITS, 0), Moments()

    def __enter__(self) -> "SplitFiles":
        return self

    def __exit__(self, *error: Any) -> None:
        with suppress(
            OSError, RuntimeError
        ):  # drafts that are still open are of no use, and the disk may be full
            self._stack.__exit__(*error)

    @property
    def done(self) -> int:
        return sum(self._written.values())

    def follow(self, latest: np.ndarray) -> None:
        """Take the journal's new samples, which end with the records `latest`, once there are enough."""
        if (count := self._journal.done - self.done) * latest.itemsize >= _LEAST_FOLLOWED_BYTES:
            self._journal.release_cache()
            self._release_cache()  # the pages that have reached the disk since, for the new rows to reuse
            self._add([latest] if count == len(latest) else self._journal.read(self.done), lambda count: None)
            self._release_cache()

    def _release_cache(self) -> None:
        for stream in self._streams:
            release_cache(stream)

    def close(self, constants: Mapping[str, np.ndarray], advance: Callable[[int], None]) -> None:
        """Complete the drafts from a complete journal."""
        self._add(self._journal.read(self.done), advance)
        for split, array in product(SPLITS, self._layout.arrays):
            if (target := self._target(split, array)).chunks:
                target.resize(self._written[split], axis=0)
        for path, arrays in {MODEL_FILE: constants, **self._layout.constants}.items():
            self._file(path).update(arrays)
        self._stack.close()

    def _add(self, pieces: Iterable[np.ndarray], advance: Callable[[int], None]) -> None:
        written = self._written
        for records in pieces:
            members = _members(records, written["train"] + written["test"], self._recipe["test_share"])
            for array, rows in arrays_of(self._layout, records):
                for split, chosen in members.items():
                    if len(chosen) and rows.size:
                        self._target(split, array)[written[split] : written[split] + len(chosen)] = rows[
                            chosen
                        ]
            for split, chosen in members.items():
                written[split] += len(chosen)
            self.objective.add(np.delete(records["objective"], members["infeasible"]))
            advance(len(records))

    def _file(self, name: str) -> Any:
        if name not in self._files:
            marks = {"format": FORMAT, "format_version": FORMAT_VERSION, "recipe": json.dumps(self._recipe)}
            self._streams.append(self._stack.enter_context(new_file(self._folder, name)))
            # Rows are written once and in order, so a cache of chunks would only take memory.
            file = hdf5_file(self._streams[-1], marks | {"file": name}, rdcc_nbytes=0)
            self._files[name] = self._stack.enter_context(file)
        return self._files[name]

    def _target(self, split: str, array: Array) -> Any:
        """Until the splits' sizes are known, an array has room for all samples, in chunks made on demand."""
        if (split, array.name) not in self._targets:
            journal, rows, chunks = self._journal, self._recipe["samples"], None
            dtype = _dtype(array, journal.record)
            if journal.done == rows:
                rows = split_sizes(journal.statuses, self._recipe["test_share"])[split]
            else:
                each = _CHUNK_BYTES // (math.prod(array.shape) * dtype.itemsize)
                chunks = (min(max(each, 1), journal.done), *array.shape)
            file = self._file(array.path(split))
            self._targets[split, array.name] = file.create_dataset(
                array.key, (rows, *array.shape), dtype, chunks=chunks
            )
        return self._targets[split, array.name]


def write_splits(
    files: SplitFiles, constants: Mapping[str, np.ndarray], advance: Callable[[int], None]
) -> Statistics:
    """Complete the draft of every HDF5 file. Returns the objective's statistics."""
    advance(files.done)
    files.close(constants, advance)
    return files.objective.result()


def _members(records: np.ndarray, good_before: int, test_share: float) -> dict[str, np.ndarray]:
    is_good = np.isin(records["status"], np.array(GOOD, bytes))
    good = np.flatnonzero(is_good)
    trains = np.diff(train_count(good_before + np.arange(len(good) + 1), test_share)) > 0
    return dict(zip(SPLITS, (good[trains], good[~trains], np.flatnonzero(~is_good)), strict=True))
