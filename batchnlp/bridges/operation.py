"""A compiled function of batch-first arrays whose derivatives, of any order, are again such functions."""

import functools
import uuid
from collections.abc import Callable, Mapping
from typing import Any, Protocol
from weakref import WeakValueDictionary

import numpy as np

from batchnlp.compiler.pipeline import BUILDING, Compilation
from batchnlp.evaluation.functions import Function, Positions
from batchnlp.kernels.devices import open_device
from batchnlp.kernels.runtime.device import Runner, Strides

_REMEMBERED_LAYOUTS = 64

_by_key: "WeakValueDictionary[str, Operation]" = WeakValueDictionary()


class Runnable(Protocol):
    """An operation for one device and dtype, which reads and writes a framework's own memory."""

    def run(self, batch: int, addresses: list[int], strides: list[Strides]) -> None:
        """Takes each input's and output's address, and its bytes to the next element and instance."""


class Operation:
    """A `function`, and what `compiles` it and its derivatives for a device and a dtype.

    Attributes:
        key: Stands for the operation in a traced graph. No other process uses it, so a compiler's cache
            on disk never mistakes one model for another.
        linearises: For a pushforward, the operation and the inputs that it is the derivative of and by.
    """

    def __init__(self, function: Function, compiles: Callable[[Function, str, np.dtype], Runnable]) -> None:
        self.inputs, self.shapes = function.inputs, function.shapes
        self.key = uuid.uuid4().hex
        self.linearises: tuple[Operation, Positions] | None = None
        self._function, self._compiles = function, compiles
        self._derived: dict[tuple[Any, ...], Operation] = {}
        self._compiled: dict[tuple[str, np.dtype], Runnable] = {}
        _by_key[self.key] = self

    def __repr__(self) -> str:
        return f"Operation({', '.join(self.inputs)})"

    @staticmethod
    def find(key: str) -> "Operation":
        if key not in _by_key:
            raise RuntimeError("this graph was traced from an Evaluator that no longer exists; keep it alive")
        return _by_key[key]

    def pushforward(self, moving: Positions) -> "Operation":
        """See `Function.pushforward`."""
        derived = self._derive(Function.pushforward, moving)
        derived.linearises = self, moving
        return derived

    def pullback(self, wanted: Positions, weighted: Positions) -> "Operation":
        """See `Function.pullback`."""
        return self._derive(Function.pullback, wanted, weighted)

    def compiled(self, device: str, dtype: np.dtype) -> Runnable:
        key = (device, dtype)
        if key not in self._compiled:
            with BUILDING:
                self._compiled.setdefault(key, self._compiles(self._function, device, dtype))
        return self._compiled[key]

    def _derive(self, rule: Callable[..., Function], *positions: Positions) -> "Operation":
        key = (rule, *positions)
        if key not in self._derived:
            if not self._function.nodes:
                raise NotImplementedError(f"{self!r} has no graph, and so no derivatives")
            with BUILDING:
                self._derived.setdefault(key, Operation(rule(self._function, *positions), self._compiles))
        return self._derived[key]


class Compiled:
    """A function without unknowns as one fused program. `fixed` holds inputs that no call passes."""

    def __init__(
        self, fixed: Mapping[str, np.ndarray], function: Function, name: str, dtype: np.dtype
    ) -> None:
        device = open_device(name)
        compilation = Compilation(list(function.nodes), device.runs_in_order)
        with device.scope():
            executor = device.executor(compilation.program, dtype)
            self._fixed = [device.upload(array.astype(dtype)) for array in fixed.values()]
        self._fixed_addresses = [device.address(array) for array in self._fixed]
        fixed_strides = [(dtype.itemsize, 0)] * len(self._fixed)
        names = [*fixed, *function.inputs]
        used = [*map(names.index, compilation.inputs), *range(len(names), len(names) + len(function.nodes))]

        @functools.lru_cache(_REMEMBERED_LAYOUTS)
        def prepare(batch: int, *given: Strides) -> Runner:
            strides = [*fixed_strides, *given]
            return executor.prepare(batch, [strides[i] for i in used])

        self._prepare, self._used = prepare, used
        self._is_empty = not any(node.size for node in function.nodes)

    def run(self, batch: int, addresses: list[int], strides: list[Strides]) -> None:
        if batch and not self._is_empty:
            addresses = self._fixed_addresses + addresses
            self._prepare(batch, *strides)([addresses[i] for i in self._used])
