"""Where each value of a sample lies in a dataset's files. The manifest holds this, so one reader fits all."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from batchnlp.modelling.model import Model

SPLITS = ("train", "test", "infeasible")
MODEL_FILE = "model.h5"
TEXT = "text"
ABSENT = -1
BY_BLOCK = "blocks"
# The kind of a model's blocks that each stored vector is made of.
BLOCKS_OF = {
    "theta": "parameters",
    "x": "variables",
    "y": "constraints",
    "z": "variables",
    "z_lower": "variables",
    "z_upper": "variables",
}


@dataclass(frozen=True)
class Array:
    """One HDF5 dataset of each split, with a row for each sample.

    Attributes:
        name: What the loader calls it.
        file: Its file's path in the folder, with `{split}` for the split's name.
        key: Its path in that file.
        source: The quantity that it comes from, such as "theta", "y" or "status"; None for a constant,
            or for what the layout derives.
        shape: That of a row.
        entries: Which of the source's entries make a row, with 0 for `ABSENT`; None means all.
        sign: The factor on the source.
        dtype: A NumPy type's name or `TEXT`; None means the source's, or else the dataset's precision.
        fill: The constant, or the text of a status that `words` lacks.
        words: Other names for the statuses.
    """

    name: str
    file: str
    key: str
    source: str | None
    shape: tuple[int, ...] = ()
    entries: slice | np.ndarray | None = None
    sign: int = 1
    dtype: str | None = None
    fill: float | str = 0
    words: Mapping[str, str] | None = None

    def path(self, split: str) -> str:
        """The file of one split."""
        return self.file.replace("{split}", split)

    def take(self, source: np.ndarray) -> np.ndarray:
        """Its rows from the rows of its source."""
        if self.words is not None:
            names, positions = np.unique(source, return_inverse=True)
            return np.array([self.words.get(name, self.fill) for name in names.astype(str)], object)[
                positions
            ]
        if isinstance(self.entries, np.ndarray):
            present = self.entries != ABSENT
            rows = (
                source.take(self.entries, axis=1) if present.any() else np.zeros((len(source), present.size))
            )
            rows[:, ~present] = 0
        else:
            rows = source if self.entries is None else source[:, self.entries]
        return (rows if self.sign == 1 else -rows).reshape(len(source), *self.shape)

    def put(self, rows: np.ndarray, source: np.ndarray) -> None:
        """The reverse of `take`, for a vector: write its rows into those of its source."""
        rows = rows.reshape(len(rows), int(np.prod(self.shape)))
        if isinstance(self.entries, np.ndarray):
            present = self.entries != ABSENT
            source[:, self.entries[present]] = self.sign * rows[:, present]
        else:
            source[:, self.entries or slice(None)] = self.sign * rows

    def to_json(self) -> dict[str, Any]:
        """Its entry in the manifest, without the settings that are at their defaults."""
        entries: Any = self.entries
        if entries is not None:
            is_range = isinstance(entries, slice)
            entries = {"start": entries.start, "stop": entries.stop} if is_range else entries.tolist()
        settings = vars(self) | {"entries": entries, "fill": 0 if self.source is None else self.fill}
        return {
            item.name: settings[item.name] for item in fields(self) if settings[item.name] != item.default
        }

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Array:
        """The reverse of `to_json`."""
        entries = entry.get("entries")
        if isinstance(entries, dict):
            entries = slice(entries["start"], entries["stop"])
        elif entries is not None:
            entries = np.array(entries, np.int64)
        return cls(**{**entry, "entries": entries, "shape": tuple(entry.get("shape", ()))})


Documents = Callable[[Mapping[str, np.ndarray], Mapping[str, Any]], Mapping[str, Any]]


@dataclass(frozen=True)
class FileLayout:
    """The files of a dataset.

    Attributes:
        name: For the manifest.
        arrays: They must hold every entry of θ that a sampler changes.
        extra: Where a further quantity goes: an array whose name and key are followed by the quantity's.
        precision: The default type of its real numbers.
        documents: Makes JSON files, by name, from the arrays at the default θ and the dataset's recipe.
        notes: What users should know about this dataset.
        derived: Computes, from the samples' records, the rows of some arrays that have no source.
        constants: Further HDF5 files, each with the arrays that it holds for all samples.
    """

    name: str
    arrays: list[Array]
    extra: Array
    precision: str = "float64"
    documents: Documents | None = None
    notes: list[str] = field(default_factory=list)
    derived: Callable[[np.ndarray], Mapping[str, np.ndarray]] | None = None
    constants: Mapping[str, Mapping[str, np.ndarray]] = field(default_factory=dict)

    @property
    def files(self) -> list[str]:
        """The paths of its HDF5 files."""
        paths = (array.path(split) for split in SPLITS for array in self.arrays)
        return list(dict.fromkeys([MODEL_FILE, *self.constants, *paths]))

    def with_quantities(self, shapes: Mapping[str, tuple[int, ...]]) -> FileLayout:
        """The layout with one more array for each of these quantities."""
        at = self.extra
        added = [
            replace(at, name=at.name + name, key=at.key + name, source=name, shape=shape)
            for name, shape in shapes.items()
        ]
        return replace(self, arrays=[*self.arrays, *added])


def block_key(name: str) -> str:
    """A block's name as part of an HDF5 path, which reserves the slash and the name "."."""
    return re.sub(r"[%/\0]|^\.$", lambda found: f"%{ord(found[0]):02X}", name)


def by_block(model: Model, solved: bool, duals: bool = True) -> FileLayout:
    """One file for each split, with a group for each vector and in it an array for each block."""
    file = "{split}.h5"
    arrays = []
    for source in ("theta", "x", "y", "z_lower", "z_upper") if solved and duals else ("theta", "x"):
        kind = BLOCKS_OF[source]
        for name, span in getattr(model, kind).items():
            shape = (span.stop - span.start,) if kind == "constraints" else model[name].shape
            arrays.append(Array(f"{source}/{name}", file, f"{source}/{block_key(name)}", source, shape, span))
    scalars = ["objective", "seed", "index", *(["iterations"] if solved else [])]
    arrays += [Array(name, file, name, name) for name in scalars]
    arrays.append(Array("status", file, "status", "status", dtype=TEXT))
    return FileLayout(BY_BLOCK, arrays, Array("", file, "", None))
