"""`BatchFunction`: any function of a few arrays, fused and compiled for a batch like a model."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from batchnlp.evaluation.call import Call, Slot
from batchnlp.graph import build
from batchnlp.kernels.devices import open_device
from batchnlp.kernels.runtime.device import Array, real_dtype
from batchnlp.modelling.arguments import as_shape
from batchnlp.modelling.expression import Expr, as_expr
from batchnlp.modelling.symbolic import Shape


class BatchFunction:
    """Values only, for the arithmetic around a model, such as a solver's updates and norms.

    `function` is called once, with an expression of one instance for each name in `shapes`, and returns an
    expression or a tuple of them. Calls then take the arguments in that order, flattened to (size, B), or
    (B,) for a scalar; one without the batch axis serves every column. Results come back likewise.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        shapes: Mapping[str, int | Shape],
        device: str = "cpu",
        dtype: DTypeLike = np.float64,
    ) -> None:
        arguments, slots = [], []
        for number, (name, given) in enumerate(shapes.items()):
            shape = as_shape(given, f"the shape of {name}")
            slots.append(Slot(f"argument{number}", name, math.prod(shape), not shape))
            arguments.append(Expr(build.read(slots[-1].name, 0, slots[-1].rows), shape, None))
        returned = function(*arguments)
        self._returns_tuple = isinstance(returned, tuple)
        results = [
            as_expr(result, "a result") for result in (returned if self._returns_tuple else [returned])
        ]
        if not results or any(result.block is not None for result in results):
            raise ValueError("a BatchFunction must return expressions of its own arguments")
        outputs = [Slot("", f"result {i}", result.size, not result.shape) for i, result in enumerate(results)]
        self._call = Call(open_device(device), real_dtype(dtype), slots, outputs, [r.node for r in results])

    def __call__(self, *arrays: Array, out: Array | Sequence[Array] = None) -> Any:
        """`out` is an array, or for several results a tuple with an array or None for each."""
        call = self._call
        outs = (None,) * len(call.results) if out is None else out if self._returns_tuple else (out,)
        if len(arrays) != len(call.arguments) or len(outs) != len(call.results):
            names = ", ".join(slot.label for slot in call.arguments)
            raise TypeError(f"this BatchFunction takes ({names}) and gives {len(call.results)} result(s)")
        results = call.run(list(arrays), outs)
        return tuple(results) if self._returns_tuple else results[0]
