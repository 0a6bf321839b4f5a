"""Samplers of the generators' data that are more than a factor on each entry."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

import batchnlp as bn
from batchnlp.datasets import Sampler


@dataclass(frozen=True)
class PermutedCosts(Sampler, is_fully_described=True):
    """Shuffles the cost curves among the generators whose cost depends on their output."""

    def bind(self, model: bn.Model) -> Any:
        if not hasattr(model, "grid") or "cost" not in model.parameters:
            raise ValueError("permuted costs need a grid that was loaded with parameters=['cost']")
        entries = np.r_[model.parameters["cost"]].reshape(model["cost"].shape)

        def draw(rng: np.random.Generator, theta: np.ndarray) -> None:
            priced = entries[theta[entries[:, 1:]].any(axis=1)]
            theta[priced] = theta[rng.permutation(priced)]

        return draw

    def describe(self) -> dict[str, Any]:
        return {"kind": "permuted costs"}


@dataclass(frozen=True)
class Reserves(Sampler, is_fully_described=True):
    """PGLearn's reserves for an economic dispatch, in multiples of the largest generator's capacity.

    The requirement is uniform on [low, high]. The generators offer `factor` in all, each in proportion to
    its range and at most its own capacity.
    """

    low: float = 1.0
    high: float = 2.0
    factor: float = 5.0

    def __post_init__(self) -> None:
        if not (0 <= self.low <= self.high < math.inf and 0 <= self.factor < math.inf):
            raise ValueError(f"reserves need finite 0 <= low <= high and 0 <= factor, got {self}")

    def bind(self, model: Any) -> Any:
        if not hasattr(model, "grid") or "reserve_requirement" not in model.parameters:
            raise ValueError("reserves need a grid that was loaded with formulation='ed'")
        generators, spans = model.grid.generators, model.parameters
        ranges, largest = np.maximum(generators.pmax - generators.pmin, 0), generators.pmax.max()
        if not 0 < ranges.sum() < math.inf:
            raise ValueError(f"reserves need generators with finite ranges, which {model.grid.name} lacks")
        offers = np.maximum(np.minimum(self.factor * largest * ranges / ranges.sum(), generators.pmax), 0)

        def draw(rng: np.random.Generator, theta: np.ndarray) -> None:
            theta[spans["reserve_requirement"]] = largest * rng.uniform(self.low, self.high)
            theta[spans["rmin"]], theta[spans["rmax"]] = 0, offers

        return draw

    def describe(self) -> dict[str, Any]:
        return {"kind": "reserves", **{name: float(value) for name, value in asdict(self).items()}}
