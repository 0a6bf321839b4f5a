"""The one start that all samples of a dataset share, and whether it beats the model's own.

Both depend only on the first samples, and the choice on counts of iterations and not on a clock. So they are
the same for any chunks, workers and interruptions. `options` are those of `solve`.
"""

from typing import Any

import numpy as np

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.solver import Solution, Start, solve

MEDIAN_SAMPLES = 64
_FEWEST_TRIALS, _MOST_TRIALS, _SAMPLES_PER_TRIAL = 4, 16, 64
_VECTORS = ("x", "y", "z_lower", "z_upper")
_CLEAR_GAIN = 0.9  # of the iterations
_SAME_OPTIMUM = 100  # times the tolerance


def typical_optimum(bm: BatchModel, theta: np.ndarray, samples: int, **options: Any) -> Start | None:
    """A start for `samples` like these columns of θ. None if no optimum is found."""
    return _followed(bm, solve(bm, **options), theta, samples, options)


def _followed(
    bm: BatchModel, nominal: Solution, theta: np.ndarray, samples: int, options: dict[str, Any]
) -> Start | None:
    """The nominal optimum, followed to the median θ, and from there to some samples if that pays."""
    # Samples seldom surround the nominal θ: by default they all lie below it.
    median = solve(bm, np.median(theta, axis=1), nominal if nominal.solved else None, **options)
    if not (best := median if median.solved else nominal).solved:
        return None
    # The mean of several optima lies off the bounds that only some of them touch, which saves iterations.
    if samples >= _MOST_TRIALS * _SAMPLES_PER_TRIAL:
        several = solve(bm, theta[:, -_MOST_TRIALS:], best, **options)
        if 2 * several.solved.sum() >= _MOST_TRIALS:
            return Start(*(getattr(several, name)[:, several.solved].mean(axis=1) for name in _VECTORS))
    return Start(*(getattr(best, name) for name in _VECTORS))


def quicker_start(bm: BatchModel, theta: np.ndarray, samples: int, **options: Any) -> Start | None:
    """The `typical_optimum` if it solves more of the first samples, or as many sooner, and none worse."""
    if bm.start_varies:  # the model knows a start for each θ
        return None
    nominal = solve(bm, **options)
    # The special methods make their own use of the nominal instance.
    if (
        nominal.method != "interior-point"
        or (start := _followed(bm, nominal, theta, samples, options)) is None
    ):
        return None
    trials = theta[:, : np.clip(samples // _SAMPLES_PER_TRIAL, _FEWEST_TRIALS, _MOST_TRIALS)]
    warm, cold = solve(bm, trials, start, **options), solve(bm, trials, **options)
    ours, theirs = (found.objective[warm.solved & cold.solved] for found in (warm, cold))
    if (bm.sense * (ours - theirs) > _SAME_OPTIMUM * options["tol"] * (1 + abs(theirs))).any():
        return None
    if gained := int(warm.solved.sum()) - int(cold.solved.sum()):
        return start if gained > 0 else None
    return start if warm.iterations.sum() < _CLEAR_GAIN * cold.iterations.sum() else None


def are_solved(bm: BatchModel, theta: np.ndarray, **options: Any) -> np.ndarray:
    """Which columns are solved from their typical optimum."""
    return solve(bm, theta, typical_optimum(bm, theta, theta.shape[1], **options), **options).solved
