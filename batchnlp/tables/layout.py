"""What a row must hold, and how a file's arrays are put together into such rows."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from batchnlp.kernels.masks import unmasked


class Array(Protocol):
    """An array, perhaps on disk, that gives a range of its first axis or, for `...`, everything."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype: ...
    def __getitem__(self, rows: Any, /) -> Any: ...


@dataclass(frozen=True)
class Layout:
    """The vector of one instance: its name, its blocks and, if blocks may be left out, its defaults.

    `optional` blocks may be left out even without defaults. `orders` gives, for a block whose values come
    in an order of their own when it is given by name, the entry of the vector that each one fills.
    """

    name: str
    size: int
    blocks: Mapping[str, slice]
    defaults: np.ndarray | None = None
    optional: Collection[str] = ()
    orders: Mapping[str, np.ndarray] = field(default_factory=dict)

    @cached_property
    def _spellings(self) -> dict[str, str]:
        names = [self.name, *self.blocks]
        folded: dict[str, set[str]] = {}
        for name in names:
            folded.setdefault(name.casefold(), set()).add(name)
        unique = {spelling: min(meant) for spelling, meant in folded.items() if len(meant) == 1}
        as_written = {f"{self.name}.{plain_name(name)}": name for name in self.blocks}  # in our CSV files
        return unique | as_written | {name: name for name in names}

    def resolve(self, label: str) -> str | None:
        """The block, or the whole vector, that a label names. Case counts only where names differ by it."""
        return self._spellings.get(label) or self._spellings.get(label.casefold())

    def block_size(self, name: str) -> int:
        """The number of entries in a block."""
        return self.blocks[name].stop - self.blocks[name].start

    def entries(self, name: str) -> slice | np.ndarray:
        """The entries that a block fills when it is given by name."""
        return self.orders.get(name, self.blocks[name])

    def check_blocks(self, found: Iterable[str], unused: list[str]) -> list[str]:
        """Refuse a file that lacks a block without defaults; otherwise say which defaults it relies on."""
        present = {*found, *self.optional}
        missing = [name for name in self.blocks if name not in present and self.block_size(name)]
        if not missing:
            return []
        others = f" (not used: {listing(unused)})" if unused else ""
        if self.defaults is None:
            raise ValueError(f"{self.name} also needs {listing(missing)}{others}")
        return [f"The {self.name} file has no {listing(missing)}: the defaults are used{others}."]


@dataclass(frozen=True)
class Part:
    """An array with `count` instances (one serves all), and the entries of a row that it fills."""

    array: Array
    count: int
    entries: slice | np.ndarray

    def read(self, start: int, stop: int) -> np.ndarray:
        """Instances `start` to `stop` as rows, or the only row."""
        if self.count == 1:
            return np.reshape(self.array[...], (1, -1))
        return np.reshape(self.array[start:stop], (stop - start, -1))


@dataclass(frozen=True)
class Table:
    """`count` instances, one per row. `notes` say what was assumed in reading them."""

    layout: Layout
    source: str
    parts: list[Part]
    notes: list[str] = field(default_factory=list)

    @property
    def count(self) -> int:
        """The number of instances."""
        return max((part.count for part in self.parts), default=1)

    @property
    def absent(self) -> list[str]:
        """The blocks that the source leaves out."""
        filled = np.zeros(self.layout.size, bool)
        for part in self.parts:
            filled[part.entries] = True
        return [name for name, entries in self.layout.blocks.items() if not filled[entries].all()]

    def read(self, start: int, stop: int) -> np.ndarray:
        """Instances `start` to `stop` as float64 rows. A table of one instance repeats it."""
        rows = np.zeros((stop - start, self.layout.size))
        if self.layout.defaults is not None:
            rows[:] = self.layout.defaults
        for part in self.parts:
            try:
                rows[:, part.entries] = part.read(start, stop)
            except (OSError, ValueError) as error:
                raise ValueError(f"{self.source}: {error}") from error
        return rows


def plain_name(block: str) -> str:
    """A block's name in a CSV header: with no separator or operator, so no spreadsheet sees a formula."""
    return re.sub(r"[^\w.\[\]]", "_", block)


