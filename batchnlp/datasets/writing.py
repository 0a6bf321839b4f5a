"""From a complete journal to the HDF5 files of the three splits."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from batchnlp.datasets.folder import FORMAT, FORMAT_VERSION, UNFINISHED, Journal
from batchnlp.datasets.layout import SPLITS, TEXT, Array, FileLayout
from batchnlp.scorecard.report import Statistics
from batchnlp.scorecard.tally import Moments

SOLVED, EVALUATED = "solved", "evaluated"
GOOD = (SOLVED, EVALUATED)
MODEL_FILE = "model.h5"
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


def rows_of(array: Array, records: np.ndarray) -> np.ndarray:
    """An array's rows for these records."""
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
def _new_hdf5(path: Path, recipe: Mapping[str, Any]) -> Iterator[Any]:
    import h5py  # slow to import

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w+b") as stream:
        with h5py.File(stream, "w") as file:
            file.attrs.update(format=FORMAT, format_version=FORMAT_VERSION, recipe=json.dumps(recipe))
            yield file
        stream.flush()
        os.fsync(stream.fileno())


def write_splits(
    folder: Path,
    journal: Journal,
    layout: FileLayout,
    recipe: Mapping[str, Any],
    constants: Mapping[str, np.ndarray],
    advance: Callable[[int], None],
) -> Statistics:
    """Write every HDF5 file, and only then move them into place. Returns the objective's statistics."""
    drafts = folder / UNFINISHED / "drafts"
    sizes = split_sizes(journal.statuses, recipe["test_share"])
    paths = dict.fromkeys([MODEL_FILE, *(array.path(split) for split in SPLITS for array in layout.arrays)])
    objective, written = Moments(), dict.fromkeys(SPLITS, 0)
    with ExitStack() as stack:
        files = {path: stack.enter_context(_new_hdf5(drafts / path, recipe)) for path in paths}
        files[MODEL_FILE].update(constants)
        targets = {
            (split, array.name): files[array.path(split)].create_dataset(
                array.key, (sizes[split], *array.shape), _dtype(array, journal.record)
            )
            for split in SPLITS
            for array in layout.arrays
        }
        for records in journal.read():
            members = _members(records, written["train"] + written["test"], recipe["test_share"])
            for array in layout.arrays:
                rows = rows_of(array, records)
                for split, chosen in members.items():
                    if len(chosen) and rows.size:
                        first = written[split]
                        targets[split, array.name][first : first + len(chosen)] = rows[chosen]
            for split, chosen in members.items():
                written[split] += len(chosen)
            objective.add(np.delete(records["objective"], members["infeasible"]))
            advance(len(records))
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (drafts / path).replace(folder / path)
    return objective.result()


def _members(records: np.ndarray, good_before: int, test_share: float) -> dict[str, np.ndarray]:
    is_good = np.isin(records["status"], np.array(GOOD, bytes))
    good = np.flatnonzero(is_good)
    trains = np.diff(train_count(good_before + np.arange(len(good) + 1), test_share)) > 0
    return dict(zip(SPLITS, (good[trains], good[~trains], np.flatnonzero(~is_good)), strict=True))
