"""Large-margin softmax and cross-entropy, with their backward passes, on NumPy or CuPy arrays.

The first array decides the dtype (float32, or else float64) and, unless `device` is given, the device.
"""

from typing import Any

import numpy as np

from batchnlp.kernels.devices import device_of, precision_of
from batchnlp.kernels.margin import bodies
from batchnlp.kernels.margin.formula import (
    check_labels,
    check_layer,
    checked_beta,
    checked_margin,
    loss_weight,
)
from batchnlp.kernels.margin.teams import for_each_row, team_count
from batchnlp.kernels.runtime.device import Array, Device
from batchnlp.kernels.runtime.masks import unmasked

# A run of samples has a copy of dW, which must stay small beside the run itself.
_SAMPLES_PER_CLASS_IN_A_RUN = 4


class _Operands:
    """Brings a call's arrays to one device and dtype, and its results back to where the first came from."""

    def __init__(self, first: Array, device: str | None) -> None:
        self.device: Device = device_of(first, device)
        self.dtype = precision_of(first, np.float32)
        self._stays = self.device.is_resident(first)

    def real(self, value: Array, what: str) -> Array:
        return self.device.adopt(value, self.dtype, what, is_contiguous=True)

    def labels(self, value: Any, logits: tuple[int, ...]) -> Array:
        labels = (self.device.view if self.device.is_resident(value) else np.asarray)(
            unmasked(value, "labels")
        )
        check_labels(labels, logits)
        return self.device.adopt(labels, np.dtype(np.int64), "labels", is_contiguous=True)

    def layer(self, X: Array, W: Array, labels: Any) -> tuple[Array, Array, Array]:
        X, W = self.real(X, "X"), self.real(W, "W")
        check_layer(X.shape, W.shape)
        return X, W, self.labels(labels, (len(X), len(W)))

    def addresses(self, *arrays: Array) -> Any:
        return map(self.device.address, arrays)

    def result(self, array: Array) -> Array:
        return array if self._stays else self.device.to_host(array)[()]


def lsoftmax(
    X: Array, W: Array, labels: Any, margin: int, beta: float = 0, *, device: str | None = None
) -> Array:
    """The logits X·Wᵀ, (samples, classes), with the angular margin at each sample's label."""
    call, margin, share = _Operands(X, device), checked_margin(margin), 1 / (1 + checked_beta(beta))
    with call.device.scope():
        X, W, labels = call.layer(X, W, labels)
        logits = call.device.matmul(X, W.T)
        job = bodies.MarginForward._make(
            [*call.addresses(labels, X, W, logits), X.shape[1], len(W), margin, share]
        )
        for_each_row(call.device, job, len(X), X)
        return call.result(logits)


def lsoftmax_backward(
    X: Array, W: Array, labels: Any, grad: Array, margin: int, beta: float = 0, *, device: str | None = None
) -> tuple[Array, Array]:
    """(dX, dW), given the gradient `grad` in the logits of `lsoftmax`."""
    call, margin, share = _Operands(X, device), checked_margin(margin), 1 / (1 + checked_beta(beta))
    with call.device.scope():
        (X, W, labels), grad = call.layer(X, W, labels), call.real(grad, "grad")
        (samples, features), classes = X.shape, len(W)
        if grad.shape != (samples, classes):
            raise ValueError(f"grad must have the logits' shape {(samples, classes)}, got {grad.shape}")
        teams = team_count(call.device)
        runs = max(1, min(teams, samples // max(1, _SAMPLES_PER_CLASS_IN_A_RUN * classes)))
        groups = 1 << (max(1, min(classes, teams // runs)).bit_length() - 1)
        dX, dW = call.device.matmul(grad, W), call.device.empty((runs, classes, features), call.dtype)
        call.device.matmul(grad.T, X, dW[0])
        dW[1:] = 0
        arrays = call.addresses(labels, X, W, grad, dX, dW)
        job = bodies.MarginBackward._make([*arrays, features, classes, margin, samples, runs, groups, share])
        for_each_row(call.device, job, runs * groups, X)
        return call.result(dX), call.result(dW.sum(axis=0) if runs > 1 else dW[0])


def cross_entropy(logits: Array, labels: Any, reduction: str = "mean", *, device: str | None = None) -> Array:
    """−log softmax(logits) at each row's label: their "mean", their "sum", or for "none" each of them."""
    call = _Operands(logits, device)
    with call.device.scope():
        logits = call.real(logits, "logits")
        labels = call.labels(labels, logits.shape)
        samples, classes = logits.shape
        losses, weight = call.device.empty((samples,), call.dtype), loss_weight(reduction, samples)
        job = bodies.EntropyForward._make([*call.addresses(labels, logits, losses), classes, weight])
        for_each_row(call.device, job, samples, logits)
        return call.result(losses if reduction == "none" else losses.sum())


def cross_entropy_backward(
    logits: Array, labels: Any, grad: Array = 1.0, reduction: str = "mean", *, device: str | None = None
) -> Array:
    """The gradient in the logits, given `grad` in the loss: a number, or for "none" also one per sample."""
    call = _Operands(logits, device)
    with call.device.scope():
        logits, grad = call.real(logits, "logits"), call.real(grad, "grad")
        labels = call.labels(labels, logits.shape)
        samples, classes = logits.shape
        weight = loss_weight(reduction, samples)
        if grad.shape != () and (reduction != "none" or grad.shape != (samples,)):
            raise ValueError(f"grad must have the shape of the {reduction!r} loss, got shape {grad.shape}")
        result = call.device.empty(logits.shape, call.dtype)
        arrays = call.addresses(labels, logits, grad, result)
        job = bodies.EntropyBackward._make([*arrays, classes, grad.ndim, weight])
        for_each_row(call.device, job, samples, logits)
        return call.result(result)