def listing(names: Iterable[str], most: int = 8) -> str:
    """Quoted names for a message, cut short where they are many or long."""
    quoted = [repr(name[:60]) for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")


def count_instances(shape: tuple[int, ...], size: int, name: str) -> int:
    """How many instances of `size` values an array of this shape holds; a ValueError if it does not fit."""
    if shape and shape[0] == 0:
        raise ValueError(f"there are no instances of {name}")
    if shape and math.prod(shape[1:]) == size:
        return shape[0]
    if shape in ((size,), (size, 1)) or (shape == () and size == 1):
        return 1
    found = f"{shape[0]} rows of {shape[1]} columns" if len(shape) == 2 else f"shape {shape}"
    needed = f"{name} needs {size} value{'s' * (size != 1)} per row, but found {found}"
    if len(shape) == 2 and shape[0] == size:
        raise ValueError(f"{needed}: the table looks transposed; save one instance per row")
    if len(shape) == 2:
        raise ValueError(f"{needed}: {abs(shape[1] - size)} too {'few' if shape[1] < size else 'many'}")
    raise ValueError(needed)


def _part(array: Array, name: str, entries: slice | np.ndarray) -> Part:
    if array.shape is None:  # an HDF5 dataset may have no shape
        raise ValueError(f"{name} is empty")
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    size = entries.stop - entries.start if isinstance(entries, slice) else len(entries)
    return Part(array, count_instances(array.shape, size, name), entries)


def _whole(array: Array, layout: Layout, source: str) -> Table:
    return Table(layout, source, [_part(array, layout.name, slice(0, layout.size))])


def table_of_arrays(arrays: Mapping[str, Array], layout: Layout, source: str) -> Table:
    """Take the whole vector, or its blocks, from arrays whose keys may be paths such as `train/pd`."""
    keys: dict[str, str] = {}
    for key in arrays:
        name = layout.resolve(key) or layout.resolve(key.rpartition("/")[2])
        if name is not None and keys.setdefault(name, key) != key:
            own = {key: array for key, array in arrays.items() if key.startswith(f"{layout.name}/")}
            if 0 < len(own) < len(arrays):  # as in a dataset, whose multipliers have the same blocks as x
                return table_of_arrays(own, layout, source)
            group = (key.rpartition("/")[0] or keys[name].rpartition("/")[0]) or None
            advice = f"name one group, as in {source}/{group}" if group else "keep one of them"
            raise ValueError(f"both {listing([keys[name]])} and {listing([key])} could be {name}: {advice}")
    if not keys:
        if len(arrays) != 1:
            raise ValueError(
                f"expected an array named {layout.name!r}, or arrays named {listing(layout.blocks)}, "
                f"but found {listing(arrays) or 'none'}"
            )
        return _whole(next(iter(arrays.values())), layout, source)

    if layout.name in keys:
        array = arrays[keys[layout.name]]
        # A block may share the vector's name: then the width says which of the two is meant.
        shape = array.shape or ()
        is_whole = math.prod(shape[1:]) == layout.size or shape == (layout.size,)
        if is_whole or layout.name not in layout.blocks:
            return _whole(array, layout, source)

    blocks = {name: key for name, key in keys.items() if name in layout.blocks}
    parts = {name: _part(arrays[key], repr(key), layout.entries(name)) for name, key in blocks.items()}
    counts = {part.count: name for name, part in parts.items() if part.count != 1}
    if len(counts) > 1:
        found = ", ".join(f"{name!r} has {count}" for count, name in counts.items())
        raise ValueError(f"the blocks differ in their number of rows: {found}")
    notes = layout.check_blocks(blocks, sorted(set(arrays) - set(blocks.values())))
    return Table(layout, source, list(parts.values()), notes)


def table_of_columns(values: ArrayLike, layout: Layout) -> Table:
    """A table over an array in the Python interface's orientation: `(size, B)`, or one vector."""
    array = np.asarray(unmasked(values, layout.name))
    if layout.size == 1 and array.ndim < 2:
        array = array.reshape(1, -1)
    if array.ndim not in (1, 2) or array.shape[0] != layout.size:
        raise ValueError(
            f"{layout.name} has shape {array.shape} but needs ({layout.size}, B), one instance per column"
        )
    return _whole(array.T, layout, layout.name)
