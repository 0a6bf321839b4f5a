"""Ways to draw θ. Each changes a vector that starts as the defaults, so several can follow each other."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from batchnlp.datasets.conventions import conventions_of
from batchnlp.datasets.draws import BatchDraw, Draw, Sampler
from batchnlp.modelling.symbolic import real_array
from batchnlp.tables.layout import listing

if TYPE_CHECKING:
    from batchnlp.modelling.model import Model

DISTRIBUTIONS = ("uniform", "lognormal")


@dataclass(frozen=True)
class Scaled(Sampler, is_fully_described=True):
    """Multiplies `parameters` by one scale from [low, high], and each entry by a factor of its own.

    That factor is "uniform" on [1 − noise, 1 + noise], or "lognormal" with mean 1 and `noise` as the
    deviation of its logarithm. The parameters are by default a grid's loads, or all of another model's.
    """

    low: float = 0.8
    high: float = 1.0
    noise: float = 0.1
    distribution: str = "uniform"
    parameters: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if not -math.inf < self.low <= self.high < math.inf:
            raise ValueError(f"the scale needs finite low <= high, got {self.low} and {self.high}")
        if self.distribution not in DISTRIBUTIONS:
            raise ValueError(f"distribution must be uniform or lognormal, got {self.distribution!r}")
        if not 0 <= self.noise <= 1:
            raise ValueError(f"noise must be from 0 to 1, such as 0.1 for 10 %, got {self.noise}")
        if isinstance(self.parameters, str):
            object.__setattr__(self, "parameters", [self.parameters])

    def bind(self, model: Model) -> Draw:
        return self.bind_with_scales(model, np.ones(1))

    def bind_with_scales(self, model: Model, series: np.ndarray) -> BatchDraw:
        """The draw in which sample i is also multiplied by entry i of a periodic series."""
        names = dict.fromkeys(self.parameters or conventions_of(model).scaled or model.parameters)
        spans, is_uniform = _spans(model, names), self.distribution == "uniform"
        ends = np.cumsum([span.stop - span.start for span in spans])

        def lognormal(rng: np.random.Generator, count: int) -> np.ndarray:
            return np.append(rng.random(), rng.lognormal(-(self.noise**2) / 2, self.noise, count - 1))

        def apply(numbers: np.ndarray, index: np.ndarray, theta: np.ndarray) -> None:
            scale = _between(self.low, self.high, numbers[:, :1]) * series[index % len(series), None]
            factors = (
                _between(1 - self.noise, 1 + self.noise, numbers[:, 1:]) if is_uniform else numbers[:, 1:]
            )
            factors *= scale
            for span, end in zip(spans, ends, strict=True):
                theta[:, span] *= factors[:, end - (span.stop - span.start) : end]

        return BatchDraw(1 + int(ends[-1]), apply, None if is_uniform else lognormal)

    def describe(self) -> dict[str, Any]:
        numbers = {name: float(getattr(self, name)) for name in ("low", "high", "noise")}
        return {"kind": "scaled", **asdict(self), **numbers}


@dataclass(frozen=True)
class Box(Sampler, is_fully_described=True):
    """Draws each entry of the named parameters uniformly between its `(lower, upper)`: numbers or arrays."""

    bounds: Mapping[str, tuple[ArrayLike, ArrayLike]]

    def bind(self, model: Model) -> Draw:
        entries = np.r_[tuple(_spans(model, self.bounds))]
        sides = [self._sides(model, name) for name in self.bounds]
        lower, upper = np.concatenate(sides, axis=1)

        def apply(numbers: np.ndarray, index: np.ndarray, theta: np.ndarray) -> None:
            theta[:, entries] = _between(lower, upper, numbers)

        return BatchDraw(len(entries), apply)

    def describe(self) -> dict[str, Any]:
        bounds = {
            name: [np.asarray(side, float).tolist() for side in sides] for name, sides in self.bounds.items()
        }
        return {"kind": "box", "bounds": bounds}

    def _sides(self, model: Model, name: str) -> np.ndarray:
        sides = self.bounds[name]
        if not isinstance(sides, tuple | list | np.ndarray) or len(sides) != 2:
            raise ValueError(f"the box of {name!r} must be a pair (lower, upper)")
        lower, upper = (_fitted(side, model[name].shape, f"the box of {name!r}") for side in sides)
        if not (np.isfinite([lower, upper]).all() and (lower <= upper).all()):
            raise ValueError(f"the box of {name!r} needs finite lower <= upper")
        return np.array([lower, upper])


@dataclass(frozen=True)
class _Function(Sampler):
    function: Callable[[np.random.Generator], Any]

    def bind(self, model: Model) -> Draw:
        blocks = {name: (span, model[name].shape) for name, span in model.parameters.items()}

        def draw(rng: np.random.Generator, theta: np.ndarray) -> None:
            drawn = self.function(rng)
            if not isinstance(drawn, Mapping):
                values = real_array(drawn, "the sampler's result")
                if values.size != theta.size:
                    raise ValueError(f"the sampler gave {values.size} values, but θ has {theta.size}")
                theta[:] = values.ravel()
                return
            _require_parameters(blocks, drawn)
            for name, values in drawn.items():
                span, shape = blocks[name]
                theta[span] = _fitted(values, shape, f"the sampler's {name!r}")

        return draw

    def describe(self) -> dict[str, Any]:
        return {"kind": "function", "name": getattr(self.function, "__name__", type(self.function).__name__)}


def as_samplers(sampler: Any) -> list[Sampler]:
    """A sampler, a function of a random generator, or a list of those, as a list of samplers."""
    items = sampler if isinstance(sampler, list | tuple) else [sampler]
    for item in items:
        if isinstance(item, type) or not (isinstance(item, Sampler) or callable(item)):
            raise TypeError(f"a sampler is Scaled(…), Box(…) or a function of a generator, got {item!r:.60}")
    return [item if isinstance(item, Sampler) else _Function(item) for item in items]


def first_seed(seed: int) -> int:
    """The seed of sample 0; sample i has this plus i. Hashing spreads datasets over 2⁶² such seeds."""
    return int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]) >> 2


def _require_parameters(known: Mapping[str, Any], names: Iterable[str]) -> None:
    if unknown := [str(name) for name in names if name not in known]:
        raise ValueError(f"the model has no parameter {listing(unknown)}; it has {listing(known) or 'none'}")


def _between(low: Any, high: Any, uniforms: np.ndarray) -> np.ndarray:
    """What `Generator.uniform` makes of numbers from [0, 1)."""
    values = uniforms * (high - low)
    values += low
    return values


def _spans(model: Model, names: Mapping[str, Any]) -> list[slice]:
    _require_parameters(model.parameters, names)
    if not names:
        raise ValueError("there is no parameter to sample")
    return [model.parameters[name] for name in names]


def _fitted(values: ArrayLike, shape: tuple[int, ...], what: str) -> np.ndarray:
    array = real_array(values, what)
    try:
        return np.broadcast_to(array, shape).ravel()
    except ValueError:
        raise ValueError(f"{what} has shape {array.shape}, which does not fit {shape}") from None
