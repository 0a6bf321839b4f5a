"""The scenarios of a run: their values of θ, the bounds that they all share, and their mini-batches."""

import itertools
from collections.abc import Iterator

import numpy as np

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.training.shards import chunks


def common_bounds(bm: BatchModel, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The tightest bounds on x among the scenarios, which are the rows of `theta`."""
    lower, upper = np.full(bm.nvar, -np.inf, bm.dtype), np.full(bm.nvar, np.inf, bm.dtype)
    for part in chunks(bm, len(theta)):
        low, high = bm.bounds(theta[part].T)[:2]
        lower, upper = np.maximum(lower, low.max(axis=1)), np.minimum(upper, high.min(axis=1))
    if len(crossed := np.flatnonzero(~(lower <= upper))):
        row = int(crossed[0])
        raise ValueError(
            f"no value of {bm.model.label('x', row)} is within the bounds of every scenario: "
            f"it must be at least {lower[row]} and at most {upper[row]}"
        )
    return lower, upper


def mini_batches(scenarios: int, per_epoch: int, seed: int, first_step: int) -> Iterator[np.ndarray]:
    """The scenarios of each step from `first_step` on. They depend only on the seed and the step's number."""
    first_epoch, skipped = divmod(first_step, per_epoch)
    for epoch in itertools.count(first_epoch):
        order = np.random.default_rng([seed, epoch]).permutation(scenarios)
        yield from map(np.sort, np.array_split(order, per_epoch)[skipped:])
        skipped = 0
