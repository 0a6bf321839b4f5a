"""`LSoftmaxLinear`: the large-margin softmax layer of Liu et al. (2016)."""

import math
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from batchnlp import kernels
from batchnlp.kernels.margin.formula import checked_beta, checked_margin
from batchnlp.torch.tensors import call_on_arrays, check_alike


class _LSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, X: Tensor, W: Tensor, labels: Tensor, margin: int, beta: float) -> Tensor:
        ctx.save_for_backward(X, W, labels)
        ctx.settings = margin, beta
        return call_on_arrays(kernels.lsoftmax, X, W, labels, margin, beta)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *_LSoftmaxGradients.apply(*ctx.saved_tensors, grad, *ctx.settings), None, None, None


class _LSoftmaxGradients(torch.autograd.Function):
    """A node of the graph that refuses. `once_differentiable` cuts the graph, which can read as zero."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor]:
        return call_on_arrays(kernels.lsoftmax_backward, *arguments)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> NoReturn:
        raise NotImplementedError("lsoftmax has only first derivatives, in reverse mode")


@torch.compiler.disable
def lsoftmax(X: Tensor, W: Tensor, labels: Tensor, margin: int, beta: float = 0) -> Tensor:
    """The logits X·Wᵀ, (samples, classes), with the angular margin at each sample's label."""
    check_alike(X=X, W=W)
    if isinstance(beta, Tensor) and (beta.requires_grad or unpack_dual(beta).tangent is not None):
        raise NotImplementedError("lsoftmax has no derivative in beta; give it as a number")
    return _LSoftmax.apply(X, W, torch.as_tensor(labels, device=X.device), margin, beta)


class LSoftmaxLinear(torch.nn.Module):
    """A last layer without bias, whose logits carry the margin in training and are plain in evaluation.

    β is the weight of the plain logit against that with the margin. Each training call multiplies it by
    `decay`, down to `beta_min`; `state_dict` keeps it.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        margin: int = 4,
        *,
        beta: float = 100.0,
        beta_min: float = 0.0,
        decay: float = 0.99,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if not 0 < decay <= 1:
            raise ValueError(f"decay must be above 0 and at most 1, got {decay}")
        self.margin, self.decay = checked_margin(margin), decay
        self.beta, self.beta_min = checked_beta(beta), checked_beta(beta_min)
        if self.beta < self.beta_min:
            raise ValueError(f"beta, {beta}, must not start below beta_min, {beta_min}")
        self.weight = torch.nn.Parameter(torch.empty(out_features, in_features, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.kaiming_uniform_(self.weight, a=math.sqrt(5))  # as in torch.nn.Linear

    def forward(self, x: Tensor, labels: Tensor | None = None) -> Tensor:
        if not self.training:
            return torch.nn.functional.linear(x, self.weight)
        if labels is None:
            raise ValueError("the margin needs labels in training; call .eval() for plain logits")
        logits = lsoftmax(x, self.weight, labels, self.margin, self.beta)
        self.beta = max(self.beta * self.decay, self.beta_min)
        return logits

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.beta, dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        self.beta = checked_beta(state)

    def extra_repr(self) -> str:
        return f"{self.weight.shape[1]}, {self.weight.shape[0]}, margin={self.margin}, beta={self.beta:g}"
