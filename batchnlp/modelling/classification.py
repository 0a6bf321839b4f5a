"""Terms for classifiers: large-margin logits and cross-entropy."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from batchnlp.kernels.margin import formula
from batchnlp.kernels.runtime.masks import unmasked
from batchnlp.modelling.expression import Expr, as_expr
from batchnlp.modelling.functions import logsumexp, norm, segment_sum


def lsoftmax(X: Any, W: Any, labels: ArrayLike, margin: int, beta: Any = 0) -> Expr:
    """The logits X·Wᵀ, (samples, classes), with an angular margin at each sample's label.

    `beta` blends the plain logit back in. It is a number, or a scalar expression such as a parameter.
    """
    X, W = as_expr(X, "X"), as_expr(W, "W")
    formula.check_layer(X.shape, W.shape)
    shape = (len(X), len(W))
    labels = _labels(labels, shape)
    beta = beta if isinstance(beta, Expr) else as_expr(formula.checked_beta(beta))
    if beta.size != 1:
        raise ValueError(f"beta must be a scalar, got shape {beta.shape}")
    logits, samples = X @ W.T, np.arange(len(X))
    lengths = norm(X, axis=1) * norm(W, axis=1)[labels]
    penalty = formula.make_penalty(as_expr)(logits[samples, labels], lengths, formula.checked_margin(margin))
    at_labels = segment_sum(penalty[0] / (1 + beta.reshape(())), samples * len(W) + labels, logits.size)
    return logits + at_labels.reshape(shape)


def cross_entropy(logits: Any, labels: ArrayLike, reduction: str = "mean") -> Expr:
    """−log softmax(logits) at each row's label: their "mean", their "sum", or for "none" each of them."""
    logits = as_expr(logits, "logits")
    labels = _labels(labels, logits.shape)
    weight = formula.loss_weight(reduction, len(labels))
    losses = logsumexp(logits, axis=1) - logits[np.arange(len(labels)), labels]
    return losses if reduction == "none" else losses.sum() * weight


def _labels(labels: ArrayLike, logits: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(unmasked(labels, "labels"))
    formula.check_labels(array, logits)
    return array.astype(np.int64)
