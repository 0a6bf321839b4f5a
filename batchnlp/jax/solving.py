"""`solver`: the optimum as a function of θ, differentiable through the KKT system."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from batchnlp.bridges.model_outputs import own_model
from batchnlp.bridges.optimum import Optimum
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.jax.arguments import framework, precision_of
from batchnlp.jax.primitive import apply
from batchnlp.modelling.model import Model
from batchnlp.solver import Start

jax.tree_util.register_dataclass(Start)  # so that it may be an argument of `jit` and `vmap`


def solver(
    model: Model | BatchModel, outputs: str | Sequence[str] = "x", *, mask: bool = False, **options: Any
) -> Callable[..., Any]:
    """The function from θ of (B, npar), and optionally a start `x0`, to a local optimum x* of (B, nvar).

    The arguments and results are those of `batchnlp.torch.Solver`. Without `mask=True`, an unsolved instance
    raises JAX's runtime error.
    """
    optimum = Optimum(own_model(model), outputs, mask, options)

    @jax.jit
    def traced(theta: Any, start: dict[str, Any]) -> Any:
        widest = jnp.result_type(float)  # float64 only under jax_enable_x64
        batch, rows = optimum.rows(framework(widest), theta, start)
        solved, _, *values = apply(optimum.solving(tuple(start), np.dtype(widest)), *rows)
        dtype = precision_of(theta)
        return optimum.arranged(batch, [value.astype(dtype) for value in values], solved)

    def solve(theta: Any, x0: Any = None) -> Any:
        return traced(theta, optimum.start_parts(x0, jnp.asarray))

    return solve
