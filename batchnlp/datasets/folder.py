"""A dataset's folder: who may write to it, and the journal from which a run resumes.

HDF5 files do not survive a crash while open, so samples first go to a journal of raw records. Only what a
checkpoint counts is trusted. The manifest is written last, and only it marks a dataset as finished.
"""

import json
import os
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from batchnlp.tables import replacing
from batchnlp.tables.layout import listing

FORMAT, FORMAT_VERSION = "batchnlp dataset", 1
MANIFEST = "dataset.json"
UNFINISHED = "unfinished.batchnlp"
_CHECKPOINT, _RECORDS = "checkpoint.json", "records"
_READ_BYTES = 2**24


def write_json(path: Path, document: Any) -> None:
    """Replace `path` in one step, with contents that have reached the disk."""
    with replacing(path) as draft:
        draft.write_text(json.dumps(document, allow_nan=False) + "\n", encoding="utf-8")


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


def header(recipe: Mapping[str, Any]) -> dict[str, Any]:
    """What a checkpoint and a manifest begin with."""
    return {"format": FORMAT, "format_version": FORMAT_VERSION, "recipe": recipe}


def read_manifest(folder: Path) -> dict[str, Any]:
    """The manifest of a finished dataset."""
    if (folder / MANIFEST).is_file():
        return _read_json(folder / MANIFEST)
    if (folder / UNFINISHED).is_dir():
        raise ValueError(f"the dataset in {folder} is unfinished: repeat the command that made it to resume")
    raise ValueError(
        f"{folder} is no dataset: {f'it has no {MANIFEST}' if folder.is_dir() else 'no such folder'}"
    )


def _require_same(folder: Path, theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> None:
    differences = [
        f"{key} is {theirs.get(key)} there and {ours[key]} here"
        if len(str(ours[key])) < 40
        else f"{key} differs"
        for key in ours
        if theirs.get(key) != ours[key]
    ]
    if differences:
        found = "; ".join(differences[:3])
        raise ValueError(f"{folder} holds another dataset ({found}): choose another folder, or delete it")


def finished_manifest(folder: Path, recipe: Mapping[str, Any]) -> dict[str, Any] | None:
    """The manifest if this dataset is finished, None if it can be begun or resumed, and else an error."""
    if (folder / MANIFEST).exists():
        manifest = read_manifest(folder)
        _require_same(folder, manifest["recipe"], recipe)
        return manifest
    if folder.exists() and not (folder / UNFINISHED / _CHECKPOINT).exists():
        if not folder.is_dir():
            raise ValueError(f"{folder} is a file; a dataset is a folder")
        names = {entry.name for entry in folder.iterdir()} - {UNFINISHED, "lost+found"}
        if others := sorted(name for name in names if not name.startswith(".")):
            raise ValueError(f"{folder} is not empty (it holds {listing(others)}): choose a new folder")
    return None


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the folder's only writer. The system lifts the lock of a process that dies."""
    import filelock

    (folder / UNFINISHED).mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(folder / UNFINISHED / "lock", timeout=0))
        except filelock.Timeout:
            raise ValueError(f"{folder} is in use by another run") from None
        yield


def remove_journal(folder: Path) -> None:
    """Tidy a finished dataset. Nothing depends on it, and another run may be doing the same."""
    shutil.rmtree(folder / UNFINISHED, ignore_errors=True)


class Journal:
    """The samples so far, in order: `done` of them, with `statuses` counting each status."""

    def __init__(self, folder: Path, recipe: Mapping[str, Any], record: np.dtype) -> None:
        self._records, self._checkpoint = folder / UNFINISHED / _RECORDS, folder / UNFINISHED / _CHECKPOINT
        self._recipe, self.record = {**recipe, "record": str(record)}, record
        self.statuses: dict[str, int] = {}
        if self._checkpoint.exists():
            checkpoint = _read_json(self._checkpoint)
            _require_same(folder, checkpoint["recipe"], self._recipe)
            self.statuses = checkpoint["statuses"]
        with self._records.open("ab") as stream:
            if stream.tell() < self.done * record.itemsize:
                raise ValueError(f"{self._records} has been cut short: delete {folder} and start again")
            stream.truncate(self.done * record.itemsize)

    @property
    def done(self) -> int:
        return sum(self.statuses.values())

    def append(self, records: np.ndarray) -> None:
        """Add the next samples for good."""
        with self._records.open("ab") as stream:
            stream.write(records.view(np.uint8).data)
            stream.flush()
            os.fsync(stream.fileno())
        statuses = dict(Counter(self.statuses) + Counter(map(bytes.decode, records["status"].tolist())))
        write_json(self._checkpoint, header(self._recipe) | {"statuses": statuses})
        self.statuses = statuses

    def read(self) -> Iterator[np.ndarray]:
        """All records, a few megabytes at a time. Each piece overwrites the one before."""
        buffer = np.empty(max(1, _READ_BYTES // self.record.itemsize), self.record)
        with self._records.open("rb") as stream:
            while size := stream.readinto(buffer.view(np.uint8).data):
                yield buffer[: size // self.record.itemsize]
