"""The angular margin, for expressions, the CPU and CUDA alike, and the checks of its arguments."""

import math
import numbers
from collections.abc import Callable
from typing import Any

from batchnlp.kernels.runtime.device import Array

LARGEST_MARGIN = 10_000
REDUCTIONS = ("mean", "sum", "none")


def make_penalty(real: Callable[[Any], Any]) -> Callable[..., tuple[Any, Any, Any]]:
    """The formula, in an arithmetic where `real` makes a number of a literal or of a condition."""

    def penalty(dot: Any, lengths: Any, margin: int) -> tuple[Any, Any, Any]:
        """What the margin adds to a logit w·x = `dot`, and its slopes in `dot` and in `lengths` = ‖w‖‖x‖.

        Chebyshev polynomials of the second kind give cos mφ, its slope m·Uₘ₋₁, and also k: the sequence
        U₀ … Uₘ₋₁ changes sign once for each multiple of π/m that φ has passed.
        """
        is_zero = real(lengths == real(0))
        cosine = dot / (lengths + is_zero)
        previous, current, sign, passed = real(0), real(1), real(1), real(0)
        for _ in range(margin - 1):
            previous, current = current, real(2) * cosine * current - previous
            change = real(sign * current < real(0))
            sign, passed = sign * (real(1) - real(2) * change), passed + change
        gap = sign * (cosine * current - previous) - real(2) * passed - cosine
        slope = (sign * real(margin) * current - real(1)) * (real(1) - is_zero)
        return lengths * gap, slope, gap - cosine * slope

    return penalty


def checked_margin(margin: Any) -> int:
    if not isinstance(margin, numbers.Integral):
        raise TypeError(f"margin must be an integer, got {margin!r}")
    if not 1 <= int(margin) <= LARGEST_MARGIN:
        raise ValueError(f"margin must be from 1 to {LARGEST_MARGIN:,}, got {margin}")
    return int(margin)


def checked_beta(beta: Any) -> float:
    try:
        value = float(beta)
    except (TypeError, ValueError):
        raise TypeError(f"beta must be one number, got {beta!r}") from None
    if math.isnan(value) or value < 0:
        raise ValueError(f"beta must not be negative or NaN, got {value}")
    return value


def check_layer(samples: tuple[int, ...], weights: tuple[int, ...]) -> None:
    if len(samples) != 2 or len(weights) != 2 or samples[1] != weights[1]:
        raise ValueError(
            f"X must be (samples, features) and W (classes, features), got shapes {samples} and {weights}"
        )


def check_labels(labels: Array, logits: tuple[int, ...]) -> None:
    """Refuse anything but one class number for each row of logits of this shape."""
    if len(logits) != 2:
        raise ValueError(f"logits must be (samples, classes), got shape {logits}")
    if labels.size and labels.dtype.kind not in "iu":
        raise TypeError(f"labels must be constant integers, got values of type {labels.dtype}")
    if labels.shape != logits[:1]:
        raise ValueError(f"labels must have shape ({logits[0]},), one for each sample, got {labels.shape}")
    if (is_outside := (labels < 0) | (labels >= logits[1])).any():
        row = int(is_outside.argmax())
        raise LabelError(f"label {labels[row]} of sample {row} is out of range for {logits[1]} classes")


def loss_weight(reduction: str, samples: int) -> float:
    """The weight of each sample's loss in the result."""
    if reduction not in REDUCTIONS:
        raise ValueError(f"reduction must be one of {', '.join(REDUCTIONS)}, got {reduction!r}")
    if reduction == "mean" and not samples:
        raise ValueError("the mean loss of no samples is undefined")
    return 1 / samples if reduction == "mean" else 1.0


class LabelError(ValueError, IndexError):
    """A label names no class."""
