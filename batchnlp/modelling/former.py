"""A model as the first release built it from the same file, to which that release's stored data belongs."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from batchnlp.modelling.model import Model


class Former(NamedTuple):
    """The same problem, and its row for each variable, parameter and constraint of the present model."""

    model: Model
    variables: np.ndarray | slice = slice(None)
    parameters: np.ndarray | slice = slice(None)
    constraints: np.ndarray | slice = slice(None)
    notes: tuple[str, ...] = ()
