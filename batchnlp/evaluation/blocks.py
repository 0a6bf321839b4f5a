"""A dict of blocks by name, as one stacked vector."""

import math
from collections.abc import Mapping

import numpy as np

from batchnlp.evaluation.call import Slot, batch_size
from batchnlp.kernels.devices import home_of
from batchnlp.kernels.runtime.device import Array, Device
from batchnlp.modelling.blocks import Blocks
from batchnlp.modelling.symbolic import Shape


def stacked(
    blocks: Blocks, device: Device, dtype: np.dtype, default: Array, given: Mapping[str, Array], label: str
) -> Array:
    """The whole vector, which has a batch axis if any part has one, and is on the GPU if any part is.

    Args:
        default: The values of the blocks that are not `given`: a number or a whole vector, whose columns
            stand for those of θ. With None, every block must be given.
    """
    blocks.check_names(given, label, needs_all=default is None)
    home = home_of([*given.values(), default], device)
    slots = [Slot(name, f"{label}[{name!r}]", math.prod(blocks.shapes[name])) for name in given]
    with home.scope():
        arrays = [
            _flat(home.adopt(given[slot.name], dtype, slot.label), blocks.shapes[slot.name], slot)
            for slot in slots
        ]
        if np.ndim(default) == 2:
            columns = batch_size([Slot("", "theta", blocks.size), *slots], [default, *arrays])
        else:
            columns = batch_size(slots, arrays)
        vector = home.empty((blocks.size,) if columns is None else (blocks.size, columns), dtype)
        if len(given) < len(blocks.shapes):
            vector.T[...] = home.xp.asarray(default).T
        for slot, array in zip(slots, arrays, strict=True):
            vector[blocks.spans[slot.name]].T[...] = array.T
    return vector


def _flat(array: Array, shape: Shape, slot: Slot) -> Array:
    """(size,) or (size, B). Where both readings fit, the block has its own shape."""
    for leading in (shape, (slot.rows,)):
        if array.shape[: len(leading)] == leading and array.ndim <= len(leading) + 1:
            return array.reshape(slot.rows, *array.shape[len(leading) :])
    if not array.ndim and slot.rows == 1:
        return array.reshape(1)
    batched = f"({', '.join(map(str, shape))}, B)" if shape else "(B,)"
    hint = "; the batch axis goes last" if array.shape[1:] in (shape, (slot.rows,)) and array.ndim else ""
    raise ValueError(f"{slot.label} must have shape {batched} or {shape}, got {array.shape}{hint}")
