"""A dataset's folder: who may write to it, and the journal from which a run resumes.

HDF5 files do not survive a crash while open, so samples first go to a journal of raw records. Only what a
checkpoint counts is trusted. The manifest is written last, and only it marks a dataset as finished.
"""

from __future__ import annotations

import json
import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from batchnlp.datasets.differences import UNNAMED, joined, problem_differences, setting_differences
from batchnlp.datasets.fingerprints import part_hashes
from batchnlp.files.claims import claimed
from batchnlp.files.drafts import followed, naming, release_cache, replacing
from batchnlp.tables.layout import listing

if TYPE_CHECKING:
    from batchnlp.modelling.model import Model

FORMAT, FORMAT_VERSION = "batchnlp dataset", 1
MANIFEST = "dataset.json"
UNFINISHED = "unfinished.batchnlp"
_CHECKPOINT, _RECORDS = "checkpoint.json", "records"
_READ_BYTES = 2**24


def json_bytes(document: Any) -> bytes:
    """The contents of a JSON file."""
    return (json.dumps(document, allow_nan=False) + "\n").encode()


def _read_json(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{path} does not describe a batchnlp dataset")
    if document.get("format_version") != FORMAT_VERSION:
        raise ValueError(f"{path} has format version {document.get('format_version')}: upgrade batchnlp")
    return document


def read_manifest(folder: Path) -> dict[str, Any]:
    """The manifest of a finished dataset."""
    if (folder / MANIFEST).is_file():
        return _read_json(folder / MANIFEST)
    if (folder / UNFINISHED).is_dir():
        raise ValueError(f"the dataset in {folder} is unfinished: repeat the command that made it to resume")
    raise ValueError(
        f"{folder} is no dataset: {f'it has no {MANIFEST}' if folder.is_dir() else 'no such folder'}"
    )


def stored_recipe(folder: Path) -> dict[str, Any]:
    """That of the dataset in a folder, finished or not. It is empty if there is none."""
    path = next(filter(Path.is_file, (folder / MANIFEST, folder / UNFINISHED / _CHECKPOINT)), None)
    return _read_json(path)["recipe"] if path else {}


def another_dataset(folder: Path, differences: Sequence[str]) -> ValueError:
    """The refusal of a folder."""
    return ValueError(
        f"{folder} holds another dataset ({joined(differences)}): choose another folder, or delete it"
    )


def _require_same(folder: Path, stored: Mapping[str, Any], recipe: Mapping[str, Any], model: Model) -> None:
    theirs = stored["recipe"]
    if theirs["problem_hash"] != recipe["problem_hash"]:
        found = problem_differences(model, theirs["blocks"], stored.get("problem_parts"))
        raise another_dataset(folder, [f"of another problem: {joined(found or [UNNAMED])}"])
    if found := list(setting_differences({key: theirs.get(key) for key in recipe}, recipe)):
        raise another_dataset(folder, found)


def finished_manifest(folder: Path, recipe: Mapping[str, Any], model: Model) -> dict[str, Any] | None:
    """The manifest if this dataset is finished, None if it can be begun or resumed, and else an error."""
    if (folder / MANIFEST).exists():
        manifest = read_manifest(folder)
        _require_same(folder, manifest, recipe, model)
        return manifest
    if folder.exists() and not (folder / UNFINISHED / _CHECKPOINT).exists():
        if not folder.is_dir():
            raise ValueError(f"{folder} is a file; a dataset is a folder")
        names = {entry.name for entry in folder.iterdir()} - {UNFINISHED, "lost+found"}
        if others := sorted(name for name in names if not name.startswith(".")):
            raise ValueError(f"{folder} is not empty (it holds {listing(others)}): choose a new folder")
    return None


@contextmanager
def locked(folder: Path) -> Iterator[Callable[[], None]]:
    """Be the folder's only writer. The result confirms that this run still is."""
    with ExitStack() as stack:
        with naming(folder):
            (followed(folder) / UNFINISHED).mkdir(parents=True, exist_ok=True)
            confirm = stack.enter_context(claimed(folder / UNFINISHED / "lease", folder))
        yield confirm


def remove_journal(folder: Path) -> None:
    """Tidy a finished dataset. Nothing depends on it, and another run may be doing the same."""
    shutil.rmtree(folder / UNFINISHED, ignore_errors=True)


class Journal:
    """The samples so far, in order: `done` of them, with `statuses` counting each status.

    `confirm` is that of `locked`. `warm_start` says how the samples were solved, once there are any.
    """

    def __init__(
        self,
        folder: Path,
        recipe: Mapping[str, Any],
        model: Model,
        record: np.dtype,
        confirm: Callable[[], None],
    ) -> None:
        self._records, self._checkpoint = folder / UNFINISHED / _RECORDS, folder / UNFINISHED / _CHECKPOINT
        recipe = {**recipe, "record": str(record)}
        self.record, self.confirm = record, confirm
        self.header: dict[str, Any] = {"format": FORMAT, "format_version": FORMAT_VERSION, "recipe": recipe}
        self.header["problem_parts"] = part_hashes(model)
        self.statuses: dict[str, int] = {}
        self.warm_start: bool | None = None
        if self._checkpoint.exists():
            checkpoint = _read_json(self._checkpoint)
            _require_same(folder, checkpoint, recipe, model)
            self.statuses, self.warm_start = checkpoint["statuses"], checkpoint.get("warm_start", False)
        with naming(self._records), self._records.open("ab") as stream:
            if stream.tell() < self.done * record.itemsize:
                raise ValueError(f"{self._records} has been cut short: delete {folder} and start again")
            stream.truncate(self.done * record.itemsize)

    @property
    def done(self) -> int:
        return sum(self.statuses.values())

    def append(self, records: np.ndarray) -> None:
        """Add the next samples for good."""
        self.confirm()
        with naming(self._records), self._records.open("ab") as stream:
            stream.write(records.view(np.uint8).data)
            stream.flush()
            os.fsync(stream.fileno())
        added = {status.decode(): count for status, count in Counter(records["status"].tolist()).items()}
        statuses = dict(Counter(self.statuses) + Counter(added))
        with replacing(self._checkpoint, self._checkpoint.parent) as draft:
            draft.write(json_bytes(self.header | {"statuses": statuses, "warm_start": self.warm_start}))
        self.statuses = statuses

    def release_cache(self) -> None:
        """Say that the records so far will not be read soon."""
        with self._records.open("rb") as stream:
            release_cache(stream)

    def read(self, start: int = 0) -> Iterator[np.ndarray]:
        """The records from `start` on, a few megabytes at a time. Each piece overwrites the one before."""
        buffer = np.empty(max(1, _READ_BYTES // self.record.itemsize), self.record)
        with self._records.open("rb") as stream:
            stream.seek(start * self.record.itemsize)
            while size := stream.readinto(buffer.view(np.uint8).data):
                yield buffer[: size // self.record.itemsize]
