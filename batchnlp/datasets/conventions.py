"""How a kind of problem wants its datasets sampled and stored."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

    from batchnlp.datasets.draws import Sampler
    from batchnlp.datasets.layout import FileLayout
    from batchnlp.modelling.model import Model


@dataclass(frozen=True)
class Conventions:
    """What the method `dataset_conventions()` of a subclass of `Model` returns.

    Attributes:
        scaled: The parameters that `Scaled` varies unless told otherwise; None means all.
        samplers: What follows `Scaled` in the default sampler.
        layouts: Makers of further layouts, by name. The first is the default for solved samples.
        implied: Variables that a prediction may omit, each with the constraint `f(others) − it = 0`.
        short_forms: For a parameter that a file of arrays may give in part, the entries of θ that it fills.
        switches: Parameters that are 0 for a part that is out of service, each with a function that
            describes the part of a given position.
        always_on: The sizes of switches that this model lacks. A file of θ that has one must hold only ones.
        constants: Data that are fixed in this model. A dataset in which they are parameters cannot give θ.
    """

    scaled: tuple[str, ...] | None = None
    samplers: tuple[Sampler, ...] = ()
    layouts: Mapping[str, Callable[[], FileLayout]] = field(default_factory=dict)
    implied: Mapping[str, str] = field(default_factory=dict)
    short_forms: Mapping[str, np.ndarray] = field(default_factory=dict)
    switches: Mapping[str, Callable[[int], str]] = field(default_factory=dict)
    always_on: Mapping[str, int] = field(default_factory=dict)
    constants: tuple[str, ...] = ()


def conventions_of(model: Model) -> Conventions:
    """The model's own conventions, or the general ones."""
    return getattr(model, "dataset_conventions", Conventions)()
