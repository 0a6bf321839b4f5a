"""Which files belong to a dataset, and whether those in its folder are they."""

import filecmp
import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from batchnlp.datasets.folder import MANIFEST, UNFINISHED, read_manifest
from batchnlp.datasets.layout import MODEL_FILE, SPLITS, Array
from batchnlp.files.drafts import followed

DEEPEST_FILE = 3  # as in train/ACOPF/primal.h5
_UNREADABLE = (OSError, ValueError, KeyError, RuntimeError)


def file_hash(path: Path) -> str:
    """SHA-256 of a document."""
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _shapes(manifest: Mapping[str, Any], splits: Iterable[str]) -> dict[str, dict[str, tuple[int, ...]]]:
    """For each HDF5 file that these splits need, the shapes of its arrays."""
    files: dict[str, dict[str, tuple[int, ...]]] = {MODEL_FILE: {}}
    arrays = [Array.from_json(entry) for entry in manifest["arrays"]]
    for split in splits:
        for array in arrays:
            files.setdefault(array.path(split), {})[array.key] = (manifest["splits"][split], *array.shape)
    return files


def _documents(manifest: Mapping[str, Any]) -> Mapping[str, str | None]:
    # The first release did not list them.
    return manifest.get("documents", {"case.json": None} if manifest["recipe"]["layout"] == "pglearn" else {})


def _is_own(folder: Path, name: str, recipe: Any, shapes: Mapping[str, tuple[int, ...]]) -> bool:
    """Whether the file was made from this recipe, under this name and with these arrays."""
    import h5py  # slow to import

    with suppress(*_UNREADABLE):
        if name.endswith(".json"):
            document = json.loads((folder / name).read_bytes())
            return isinstance(document, dict) and recipe in document.values()
        with h5py.File(folder / name, "r") as file:
            is_named = json.loads(file.attrs["recipe"]) == recipe and file.attrs.get("file", name) == name
            return is_named and all(getattr(file[key], "shape", None) == shapes[key] for key in shapes)
    return False


def _damaged(folder: Path, name: str) -> ValueError:
    state = "is damaged, or is not the file that it wrote" if (folder / name).exists() else "is missing"
    return ValueError(
        f"cannot read the dataset in {folder}: {folder / name} {state}. "
        "Restore it, or make the dataset again in a new folder"
    )


def require_splits(folder: Path, manifest: Mapping[str, Any], splits: Iterable[str]) -> None:
    """Refuse a dataset in which a file that these splits need is missing or foreign."""
    for name, shapes in _shapes(manifest, splits).items():
        if not _is_own(folder, name, manifest["recipe"], shapes):
            raise _damaged(folder, name)


def require_whole(folder: Path, manifest: Mapping[str, Any]) -> None:
    """The same for every file."""
    require_splits(folder, manifest, SPLITS)
    for name, digest in _documents(manifest).items():
        is_intact = digest and (folder / name).is_file() and file_hash(folder / name) == digest
        if not (is_intact or _is_own(folder, name, manifest["recipe"], {})):
            raise _damaged(folder, name)


def move_into_place(drafts: Path, folder: Path, names: Sequence[str], recipe: Mapping[str, Any]) -> None:
    """Move these files, in order, unless one would replace what no earlier attempt at this dataset left."""
    for name in names:
        path = folder / name
        if not os.path.lexists(path) or _is_own(folder, name, recipe, {}):
            continue
        if not filecmp.cmp(path, drafts / name, shallow=False):
            raise ValueError(f"{path} is not this dataset's: move it away, and the same command finishes")
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (drafts / name).replace(folder / name)


def refuse_dataset_file(path: Path) -> None:
    """Refuse to write one of a dataset's own files. Others may lie beside them."""
    file = followed(path)
    if UNFINISHED in file.parts:
        raise ValueError(f"cannot write {path}: {UNFINISHED} is removed once its dataset is finished")
    for folder in file.parents[:DEEPEST_FILE]:
        try:
            manifest = read_manifest(folder)
            names = {MANIFEST, *_shapes(manifest, SPLITS), *_documents(manifest)}
        except _UNREADABLE:
            continue
        if file.relative_to(folder).as_posix() in names:
            raise ValueError(f"cannot write {path}: it is a file of the dataset in {folder}")
