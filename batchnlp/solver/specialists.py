"""What a method for one class of problems is, and how it declines a model."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.kernels.runtime.device import Array


class Unfit(Exception):
    """The model is not of the method's class. The message ends the sentence "… does not fit, because"."""


class Runner(Protocol):
    def run(
        self, arrays: list[Array], deadline: float, lanes: int | None, bar: str | None
    ) -> tuple[list[Array], int]:
        """As the `Method` of `instance.trace`. A stalled instance goes on to the general method."""


class Request(NamedTuple):
    """A runner must not keep `bm`. `has_slack` marks the rows that are not equalities in every instance."""

    bm: BatchModel
    has_slack: np.ndarray
    has_log: bool


class Specialist(NamedTuple):
    """`prepare` reads the model's structure, once, and may raise `Unfit`."""

    name: str
    prepare: Callable[[Request], Runner]
