"""The mean, spread and range of values that come in chunks."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Statistics:
    """Mean, standard deviation and range of `count` values; NaN where there are none."""

    count: int
    mean: float
    std: float
    min: float
    max: float

    def describe(self) -> str:
        """The figures in one line."""
        return f"mean {self.mean:.8g}, std {self.std:.3g}, min {self.min:.8g}, max {self.max:.8g}"


class Moments:
    """Mean, spread and range. Chunks merge by their means, since sums of squares would cancel."""

    def __init__(self) -> None:
        self._count = 0
        self._mean = self._squared_deviations = np.float64(0)
        self._min, self._max = math.inf, -math.inf

    def add(self, values: np.ndarray) -> None:
        """Count these values in."""
        if not values.size:
            return
        values = values.astype(np.float64)
        share = values.size / (self._count + values.size)
        shift = values.mean() - self._mean
        self._squared_deviations += values.var() * values.size + self._count * share * shift * shift
        self._mean += shift * share
        self._count += values.size
        self._min, self._max = min(self._min, float(values.min())), max(self._max, float(values.max()))

    def result(self) -> Statistics:
        """The statistics so far."""
        if not self._count:
            return Statistics(0, math.nan, math.nan, math.nan, math.nan)
        std = math.sqrt(self._squared_deviations / self._count)
        return Statistics(self._count, float(self._mean), std, self._min, self._max)
