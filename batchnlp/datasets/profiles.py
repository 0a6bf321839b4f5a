"""`Profile`: a sampler that follows a time series, such as a year of a grid's total load."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np

from batchnlp.datasets.draws import BatchDraw, Sampler
from batchnlp.datasets.fingerprints import numbers_hash
from batchnlp.datasets.samplers import Scaled
from batchnlp.tables import Layout, Source, open_source

if TYPE_CHECKING:
    from batchnlp.modelling.model import Model


class Profile(Sampler, is_fully_described=True):
    """`Scaled`, with step i of a series as the scale of sample i. After its end the series begins again.

    Args:
        series: Numbers in any unit, or a file with one in each row.
        low, high: The scales of the least and the greatest step. Without `low`, scales are in proportion.
        column: Its name in a file that has several.
    """

    def __init__(
        self,
        series: Source,
        low: float | None = None,
        high: float = 1.0,
        noise: float = Scaled.noise,
        distribution: str = Scaled.distribution,
        parameters: Sequence[str] | None = None,
        *,
        column: str = "load",
    ) -> None:
        self._noise = Scaled(1, 1, noise, distribution, parameters)
        if not -math.inf < (0 if low is None else low) <= high < math.inf:
            raise ValueError(f"the profile's scale needs finite low <= high, got {low} and {high}")
        with ExitStack() as stack:
            table = open_source(stack, series, Layout(column, 1, {}))
            values = table.read(0, table.count)[:, 0]
        what = os.fspath(series) if isinstance(series, str | os.PathLike) else "the profile"
        if (bad := np.flatnonzero(~np.isfinite(values))).size:
            raise ValueError(f"step {bad[0]:,} of {what} is {values[bad[0]]}, but all must be finite")
        if low is not None:
            self.scales = np.interp(values, [values.min(), values.max()], [low, high])
        elif values.max() > 0:
            self.scales = values / values.max() * high
        else:
            raise ValueError(f"{what} has no positive peak to scale by; give the range of the scale")

    def bind(self, model: Model) -> BatchDraw:
        return self._noise.bind_with_scales(model, self.scales)

    def describe(self) -> dict[str, Any]:
        settings = {key: value for key, value in self._noise.describe().items() if key not in ("low", "high")}
        return settings | {"kind": "profile", "steps": len(self.scales), "hash": numbers_hash([self.scales])}
