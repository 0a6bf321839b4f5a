"""`evaluator`: a model's objective, constraints and violations as a differentiable function."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from batchnlp.bridges.arguments import evaluator_inputs
from batchnlp.bridges.model_outputs import DEFAULT_OUTPUTS, ModelOutputs, check_shape, common_batch, own_model
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.jax.arguments import framework, precision_of
from batchnlp.jax.primitive import apply, real_array
from batchnlp.modelling.model import Model


def evaluator(
    model: Model | BatchModel, outputs: Sequence[str] = DEFAULT_OUTPUTS
) -> Callable[..., tuple[jax.Array, ...]]:
    """The function from x of (B, nvar) and θ of (B, npar) to the tuple of `outputs`, in one fused pass.

    The arguments and the outputs are those of `batchnlp.torch.Evaluator`. Batch axes broadcast, and
    `theta=None` means the defaults. Results have the inputs' device and dtype.
    """
    chosen = ModelOutputs(own_model(model), outputs)

    @jax.jit
    def evaluate(x: Any, theta: Any = None) -> tuple[jax.Array, ...]:
        if isinstance(x, Mapping) or isinstance(theta, Mapping):
            x, theta = evaluator_inputs(framework(precision_of(x, theta)), chosen, x, theta)
        inputs = [
            real_array(name, array) for name, array in (("x", x), ("theta", theta)) if array is not None
        ]
        operation = chosen.of_x if theta is None else chosen.of_both
        for (name, shape), array in zip(operation.inputs.items(), inputs, strict=True):
            check_shape(name, array.shape, shape[0])
        batch, dtype = common_batch(inputs[0].shape, inputs[-1].shape), jnp.result_type(*inputs)
        full = [jnp.broadcast_to(array.astype(dtype), (*batch, array.shape[-1])) for array in inputs]
        results = apply(operation, *(array.reshape(math.prod(batch), array.shape[-1]) for array in full))
        return tuple(result.reshape((*batch, *result.shape[1:])) for result in results)

    return evaluate
