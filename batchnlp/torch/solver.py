"""`Solver`: the optimum as a function of θ, differentiable through the KKT system."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from batchnlp.bridges.model_outputs import check_shape, common_batch, own_model
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.kernels.runtime.device import Array
from batchnlp.modelling.model import Model
from batchnlp.solver import Sensitivity, Solution, solve
from batchnlp.torch.tensors import call_on_arrays, check_tensor

_MOST_LISTED = 10


class UnsolvedError(RuntimeError):
    """Some instances have no optimum to pass on. `solution` has every instance's status and last iterate."""

    solution: Solution


class Solver(torch.nn.Module):
    """Maps θ of (B, npar) to a local optimum x* of (B, nvar), on θ's device and in its dtype.

    Solving is always in float64, and `options` are those of `batchnlp.solve`. An unsolved instance raises
    `UnsolvedError`. With `mask=True` the result is `(x_star, solved)` instead: an unsolved row holds its
    last iterate, with zeros for what is not finite, and has a zero gradient.
    """

    def __init__(self, model: Model | BatchModel, *, mask: bool = False, **options: Any) -> None:
        super().__init__()
        inspect.signature(solve).bind(None, None, None, **options)  # refuses unknown options now
        self.mask, self.options = mask, options
        self._model = own_model(model)
        self._compiled: dict[str, BatchModel] = {}

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_compiled": {}}  # so that it loads where there is no GPU

    @torch.compiler.disable
    def forward(self, theta: Tensor, x0: Tensor | None = None) -> Tensor | tuple[Tensor, Tensor]:
        """`x0`, of (B, nvar), is where to start; it gets no gradient."""
        check_tensor("theta", theta)
        check_shape("theta", theta.shape, self._model.npar)
        batch, starts = theta.shape[:-1], None
        if x0 is not None:
            check_tensor("x0", x0)
            check_shape("x0", x0.shape, self._model.nvar)
            if x0.device != theta.device:
                raise ValueError(f"theta is on {theta.device} and x0 on {x0.device}; move them to one device")
            batch = common_batch(x0.shape, theta.shape)
            starts = _columns(x0.detach(), batch)
        if (device := str(theta.device)) not in self._compiled:
            self._compiled[device] = BatchModel(self._model, device)
        x, solved = _Optimum.apply(self, self._compiled[device], _columns(theta, batch), starts)
        x = x.T.to(theta.dtype).contiguous().reshape(*batch, len(x))
        return (x, solved.reshape(batch)) if self.mask else x

    def extra_repr(self) -> str:
        return f"{self._model!r}, mask={self.mask}"


def _columns(tensor: Tensor, batch: tuple[int, ...]) -> Tensor:
    size = tensor.shape[-1]
    return tensor.expand(*batch, size).reshape(math.prod(batch), size).T.to(torch.float64, copy=True)


def _refuse_unsolved(solution: Solution) -> None:
    if len(rows := np.flatnonzero(~solution.solved)):
        listed = ", ".join(map(str, rows[:_MOST_LISTED])) + ", …" * (len(rows) > _MOST_LISTED)
        error = UnsolvedError(
            f"no optimum for instance {listed}; Solver(model, mask=True) flags such instances instead.\n"
            + solution.message
        )
        error.solution = solution
        raise error


class _Optimum(torch.autograd.Function):
    """In the solver's own layout: float64, with an instance in each column."""

    @staticmethod
    def forward(ctx: Any, solver: Solver, bm: BatchModel, theta: Tensor, x0: Tensor | None) -> Any:
        def optimum(*arrays: Array) -> tuple[Array, Array]:
            solution = solve(bm, *arrays, **solver.options)
            if not solver.mask:
                _refuse_unsolved(solution)
            ctx.sensitivity = Sensitivity(bm, solution)
            return solution.x, solution.solved

        x, solved = call_on_arrays(optimum, theta, x0)
        ctx.solved = solved.to(x.device)
        flags = ctx.solved.clone()
        ctx.mark_non_differentiable(flags)
        return x.nan_to_num(0, 0, 0), flags

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, _where_solved(ctx.solved, ctx.sensitivity.jtprod, grad), None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor, None]:
        return _where_solved(ctx.solved, ctx.sensitivity.jprod, tangents[2]), None


def _where_solved(solved: Tensor, product: Callable[[Array], Array], vector: Tensor) -> Tensor:
    return torch.where(solved, call_on_arrays(product, vector), 0)
