"""`Evaluator`: a model's objective, constraints and violations as a differentiable module."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from batchnlp.bridges.arguments import evaluator_inputs
from batchnlp.bridges.model_outputs import (
    DEFAULT_OUTPUTS,
    VIOLATIONS,
    ModelOutputs,
    check_shape,
    common_batch,
    own_model,
)
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.modelling.model import Model
from batchnlp.modelling.symbolic import Shape
from batchnlp.torch.arguments import Place, Vector
from batchnlp.torch.autograd import apply, differentiate
from batchnlp.torch.tensors import check_alike, check_tensor

Weights = Sequence[Tensor | float | None] | None


class Evaluator(torch.nn.Module):
    """Maps x of (B, nvar) and θ of (B, npar) to the tuple of `outputs`, from one fused pass.

    The outputs are "objective" and "penalty" (the sum of the squared violations of constraints and
    bounds), which are (B,), and "constraints", "constraint_violations", "bound_violations", "x_lower",
    "x_upper", "c_lower" and "c_upper". Batch axes broadcast, and `theta=None` means the defaults. Results
    have the inputs' device and dtype, and are differentiable to any order in x and θ.

    Either may be a dict of blocks, each with its batch axes and then its own shape. x needs every block.
    """

    def __init__(self, model: Model | BatchModel, outputs: Sequence[str] = DEFAULT_OUTPUTS) -> None:
        super().__init__()
        model = own_model(model)
        self._outputs = ModelOutputs(model, outputs)
        self._violations = [ModelOutputs(model, [name], self._outputs.graphs) for name in VIOLATIONS]
        self._constraints, self._variables = _sizes(model.constraints), _sizes(model.variables)

    def forward(self, x: Vector, theta: Vector | None = None) -> tuple[Tensor, ...]:
        return _evaluate(self._outputs, x, theta)

    def violations(self, x: Vector, theta: Vector | None = None) -> dict[str, Tensor]:
        """For each block of constraints, its rows' distances to their bounds: (B, rows)."""
        return _by_block(_evaluate(self._violations[0], x, theta)[0], self._constraints)

    def bound_violations(self, x: Vector, theta: Vector | None = None) -> dict[str, Tensor]:
        """The same for each block of variables."""
        return _by_block(_evaluate(self._violations[1], x, theta)[0], self._variables)

    def gradient(
        self, x: Vector, theta: Vector | None = None, weights: Weights = None, wrt: str = "x"
    ) -> Tensor:
        """Each instance's gradient of Σ weights·outputs by "x" or "theta", in one pass and with no tape.

        `weights` has a tensor, a number or None for each output; by default all are 1.
        """
        return _derivative(self._outputs, x, theta, weights, wrt, {})

    def hessian_product(
        self, x: Vector, theta: Vector | None = None, weights: Weights = None, *, v: Tensor
    ) -> Tensor:
        """The Hessian in x of the same sum, times `v`."""
        return _derivative(self._outputs, x, theta, weights, "x", {"v": v})

    def extra_repr(self) -> str:
        return f"{self._outputs.model!r}, outputs={self._outputs.names}"


def _sizes(blocks: Mapping[str, slice]) -> dict[str, int]:
    return {name: span.stop - span.start for name, span in blocks.items()}


def _by_block(rows: Tensor, sizes: dict[str, int]) -> dict[str, Tensor]:
    return dict(zip(sizes, rows.split(list(sizes.values()), -1), strict=True))


def _evaluate(outputs: ModelOutputs, x: Any, theta: Any) -> tuple[Tensor, ...]:
    key, inputs, batch = _inputs(outputs, x, theta)
    if len(batch) == 1:
        return apply(key, *inputs)
    results = apply(key, *_flattened(inputs, batch))
    return tuple(result.reshape((*batch, *result.shape[1:])) for result in results)


def _derivative(
    outputs: ModelOutputs, x: Any, theta: Any, weights: Weights, wrt: str, direction: dict[str, Tensor]
) -> Tensor:
    key, inputs, batch = _inputs(outputs, x, theta)
    if wrt != "x" and (wrt != "theta" or theta is None):
        raise ValueError(f"wrt must be 'x', or 'theta' if that is given; got {wrt!r}")
    names, shapes, x = outputs.names, outputs.of_x.shapes, inputs[0]
    weights = [1.0] * len(names) if weights is None else weights
    if isinstance(weights, Tensor) or len(weights) != len(names):
        raise ValueError(f"weights must be a tuple with an entry for each of the outputs {names}")
    weighted = tuple([i for i, weight in enumerate(weights) if weight is not None])
    inputs += [_factor(f"the weight of {names[i]}", weights[i], batch + shapes[i], x) for i in weighted]
    inputs += [_factor(name, vector, x.shape, x) for name, vector in direction.items()]
    flat = inputs if len(batch) == 1 else _flattened(inputs, batch)
    (result,) = differentiate(key, int(wrt == "theta"), weighted, bool(direction), *flat)
    return result if len(batch) == 1 else result.reshape(*batch, result.shape[1])


def _factor(name: str, value: Any, shape: Shape, x: Tensor) -> Tensor:
    """A number or a tensor, broadcast to `shape`."""
    if isinstance(value, (int, float)):  # torch 2.8 cannot compile a union of types
        return x.new_full(shape, value)
    if not isinstance(value, Tensor) or value.dtype != x.dtype or value.device != x.device:
        check_alike(**{"x": x, name: value})
    check_tensor(name, value)
    if value.shape == shape:
        return value
    if value.ndim > len(shape) or any(
        n not in (1, m) for n, m in zip(value.shape[::-1], shape[::-1], strict=False)
    ):
        raise ValueError(f"{name} must broadcast to shape {tuple(shape)}, got {tuple(value.shape)}")
    return value.expand(shape)


def _flattened(tensors: list[Tensor], batch: Shape) -> list[Tensor]:
    return [tensor.reshape(math.prod(batch), *tensor.shape[len(batch) :]) for tensor in tensors]


def _inputs(outputs: ModelOutputs, x: Any, theta: Any) -> tuple[str, list[Tensor], Shape]:
    """The key of the operation, its arguments with one dtype, and the batch axes that they have."""
    if not (isinstance(x, Tensor) and (theta is None or isinstance(theta, Tensor))):
        place = Place.of(x=x, theta={} if theta is None else theta)
        x, theta = evaluator_inputs(place.framework(copy=False), outputs, x, theta)
    check_tensor("x", x)
    check_shape("x", x.shape, outputs.nvar)
    key, inputs, batch = outputs.of_x.key, [x], x.shape[:-1]
    if theta is not None:
        check_tensor("theta", theta)
        check_shape("theta", theta.shape, outputs.npar)
        if theta.device != x.device:
            raise ValueError(f"x is on {x.device} and theta on {theta.device}; move them to one device")
        key, inputs = outputs.of_both.key, [x, theta]
        if theta.dtype != x.dtype:
            inputs = [tensor.double() for tensor in inputs]
        if theta.shape[:-1] != batch:
            batch = common_batch(x.shape, theta.shape)
            inputs = [tensor.expand(*batch, tensor.shape[-1]) for tensor in inputs]
    return key, inputs, batch
