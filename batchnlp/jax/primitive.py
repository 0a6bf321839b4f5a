"""An `Operation` as a JAX primitive, whose kernels read and write XLA's own buffers.

Every array here is (B,) or (B, size), with one B and one dtype.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from batchnlp.bridges.operation import Operation
from batchnlp.bridges.optimum import Solving
from batchnlp.bridges.streams import on_stream

_primitive = Primitive("batchnlp")
_primitive.multiple_results = True


@functools.partial(jax.jit, static_argnums=0, inline=True)
def apply(operation: Operation, *inputs: jax.Array) -> list[jax.Array]:
    """The outputs of `operation`, differentiable to any order."""
    return _primitive.bind(*inputs, operation=operation)


def real_array(name: str, value: Any) -> jax.Array:
    """Refuse what the kernels cannot take, as nothing is rounded behind the user's back."""
    array = jnp.asarray(value)
    if array.dtype not in (jnp.float64, jnp.float32):
        raise TypeError(f"{name} must be float64 or float32, got {array.dtype}")
    return array


def _eager(*inputs: jax.Array, operation: Operation) -> list[jax.Array]:
    with jax.disable_jit(False):
        return apply(operation, *inputs)


def _shapes(*inputs: Any, operation: Operation) -> list[Any]:
    first = inputs[0]
    return [jax.core.ShapedArray((first.shape[0], *shape), first.dtype) for shape in operation.shapes]


def _lowered(is_cuda: bool, *inputs: jax.Array, operation: Operation) -> list[jax.Array]:
    shapes = _shapes(*inputs, operation=operation)
    batch, dtype = inputs[0].shape[0], np.dtype(inputs[0].dtype)
    strides = [(dtype.itemsize, math.prod(array.shape[1:]) * dtype.itemsize) for array in (*inputs, *shapes)]

    def on_host(context: Any, outputs: list[Any], *buffers: Any) -> None:
        addresses = [np.asarray(buffer).ctypes.data for buffer in (*buffers, *outputs)]
        operation.compiled("cpu", dtype).run(batch, addresses, strides)

    def on_gpu(context: Any, outputs: list[Any], *buffers: Any) -> None:
        addresses = [buffer.__cuda_array_interface__["data"][0] for buffer in (*buffers, *outputs)]
        device = f"cuda:{buffers[0].__dlpack_device__()[1]}"
        with on_stream(device, context.stream):
            operation.compiled(device, dtype).run(batch, addresses, strides)

    return buffer_callback(on_gpu if is_cuda else on_host, shapes)(*inputs)


def _jvp(inputs: Sequence[Any], tangents: Sequence[Any], *, operation: Operation) -> tuple[Any, Any]:
    """The optimum's rule cannot be a `custom_jvp`, which JAX drops within a differentiated `scan`."""
    moving = tuple(i for i, tangent in enumerate(tangents) if type(tangent) is not ad.Zero)
    outputs = apply(operation, *inputs)
    if not isinstance(operation, Solving):
        return outputs, apply(operation.pushforward(moving), *inputs, *(tangents[i] for i in moving))
    changes: list[Any] = [ad.Zero(shape) for shape in _shapes(*inputs, operation=operation)]
    if 0 in moving:
        changes[2:] = apply(operation.smooth.pushforward((0,)), inputs[0], *outputs[:2], tangents[0])
    return outputs, changes


def _transpose(weights: Sequence[Any], *arguments: Any, operation: Operation) -> list[Any]:
    """Reverse mode reaches a pushforward with its tangents unknown; its transpose is the pullback."""
    unknown = [i for i, argument in enumerate(arguments) if ad.is_undefined_primal(argument)]
    if operation.linearises is None or unknown[0] < len(operation.linearises[0].inputs):
        raise TypeError("only a jvp of an evaluator or a solver can be transposed; use jax.vjp")
    original, moving = operation.linearises
    count = len(original.inputs)
    weighted = tuple(i for i, weight in enumerate(weights) if type(weight) is not ad.Zero)
    if not weighted:
        return [None] * len(arguments)
    pullback = original.pullback(tuple(moving[i - count] for i in unknown), weighted)
    gradients = iter(apply(pullback, *arguments[:count], *(weights[i] for i in weighted)))
    return [next(gradients) if i in unknown else None for i in range(len(arguments))]


def _vmap(inputs: Sequence[Any], axes: Sequence[int | None], *, operation: Operation) -> tuple[Any, Any]:
    pairs = list(zip(inputs, axes, strict=True))
    size = next(array.shape[axis] for array, axis in pairs if axis is not None)
    stacked = [
        jnp.broadcast_to(array, (size, *array.shape)) if axis is None else jnp.moveaxis(array, axis, 0)
        for array, axis in pairs
    ]
    outputs = apply(operation, *(jax.lax.collapse(array, 0, 2) for array in stacked))
    return [output.reshape(*stacked[0].shape[:2], *output.shape[1:]) for output in outputs], [0] * len(
        outputs
    )


_primitive.def_impl(_eager)
_primitive.def_abstract_eval(_shapes)
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _vmap
for _platform in ("cpu", "cuda"):
    mlir.register_lowering(
        _primitive, mlir.lower_fun(functools.partial(_lowered, _platform == "cuda")), _platform
    )
