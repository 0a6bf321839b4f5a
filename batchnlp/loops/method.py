"""`Method`: a function of one instance, traced once, and run on batches."""

import math
import numbers
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from batchnlp.compiler.pipeline import BUILDING
from batchnlp.evaluation.call import Slot, strides_of
from batchnlp.graph import build
from batchnlp.graph.nodes import Constant, Node
from batchnlp.kernels.devices import open_device
from batchnlp.kernels.ir.commands import Batch
from batchnlp.kernels.loops import open_loop
from batchnlp.kernels.runtime.device import Array, Device
from batchnlp.kernels.runtime.host_arrays import check_room
from batchnlp.loops.arguments import Arguments
from batchnlp.loops.lowering import lower
from batchnlp.loops.trace import Trace, Variable, own_expression
from batchnlp.modelling.arguments import as_shape
from batchnlp.modelling.symbolic import Shape

_REAL = np.dtype(np.float64)
_CARD_BYTES = 1 << 30  # of the inputs and results on the card at a time, if they came from the host


class Method:
    """An iterative method for batches, in float64.

    `function` is called once, with an expression of one instance for each name in `shapes`, and returns an
    expression or a tuple of them. Calls then take the arguments in that order, flattened to (size, B), or
    (B,) for a scalar; one without the batch axis serves every column. Results come back likewise.
    """

    def __init__(
        self, function: Callable[..., Any], shapes: Mapping[str, int | Shape], device: str = "cpu"
    ) -> None:
        self._device = open_device(device)
        inputs = [Variable(name, as_shape(shape, f"the shape of {name}")) for name, shape in shapes.items()]
        self._arguments = Arguments([Slot(v.name, v.name, v.size, not v.shape) for v in inputs], self._device)
        with BUILDING:
            trace = Trace()
            with trace.recording():
                returned = _traced(function, [trace.read(variable) for variable in inputs])
            self._make = getattr(returned, "_make", tuple) if isinstance(returned, tuple) else None
            results = [
                own_expression(value, "a result") for value in (returned if self._make else [returned])
            ]
            self._results = [Slot("", "", result.size, not result.shape) for result in results]
            # Zeros, such as the multipliers of a square system, are not delivered instance by instance.
            self._is_zero = [_is_zero(result.node) for result in results]
            nodes = [build.filled(0, 0) if _is_zero(result.node) else result.node for result in results]
            with self._device.scope():
                routine = lower(trace, inputs, nodes, self._device.name)
                self._loop = open_loop(routine, self._device)
        self._addresses = self._device.readers()[1]
        self._result_bytes = _REAL.itemsize * sum(slot.rows for slot in self._results)
        # Each instance's results are contiguous, since they are delivered one by one.
        self._result_shapes = [() if slot.is_scalar else (slot.rows,) for slot in self._results]
        self._result_strides = tuple((_REAL.itemsize, _REAL.itemsize * slot.rows) for slot in self._results)

    def __call__(
        self,
        *arrays: Array,
        time_limit: float | None = None,
        progress: bool = False,
        lanes: int | None = None,
    ) -> Any:
        """Run every instance to its end. Ctrl-C stops the call.

        Args:
            time_limit: Seconds, after which loops end and no instance starts. Those left have NaN results.
            progress: Whether to show a progress bar when standard error is a terminal.
            lanes: The most instances in flight, which bounds the memory. By default, what suits the device.
        """
        deadline = deadline_after(time_limit)
        check_lanes(lanes)
        if len(arrays) != len(slots := self._arguments.slots):
            raise TypeError(f"this Method takes ({', '.join(slot.label for slot in slots)})")
        results = self.run(list(arrays), deadline, lanes, "Running" if progress else None)[0]
        results = [
            result[()] if type(result) is np.ndarray and not result.ndim else result for result in results
        ]
        return self._make(results) if self._make else results[0]

    def run(
        self, arrays: list[Array], deadline: float, lanes: int | None, bar: str | None
    ) -> tuple[list[Array], int]:
        """The results, and how many instances started. `bar` is the title of a progress bar."""
        if not self._device.has_own_memory:
            return self._run(arrays, deadline, lanes, bar)
        with self._device.scope():
            return self._run(arrays, deadline, lanes, bar)

    def _run(
        self, arrays: list[Array], deadline: float, lanes: int | None, bar: str | None
    ) -> tuple[list[Array], int]:
        arrays, (home, columns, count, strides) = self._arguments.read(arrays)
        if not home.has_own_memory:
            check_room(count * self._result_bytes)
        results = self._allocate(home, columns)
        launch = self._launch if home.has_own_memory == self._device.has_own_memory else self._launch_in_parts
        batch = Batch(count, (), strides + self._result_strides, deadline, lanes, None)
        if bar is None:
            started = launch(arrays, results, batch)
        else:
            from batchnlp.display import progress_bar

            with progress_bar(True) as bars:
                task = bars.add_task(bar, total=count)
                batch.advance = lambda more: bars.advance(task, more)
                started = launch(arrays, results, batch)
        for result in results if started < count else ():
            result[... if columns is None else (..., slice(started, None))] = np.nan
        return results, started

    def _allocate(self, device: Device, columns: int | None) -> list[Array]:
        batch = () if columns is None else (columns,)
        return [
            (device.xp.zeros if is_zero else device.empty if batch else device.xp.empty)(
                (*batch, *shape), _REAL
            ).T
            for shape, is_zero in zip(self._result_shapes, self._is_zero, strict=True)
        ]

    def _launch(self, arrays: list[Array], results: list[Array], batch: Batch) -> int:
        batch.addresses = self._addresses(*arrays, *results)
        return self._loop.run(batch) if batch.count else 0

    def _launch_in_parts(self, arrays: list[Array], results: list[Array], batch: Batch) -> int:
        """For arrays on the host, when the lanes are on a card."""
        device, slots = self._device, self._arguments.slots
        column_bytes = self._result_bytes + _REAL.itemsize * sum(slot.rows for slot in slots)
        size, started = max(1, _CARD_BYTES // max(1, column_bytes)), 0
        is_batched = results[0].ndim > len(self._result_shapes[0])
        for first in range(0, batch.count, size):
            span = slice(first, first + size)
            given = [device.adopt(a, _REAL, "an argument") for a in _cut(slots, arrays, span)]
            targets = _cut(self._results, results, span)
            found = self._allocate(device, targets[0].shape[-1] if is_batched else None)
            strides = (*map(strides_of, slots, given), *self._result_strides)
            part = replace(batch, count=min(size, batch.count - first), strides=strides)
            started += self._launch(given, found, part)
            for target, result in zip(targets, found, strict=True):
                target[...] = device.to_host(result.T).T
        return started


def deadline_after(time_limit: float | None) -> float:
    if time_limit is None:
        return math.inf
    if not (isinstance(time_limit, numbers.Real) and time_limit >= 0):
        raise ValueError(f"time_limit must be a number of seconds that is not negative, got {time_limit!r}")
    return time.monotonic() + float(time_limit)


def check_lanes(lanes: int | None) -> None:
    if not (lanes is None or (isinstance(lanes, numbers.Integral) and lanes >= 1)):
        raise ValueError(f"lanes must be a positive whole number, got {lanes!r}")


def _is_zero(node: Node) -> bool:
    return isinstance(node, Constant) and not node.values.any()


def _traced(function: Callable[..., Any], arguments: list[Any]) -> Any:
    try:
        returned = function(*arguments)
    except TypeError as error:
        if "no truth value" in str(error):
            error.add_note(
                "In a Method, write @when(condition) for `if`, "
                "and @repeat with stop_if(condition) for `while`."
            )
        elif "must hold real numbers, got values of type object" in str(error):
            error.add_note(
                "A BatchModel takes arrays. In a Method, call loops.Problem(model, theta) instead."
            )
        raise
    if returned is None:
        raise TypeError("a Method's function must return its results: an expression or a tuple of them")
    return returned


def _cut(slots: list[Slot], arrays: list[Array], span: slice) -> list[Array]:
    return [
        a[..., span] if a.ndim + slot.is_scalar == 2 else a for slot, a in zip(slots, arrays, strict=True)
    ]
