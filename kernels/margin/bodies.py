"""The work for one row of the margin layer and of cross-entropy. `teams` runs each on both devices."""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

from batchnlp.kernels.margin.formula import make_penalty
from batchnlp.kernels.runtime.launch import Elements, Int64s


class MarginForward(NamedTuple):
    labels: Int64s
    X: Elements
    W: Elements
    logits: Elements
    features: int
    classes: int
    margin: int
    share: float  # 1 / (1 + β)


class MarginBackward(NamedTuple):
    labels: Int64s
    X: Elements
    W: Elements
    grad: Elements
    dX: Elements
    dW: Elements  # a copy for each run of samples
    features: int
    classes: int
    margin: int
    samples: int
    runs: int
    groups: int  # of classes; a power of two
    share: float


class EntropyForward(NamedTuple):
    labels: Int64s
    logits: Elements
    losses: Elements
    classes: int
    weight: float


class EntropyBackward(NamedTuple):
    labels: Int64s
    logits: Elements
    grad: Elements
    result: Elements
    classes: int
    grad_step: int  # 0 if all samples share one gradient, and else 1
    weight: float


def _make_geometry(ops: SimpleNamespace) -> Callable[..., Any]:
    load, splat, total, real = ops.load_first, ops.splat, ops.total, ops.real

    @ops.function
    def geometry(team: Any, X: Any, x_at: int, W: Any, w_at: int, features: int) -> tuple[Any, Any, Any]:
        """w·x, ‖x‖ and ‖w‖."""
        wx = xx = ww = splat(real(0))
        for j in range(team.member, features, team.stride):
            x, w = load(X, x_at + j, features - j), load(W, w_at + j, features - j)
            wx, xx, ww = wx + w * x, xx + x * x, ww + w * w
        return total(team, wx), real(math.sqrt(total(team, xx))), real(math.sqrt(total(team, ww)))

    return geometry


def margin_forward(ops: SimpleNamespace) -> Callable[..., None]:
    """Add the penalty, times its share, to one sample's own logit."""
    geometry, penalty = _make_geometry(ops), ops.function(make_penalty(ops.real))

    @ops.function
    def forward(team: Any, sample: int, job: MarginForward) -> None:
        X, W, features, label = job.X, job.W, job.features, job.labels[sample]
        dot, x_length, w_length = geometry(team, X, sample * features, W, label * features, features)
        if team.member == 0:
            change = job.share * penalty(dot, x_length * w_length, job.margin)[0]
            job.logits[sample * job.classes + label] += change

    return forward


def margin_backward(ops: SimpleNamespace) -> Callable[..., None]:
    """Add the penalty's gradients, for one run of samples and one group of classes.

    Each run has its own copy of dW, so no two teams write to one place and sums keep their order.
    """
    geometry, penalty = _make_geometry(ops), ops.function(make_penalty(ops.real))
    load, store, real = ops.load_first, ops.store_first, ops.real

    @ops.function
    def backward(team: Any, row: int, job: MarginBackward) -> None:
        X, W, dX, dW = job.X, job.W, job.dX, job.dW
        features, classes, samples, runs, groups = (
            job.features,
            job.classes,
            job.samples,
            job.runs,
            job.groups,
        )
        run, group = row // groups, row % groups
        for sample in range(samples * run // runs, samples * (run + 1) // runs):
            label = job.labels[sample]
            if label & (groups - 1) == group:
                x_at, w_at, dw_at = sample * features, label * features, (run * classes + label) * features
                dot, x_length, w_length = geometry(team, X, x_at, W, w_at, features)
                _, by_dot, by_lengths = penalty(dot, x_length * w_length, job.margin)
                weight = job.share * job.grad[sample * classes + label]
                across = weight * by_dot
                along_x = weight * by_lengths * w_length / (x_length + real(x_length == real(0)))
                along_w = weight * by_lengths * x_length / (w_length + real(w_length == real(0)))
                for j in range(team.member, features, team.stride):
                    left = features - j
                    x, w = load(X, x_at + j, left), load(W, w_at + j, left)
                    store(dX, x_at + j, load(dX, x_at + j, left) + across * w + along_x * x, left)
                    store(dW, dw_at + j, load(dW, dw_at + j, left) + across * x + along_w * w, left)

    return backward


def _make_peak(ops: SimpleNamespace) -> Callable[..., Any]:
    load, splat, where, within, largest = ops.load_first, ops.splat, ops.where, ops.within, ops.largest
    lowest = ops.real(-math.inf)

    @ops.function
    def peak(team: Any, logits: Any, start: int, classes: int) -> Any:
        best = splat(lowest)
        for j in range(team.member, classes, team.stride):
            values = load(logits, start + j, classes - j)
            best = where(within(classes - j) & (values > best), values, best)
        return largest(team, best)

    return peak


def entropy_forward(ops: SimpleNamespace) -> Callable[..., None]:
    """One sample's loss."""
    load, splat, where, within, total = ops.load_first, ops.splat, ops.where, ops.within, ops.total
    peak, exp, real = _make_peak(ops), ops.exp, ops.real

    @ops.function
    def loss(team: Any, sample: int, job: EntropyForward) -> None:
        logits, classes, label = job.logits, job.classes, job.labels[sample]
        start = sample * classes
        shift, sums = peak(team, logits, start, classes), splat(real(0))
        for j in range(team.member, classes, team.stride):
            left = classes - j
            sums += where(within(left), exp(load(logits, start + j, left) - shift), real(0))
        mass = total(team, sums)
        if team.member == 0:
            job.losses[sample] = job.weight * (real(math.log(mass)) + (shift - logits[start + label]))

    return loss


def entropy_backward(ops: SimpleNamespace) -> Callable[..., None]:
    """One sample's softmax less its one-hot label, times its gradient."""
    load, splat, where, within, total = ops.load_first, ops.splat, ops.where, ops.within, ops.total
    peak, store, exp, real, width = _make_peak(ops), ops.store_first, ops.exp, ops.real, ops.width

    @ops.function
    def slopes(team: Any, sample: int, job: EntropyBackward) -> None:
        logits, result, classes = job.logits, job.result, job.classes
        start, label = sample * classes, job.labels[sample]
        shift, sums = peak(team, logits, start, classes), splat(real(0))
        for j in range(team.member, classes, team.stride):
            left = classes - j
            powers = where(within(left), exp(load(logits, start + j, left) - shift), real(0))
            store(result, start + j, powers, left)
            sums += powers
        scale = job.weight * job.grad[sample * job.grad_step]
        ratio = scale / total(team, sums)
        for j in range(team.member, classes, team.stride):
            store(result, start + j, load(result, start + j, classes - j) * ratio, classes - j)
            if j <= label < j + width:
                result[start + label] -= scale

    return slopes


BODIES: dict[type, Callable[[SimpleNamespace], Callable[..., None]]] = {
    MarginForward: margin_forward,
    MarginBackward: margin_backward,
    EntropyForward: entropy_forward,
    EntropyBackward: entropy_backward,
}
