"""One compiled set of outputs: checks a call's arrays, finds its batch size, and runs the program."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from batchnlp.compiler.pipeline import Compilation
from batchnlp.graph.nodes import Node
from batchnlp.kernels.runtime.device import Array, Device, Runner, Strides
from batchnlp.kernels.runtime.host_arrays import check_room, view_at

_REMEMBERED_LAYOUTS = 256


class Slot(NamedTuple):
    """An argument or a result. A scalar one has a single row, and users see no axis for it.

    Attributes:
        default: What callers pass to mean the default (None or a float), and the array that stands for it.
        stack: From a dict of blocks and the label to the array, if the argument may be given so.
    """

    name: str
    label: str
    rows: int
    is_scalar: bool = False
    default: tuple[float | None, Array] | None = None
    stack: Callable[[Mapping[str, Array], str], Array] | None = None


class _Layout(NamedTuple):
    """All that follows from the shapes and strides of a call's arrays, which it has passed the checks with.

    Attributes:
        new: The position and shape of each result that has no `out`.
        clashes: For an `out` i and another buffer j, the range of address differences at which they overlap.
    """

    new: list[tuple[int, tuple[int, ...]]]
    clashes: list[tuple[int, int, int, int]]
    run: Runner


class Call:
    def __init__(
        self,
        device: Device,
        dtype: np.dtype,
        arguments: list[Slot],
        results: list[Slot],
        nodes: list[Node],
    ) -> None:
        self.device, self.dtype, self.arguments, self.results = device, dtype, arguments, results
        compilation = Compilation(nodes, device.runs_in_order)
        names = [slot.name for slot in arguments]
        self._read = [names.index(name) for name in compilation.inputs]
        self._defaults = [(i, *slot.default) for i, slot in enumerate(arguments) if slot.default]
        self._is_empty = not any(node.size for node in nodes)
        self._layouts: dict[Hashable, _Layout] = {}
        with device.scope():
            self.executor = device.executor(compilation.program, dtype)
        self._is_host = not device.has_own_memory
        self._signature, self._addresses = device.readers()

    def run(self, values: list[Any], outs: Sequence[Any]) -> list[Array]:
        """`outs` has None or an array for each result. New results stay on a GPU if any value is there."""
        is_resident = not self._is_host and any(map(self.device.is_resident, self._stack(values)))
        for i, word, array in self._defaults:
            if type(values[i]) is type(word) and values[i] == word:
                values[i] = array
        if not self._is_host:
            return self._run_on_card(values, outs, is_resident)
        layout = self._layouts.get(self._signature(*values, *outs))
        return self._launch(layout or self._checked(self._stack(values), outs), values, outs)

    def _stack(self, values: list[Any]) -> list[Any]:
        """Replace the dicts of blocks among `values` by arrays."""
        for i, slot in enumerate(self.arguments):
            if slot.stack and isinstance(values[i], Mapping):
                values[i] = slot.stack(values[i], slot.label)
        return values

    def _run_on_card(self, values: list[Any], outs: Sequence[Any], is_resident: bool) -> list[Array]:
        device = self.device
        with device.scope():
            there = [out if device.is_resident(out) else None for out in outs]
            results = self._launch(self._checked(values, there), values, there)
            for i, out in enumerate(outs):
                if out is None and not is_resident:
                    results[i] = device.to_host(results[i])[()]
                elif out is not None and there[i] is None:
                    self._check_type(out, np.ndarray, self.results[i])
                    _check_shape(out, self.results[i], results[i].shape)
                    out[...] = device.to_host(results[i])
                    results[i] = out
        return results

    def _launch(self, layout: _Layout, arrays: list[Array], outs: Sequence[Any]) -> list[Array]:
        new, clashes, run = layout
        results = list(outs)
        for i, shape in new:
            results[i] = self.device.empty(shape, self.dtype)
        addresses = self._addresses(*map(arrays.__getitem__, self._read), *results)
        for i, j, low, high in clashes:
            if low < addresses[i] - addresses[j] < high and self._separate(i, j, arrays, results):
                return self._launch(self._checked(arrays, outs), arrays, outs)
        run(addresses)
        for i, shape in new:
            if not shape and self._is_host:
                results[i] = results[i][()]
        return results

    def _separate(self, i: int, j: int, arrays: list[Array], results: list[Array]) -> bool:
        """Buffer i, an `out`, may overlap buffer j. Copy an input out of harm's way; refuse two outputs."""
        inputs = len(self._read)
        if j < inputs:
            with self.device.temporaries():
                arrays[self._read[j]] = arrays[self._read[j]].copy()
        elif np.shares_memory(self._outline(results[i - inputs]), self._outline(results[j - inputs])):
            raise ValueError(f"out for {self.results[i - inputs].label} overlaps another output")
        return j < inputs

    def _outline(self, array: Array) -> np.ndarray:
        """A host array at the same addresses, never to be read. CuPy's own test would sort and wait."""
        return view_at(self.device.address(array), array.shape, array.strides, self.dtype)

    def _checked(self, values: list[Any], outs: Sequence[Any]) -> _Layout:
        """Turn the `values` into arrays of the device, and check them and the `outs`."""
        device, dtype = self.device, self.dtype
        for i, slot in enumerate(self.arguments):
            values[i] = device.adopt(values[i], dtype, slot.label)
        for out, slot in zip(outs, self.results, strict=True):
            if out is not None:
                self._check_type(out, device.xp.ndarray, slot)
        arrays = [*values, *outs]
        if self._is_host:  # a signature names a subclass or an equal dtype by an address that may be reused
            arrays = [None if array is None else np.asarray(array).view(dtype) for array in arrays]
        layout = self._layouts.get(signature := self._signature(*arrays))
        if layout is None:
            if len(self._layouts) >= _REMEMBERED_LAYOUTS:
                self._layouts.clear()
            layout = self._layouts[signature] = self._lay_out(values, outs)
        return layout

    def _lay_out(self, arrays: list[Array], outs: Sequence[Any]) -> _Layout:
        columns, size = batch_size(self.arguments, arrays), self.dtype.itemsize
        batch = () if columns is None else (columns,)
        shapes = [batch if slot.is_scalar else (slot.rows, *batch) for slot in self.results]
        given = [*(arrays[i] for i in self._read), *outs]
        strides = [strides_of(self.arguments[i], arrays[i]) for i in self._read]
        for slot, shape, out in zip(self.results, shapes, outs, strict=True):
            if out is not None:
                _check_shape(out, slot, shape)
            strides.append(((columns or 1) * size, size) if out is None else strides_of(slot, out))
        extents = {i: _extent(array) for i, array in enumerate(given) if array is not None and array.size}
        clashes = [
            (i, j, extents[j][0] - extents[i][1], extents[j][1] - extents[i][0])
            for i in extents
            for j in extents
            if j < i and i >= len(self._read)
        ]
        new = [(i, shape) for i, shape in enumerate(shapes) if outs[i] is None]
        if self._is_host:
            check_room(size * sum(math.prod(shape) for _, shape in new))
        if columns == 0 or self._is_empty:
            return _Layout(new, [], lambda addresses: None)
        return _Layout(new, clashes, self.executor.prepare(columns or 1, strides))

    def _check_type(self, out: Any, kind: type, slot: Slot) -> None:
        array: Array = out
        if not isinstance(out, kind) or array.dtype != self.dtype:
            got = array.dtype if isinstance(out, kind) else type(out).__name__
            raise TypeError(f"out for {slot.label} must be an array of {self.dtype}, got {got}")
        if kind is not np.ndarray:
            self.device.adopt(out, self.dtype, f"out for {slot.label}")  # it must be on the same card
        elif not array.flags.writeable:
            raise ValueError(f"out for {slot.label} is read-only")


