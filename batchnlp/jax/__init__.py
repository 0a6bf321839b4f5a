"""A model as a JAX function, for `jit`, `vmap` and derivatives of any order. Batch first."""

import importlib.util

if importlib.util.find_spec("jax") is None:
    raise ModuleNotFoundError("batchnlp.jax needs JAX; install batchnlp with its `jax` extra", name="jax")

from batchnlp.jax.evaluation import evaluator

__all__ = ["evaluator"]
