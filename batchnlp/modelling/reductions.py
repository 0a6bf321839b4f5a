"""The reductions that have a kink, for our functions and for NumPy's."""

import math

from batchnlp.graph import build
from batchnlp.modelling.symbolic import Axis, S


def norm(terms: S, axis: Axis = None, *, keepdims: bool = False) -> S:
    """√Σ terms², with derivatives of zero at zero."""
    return terms.elementwise("root", (terms**2).sum(axis, keepdims=keepdims), 0.5)


def max(terms: S, axis: Axis = None, *, keepdims: bool = False) -> S:
    """The value of the largest term, with the slope of the mean of all that equal it."""
    shape, target = terms.reduction(axis, keepdims)
    if math.prod(shape) and not terms.size:
        raise ValueError(f"the extreme of no elements is undefined (shape {terms.shape}, axis {axis})")

    def peak(values: S) -> S:
        node = build.scatter(math.prod(shape), [(values.node, target)], "maximum")
        return terms.elementwise("detach", terms.of(node, shape, terms.block))

    # Stored, so that the comparison sees the very numbers whose maximum was taken.
    exact = terms.elementwise("stored", terms)
    is_peak = exact == peak(exact).rearranged(target.reshape(terms.shape))
    peaks = terms.elementwise("where", is_peak, terms, 0)
    average = peaks.sum(axis, keepdims=keepdims) / is_peak.sum(axis, keepdims=keepdims)
    return terms.elementwise("with_slope", peak(terms), average)


def min(terms: S, axis: Axis = None, *, keepdims: bool = False) -> S:
    return -max(-terms, axis, keepdims=keepdims)
