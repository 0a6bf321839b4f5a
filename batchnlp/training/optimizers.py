"""Update rules. They hold only their settings, so one optimiser serves many keys, threads and devices."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from batchnlp.kernels.runtime.device import Array

State = dict[str, Any]


class StatefulOptimizer(Protocol):
    def step(self, value: Array, gradient: Array, state: State) -> tuple[Array, State]:
        """The next value and state, without changing the arguments. The state starts empty."""


Optimizer = StatefulOptimizer | Callable[[Array, Array], Array]


def check_range(name: str, value: Any, below: float = math.inf) -> None:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not 0 <= float(value) < below:
        raise ValueError(f"{name} must be at least 0 and below {below}, got {value}")


@dataclass(frozen=True)
class SGD:
    """Gradient descent as in `torch.optim.SGD`. After t steps the rate is lr / (1 + lr_decay·t)."""

    lr: float = 1e-3
    momentum: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False
    lr_decay: float = 0.0

    def __post_init__(self) -> None:
        for name in ("lr", "momentum", "weight_decay", "lr_decay"):
            check_range(name, getattr(self, name))

    def step(self, value: Array, gradient: Array, state: State) -> tuple[Array, State]:
        """The next value and state."""
        steps = int(state.get("steps", 0))
        gradient = gradient + self.weight_decay * value
        velocity = self.momentum * state.get("velocity", 0.0) + gradient
        direction = gradient + self.momentum * velocity if self.nesterov else velocity
        rate = self.lr / (1 + self.lr_decay * steps)
        return value - rate * direction, {"steps": steps + 1, "velocity": velocity}


@dataclass(frozen=True)
class Adam:
    """Adam as in `torch.optim.Adam`. After t steps the rate is lr / (1 + lr_decay·t)."""

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    lr_decay: float = 0.0

    def __post_init__(self) -> None:
        for name in ("lr", "eps", "weight_decay", "lr_decay"):
            check_range(name, getattr(self, name))
        if not isinstance(self.betas, tuple | list) or len(self.betas) != 2:
            raise TypeError(f"betas must be a pair of numbers, got {self.betas!r}")
        for beta in self.betas:
            check_range("each of betas", beta, below=1)

    def step(self, value: Array, gradient: Array, state: State) -> tuple[Array, State]:
        """The next value and state."""
        (first, second), steps = self.betas, int(state.get("steps", 0))
        gradient = gradient + self.weight_decay * value
        mean = first * state.get("mean", 0.0) + (1 - first) * gradient
        square = second * state.get("square", 0.0) + (1 - second) * gradient * gradient
        spread = (square / (1 - second ** (steps + 1))) ** 0.5 + self.eps
        rate = self.lr / (1 + self.lr_decay * steps) / (1 - first ** (steps + 1))
        return value - rate * mean / spread, {"steps": steps + 1, "mean": mean, "square": square}
