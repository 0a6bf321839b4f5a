"""An `Operation` in autograd, in `torch.func` and under `torch.compile`.

Every tensor here is (B,) or (B, size), with one B, dtype and device. Plain tensors go straight to the
kernels; only tracing pays for the dispatcher.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from batchnlp.bridges.operation import Operation
from batchnlp.evaluation.functions import Positions
from batchnlp.kernels.runtime.device import Strides
from batchnlp.kernels.runtime.host_arrays import RECYCLED_BYTES, aligned_empty
from batchnlp.torch.tensors import DTYPES, current_stream

_PLAIN = (Tensor, torch.nn.Parameter)


@torch.compiler.allow_in_graph
def apply(key: str, *inputs: Tensor) -> tuple[Tensor, ...]:
    """The outputs of the operation with this key, differentiable to any order."""
    return _apply(Operation.find(key), inputs)


@torch.compiler.allow_in_graph
def differentiate(
    key: str, by: int, weighted: Positions, is_twice: bool, *inputs: Tensor
) -> tuple[Tensor, ...]:
    """The same for the operation's pullback to one input, or for that pullback's pushforward along it."""
    pullback = Operation.find(key).pullback((by,), weighted)
    return _apply(pullback.pushforward((by,)) if is_twice else pullback, inputs)


def _apply(operation: Operation, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    if torch._C._are_functorch_transforms_active():
        return _Transformable.apply(operation, *inputs)
    if may_be_differentiated(*inputs) or not _are_plain(inputs):
        return _Eager.apply(operation, *inputs)
    return tuple(_launch(operation, inputs))


def may_be_differentiated(*inputs: Tensor) -> bool:
    is_recorded = torch.is_grad_enabled() and torch._C._any_requires_grad(*inputs)
    return is_recorded or forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def _result(like: Tensor, shape: tuple[int, ...], dtype: np.dtype) -> Tensor:
    """Torch would fault in a large tensor's pages at every call, but can resize only its own memory."""
    if math.prod(shape) * dtype.itemsize >= RECYCLED_BYTES and like.is_cpu:
        return torch.from_numpy(aligned_empty(shape, dtype))
    return like.new_empty(shape)


def _launch(operation: Operation, inputs: Sequence[Tensor]) -> list[Tensor]:
    first = inputs[0]
    dtype, batch = DTYPES[first.dtype], first.shape[0]
    outputs = [_result(first, (batch, *shape), dtype) for shape in operation.shapes]
    tensors = (*inputs, *outputs)
    strides = _in_bytes(dtype.itemsize, *map(Tensor.stride, tensors))
    addresses = list(map(Tensor.data_ptr, tensors))
    if first.is_cpu:
        operation.compiled("cpu", dtype).run(batch, addresses, strides)
    else:
        with current_stream(first):
            operation.compiled(str(first.device), dtype).run(batch, addresses, strides)
    return outputs


@functools.lru_cache(256)
def _in_bytes(size: int, *strides: tuple[int, ...]) -> list[Strides]:
    return [(step[1] * size if len(step) > 1 else 0, step[0] * size) for step in strides]


@torch.library.custom_op("batchnlp::evaluate", mutates_args=())
def _dispatched(key: str, inputs: list[Tensor]) -> list[Tensor]:
    return _launch(Operation.find(key), inputs)


@_dispatched.register_fake
def _shapes_only(key: str, inputs: list[Tensor]) -> list[Tensor]:
    return [inputs[0].new_empty((inputs[0].shape[0], *shape)) for shape in Operation.find(key).shapes]


def _are_plain(tensors: Sequence[Tensor]) -> bool:
    """Whether nothing is tracing, and their values lie in their memory: not meta, lazily zero or negated."""
    for tensor in tensors:
        if type(tensor) not in _PLAIN or not torch._C._has_storage(tensor):
            return False
        if tensor.data_ptr() == 0 or tensor.is_neg():
            return False
    has_modes = torch._C._len_torch_dispatch_stack() or torch._C._len_torch_function_stack()
    return not (has_modes or torch._C._is_tracing())


def _evaluate(operation: Operation, *inputs: Tensor) -> tuple[Tensor, ...]:
    if _are_plain(inputs):
        return tuple(_launch(operation, inputs))
    return tuple(_dispatched(operation.key, list(inputs)))


def _remember(ctx: Any, operation: Operation, inputs: Sequence[Tensor]) -> None:
    ctx.operation = operation
    ctx.set_materialize_grads(False)  # an unused output then costs nothing, and its NaN stays out
    ctx.save_for_backward(*inputs)
    ctx.save_for_forward(*inputs)


def _present(tensors: Sequence[Tensor | None]) -> Positions:
    return tuple(i for i, tensor in enumerate(tensors) if tensor is not None)


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, operation: Operation, *inputs: Tensor) -> tuple[Tensor, ...]:
        _remember(ctx, operation, inputs)
        return _evaluate(operation, *inputs)

    @staticmethod
    @torch.compiler.disable  # or `backward()` in a compiled function would trace the engine's own Python
    def backward(ctx: Any, *weights: Tensor | None) -> tuple[Tensor | None, ...]:
        needed, weighted = ctx.needs_input_grad, _present(weights)
        if not weighted:
            return (None,) * len(needed)
        pullback = ctx.operation.pullback(tuple(i for i, need in enumerate(needed[1:]) if need), weighted)
        gradients = iter(_apply(pullback, (*ctx.saved_tensors, *(weights[i] for i in weighted))))
        return tuple(next(gradients) if need else None for need in needed)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor, ...]:
        inputs = ctx.saved_tensors
        given = [tangent.to(inputs[0]) for tangent in tangents if tangent is not None]
        return _apply(ctx.operation.pushforward(_present(tangents)), (*inputs, *given))


class _Transformable(_Eager):
    """The form that `torch.func` requires, for which torch inspects a signature at every call."""

    forward: Any = staticmethod(_evaluate)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        _remember(ctx, inputs[0], inputs[1:])

    @staticmethod
    def vmap(
        info: Any, axes: tuple[int | None, ...], operation: Operation, *inputs: Tensor
    ) -> tuple[Any, int]:
        stacked = [
            tensor.expand(info.batch_size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
            for tensor, axis in zip(inputs, axes[1:], strict=True)
        ]
        outputs = _apply(operation, [tensor.flatten(0, 1) for tensor in stacked])
        return tuple(output.unflatten(0, stacked[0].shape[:2]) for output in outputs), 0
