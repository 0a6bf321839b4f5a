"""A compiled function of batch-first arrays whose derivatives, of any order, are again such functions."""

import functools
import math
import uuid
from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from batchnlp.compiler.fusion import fuse
from batchnlp.compiler.pipeline import BUILDING, Compilation
from batchnlp.derivatives.matrix_free import forward, reverse
from batchnlp.graph import build
from batchnlp.graph.nodes import Node
from batchnlp.kernels.devices import open_device
from batchnlp.kernels.runtime.device import Runner, Strides

Shape = tuple[int, ...]  # of one instance: () or (size,)
Positions = tuple[int, ...]

_REMEMBERED_LAYOUTS = 64

_by_key: "WeakValueDictionary[str, Operation]" = WeakValueDictionary()


class Operation:
    """Outputs `nodes`, of `shapes`, from the named `inputs`. `fixed` holds inputs that no call passes.

    Attributes:
        key: Stands for the operation in a traced graph. No other process uses it, so a compiler's cache
            on disk never mistakes one model for another.
        linearises: For a pushforward, the operation and the inputs that it is the derivative of and by.
    """

    def __init__(
        self,
        inputs: Mapping[str, Shape],
        nodes: Sequence[Node],
        shapes: Sequence[Shape],
        fixed: Mapping[str, np.ndarray],
    ) -> None:
        self.inputs, self.nodes, self.shapes, self.fixed = dict(inputs), list(nodes), list(shapes), fixed
        self.key = uuid.uuid4().hex
        self.linearises: tuple[Operation, Positions] | None = None
        self._derived: dict[tuple[Any, ...], Operation] = {}
        self._compiled: dict[tuple[str, np.dtype], Compiled] = {}
        _by_key[self.key] = self

    def __repr__(self) -> str:
        return f"Operation({', '.join(self.inputs)})"

    @staticmethod
    def find(key: str) -> "Operation":
        if key not in _by_key:
            raise RuntimeError("this graph was traced from an Evaluator that no longer exists; keep it alive")
        return _by_key[key]

    def pushforward(self, moving: Positions) -> "Operation":
        """From the inputs and the tangents of the `moving` ones to the tangent of each output."""
        key = ("pushforward", moving)
        if key not in self._derived:
            with BUILDING:
                names, shapes = self._chosen(moving)
                inputs, tangents = self._extended(shapes)
                nodes = [
                    _total([forward(root, *pair) for pair in zip(names, tangents, strict=True)])
                    for root in fuse(self.nodes)
                ]
                derived = Operation(inputs, nodes, self.shapes, self.fixed)
                derived.linearises = self, moving
                self._derived.setdefault(key, derived)
        return self._derived[key]

    def pullback(self, wanted: Positions, weighted: Positions) -> "Operation":
        """From the inputs and the weights of the `weighted` outputs to the `wanted` inputs' gradients."""
        key = ("pullback", wanted, weighted)
        if key not in self._derived:
            with BUILDING:
                names, shapes = self._chosen(wanted)
                inputs, weights = self._extended([self.shapes[i] for i in weighted])
                pairs = list(zip(fuse([self.nodes[i] for i in weighted]), weights, strict=True))
                nodes = [reverse(pairs, name, math.prod(self.inputs[name])) for name in names]
                self._derived.setdefault(key, Operation(inputs, nodes, shapes, self.fixed))
        return self._derived[key]

    def compiled(self, device: str, dtype: np.dtype) -> "Compiled":
        key = (device, dtype)
        if key not in self._compiled:
            with BUILDING:
                self._compiled.setdefault(key, Compiled(self, device, dtype))
        return self._compiled[key]

    def _chosen(self, positions: Positions) -> tuple[list[str], list[Shape]]:
        names = [list(self.inputs)[i] for i in positions]
        return names, [self.inputs[name] for name in names]

    def _extended(self, shapes: Sequence[Shape]) -> tuple[dict[str, Shape], list[Node]]:
        """The inputs with new ones of `shapes` after them, and the nodes that read those."""
        added = {f"input{i}": shape for i, shape in enumerate(shapes, len(self.inputs))}
        return self.inputs | added, [build.read(name, 0, math.prod(shape)) for name, shape in added.items()]


def _total(nodes: list[Node]) -> Node:
    return build.scatter(nodes[0].size, [(node, np.arange(node.size)) for node in nodes])


class Compiled:
    """An operation for one device and dtype. It works on a framework's own memory, in place."""

    def __init__(self, operation: Operation, name: str, dtype: np.dtype) -> None:
        device = open_device(name)
        compilation = Compilation(operation.nodes, device.runs_in_order)
        with device.scope():
            executor = device.executor(compilation.program, dtype)
            self._fixed = [device.upload(array.astype(dtype)) for array in operation.fixed.values()]
        self._fixed_addresses = [device.address(array) for array in self._fixed]
        fixed_strides = [(dtype.itemsize, 0)] * len(self._fixed)
        names = [*operation.fixed, *operation.inputs]
        used = [*map(names.index, compilation.inputs), *range(len(names), len(names) + len(operation.nodes))]

        @functools.lru_cache(_REMEMBERED_LAYOUTS)
        def prepare(batch: int, *given: Strides) -> Runner:
            strides = [*fixed_strides, *given]
            return executor.prepare(batch, [strides[i] for i in used])

        self._prepare, self._used = prepare, used
        self._is_empty = not any(node.size for node in operation.nodes)

    def run(self, batch: int, addresses: list[int], strides: list[Strides]) -> None:
        """Takes each input's and output's address, and its bytes to the next element and instance."""
        if batch and not self._is_empty:
            addresses = self._fixed_addresses + addresses
            self._prepare(batch, *strides)([addresses[i] for i in self._used])
