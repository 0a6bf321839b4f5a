"""How arguments that may be dicts of blocks become JAX's arrays."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from batchnlp.bridges.arguments import Framework
from batchnlp.jax.primitive import real_array


def precision_of(*arguments: Any) -> np.dtype:
    """The widest among the arrays and blocks."""
    return jnp.result_type(*jax.tree.leaves(arguments), float)


def framework(dtype: np.dtype) -> Framework:
    return Framework(
        jnp,
        lambda name, value: real_array(name, value).astype(dtype),
        lambda array: jnp.asarray(array, dtype),
    )
