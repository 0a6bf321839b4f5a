"""Sample i's θ, as a function of its seed alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from batchnlp.datasets.draws import Sampler
from batchnlp.datasets.layout import FileLayout
from batchnlp.datasets.samplers import first_seed

if TYPE_CHECKING:
    from batchnlp.modelling.model import Model
    from batchnlp.solver import Start


class Chunk(NamedTuple):
    """Samples `start` to `stop`. `given` holds their rows of θ if those come from a file.

    With `nominal`, one more instance at the default θ comes before them. All are solved from `x0`.
    """

    start: int
    stop: int
    given: np.ndarray | None = None
    nominal: bool = False
    x0: Start | None = None


class Sampling:
    """Draws θ, rounded as the layout stores it, so that what is stored is exactly what was solved."""

    def __init__(
        self, model: Model, defaults: np.ndarray, samplers: Sequence[Sampler], seed: int, layout: FileLayout
    ) -> None:
        self._model, self._precision = model, layout.precision
        self._draws = [sampler.bind(model) for sampler in samplers]
        self._arrays = [array for array in layout.arrays if array.source == "theta"]
        self.defaults, self.first_seed = defaults, first_seed(seed)

    def draw(self, chunk: Chunk, uniforms: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """A row of θ for each sample, and a row of so many further numbers from [0, 1)."""
        first, seeds = int(chunk.nominal), range(self.first_seed + chunk.start, self.first_seed + chunk.stop)
        theta = np.tile(self.defaults, (first + len(seeds), 1))
        further = np.zeros((len(theta), uniforms))
        if chunk.given is not None:
            theta[first:] = chunk.given
        for row, seed in enumerate(seeds, first):
            rng = np.random.default_rng(seed)
            for draw in self._draws:
                draw(rng, theta[row])
            if uniforms:
                rng.random(out=further[row])
        return theta, further

    @np.errstate(invalid="ignore", over="ignore")
    def as_stored(self, theta: np.ndarray) -> np.ndarray:
        """The rows as a reader will get them back. It is an error if that is more than rounding."""
        stored = np.tile(self.defaults, (len(theta), 1))
        for array in self._arrays:
            array.put(array.take(theta).astype(array.dtype or self._precision), stored)
        if self._precision == "float64" and np.array_equal(stored, theta):
            return stored
        lost = ~np.isclose(stored, theta, rtol=1e-6, atol=1e-30, equal_nan=True)
        if lost.any():
            row, entry = np.argwhere(lost)[0]
            raise ValueError(
                f"this layout cannot store {self._model.label('theta', entry)} = {theta[row, entry]:g}; "
                "choose the layout 'blocks' in float64"
            )
        return stored
