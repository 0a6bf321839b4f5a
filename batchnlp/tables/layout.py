"""What a row must hold, and the table that gives such rows."""

import difflib
import itertools
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from batchnlp.modelling.subscripts import Subscript

if TYPE_CHECKING:
    from batchnlp.modelling.model import Model

Shape = tuple[int, ...]

# Headers under which data frames and spreadsheets number or name their rows.
ROW_LABELS = {"", "#", "index", "id", "instance", "sample", "row", "unnamed: 0"}
# What a file of instances holds beside a vector's blocks.
COMPANIONS = {"x", "theta", "objective", "seed", *ROW_LABELS} - {""}


class Array(Protocol):
    """An array, perhaps on disk, that gives a range of its first axis or, for `...`, everything."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype: ...
    def __getitem__(self, rows: Any, /) -> Any: ...


@dataclass(frozen=True)
class Layout:
    """The vector of one instance.

    Attributes:
        defaults: Its values where blocks may be left out.
        optional: Blocks that may be left out even without defaults.
        orders: For a block whose values come in an order of their own when it is given by name, the entry
            of the vector that each one fills.
        shapes: Those of the blocks that are not flat.
        subscripts: What the problem's own files call the entries of a block, such as bus numbers.
        others: The blocks of the model's other vector, which the same file may hold.
    """

    name: str
    size: int
    blocks: Mapping[str, slice]
    defaults: np.ndarray | None = None
    optional: Collection[str] = ()
    orders: Mapping[str, np.ndarray] = field(default_factory=dict)
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    subscripts: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    others: Collection[str] = ()

    @cached_property
    def _spellings(self) -> dict[str, str]:
        names = [self.name, *self.blocks]
        folded: dict[str, set[str]] = {}
        for name in names:
            folded.setdefault(name.casefold(), set()).add(name)
        unique = {spelling: min(meant) for spelling, meant in folded.items() if len(meant) == 1}
        return unique | {name: name for name in names}

    @cached_property
    def written(self) -> dict[str, str]:
        """The block that each name in our CSV files, such as `x.unit_cost`, stands for."""
        return {f"{self.name}.{plain}": name for name, plain in plain_names(self.blocks).items()}

    @cached_property
    def _foreign(self) -> set[str]:
        return {name.casefold() for name in (*self.others, *COMPANIONS)} - {self.name}

    def resolve(self, label: str) -> str | None:
        """The block, or the whole vector, that a label names. Case counts only where names differ by it."""
        if label in self.others:
            return label if label == self.name else None
        return self._spellings.get(label) or self.written.get(label) or self._spellings.get(label.casefold())

    def is_foreign(self, label: str) -> bool:
        """Whether a label is known to name something else than a part of this vector."""
        vector = re.split("[./]", label)[0]
        return label.casefold() in self._foreign or vector in {"x", "theta"} - {self.name}

    def block_size(self, name: str) -> int:
        """The number of entries in a block."""
        return self.blocks[name].stop - self.blocks[name].start

    def entries(self, name: str) -> slice | np.ndarray:
        """The entries that a block fills when it is given by name."""
        return self.orders.get(name, self.blocks[name])

    def members(self, name: str | None) -> list[Subscript] | None:
        """The subscripts of a block's entries or, for None, of a vector that is one block, if it has any."""
        if name is None and len(self.blocks) == 1:
            (name,) = self.blocks
        if name is None or name not in self.subscripts or name in self.orders:
            return None
        return [item if isinstance(item, tuple) else (item,) for item in self.subscripts[name]]

    def shape(self, name: str | None) -> Shape:
        """That of a block or, for None, of the vector, in which blocks of one shape are stacked."""
        if name is None:
            shapes = {self.shape(block) for block in self.blocks}
            return (len(self.blocks), *shapes.pop()) if len(shapes) == 1 else (self.size,)
        grid = grid_of(self.members(name) or [])
        return grid or self.shapes.get(name, (self.block_size(name),))

    def missing(self, found: Iterable[str]) -> list[str]:
        """The blocks that a file with these ones leaves to their defaults."""
        present = {*found, *self.optional}
        return [name for name in self.blocks if name not in present and self.block_size(name)]

    def check_blocks(self, found: Iterable[str], unused: list[str], doubtful: list[str]) -> list[str]:
        """Say which defaults a file relies on, or refuse it if they may be wrong or there are none.

        `doubtful` are those of the `unused` names that may have been meant as a block.
        """
        if not (missing := self.missing(found)):
            return []
        others = f" (not used: {listing(unused)})" if unused else ""
        if self.defaults is None:
            raise ValueError(f"{self.name} also needs {listing(missing)}{others}")
        if doubtful:
            raise ValueError(
                f"there is no {listing(missing)}, and {listing(doubtful)} matches no block of {self.name}: "
                "rename it after its block, or remove it to use the defaults"
            )
        return [f"The {self.name} file has no {listing(missing)}: the defaults are used{others}."]


def layout_of(model: "Model", name: str, defaults: np.ndarray | None = None) -> Layout:
    """The layout of a model's "x" or "theta"."""
    blocks, others = (
        (model.variables, model.parameters) if name == "x" else (model.parameters, model.variables)
    )
    size, shapes = model.nvar if name == "x" else model.npar, {block: model[block].shape for block in blocks}
    return Layout(
        name, size, blocks, defaults, shapes=shapes, subscripts=model.subscripts(name), others=others
    )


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
    """`count` instances, one per row. `notes` say what was assumed in reading them.

    `labels` are the names of the arrays or columns among which they were found.
    """

    layout: Layout
    source: str
    parts: list[Part]
    notes: list[str] = field(default_factory=list)
    labels: Collection[str] = ()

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


def plain_names(blocks: Collection[str]) -> dict[str, str]:
    """A distinct name for each block in a CSV header, with nothing that a spreadsheet could act on."""
    plain = {block: re.sub(r"[^\w.\[\]]", "_", block) for block in blocks}
    taken, given = set(plain.values()), {block for block in blocks if plain[block] == block}
    numbers = itertools.count(2)
    for block, name in plain.items():
        if name != block and name in given:
            plain[block] = next(free for number in numbers if (free := f"{name}_{number}") not in taken)
        given.add(plain[block])
    return plain


def grid_of(subscripts: Sequence[Subscript]) -> Shape | None:
    """The shape that distinct subscripts fill, if they have several axes and leave no hole."""
    if len(set(map(len, subscripts))) != 1 or len(subscripts[0]) < 2:
        return None
    shape = tuple(len(set(axis)) for axis in zip(*subscripts, strict=True))
    return shape if math.prod(shape) == len(subscripts) else None


def is_laid_out_as(shape: Shape, wanted: Shape) -> bool:
    """Whether values of this shape are flat, or have the wanted shape but for axes of length 1."""
    axes, wanted_axes = ([length for length in lengths if length != 1] for lengths in (shape, wanted))
    return axes == wanted_axes or axes == [math.prod(wanted)]


def resembles(label: str, block: str) -> bool:
    """Whether a label has a block's name among its words, or is a misspelling of it."""
    words, name = (" ".join(re.findall(r"[^\W\d_]+|\d+", text[:200].casefold())) for text in (label, block))
    return f" {name} " in f" {words} " or difflib.SequenceMatcher(None, words, name).ratio() >= 0.8


def listing(names: Iterable[str], most: int = 8) -> str:
    """Quoted names for a message, cut short where they are many or long."""
    quoted = [repr(name[:60]) for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")
