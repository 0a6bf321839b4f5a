"""A dict of blocks by name, as one stacked vector."""

import difflib
import math
from collections.abc import Mapping

import numpy as np

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.evaluation.call import Slot, batch_size
from batchnlp.kernels.devices import home_of, open_device
from batchnlp.kernels.runtime.device import Array
from batchnlp.modelling.symbolic import Shape

_NOUNS = {"x": "variable", "theta": "parameter", "constraints": "constraint"}
_MOST_LISTED = 8


def stacked(bm: BatchModel, kind: str, blocks: Mapping[str, Array], default: np.ndarray, label: str) -> Array:
    """The vector "x", "theta" or "constraints", with `default` in the other blocks' rows.

    It has a batch axis if any block has one, and is on the GPU if any block is.
    """
    model = bm.model
    spans = {"x": model.variables, "theta": model.parameters, "constraints": model.constraints}[kind]
    shapes, home = model.shapes(kind), home_of(blocks.values(), open_device(bm.resolved_device))
    slots, arrays = [], []
    with home.scope():
        for name, values in blocks.items():
            if name not in shapes:
                raise ValueError(
                    f"{label} has {name!r}, which is no {_NOUNS[kind]}: {_choices(name, shapes)}"
                )
            slots.append(slot := Slot(name, f"{label}[{name!r}]", math.prod(shapes[name])))
            arrays.append(_flat(home.adopt(values, bm.dtype, slot.label), shapes[name], slot))
        columns = batch_size(slots, arrays)
        vector = home.empty((len(default),) if columns is None else (columns, len(default)), bm.dtype)
        vector[...] = home.xp.asarray(default)
        for slot, array in zip(slots, arrays, strict=True):
            vector[..., spans[slot.name]] = array.T
    return vector.T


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


def _choices(name: object, names: Mapping[str, Shape]) -> str:
    if close := difflib.get_close_matches(str(name), names, 1):
        return f"did you mean {close[0]!r}?"
    listed = ", ".join(map(repr, list(names)[:_MOST_LISTED])) + ", …" * (len(names) > _MOST_LISTED)
    return f"the model has {listed or 'none'}"
