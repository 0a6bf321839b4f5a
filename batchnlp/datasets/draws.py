"""`Sampler`: the interface of all that draws θ."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from batchnlp.modelling.model import Model

Draw = Callable[[np.random.Generator, np.ndarray], None]


class Sampler(ABC):
    """The base of samplers.

    Attributes:
        is_fully_described: Whether equal descriptions mean equal samples. If not, a run that resumes draws
            the saved samples again to compare them.
    """

    is_fully_described = False

    def __init_subclass__(cls, is_fully_described: bool = False, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.is_fully_described = is_fully_described  # not inherited, as a subclass may draw differently

    @abstractmethod
    def bind(self, model: Model) -> Draw:
        """A picklable `draw(rng, theta)` that changes one θ in place, with no randomness but `rng`."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Its `kind` and settings, as JSON values."""
