"""From a complete journal to the HDF5 files of the three splits."""

import io
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from batchnlp.datasets.folder import FORMAT, FORMAT_VERSION, UNFINISHED, Journal
from batchnlp.datasets.layout import MODEL_FILE, SPLITS, TEXT, Array, FileLayout
from batchnlp.files.drafts import hdf5_file, naming, open_draft, sync
from batchnlp.moments import Moments, Statistics

SOLVED, EVALUATED = "solved", "evaluated"
GOOD = (SOLVED, EVALUATED)
DRAFTS = f"{UNFINISHED}/drafts"
_FINEST_SHARE = 10**6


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
    return rows.astype(str).astype(object) if rows.dtype.kind == "S" else rows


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
    with open_draft(draft, folder / name) as stream:
        yield stream
        sync(stream, folder / name)


@contextmanager
def _new_hdf5(folder: Path, name: str, recipe: Mapping[str, Any]) -> Iterator[Any]:
    marks = {"format": FORMAT, "format_version": FORMAT_VERSION, "recipe": json.dumps(recipe), "file": name}
    with new_file(folder, name) as stream, hdf5_file(stream, marks) as file:
        yield file


def write_splits(
    folder: Path,
    journal: Journal,
    layout: FileLayout,
    recipe: Mapping[str, Any],
    constants: Mapping[str, np.ndarray],
    advance: Callable[[int], None],
) -> Statistics:
    """Write the draft of every HDF5 file. Returns the objective's statistics."""
    sizes = split_sizes(journal.statuses, recipe["test_share"])
    objective, written = Moments(), dict.fromkeys(SPLITS, 0)
    with ExitStack() as stack:
        files = {path: stack.enter_context(_new_hdf5(folder, path, recipe)) for path in layout.files}
        for path, arrays in {MODEL_FILE: constants, **layout.constants}.items():
            files[path].update(arrays)
        targets = {
            (split, array.name): files[array.path(split)].create_dataset(
                array.key, (sizes[split], *array.shape), _dtype(array, journal.record)
            )
            for split in SPLITS
            for array in layout.arrays
        }
        for records in journal.read():
            members = _members(records, written["train"] + written["test"], recipe["test_share"])
            for array, rows in arrays_of(layout, records):
                for split, chosen in members.items():
                    if len(chosen) and rows.size:
                        first = written[split]
                        targets[split, array.name][first : first + len(chosen)] = rows[chosen]
            for split, chosen in members.items():
                written[split] += len(chosen)
            objective.add(np.delete(records["objective"], members["infeasible"]))
            advance(len(records))
    return objective.result()


def _members(records: np.ndarray, good_before: int, test_share: float) -> dict[str, np.ndarray]:
    is_good = np.isin(records["status"], np.array(GOOD, bytes))
    good = np.flatnonzero(is_good)
    trains = np.diff(train_count(good_before + np.arange(len(good) + 1), test_share)) > 0
    return dict(zip(SPLITS, (good[trains], good[~trains], np.flatnonzero(~is_good)), strict=True))
