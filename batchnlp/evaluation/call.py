"""One compiled set of outputs: checks a call's arrays, finds its batch size, and runs the program."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from batchnlp.compiler.pipeline import compile_graph
from batchnlp.graph.nodes import Node
from batchnlp.kernels.device import Array, HostDevice


class Slot(NamedTuple):
    """An argument or a result. A scalar one has a single row, and users see no axis for it."""

    name: str
    label: str
    rows: int
    is_scalar: bool = False


class Call:
    def __init__(
        self,
        device: HostDevice,
        dtype: np.dtype,
        arguments: list[Slot],
        results: list[Slot],
        nodes: list[Node],
    ) -> None:
        self.device, self.dtype, self.arguments, self.results = device, dtype, arguments, results
        program = compile_graph(nodes)
        names = [slot.name for slot in arguments]
        self.read = [names.index(name) for name in program.inputs]
        self.is_empty = not program.stages
        self.is_host = device.xp is np
        with device.scope():
            self.executor = device.executor(program, dtype)

    def __call__(self, values: Sequence[Any], outs: Sequence[Any], is_resident: bool) -> list[Array]:
        """`outs` has None or an array for each result; `is_resident` keeps new results on the device."""
        if self.is_host:
            return self._run(values, outs)
        device = self.device
        with device.scope():
            results = self._run(values, [out if device.is_resident(out) else None for out in outs])
            for i, out in enumerate(outs):
                if out is None and not is_resident:
                    results[i] = device.to_host(results[i])[()]
                elif out is not None and not device.is_resident(out):
                    self._check_out(out, np.ndarray, self.results[i], results[i].shape)
                    out[...] = device.to_host(results[i])
                    results[i] = out
        return results

    def _run(self, values: Sequence[Any], outs: Sequence[Any]) -> list[Array]:
        device, dtype, xp = self.device, self.dtype, self.device.xp
        arrays = []
        columns, batched_by = None, ""
        for slot, array in zip(self.arguments, values, strict=True):
            if type(array) is not np.ndarray or array.dtype is not dtype or not self.is_host:
                array = device.adopt(array, dtype, slot.label)
            shape = (1, *array.shape) if slot.is_scalar else array.shape
            if not 1 <= len(shape) <= 2 or shape[0] != slot.rows:
                raise ValueError(_wrong_shape(slot, array.shape))
            if len(shape) == 2 and shape[1] != columns:
                if columns is not None:
                    raise ValueError(
                        f"{slot.label} has {shape[1]} columns, but {batched_by} has {columns}; "
                        "give each the same number, or one instance without a batch axis to serve all"
                    )
                columns, batched_by = shape[1], slot.label
            arrays.append(array)

        batch = () if columns is None else (columns,)
        results: list[Array] = []
        for slot, out in zip(self.results, outs, strict=True):
            shape = batch if slot.is_scalar else (slot.rows, *batch)
            if out is None:
                out = device.empty(shape, dtype)
            else:
                self._check_out(out, xp.ndarray, slot, shape)
                for i in self.read:
                    if xp.may_share_memory(out, arrays[i]):
                        arrays[i] = arrays[i].copy()
                # CuPy's exact test waits for the card, so the cheap one goes first.
                if any(xp.may_share_memory(out, r) and xp.shares_memory(out, r) for r in results):
                    raise ValueError(f"out for {slot.label} overlaps another output")
            results.append(out)

        if columns != 0 and not self.is_empty:
            addresses: list[int] = []
            strides: list[Any] = []
            used = [(self.arguments[i], arrays[i]) for i in self.read]
            for slot, array in (*used, *zip(self.results, results, strict=True)):
                addresses.append(device.address(array))
                strides.append((0, *array.strides, 0)[:2] if slot.is_scalar else (*array.strides, 0)[:2])
            self.executor.run(columns or 1, addresses, strides)
        if columns is None and self.is_host:
            return [result[()] if out is None else result for result, out in zip(results, outs, strict=True)]
        return results

    def _check_out(self, out: Any, kind: type, slot: Slot, shape: tuple[int, ...]) -> None:
        array: Array = out
        if not isinstance(out, kind) or array.dtype != self.dtype:
            got = array.dtype if isinstance(out, kind) else type(out).__name__
            raise TypeError(f"out for {slot.label} must be an array of {self.dtype}, got {got}")
        if array.shape != shape:
            raise ValueError(f"out for {slot.label} must have shape {shape}, got {array.shape}")
        is_repeated = (
            0 in array.strides
            and array.size
            and any(stride == 0 and length > 1 for stride, length in zip(array.strides, shape, strict=True))
        )
        if is_repeated or (kind is np.ndarray and not array.flags.writeable):
            raise ValueError(f"out for {slot.label} is read-only or repeats its elements")
        if kind is not np.ndarray:
            self.device.adopt(out, self.dtype, f"out for {slot.label}")  # it must be on the same card


def _wrong_shape(slot: Slot, shape: tuple[int, ...]) -> str:
    if slot.is_scalar:
        return f"{slot.label} must be a number or have shape (B,), got shape {shape}"
    hint = "; instances go in columns, so transpose it" if len(shape) == 2 and shape[1] == slot.rows else ""
    return f"{slot.label} must have shape ({slot.rows}, B) or ({slot.rows},), got {shape}{hint}"
