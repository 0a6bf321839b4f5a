"""`Solver`: the optimum as a function of θ, differentiable through the KKT system."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from batchnlp.bridges.arguments import Framework
from batchnlp.bridges.model_outputs import own_model
from batchnlp.bridges.optimum import Optimum
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.modelling.model import Model
from batchnlp.solver import Solution, Start
from batchnlp.torch.autograd import apply, may_be_differentiated
from batchnlp.torch.tensors import check_tensor

_REAL = np.dtype(np.float64)

Vector: TypeAlias = Tensor | Mapping[str, Tensor]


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
        optimum, (dtype, device) = self._optimum, _place(theta)

        def convert(name: str, tensor: Any) -> Tensor:
            check_tensor(name, tensor)
            if tensor.device != device:
                raise ValueError(
                    f"theta is on {device} and {name} on {tensor.device}; move them to one device"
                )
            return tensor.to(torch.float64, copy=True)  # which the caller may then change in place

        def constant(array: Any) -> Tensor:
            return torch.from_dlpack(array.copy()).to(device)

        start = optimum.start_parts(x0, constant)
        batch, rows = optimum.rows(Framework(torch, convert, constant), theta, start)
        still = [tensor.detach() for tensor in rows]
        solving = optimum.solving(tuple(start), _REAL)
        solved, solution, *values = apply(solving.key, *still)
        if may_be_differentiated(rows[0]):
            smooth = apply(solving.smooth.key, rows[0], solved, solution)
            values = [value + zero for value, zero in zip(values, smooth, strict=True)]
        return optimum.arranged(batch, [value.to(dtype) for value in values], solved)

    def extra_repr(self) -> str:
        return f"{self._optimum.model!r}, outputs={self._optimum.outputs!r}, mask={self._optimum.mask}"


def _place(theta: Vector) -> tuple[torch.dtype, torch.device]:
    """The results' dtype and device."""
    blocks = (
        {f"theta[{k!r}]": v for k, v in theta.items()} if isinstance(theta, Mapping) else {"theta": theta}
    )
    for name, block in blocks.items():
        check_tensor(name, block)
    tensors = list(blocks.values()) or [torch.empty(0)]
    return functools.reduce(torch.promote_types, (tensor.dtype for tensor in tensors)), tensors[0].device
