"""Opening one split of a finished dataset."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from batchnlp.datasets.differences import joined, size_differences
from batchnlp.datasets.fingerprints import block_sizes
from batchnlp.datasets.folder import MANIFEST, read_manifest
from batchnlp.datasets.former import former_of
from batchnlp.datasets.layout import BLOCKS_OF, MODEL_FILE, SPLITS, Array
from batchnlp.datasets.ownership import DEEPEST_FILE, require_splits
from batchnlp.modelling.model import Former, Model
from batchnlp.tables.layout import listing

if TYPE_CHECKING:
    from batchnlp.solver import Start


def _columns(name: str) -> property:
    return property(lambda split: split.read(name).T, doc=f"`{name}`, with one sample in each column.")


class Split:
    """The samples of one split. No sample is read until it is asked for, and no file stays open.

    `split[name]` is one of the arrays in `names`, as stored: with one sample in each **row**. The
    attributes are whole vectors in the model's order and convention, with one sample in each **column**,
    as `BatchModel` and `bn.solve` take them, whatever the layout.
    """

    theta, x, y, z_lower, z_upper = map(_columns, ("theta", "x", "y", "z_lower", "z_upper"))
    objective, status, seed, index = map(_columns, ("objective", "status", "seed", "index"))

    def __init__(self, folder: Path, name: str) -> None:
        self.folder, self.name, self.manifest = folder, name, read_manifest(folder)
        self.arrays = {entry["name"]: Array.from_json(entry) for entry in self.manifest["arrays"]}
        require_splits(folder, self.manifest, [name])

    @property
    def names(self) -> list[str]:
        """The stored arrays."""
        return list(self.arrays)

    @property
    def recipe(self) -> Mapping[str, Any]:
        """All that determines the samples: the problem's hash, the sampler, the seed, the tolerance…"""
        return self.manifest["recipe"]

    def __len__(self) -> int:
        return self.manifest["splits"][self.name]

    def __iter__(self) -> Iterator[str]:
        raise TypeError("iterate over a split's `names`, or over the samples of its `torch()`")

    def __repr__(self) -> str:
        return f"Split({self.name!r} of {str(self.folder)!r}, {len(self)} samples)"

    def __getitem__(self, name: str) -> np.ndarray:
        return self.read(name)

    def read(self, name: str, rows: slice = slice(None)) -> np.ndarray:
        """Some rows of a stored array, a quantity such as "theta" or "objective", or a block: "x/pg"."""
        if name in self.arrays:
            return self._stored(self.arrays[name], rows)
        parts = [array for array in self.arrays.values() if array.source == name]
        if name in BLOCKS_OF and (parts or not self._size(name)):
            return self._vector(name, parts, rows)
        if parts:
            return self._stored(parts[0], rows)
        vector, _, block = name.partition("/")
        if vector in BLOCKS_OF and block in (sizes := self.recipe["blocks"][BLOCKS_OF[vector]]):
            stop = dict(zip(sizes, accumulate(sizes.values()), strict=True))[block]
            return self.read(vector, rows)[:, stop - sizes[block] : stop]
        if name == "index":
            return self.read("seed", rows) - self.manifest["first_seed"]
        if name in ("z_lower", "z_upper") and any(array.source == "z" for array in self.arrays.values()):
            return np.maximum(self.read("z", rows) * (1 if name == "z_lower" else -1), 0)
        raise KeyError(f"the dataset has no {name!r}; it has {listing(self.arrays, 40)}")

    def as_start(self, model: Model) -> Start:
        """What `bn.solve` makes of this split as `x0`: its points, and their multipliers if it has any.

        The model may differ from the dataset's in anything but the blocks that these fill.
        """
        from batchnlp.solver import Start  # reading a dataset need not load the solver

        former = former_of(model, self.recipe["problem_hash"]) or Former(model)
        has_duals = any(array.source in ("z", "z_lower") for array in self.arrays.values())
        names = ("x", "y", "z_lower", "z_upper") if has_duals else ("x",)
        filled = {BLOCKS_OF[name]: self.recipe["blocks"][BLOCKS_OF[name]] for name in names}
        if found := size_differences(former.model, block_sizes(former.model) | filled):
            raise ValueError(f"{self.folder} was made for another problem ({joined(found)})")
        rows = {"variables": former.variables, "constraints": former.constraints}
        return Start(*(self.read(name).T[rows[BLOCKS_OF[name]]] for name in names))

    def torch(self, *names: str, dtype: Any = None) -> Any:
        """A `torch.utils.data.TensorDataset` in memory, by default of `(theta, x)`.

        Real numbers get the torch `dtype`, by default `torch.get_default_dtype()`.
        """
        try:
            import torch
        except ImportError as error:
            raise ImportError("this needs PyTorch; install batchnlp with its `torch` extra") from error
        tensors = [torch.from_numpy(self.read(name)) for name in names or ("theta", "x")]
        real = dtype or torch.get_default_dtype()
        return torch.utils.data.TensorDataset(*(t.to(real) if t.is_floating_point() else t for t in tensors))

    def constant(self, name: str) -> np.ndarray:
        """What all samples share: the default "theta", or the "jacobian_structure" of stored Jacobians."""
        return self._from_file(MODEL_FILE, name, slice(None))

    def file_of(self, source: str) -> Path:
        """The file that holds "theta" or "x"."""
        for array in self.arrays.values():
            if array.source == source:
                return self.folder / array.path(self.name)
        raise ValueError(f"the dataset in {self.folder} has no {source}")

    def _size(self, name: str) -> int:
        return sum(self.recipe["blocks"][BLOCKS_OF[name]].values())

    def _vector(self, name: str, parts: list[Array], rows: slice) -> np.ndarray:
        vector = np.zeros((len(range(len(self))[rows]), self._size(name)), self.recipe["dtype"])
        if name == "theta":
            vector[:] = self.constant("theta")
        for part in parts:
            part.put(self._stored(part, rows), vector)
        return vector

    def _stored(self, array: Array, rows: slice) -> np.ndarray:
        values = self._from_file(array.path(self.name), array.key, rows)
        return values.astype(str) if values.dtype.kind in "OS" else values

    def _from_file(self, file: str, key: str, rows: slice) -> np.ndarray:
        import h5py  # slow to import

        try:
            with h5py.File(self.folder / file, "r") as opened:
                return opened[key][rows]
        except (OSError, KeyError) as error:
            raise ValueError(f"cannot read {key!r} from {self.folder / file}: {error}") from error


def load_dataset(folder: str | os.PathLike[str], split: str = "train") -> Split:
    """The "train", "test" or "infeasible" samples of a finished dataset."""
    if split not in SPLITS:
        raise ValueError(f"split must be one of {', '.join(SPLITS)}, got {split!r}")
    return Split(Path(folder).expanduser(), split)


def locate_split(path: Path, source: str = "x") -> Split | None:
    """The split that `DIR/test` names, or whose "x" or "theta" is in this file of a dataset."""
    if (path / MANIFEST).is_file():
        raise ValueError(f"{path} is a whole dataset: name one split, as in {path / 'test'}")
    if path.name in SPLITS and not path.is_file() and path.parent.is_dir():
        return Split(path.parent, path.name)
    for folder in (path := path.absolute()).parents[:DEEPEST_FILE]:
        with suppress(OSError, ValueError, KeyError):  # a file of a damaged dataset is just a file
            files = [Array.from_json(a) for a in read_manifest(folder)["arrays"] if a["source"] == source]
            for name in SPLITS:
                if any(folder / array.path(name) == path for array in files):
                    return Split(folder, name)
    return None
