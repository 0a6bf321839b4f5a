"""`Sampler`: the interface of all that draws θ."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from batchnlp.modelling.model import Model

Draw = Callable[[np.random.Generator, np.ndarray], None]


@dataclass(frozen=True)
class BatchDraw:
    """A draw that changes many samples at once, from a row of `count` random numbers for each.

    Attributes:
        apply: Takes those numbers, the samples' indices, and their rows of θ to change in place.
        numbers: Takes a sample's generator and the count. None stands for `Generator.random`.
    """

    count: int
    apply: Callable[[np.ndarray, np.ndarray, np.ndarray], None]
    numbers: Callable[[np.random.Generator, int], np.ndarray] | None = None

    def __call__(self, rng: np.random.Generator, theta: np.ndarray) -> None:
        """As the `Draw` of sample 0, for a sampler that builds on this one."""
        self.apply(self.drawn(rng)[None], np.zeros(1, int), theta[None])

    def drawn(self, rng: np.random.Generator) -> np.ndarray:
        return self.numbers(rng, self.count) if self.numbers else rng.random(self.count)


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
