"""NumPy's products other than `@`, on expressions."""

import math
import re
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from batchnlp.modelling.products import matmul
from batchnlp.modelling.symbolic import S

# An axis of `einsum` is labelled by its letter or, under "...", by its place from the right.
Labels = list[str | int]


def tensordot(a: S, b: Any, axes: Any = 2) -> S:
    b = a.lift(b)
    left, right = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = normalize_axis_tuple(left, a.ndim), normalize_axis_tuple(right, b.ndim)
    summed = [a.shape[i] for i in left]
    if summed != [b.shape[i] for i in right]:
        raise ValueError(f"the shapes {a.shape} and {b.shape} do not fit a product over axes {left}, {right}")
    a = a.transpose([*(i for i in range(a.ndim) if i not in left), *left])
    b = b.transpose([*right, *(i for i in range(b.ndim) if i not in right)])
    rows, columns, inner = a.shape[: a.ndim - len(left)], b.shape[len(right) :], math.prod(summed)
    product = matmul(type(a), a.reshape(math.prod(rows), inner), b.reshape(inner, math.prod(columns)))
    return product.reshape(rows + columns)


def dot(a: S, b: Any) -> S:
    b = a.lift(b)
    return tensordot(a, b, (-1, -min(b.ndim, 2))) if a.ndim and b.ndim else a * b


def inner(a: S, b: Any) -> S:
    b = a.lift(b)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


def vdot(a: S, b: Any) -> S:
    return matmul(type(a), a.ravel(), a.lift(b).ravel())


def outer(a: S, b: Any) -> S:
    return a.ravel()[:, None] * a.lift(b).ravel()


def kron(a: S, b: Any) -> S:
    b = a.lift(b)
    left = np.kron(a.positions, np.ones(b.shape, np.int64))
    right = np.kron(np.ones(a.shape, np.int64), b.positions)
    return a.rearranged(left) * b.rearranged(right)


def cross(a: S, b: Any) -> S:
    b = a.lift(b)
    if a.shape[-1:] != (3,) or b.shape[-1:] != (3,):
        raise ValueError(f"cross() takes vectors of length 3, got shapes {a.shape} and {b.shape}")
    pairs = (1, 2), (2, 0), (0, 1)
    return a.join(np.stack, [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in pairs], -1)


def einsum(cls: type[S], subscripts: str, *operands: Any, optimize: Any = False) -> S:
    """Contracts from left to right, whatever `optimize` says."""
    factors = [cls.lift(operand) for operand in operands]
    inputs, output = _parse(subscripts, [factor.shape for factor in factors])
    total, labels = factors[0], inputs[0]
    for i in range(1, len(factors)):
        needed = {*output, *(label for later in inputs[i + 1 :] for label in later)}
        total, labels = _contract(total, labels, factors[i], inputs[i], needed)
    return _arranged(total, labels, output)


def _parse(subscripts: str, shapes: list[tuple[int, ...]]) -> tuple[list[Labels], Labels]:
    if not isinstance(subscripts, str):
        raise TypeError("einsum() on expressions takes its subscripts as a string")
    # NumPy checks the subscripts, on operands of one element.
    result = np.einsum(subscripts, *(np.zeros([1] * len(shape)) for shape in shapes))
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    inputs = [_labels(term, len(shape)) for term, shape in zip(left.split(","), shapes, strict=True)]
    lengths: dict[str | int, int] = {}
    for labels, shape in zip(inputs, shapes, strict=True):
        own = dict(zip(labels, shape, strict=True))
        for label, length in zip(labels, shape, strict=True):
            if own[label] != length or (length != 1 and lengths.setdefault(label, length) != length):
                raise ValueError(f"the shapes {', '.join(map(str, shapes))} do not fit {subscripts!r}")
    if not arrow:
        right = "..." + "".join(sorted(c for c in re.findall("[a-zA-Z]", left) if left.count(c) == 1))
    return inputs, _labels(right, result.ndim)


def _labels(term: str, ndim: int) -> Labels:
    before, _, after = term.partition("...")
    return [*before, *range(len(before) + len(after) - ndim, 0), *after]


def _arranged(a: S, labels: Labels, wanted: Labels) -> S:
    """`a` with the `wanted` axes, of length 1 where it lacks one, and summed over its others."""
    lengths = dict(zip(labels, a.shape, strict=True))
    order = [*wanted, *(label for label in lengths if label not in wanted)]
    shape = [lengths.get(label, 1) for label in order]
    grid = dict(zip(order, np.indices(shape, sparse=True), strict=True))
    a = a[tuple(grid[label] for label in labels)].reshape(shape)
    return a.sum(tuple(range(len(wanted), len(order))))


def _contract(a: S, of_a: Labels, b: S, of_b: Labels, needed: set[str | int]) -> tuple[S, Labels]:
    """The product of two factors, with only the `needed` axes left."""
    shared = [label for label in dict.fromkeys(of_a) if label in of_b]
    left = [label for label in dict.fromkeys(of_a) if label in needed and label not in shared]
    right = [label for label in dict.fromkeys(of_b) if label in needed and label not in shared]
    a, b = _arranged(a, of_a, left + shared), _arranged(b, of_b, shared + right)
    if needed.isdisjoint(shared) and a.shape[len(left) :] == b.shape[: len(shared)]:
        return tensordot(a, b, len(shared)), left + right
    kept = left + [label for label in shared if label in needed] + right
    return _arranged(a.reshape(a.shape + (1,) * len(right)) * b, left + shared + right, kept), kept
