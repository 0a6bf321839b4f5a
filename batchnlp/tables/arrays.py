"""How a file's arrays are put together into instances."""

import math
from collections.abc import Mapping
from urllib.parse import unquote

import numpy as np
from numpy.typing import ArrayLike

from batchnlp.evaluation.blocks import stacked
from batchnlp.kernels.devices import open_device, precision_of
from batchnlp.kernels.runtime.masks import unmasked
from batchnlp.modelling.blocks import Blocks
from batchnlp.tables.binary import Unreadable
from batchnlp.tables.layout import (
    COMPANIONS,
    Array,
    Layout,
    Part,
    Shape,
    Table,
    is_laid_out_as,
    listing,
    resembles,
)


def _count(shape: Shape | None, wanted: Shape) -> int | None:
    if shape and is_laid_out_as(shape[1:], wanted):
        return shape[0]
    return 1 if shape is not None and is_laid_out_as(shape, wanted) else None


def count_instances(shape: Shape, wanted: Shape, name: str) -> int:
    """How many instances of the `wanted` shape an array holds; a ValueError if it does not fit."""
    if shape and shape[0] == 0:
        raise ValueError(f"there are no instances of {name}")
    if count := _count(shape, wanted):
        return count
    size = math.prod(wanted)
    if math.prod(shape[1:]) == size:
        axes = tuple(length for length in wanted if length != 1)
        raise ValueError(
            f"{name} needs instances of shape {axes}, but they have shape {shape[1:]}: "
            "transpose or reshape them, or flatten them in the model's order"
        )
    found = f"{shape[0]} rows of {shape[1]} columns" if len(shape) == 2 else f"shape {shape}"
    needed = f"{name} needs {size} value{'s' * (size != 1)} per row, but found {found}"
    if len(shape) > 1 and math.prod(shape[:-1]) == size:
        raise ValueError(f"{needed}: the table looks transposed; save one instance per row")
    if len(shape) == 2:
        raise ValueError(f"{needed}: {abs(shape[1] - size)} too {'few' if shape[1] < size else 'many'}")
    raise ValueError(needed)


def _part(array: Array, name: str, wanted: Shape, entries: slice | np.ndarray) -> Part:
    if isinstance(array, Unreadable):
        raise ValueError(f"{name} {array.reason}")
    if array.shape is None:  # an HDF5 dataset may have no shape
        raise ValueError(f"{name} is empty")
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    return Part(array, count_instances(array.shape, wanted, name), entries)


def _whole(array: Array, layout: Layout, source: str) -> Table:
    return Table(layout, source, [_part(array, layout.name, layout.shape(None), slice(0, layout.size))])


def _only_array(arrays: Mapping[str, Array], layout: Layout, source: str) -> Table:
    if len(arrays) != 1:
        raise ValueError(
            f"expected an array named {layout.name!r}, or arrays named {listing(layout.blocks)}, "
            f"but found {listing(arrays) or 'none'}"
        )
    ((key, array),) = arrays.items()
    for name in layout.missing(()) if layout.defaults is not None else ():
        if (
            layout.block_size(name) < layout.size
            and _count(array.shape, layout.shape(name))
            and resembles(key, name)
        ):
            raise ValueError(
                f"{listing([key])} may be {name!r} or all of {layout.name}: give it one of those names"
            )
    return _whole(array, layout, source)


def _is_whole(array: Array, blocks: Mapping[str, Array], layout: Layout, source: str) -> bool:
    """Whether the array with the vector's name is the vector, since a block may have that name too."""
    fits = _count(array.shape, layout.shape(None)) is not None
    blocks_fit = all(_count(block.shape, layout.shape(name)) for name, block in blocks.items())
    if layout.name in layout.blocks:  # B values of a scalar block can pass for one vector
        return fits and not (blocks_fit and len(blocks) > 1)
    if layout.name not in layout.others or not blocks.keys() - COMPANIONS:
        return True
    if fits and blocks_fit:
        raise ValueError(
            f"{layout.name!r} is also a block of the model, so {layout.name} may be that array or "
            f"{listing(blocks)}: keep one, or choose the array, as in {source}/{layout.name}"
        )
    return fits


def table_of_arrays(arrays: Mapping[str, Array], layout: Layout, source: str) -> Table:
    """Take the whole vector, or its blocks, from arrays whose keys may be paths such as `train/pd`."""
    own = {key: array for key, array in arrays.items() if key.startswith(f"{layout.name}/")}
    keys: dict[str, str] = {}
    for key in arrays:
        name = layout.resolve(key) or layout.resolve(unquote(key.rpartition("/")[2]))
        if name is not None and keys.setdefault(name, key) != key:
            if 0 < len(own) < len(arrays):  # as in a dataset, whose multipliers have the same blocks as x
                return table_of_arrays(own, layout, source)
            group = (key.rpartition("/")[0] or keys[name].rpartition("/")[0]) or None
            advice = f"name one group, as in {source}/{group}" if group else "keep one of them"
            raise ValueError(f"both {listing([keys[name]])} and {listing([key])} could be {name}: {advice}")
    if not keys:
        return _only_array(arrays, layout, source)

    blocks = {name: key for name, key in keys.items() if name in layout.blocks}
    if layout.name in keys:
        array = arrays[keys[layout.name]]
        if _is_whole(array, {name: arrays[key] for name, key in blocks.items()}, layout, source):
            return _whole(array, layout, source)

    parts = {
        name: _part(arrays[key], repr(key), layout.shape(name), layout.entries(name))
        for name, key in blocks.items()
    }
    counts = {part.count: name for name, part in parts.items() if part.count != 1}
    if len(counts) > 1:
        found = ", ".join(f"{name!r} has {count}" for count, name in counts.items())
        raise ValueError(f"the blocks differ in their number of rows: {found}")
    unused = sorted(set(arrays) - set(blocks.values()))
    doubtful = [
        key
        for key in unused
        if (not own or key in own)
        and arrays[key].dtype.kind in "biufc"
        and not (layout.is_foreign(key) or layout.is_foreign(key.rpartition("/")[2]))
    ]
    return Table(layout, source, list(parts.values()), layout.check_blocks(blocks, unused, doubtful))


def table_of_blocks(given: Mapping[str, ArrayLike], blocks: Blocks, layout: Layout) -> Table:
    """A table over blocks with the batch axis last. They keep float32, for whose rounding scores allow."""
    whole = stacked(blocks, open_device("cpu"), np.dtype(np.float64), 0.0, given, layout.name)
    layout.check_blocks(given, [], [])
    rows = np.atleast_2d(whole.T)
    count = count_instances(rows.shape, (blocks.size,), layout.name)
    parts = [
        Part(rows[:, span].astype(precision_of(given[name], np.float32), copy=False), count, span)
        for name, span in blocks.spans.items()
        if name in given
    ]
    return Table(layout, layout.name, parts)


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
