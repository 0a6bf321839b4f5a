"""Patterns that reach each path of the factorisation, and values that any order of pivots can factorise."""

import numpy as np


def lower(mask):
    return *np.nonzero(np.tril(mask | mask.T | np.eye(len(mask), dtype=bool))), len(mask)


def scattered(size, density, seed=0):
    return lower(np.random.default_rng(seed).random((size, size)) < density)


def banded(size, width):
    return lower(abs(np.subtract.outer(np.arange(size), np.arange(size))) <= width)


def bordered(size, border):
    """A diagonal with dense rows, whose columns are siblings with one pattern."""
    mask = np.zeros((size, size), bool)
    mask[size - border :, : size - border] = True
    return lower(mask)


def cliques(size, count, seed=0):
    rng, mask = np.random.default_rng(seed), np.zeros((size, size), bool)
    for _ in range(count):
        members = rng.choice(size, rng.integers(1, size // 3 + 2))
        mask[np.ix_(members, members)] = True
    return lower(mask)


def dominant(pattern, batch, seed=0):
    """Values whose diagonals, of either sign, outweigh their rows."""
    (rows, cols, size), rng = pattern, np.random.default_rng(seed)
    values = rng.uniform(-1, 1, (len(rows), batch))
    degrees = np.bincount(np.r_[rows, cols], minlength=size)
    values[rows == cols] = degrees[:, None] * rng.choice([-1.0, 1.0], (size, batch))
    return values


def dense(pattern, values):
    """The `(B, size, size)` matrices."""
    rows, cols, size = pattern
    matrices = np.zeros((size, size, values.shape[1]))
    np.add.at(matrices, (rows, cols), values)
    np.add.at(matrices, (cols[rows != cols], rows[rows != cols]), values[rows != cols])
    return matrices.transpose(2, 0, 1)


def solutions(matrices, rhs):
    return np.linalg.solve(matrices, rhs.T[..., None])[..., 0].T
