"""What an evaluator can return, as operations on x and θ, and the check of those arguments' shapes."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from batchnlp.bridges.operation import Compiled, Operation
from batchnlp.compiler.fusion import fuse
from batchnlp.compiler.pipeline import BUILDING
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.evaluation.functions import Function
from batchnlp.evaluation.outputs import BOUNDS, Outputs, Request
from batchnlp.graph import build
from batchnlp.graph.nodes import Constant, Node
from batchnlp.modelling.model import Model
from batchnlp.modelling.symbolic import Shape

DEFAULT_OUTPUTS = ("objective", "constraints")
VIOLATIONS = ("constraint_violations", "bound_violations")


def _method(name: str, graphs: Outputs) -> Node:
    return graphs.nodes(Request(name))[0]


def _bound(position: int, graphs: Outputs) -> Node:
    return graphs.bounds[position]


def _penalty(graphs: Outputs) -> Node:
    squares = fuse([build.apply("mul", *[_method(name, graphs)] * 2) for name in VIOLATIONS])
    return build.scatter(1, [(square, np.zeros(square.size, np.int64)) for square in squares])


_SCALARS = ("objective", "penalty")
_GRAPHS: dict[str, Callable[[Outputs], Node]] = {
    **{name: partial(_method, name) for name in (*DEFAULT_OUTPUTS, *VIOLATIONS)},
    "penalty": _penalty,
    **{name: partial(_bound, position) for position, name in enumerate(BOUNDS)},
}


def own_model(model: Model | BatchModel) -> Model:
    """A copy, which later changes to `model` do not reach."""
    if not isinstance(model, Model | BatchModel):
        raise TypeError(f"model must be a Model or a BatchModel, got {type(model).__name__}")
    return model.copy() if isinstance(model, Model) else model.model


def default_theta(model: Model) -> np.ndarray:
    node = model.graph("theta")
    assert isinstance(node, Constant)
    return node.values.copy()  # torch.compile cannot read the graph's own array


class ModelOutputs:
    """The outputs `names` of a model: `of_both` takes x and θ, and `of_x` uses the default θ."""

    def __init__(self, model: Model, names: Sequence[str], graphs: Outputs | None = None) -> None:
        if isinstance(names, str) or not names or not all(name in _GRAPHS for name in names):
            raise ValueError(f"outputs must be a tuple of names among {', '.join(_GRAPHS)}; got {names!r}")
        self.model, self.names, self.graphs = model, tuple(names), graphs or Outputs(model)
        self.nvar, self.npar, self.theta = model.nvar, model.npar, default_theta(model)
        with BUILDING:
            nodes = [_GRAPHS[name](self.graphs) for name in names]
        shapes = [() if name in _SCALARS else (node.size,) for name, node in zip(names, nodes, strict=True)]
        x, theta = {"x": (self.nvar,)}, {"theta": (self.npar,)}
        self.of_both = Operation(Function(x | theta, nodes, shapes), partial(Compiled, {}))
        self.of_x = Operation(Function(x, nodes, shapes), partial(Compiled, {"theta": self.theta}))

    def __reduce__(self) -> tuple[type, tuple[Model, tuple[str, ...]]]:
        return ModelOutputs, (self.model, self.names)


def check_shape(name: str, shape: Shape, size: int) -> None:
    """Refuse an argument whose last axis is not one instance."""
    if len(shape) == 0 or shape[-1] != size:
        hint = "; the batch comes first here, so transpose it" if len(shape) == 2 and shape[0] == size else ""
        raise ValueError(f"{name} must have shape (B, {size}) or ({size},), got {tuple(shape)}{hint}")


def common_batch(x: Shape, theta: Shape) -> Shape:
    """The broadcast of the batch axes of x and θ, in a form that also serves symbolic lengths."""
    rank = max(len(x), len(theta))
    first, second = ((1,) * (rank - len(shape)) + tuple(shape[:-1]) for shape in (x, theta))
    if any(a != b and a != 1 and b != 1 for a, b in zip(first, second, strict=True)):
        raise ValueError(f"x has shape {tuple(x)} and theta {tuple(theta)}; their batch axes must broadcast")
    return tuple(b if a == 1 else a for a, b in zip(first, second, strict=True))
