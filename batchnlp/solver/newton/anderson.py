"""Anderson's acceleration of a fixed-point iteration x ← g(x) for r(x) = 0.

If an instance's Jacobian differs from the nominal one by a matrix of low rank, as after an outage in a
network, chord steps are slow in just so many directions. Mixing a few iterates removes those.
"""

import numpy as np

from batchnlp.loops import State
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr

_MEMORY = 3
_RIDGE = 1e-10  # relative, for residuals that are nearly dependent
_UNUSED = 1e100  # the squared norm of an empty place in the memory, which thus gets no weight


class Anderson:
    """Make it before a loop, and call `mixed` once in each pass."""

    def __init__(self, size: int) -> None:
        self._past = [State(residual=np.zeros(size), image=np.zeros(size)) for _ in range(_MEMORY)]
        self._products = State(gram=_UNUSED * np.eye(_MEMORY))

    def mixed(self, residual: Expr, image: Expr) -> Expr:
        """Σ aᵢ·g(xᵢ) over the latest iterates, with the aᵢ that sum to 1 and minimise |Σ aᵢ·r(xᵢ)|."""
        residuals = [residual, *(past.residual for past in self._past)]
        images = [image, *(past.image for past in self._past)]
        new = fn.stack([fn.sum(residual * other) for other in residuals])
        gram = np.vstack([new, np.column_stack([new[1:], self._products.gram])])
        shares = np.linalg.solve(gram * (1 + _RIDGE * np.eye(_MEMORY + 1)), np.ones(_MEMORY + 1))
        shares = shares / fn.sum(shares)

        self._products.gram = gram[:-1, :-1]
        for past, newer_residual, newer_image in zip(self._past, residuals, images, strict=False):
            past.residual, past.image = newer_residual, newer_image
        return image + sum(shares[i] * (images[i] - image) for i in range(1, _MEMORY + 1))
