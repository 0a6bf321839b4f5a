"""The two benchmark problems of DC3 (Donti, Rolnick and Kolter, 2021), with the same random data."""

from typing import NamedTuple

import numpy as np

import batchnlp as bn

SAMPLES = 10_000
_SEED = 17


class _Data(NamedTuple):
    q: np.ndarray
    p: np.ndarray
    A: np.ndarray
    samples: np.ndarray
    G: np.ndarray


def dc3(
    size: int = 100, *, equalities: int | None = None, inequalities: int | None = None, convex: bool = True
) -> bn.Model:
    """Minimise ½·yᵀdiag(q)y + pᵀy, or pᵀsin(y) if not convex, subject to Ay = rhs and Gy ≤ h.

    Both counts default to half the size. θ is `rhs`, by default the first of `dc3_samples`.
    """
    q, p, A, samples, G = _draw(size, equalities, inequalities)
    inverse = np.linalg.pinv(A)
    model = bn.Model()
    y = model.variable("y", size, start=inverse @ samples[0])
    rhs = model.parameter("rhs", default=samples[0])
    model.minimize(bn.sum(0.5 * q * y**2 + p * (y if convex else bn.sin(y))))
    model.constraint("equalities", A @ y - rhs, lower=0, upper=0)
    # This h keeps y = A⁺·rhs feasible for every rhs in [-1, 1].
    model.constraint("inequalities", G @ y, upper=np.abs(G @ inverse).sum(axis=1))
    return model


def dc3_samples(size: int = 100, *, equalities: int | None = None) -> np.ndarray:
    """The benchmark's 10,000 values of θ as columns: 8,334 to train, 833 to validate and 833 to test."""
    return np.ascontiguousarray(_draw(size, equalities, None).samples.T)


def _draw(size: int, equalities: int | None, inequalities: int | None) -> _Data:
    equalities = size // 2 if equalities is None else equalities
    inequalities = size // 2 if inequalities is None else inequalities
    if not 1 <= equalities <= size:
        raise ValueError(f"equalities must be from 1 to the size, {size}, got {equalities}")
    if not 1 <= inequalities <= 10 * size:
        raise ValueError(f"inequalities must be from 1 to ten times the size, {size}, got {inequalities}")
    random = np.random.RandomState(_SEED)  # the published data is this stream, drawn in this order
    return _Data(
        q=random.random_sample(size),
        p=random.random_sample(size),
        A=random.normal(size=(equalities, size)),
        samples=random.uniform(-1, 1, (SAMPLES, equalities)),
        G=random.normal(size=(inequalities, size)),
    )