def batch_size(slots: list[Slot], arrays: list[Array]) -> int | None:
    columns, batched_by = None, ""
    for slot, array in zip(slots, arrays, strict=True):
        check_rows(slot, array)
        shape = (1, *array.shape) if slot.is_scalar else array.shape
        if len(shape) == 2 and shape[1] != columns:
            if columns is not None:
                raise ValueError(
                    f"{slot.label} has {shape[1]} columns, but {batched_by} has {columns}; "
                    "give each the same number, or one instance without a batch axis to serve all"
                )
            columns, batched_by = shape[1], slot.label
    return columns


def check_rows(slot: Slot, array: Array) -> None:
    """`array` must hold the slot's rows, with or without a batch axis."""
    shape = array.shape
    if slot.is_scalar:
        if len(shape) > 1:
            raise ValueError(f"{slot.label} must be a number or have shape (B,), got shape {shape}")
    elif not 1 <= len(shape) <= 2 or shape[0] != slot.rows:
        hint = "; instances go in columns, so transpose it" if shape[1:] == (slot.rows,) else ""
        raise ValueError(
            f"{slot.label} must have shape ({slot.rows}, B) or ({slot.rows},), got {shape}{hint}"
        )


def _check_shape(out: Array, slot: Slot, shape: tuple[int, ...]) -> None:
    if out.shape != shape:
        raise ValueError(f"out for {slot.label} must have shape {shape}, got {out.shape}")
    if out.size and any(stride == 0 and n > 1 for stride, n in zip(out.strides, shape, strict=True)):
        raise ValueError(f"out for {slot.label} repeats its elements")


def strides_of(slot: Slot, array: Array) -> Strides:
    row, column, *_ = (0,) * slot.is_scalar + (*array.strides, 0)
    return row, column


def _extent(array: Array) -> tuple[int, int]:
    """The bytes that `array` spans, counted from its address."""
    reaches = [stride * (length - 1) for stride, length in zip(array.strides, array.shape, strict=True)]
    return sum(min(0, reach) for reach in reaches), sum(max(0, reach) for reach in reaches) + array.itemsize
