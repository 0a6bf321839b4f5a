"""A model's optimum as two operations: one solves, and one has the derivatives.

Only the second sees θ's tangents. So no derivative solves again, and a call without one only solves.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from batchnlp.bridges.arguments import Argument, Framework, as_rows
from batchnlp.bridges.on_arrays import OnArrays, precise_shape
from batchnlp.bridges.operation import Operation
from batchnlp.compiler.pipeline import BUILDING
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.evaluation.functions import Function
from batchnlp.kernels.devices import device_of
from batchnlp.kernels.runtime.device import Array
from batchnlp.modelling.model import Model
from batchnlp.modelling.symbolic import Shape
from batchnlp.solver import Solution, Start, solve
from batchnlp.solver.sensitivity.derivative import Derivative
from batchnlp.solver.sensitivity.optimum import field_shapes, optimum
from batchnlp.solver.solution import KIND_OF, VECTORS
from batchnlp.solver.starts import start_vectors
from batchnlp.solver.tracing import traced_for

_MOST_LISTED = 10


class UnsolvedError(RuntimeError):
    """Some instances have no optimum to pass on. `solution` has every instance's status and last iterate."""

    solution: Solution


class Solving(Operation):
    """From θ and the parts of a start to `solved`, the whole solution, and the outputs.

    Attributes:
        smooth: From θ and the first two results to zeros that have the outputs' derivatives.
    """

    smooth: Operation


class Optimum:
    """See `batchnlp.torch.Solver` for the arguments."""

    def __init__(
        self, model: Model, outputs: str | Sequence[str], mask: bool, options: Mapping[str, Any]
    ) -> None:
        inspect.signature(solve).bind(None, None, None, **options)  # refuses unknown options now
        self.model, self.outputs, self.mask, self.options = model, outputs, mask, options
        self._names = (outputs,) if isinstance(outputs, str) else tuple(outputs)
        self._shapes = field_shapes(model)
        if not self._names or not all(name in self._shapes for name in self._names):
            raise ValueError(f"outputs must be one or a tuple of {', '.join(self._shapes)}; got {outputs!r}")
        self._models: dict[str, BatchModel] = {}
        self._solving: dict[tuple[Any, ...], Solving] = {}
        with BUILDING:
            self._function = optimum(self._on("cpu"), self._names)
            self._smooth = Operation(self._function, self._derivative)

    def __reduce__(self) -> tuple[Any, ...]:
        return Optimum, (self.model, self.outputs, self.mask, self.options)

    def start_parts(self, x0: Any, constant: Callable[[Array], Any]) -> dict[str, Any]:
        """The fields that `x0` gives, batch first."""
        if isinstance(x0, Solution):
            bm = self._on(device_of(x0.x).name)
            x0 = Start(*(constant(vector.T) for vector in start_vectors(bm, x0, self._default)))
        start = x0 if isinstance(x0, Start) else Start(x0)
        return {name: getattr(start, name) for name in VECTORS if getattr(start, name) is not None}

    def rows(self, framework: Framework, theta: Any, start: Mapping[str, Any]) -> tuple[Shape, list[Any]]:
        """The batch axes, and the inputs of `solving`."""
        given = {"theta": Argument("theta", traced_for(self._on("cpu")).theta, theta)}
        for name, value in start.items():
            given["x0" if name == "x" else f"x0.{name}"] = Argument(KIND_OF[name], self._default(name), value)
        return as_rows(framework, self.model, given)

    def solving(self, parts: tuple[str, ...], dtype: np.dtype) -> Solving:
        """For a start that has these `parts`."""
        if (parts, dtype) not in self._solving:
            theta, size = {"theta": (self.model.npar,)}, self._smooth.inputs["solution"][0]
            inputs = theta | {name: self._shapes[name] for name in parts}
            function = Function(inputs, [], [(), precise_shape(size, dtype), *self._smooth.shapes])
            solving = Solving(
                function, partial(self._on_arrays, partial(self._solve, parts), [len(inputs) + 1])
            )
            solving.smooth = self._smooth
            self._solving.setdefault((parts, dtype), solving)
        return self._solving[parts, dtype]

    def arranged(self, batch: Shape, values: Sequence[Any], solved: Any) -> Any:
        """What a call returns."""
        results = [*values, solved > 0] if self.mask else values
        results = [result.reshape((*batch, *result.shape[1:])) for result in results]
        return results[0] if isinstance(self.outputs, str) and not self.mask else tuple(results)

    def _default(self, field: str) -> np.ndarray:
        """For what a start leaves out. NaN stands for a start that depends on θ, until `_solve` has θ."""
        bm = self._on("cpu")
        return np.full(bm.nvar, np.nan) if field == "x" and bm.start_varies else traced_for(bm).start[field]

    def _on(self, device: str) -> BatchModel:
        return self._models.get(device) or self._models.setdefault(device, BatchModel(self.model, device))

    def _on_arrays(
        self, call: Callable[..., Any], precise: list[int], function: Function, device: str, dtype: np.dtype
    ) -> OnArrays:
        return OnArrays(partial(call, self._on(device)), function, device, dtype, precise)

    def _solve(self, parts: tuple[str, ...], bm: BatchModel, theta: Array, *start: Array) -> list[Any]:
        given, xp = dict(zip(parts, start, strict=True)), device_of(theta).xp
        if "x" in given and bm.start_varies:
            given["x"] = xp.where(xp.isnan(given["x"]), bm.start_at(theta), given["x"])
        solution = solve(bm, theta, Start(**given) if parts else None, **self.options)
        if not self.mask:
            _refuse_unsolved(solution)
        values = [getattr(solution, name) for name in self._names]
        if not solution.solved.all():
            values = [xp.where(xp.isfinite(value), value, 0) for value in values]
        return [solution.solved, tuple(getattr(solution, name) for name in VECTORS), *values]

    def _derivative(self, function: Function, device: str, dtype: np.dtype) -> OnArrays:
        bm, zeros = self._on(device), [0.0] * len(function.shapes)
        if function is self._function:
            return OnArrays(lambda *_: zeros, function, device, dtype, [2])
        return OnArrays(partial(Derivative(bm, function, 0.0), bm), function, device, dtype, [2])


def _refuse_unsolved(solution: Solution) -> None:
    if len(rows := np.flatnonzero(~solution.solved)):
        listed = ", ".join(map(str, rows[:_MOST_LISTED])) + ", …" * (len(rows) > _MOST_LISTED)
        error = UnsolvedError(
            f"no optimum for instance {listed}; with mask=True such instances are flagged instead.\n"
            + solution.message
        )
        error.solution = solution
        raise error
