"""θ, x or a start, whole or by blocks, as a framework's arrays of one shape (B, size)."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from batchnlp.bridges.model_outputs import ModelOutputs, check_shape
from batchnlp.modelling.model import Model
from batchnlp.modelling.symbolic import Shape


class Framework(NamedTuple):
    """
    Attributes:
        xp: Its module, with NumPy's `broadcast_to` and `concatenate`.
        convert: From an argument's name and value to its array, of the dtype to compute in, or to an error.
        constant: The same for a NumPy or CuPy array of ours.
    """

    xp: Any
    convert: Callable[[str, Any], Any]
    constant: Callable[[Any], Any]


class Argument(NamedTuple):
    """`kind` is "x", "theta" or "constraints", and `default` fills the blocks that a dict leaves out.

    Without a default, a dict needs every block.
    """

    kind: str
    default: np.ndarray | None
    value: Any


def as_rows(framework: Framework, model: Model, given: Mapping[str, Argument]) -> tuple[Shape, list[Any]]:
    """The batch axes that all the arguments broadcast to, and each argument with those flattened."""
    batch, arrays = _broadcast(framework, {n: whole(framework, model, n, a) for n, a in given.items()})
    return batch, [array.reshape(math.prod(batch), array.shape[-1]) for array in arrays]


def whole(framework: Framework, model: Model, label: str, argument: Argument) -> Any:
    """One array, whose last axis is an instance. Derivatives pass through it to each block."""
    kind, default, value = argument
    layout = model.blocks(kind)
    if not isinstance(value, Mapping):
        array = framework.convert(label, value)
        check_shape(label, array.shape, layout.size)
        return array
    layout.check_names(value, label, needs_all=default is None)
    blocks = {label: framework.constant(np.zeros(0))}
    for name, shape in layout.shapes.items():
        what = f"{label}[{name!r}]"
        if name in value:
            blocks[what] = _flat(what, framework.convert(what, value[name]), shape)
        elif default is not None:
            blocks[what] = framework.constant(default[layout.spans[name]])
    return framework.xp.concatenate(_broadcast(framework, blocks)[1], axis=-1)


def evaluator_inputs(framework: Framework, outputs: ModelOutputs, x: Any, theta: Any) -> tuple[Any, Any]:
    """x and θ as whole arrays. θ stays None if it is."""
    x = whole(framework, outputs.model, "x", Argument("x", None, x))
    if theta is None:
        return x, None
    return x, whole(framework, outputs.model, "theta", Argument("theta", outputs.theta, theta))


def _flat(what: str, block: Any, shape: Shape) -> Any:
    """A block ends in its own shape or is flat. A column of scalars is one batch axis, and not two."""
    size, given = math.prod(shape), tuple(block.shape)
    for last in (shape, (size,)) if shape or len(given) < 2 else ((1,), ()):
        if len(given) >= len(last) and given[len(given) - len(last) :] == last:
            return block.reshape(*given[: len(given) - len(last)], size)
    raise ValueError(f"{what} must have shape {shape}, after any batch axes, got {given}")


def _broadcast(framework: Framework, arrays: Mapping[str, Any]) -> tuple[Shape, list[Any]]:
    try:
        batch = np.broadcast_shapes(*(tuple(array.shape[:-1]) for array in arrays.values()))
    except ValueError:
        listed = ", ".join(f"{name} has {tuple(a.shape[:-1])}" for name, a in arrays.items() if a.ndim > 1)
        raise ValueError(f"the batch axes must broadcast, but {listed}") from None
    return batch, [framework.xp.broadcast_to(a, (*batch, a.shape[-1])) for a in arrays.values()]
