"""How a kind of problem wants its datasets sampled and stored."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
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
    """

    scaled: tuple[str, ...] | None = None
    samplers: tuple[Sampler, ...] = ()
    layouts: Mapping[str, Callable[[], FileLayout]] = field(default_factory=dict)


def conventions_of(model: Model) -> Conventions:
    """The model's own conventions, or the general ones."""
    return getattr(model, "dataset_conventions", Conventions)()
