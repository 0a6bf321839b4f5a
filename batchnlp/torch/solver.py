"""`Solver`: the optimum as a function of θ, differentiable through the KKT system."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from batchnlp.bridges.model_outputs import own_model
from batchnlp.bridges.optimum import Optimum
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.modelling.model import Model
from batchnlp.solver import Solution, Start
from batchnlp.torch.arguments import Place, Vector
from batchnlp.torch.autograd import apply, may_be_differentiated

_REAL = np.dtype(np.float64)


class Solver(torch.nn.Module):
    """Maps θ of (B, npar) to a local optimum x* of (B, nvar), on θ's device and in its dtype.

    Solving is always in float64. The results are differentiable in θ to any order.

    Args:
        outputs: One of "x", "objective", "y", "z_lower" and "z_upper", or a tuple of them for a tuple.
        mask: Whether to return `solved` after the outputs, instead of raising `UnsolvedError`. An unsolved
            row then holds its last iterate, with zeros for what is not finite, and has zero derivatives.
        options: Those of `batchnlp.solve`.
    """

    def __init__(
        self,
        model: Model | BatchModel,
        outputs: str | Sequence[str] = "x",
        *,
        mask: bool = False,
        **options: Any,
    ) -> None:
        super().__init__()
        self._optimum = Optimum(own_model(model), outputs, mask, options)

    @torch.compiler.disable
    def forward(self, theta: Vector, x0: Vector | Start | Solution | None = None) -> Any:
        """`x0` is where to start: x of (B, nvar), a `Start` of such tensors, or a `Solution`."""
        optimum, place = self._optimum, Place.of(theta=theta)
        framework = place._replace(dtype=torch.float64).framework(copy=True)
        start = optimum.start_parts(x0, framework.constant)
        batch, rows = optimum.rows(framework, theta, start)
        still = [tensor.detach() for tensor in rows]
        solving = optimum.solving(tuple(start), _REAL)
        solved, solution, *values = apply(solving.key, *still)
        if may_be_differentiated(rows[0]):
            smooth = apply(solving.smooth.key, rows[0], solved, solution)
            values = [value + zero for value, zero in zip(values, smooth, strict=True)]
        return optimum.arranged(batch, [value.to(place.dtype) for value in values], solved)

    def extra_repr(self) -> str:
        return f"{self._optimum.model!r}, outputs={self._optimum.outputs!r}, mask={self._optimum.mask}"
