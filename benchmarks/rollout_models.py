"""Two models that are a loop over time. `lib` is batchnlp, jax.numpy or CasADi, and a state is a list."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import batchnlp as bn

State = Sequence[Any]
GRAVITY = 9.81


class Rollout(NamedTuple):
    """Minimise the sum over the steps of (state − target)² for the first `observed` states.

    The variables are the `inputs` of the rates: one row for all steps, or one for each. θ is the first state
    and the targets. The constraints are the last state.
    """

    rates: Callable[[Any, State, State], State]
    steps: int
    duration: float
    first: np.ndarray
    inputs: np.ndarray  # (1 or steps, width)
    observed: int

    def advance(self, lib: Any, state: State, inputs: State) -> State:
        """One step of the classical Runge–Kutta method."""
        h, k = self.duration / self.steps, [self.rates(lib, state, inputs)]
        for share in (0.5, 0.5, 1):
            k.append(self.rates(lib, [s + share * h * r for s, r in zip(state, k[-1], strict=True)], inputs))
        return [s + h / 6 * (a + 2 * (b + c) + d) for s, a, b, c, d in zip(state, *k, strict=True)]

    def path(self, lib: Any, scan: Callable[..., Any], first: Any, inputs: Any) -> Any:
        """(steps, states), by the `scan` of batchnlp or of JAX."""

        def step(state: Any, row: Any) -> tuple[Any, Any]:
            state = lib.stack(self.advance(lib, list(state), list(inputs[0] if row is None else row)))
            return state, state

        return scan(step, first, None if len(self.inputs) == 1 else inputs, self.steps)[1]

    def model(self, scan: Callable[..., Any] = bn.scan, is_constrained: bool = True) -> bn.Model:
        m = bn.Model()
        inputs = m.variable("inputs", self.inputs.shape, start=self.inputs)
        path = self.path(bn, scan, m.parameter("first", self.first), inputs)
        targets = m.parameter("targets", np.zeros((self.steps, self.observed)))
        m.minimize(bn.sum((path[:, : self.observed] - targets) ** 2))
        if is_constrained:
            m.constraint("last", path[-1], lower=-1e3, upper=1e3)
        return m

    def samples(self, count: int) -> np.ndarray:
        """θ for so many instances, whose targets are noisy paths under other inputs."""
        random = np.random.default_rng(0)
        inputs = self.inputs[..., None] * random.uniform(0.95, 1.05, (*self.inputs.shape, count))
        state, rows = list(first := np.repeat(self.first[:, None], count, 1)), []
        for row in np.broadcast_to(inputs, (self.steps, *inputs.shape[1:])):
            rows += (state := self.advance(np, state, row))[: self.observed]
        return np.vstack([first, rows + random.normal(0, 0.02, (len(rows), count))])


def python_loop(step: Callable[..., Any], carry: Any, xs: Any, length: int) -> tuple[Any, Any]:
    """A scan with its steps written out."""
    ys = []
    for row in range(length):
        carry, y = step(carry, None if xs is None else xs[row])
        ys.append(y)
    return carry, bn.stack(ys)


def predator_prey(steps: int) -> Rollout:
    """The four rates of Lotka and Volterra's equations, fitted to both populations."""

    def rates(_: Any, s: State, k: State) -> State:
        return [s[0] * (k[0] - k[1] * s[1]), s[1] * (k[2] * s[0] - k[3])]

    return Rollout(rates, steps, 8.0, np.array([2.0, 1.0]), np.array([[1.1, 0.5, 0.4, 0.8]]), 2)


def quadrotor(steps: int) -> Rollout:
    """The four thrusts of each step. The state is position, speed, roll, pitch, yaw and the body's rates."""

    def rates(lib: Any, s: State, u: State) -> State:
        (vx, vy, vz), angles, (p, q, r) = s[3:6], s[6:9], s[9:]
        (sr, sp, sy), (cr, cp, cy) = map(lib.sin, angles), map(lib.cos, angles)
        lift, turn = u[0] + u[1] + u[2] + u[3], q * sr + r * cr
        return [
            *(vx, vy, vz),
            lift * (cr * sp * cy + sr * sy) - 0.1 * vx,
            lift * (cr * sp * sy - sr * cy) - 0.1 * vy,
            lift * cr * cp - 0.1 * vz - GRAVITY,
            *(p + turn * sp / cp, q * cr - r * sr, turn / cp),
            *(4 * (u[1] - u[3]) - 0.8 * q * r, 4 * (u[2] - u[0]) + 0.8 * p * r, u[0] - u[1] + u[2] - u[3]),
        ]

    return Rollout(rates, steps, 1.0, np.full(12, 0.05), np.full((steps, 4), GRAVITY / 4), 3)
