"""Sample i's θ, as a function of its seed alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from batchnlp.datasets.draws import BatchDraw, Sampler
from batchnlp.datasets.layout import FileLayout
from batchnlp.datasets.samplers import first_seed

if TYPE_CHECKING:
    from batchnlp.modelling.model import Model
    from batchnlp.solver import Start

_FEWEST_TOGETHER = 2048  # samples, for which a kernel pays
_CACHED_VALUES = 2**16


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
        self.defaults, self.first_seed = defaults, first_seed(seed)
        # The entries that the layout does not store as real numbers: those it has as integers, or not at all.
        self._integers, is_real = [], np.zeros(len(defaults), bool)
        self._is_absent = np.ones(len(defaults), bool)
        for array in (array for array in layout.arrays if array.source == "theta"):
            entries = np.arange(len(defaults))[slice(None) if array.entries is None else array.entries]
            self._is_absent[entries], is_real[entries] = False, array.dtype is None
            if array.dtype:
                self._integers.append((entries, array.dtype))
        self._not_real = np.flatnonzero(~is_real)

    def draw(self, chunk: Chunk, uniforms: int = 0, rounded: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """A row of θ for each sample, and a row of so many further numbers from [0, 1)."""
        first, count = int(chunk.nominal), chunk.stop - chunk.start
        theta, further = np.empty((first + count, len(self.defaults))), np.zeros((first + count, uniforms))
        if chunk.nominal:
            theta[0] = self._as_stored(self.defaults[None])
        is_uniform = all(isinstance(draw, BatchDraw) and not draw.numbers for draw in self._draws)
        fill = self._together if is_uniform and count >= _FEWEST_TOGETHER else self._one_by_one
        step = max(1, _CACHED_VALUES // max(1, len(self.defaults) + uniforms))
        for row in range(0, count, step):
            index = np.arange(chunk.start + row, min(chunk.start + row + step, chunk.stop))
            rows = slice(first + row, first + row + step)
            theta[rows] = self.defaults if chunk.given is None else chunk.given[row : row + step]
            fill(index, theta[rows], further[rows])
            if rounded:
                theta[rows] = self._as_stored(theta[rows])
        return theta, further

    def _one_by_one(self, index: np.ndarray, theta: np.ndarray, further: np.ndarray) -> None:
        generators = [np.random.default_rng(seed) for seed in (self.first_seed + index).tolist()]
        for draw in self._draws:
            if isinstance(draw, BatchDraw):
                draw.apply(np.array([draw.drawn(rng) for rng in generators]), index, theta)
            else:
                for rng, row in zip(generators, theta, strict=True):
                    draw(rng, row)
        if further.size:
            further[:] = [rng.random(further.shape[1]) for rng in generators]

    def _together(self, index: np.ndarray, theta: np.ndarray, further: np.ndarray) -> None:
        """The same numbers without a generator for each sample."""
        from batchnlp.kernels.cpu.uniforms import uniforms  # it loads Numba

        draws = [draw for draw in self._draws if isinstance(draw, BatchDraw)]
        ends, first = np.cumsum([0, *(draw.count for draw in draws)]), self.first_seed + int(index[0])
        numbers = uniforms(range(first, first + len(index)), ends[-1] + further.shape[1])
        for draw, end in zip(draws, ends[1:], strict=True):
            draw.apply(numbers[:, end - draw.count : end], index, theta)
        further[:] = numbers[:, ends[-1] :]

    @np.errstate(invalid="ignore", over="ignore")
    def _as_stored(self, theta: np.ndarray) -> np.ndarray:
        """The rows as a reader will get them back. It is an error if that is more than rounding."""
        stored = theta.astype(self._precision)
        # Rounding a real number loses more than its last digits only if it overflows.
        suspects = self._not_real if np.isfinite(stored).all() else np.arange(len(self.defaults))
        if not suspects.size:
            return stored
        stored = stored.astype(float)
        stored[:, self._is_absent] = self.defaults[self._is_absent]
        for entries, dtype in self._integers:
            stored[:, entries] = theta[:, entries].astype(dtype)
        lost = ~np.isclose(stored[:, suspects], theta[:, suspects], rtol=1e-6, atol=1e-30, equal_nan=True)
        if lost.any():
            row, place = np.argwhere(lost)[0]
            entry = suspects[place]
            raise ValueError(
                f"this layout cannot store {self._model.label('theta', entry)} = {theta[row, entry]:g}; "
                "choose the layout 'blocks' in float64"
            )
        return stored
