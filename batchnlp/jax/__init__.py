"""A model and its optimum as JAX functions, for `jit`, `vmap` and derivatives of any order. Batch first."""

import importlib.util

if importlib.util.find_spec("jax") is None:
    raise ModuleNotFoundError("batchnlp.jax needs JAX; install batchnlp with its `jax` extra", name="jax")

from batchnlp.jax.evaluation import evaluator
from batchnlp.jax.solving import solver

__all__ = ["evaluator", "solver"]
