"""Named blocks: their places in a stacked vector, and the check that expressions belong to one model."""

import difflib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

KINDS = {"x": "variable", "theta": "parameter", "constraints": "constraint"}
_MOST_LISTED = 8

_position = attrgetter("position")


@dataclass(frozen=True, eq=False, repr=False)
class Block:
    """A declared range of the input "x" or "theta".

    Attributes:
        history: The declarations of its model, where it stands at `position`. A copy of a model has a
            copy of the list, so the two share what was declared before they parted.
    """

    name: str
    input: str
    span: slice
    shape: tuple[int, ...]
    history: list["Block"]
    position: int

    def is_in(self, history: list["Block"]) -> bool:
        return self.position < len(history) and history[self.position] is self

    def __repr__(self) -> str:
        return f"{KINDS[self.input]} {self.name!r}"


@dataclass(frozen=True)
class Blocks:
    """The rows and the shape of each block of the vector "x", "theta" or "constraints"."""

    kind: str
    spans: Mapping[str, slice]
    shapes: Mapping[str, tuple[int, ...]]
    size: int

    def pick(self, name: str, values: Any, axis: int = 0) -> Any:
        """One block of an array of NumPy, CuPy, PyTorch or JAX, with its own shape in place of `axis`."""
        values = values if hasattr(values, "shape") else np.asarray(values)
        shape = tuple(values.shape)
        axis = normalize_axis_index(axis, len(shape))
        if shape[axis] != self.size:
            raise ValueError(
                f"the {KINDS[self.kind]}s have {self.size:,} entries, but axis {axis} of an array "
                f"of shape {shape} has {shape[axis]:,}"
            )
        rows = values[(slice(None),) * axis + (self.spans[name],)]
        return rows.reshape((*shape[:axis], *self.shapes[name], *shape[axis + 1 :]))[()]

    def split(self, values: Any, axis: int = 0) -> dict[str, Any]:
        return {name: self.pick(name, values, axis) for name in self.spans}

    def check_names(self, names: Collection[str], label: str, needs_all: bool = False) -> None:
        """Refuse a name that is no block's. `label` is what the caller calls the dict."""
        for name in names:
            if name not in self.spans:
                raise ValueError(
                    f"{label} has {name!r}, which is no {KINDS[self.kind]}: {choices(name, self.spans)}"
                )
        if needs_all and len(names) < len(self.spans):
            missing = [name for name in self.spans if name not in names]
            raise ValueError(f"{label} lacks {_listed(missing)}; it needs every {KINDS[self.kind]}")


def check_kind(kind: str) -> None:
    if kind not in KINDS:
        raise ValueError(f"kind must be one of {', '.join(KINDS)}, got {kind!r}")


def choices(name: object, names: Collection[str]) -> str:
    """For a message about the unknown `name`."""
    if close := difflib.get_close_matches(str(name), names, 1):
        return f"did you mean {close[0]!r}?"
    return f"the model has {_listed(names) or 'none'}"


def _listed(names: Collection[str]) -> str:
    return ", ".join(map(repr, list(names)[:_MOST_LISTED])) + ", …" * (len(names) > _MOST_LISTED)


def newest(*blocks: Block | None) -> Block | None:
    """The block declared last. It vouches for all earlier ones, so an expression keeps only that."""
    known = [block for block in blocks if block is not None]
    if not known:
        return None
    last = max(known, key=_position)
    for block in known:
        if block is not last and not block.is_in(last.history):
            raise ValueError(f"{block!r} belongs to another model than {last!r}; they cannot be combined")
    return last
