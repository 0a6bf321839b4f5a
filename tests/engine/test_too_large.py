"""Explicit matrices beyond the limit are refused before they are formed, and no others are."""

import math
import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import batchnlp as bn
from batchnlp.derivatives import sparse


def neighbours(size, count=6):
    rows, columns = np.arange(size).repeat(count), np.random.default_rng(0).integers(size, size=size * count)
    return scipy.sparse.csr_array((np.ones(size * count), (rows, columns)), (size, size))


def layers(x, matrix, count):
    for _ in range(count):
        x = bn.sin(matrix @ x)
    return x


def butterfly(x, levels):
    for level in range(levels):
        x = bn.sin(x + x[(np.arange(x.size) + 2**level) % x.size])
    return x


def structure(formula, size, wrt="x"):
    """A call for the pattern of a formula's Jacobian, or of its Hessian if it is a scalar."""
    m = bn.Model()
    x, theta = m.variable("x", size), m.parameter("theta", np.ones(size))
    body = formula(x if wrt == "x" else theta)
    if body.shape:
        m.constraint("body", body, lower=0)
        return lambda: bn.BatchModel(m).jacobian_structure(wrt)
    m.minimize(body)
    return lambda: bn.BatchModel(m).hessian_structure(wrt)


TOO_LARGE = {
    "cumsum": (np.cumsum, 100_000),
    "by theta": (np.cumsum, 100_000, "theta"),
    "just over the limit": (np.cumsum, 12_000),
    "cumprod in any order": (lambda x: np.cumprod(x[np.random.default_rng(0).permutation(x.size)]), 50_000),
    "along an axis": (lambda x: np.cumsum(x.reshape(-1, 16), axis=0), 2**16),
    "few long rows": (lambda x: np.cumsum(x)[::30], 100_000),
    "among many short rows": (lambda x: bn.concatenate([x**2, np.cumsum(x[:20_000])]), 300_000),
    "blocks that fit one by one": (lambda x: bn.concatenate([np.cumsum(x), np.cumprod(x)]), 9000),
    "only a factor": (lambda x: np.cumsum(bn.sin(x[0] * np.arange(100_000))), 1),
    "dense product": (lambda x: np.cumsum(np.tri(16) @ x.reshape(16, -1), axis=1), 2**16),
    "sparse products": (lambda x: layers(x, neighbours(x.size), 6), 20_000),
    "steps that double": (lambda x: butterfly(x, 13), 20_000),
    "Hessian of a cumsum": (lambda x: bn.sum(np.cumsum(x) ** 2), 50_000),
    "Hessian of a product": (np.prod, 100_000),
    "Hessian of a sum": (lambda x: bn.sum(x) ** 2, 100_000),
    "Hessian in blocks": (lambda x: sum(bn.sum(row) ** 2 for row in x.reshape(20, -1)), 40_000),
}


@pytest.mark.parametrize("case", TOO_LARGE)
def test_a_refusal_takes_little_memory(case):
    """Forming the entries up to the limit takes gigabytes."""
    ask = structure(*TOO_LARGE[case])
    tracemalloc.start()
    try:
        with pytest.raises(bn.TooLargeError, match="the limit is 67,108,864"):
            ask()
        assert tracemalloc.get_traced_memory()[1] < 400e6
    finally:
        tracemalloc.stop()


FITTING = {
    "cumsum": (np.cumsum, 300),
    "zero factors": (lambda x: np.cumsum(x * (np.arange(300) % 7 == 0)) * (np.arange(300) % 2), 300),
    "repeated elements": (lambda x: np.cumsum(x[np.arange(300) % 5] ** 2)[::3], 5),
    "constant with zeros": (lambda x: np.cumsum(np.tri(16) @ bn.sin(x).reshape(16, -1), axis=1), 320),
    "product of variables": (lambda x: bn.sin(x[:320].reshape(16, 20) @ x[320:].reshape(20, 17)), 660),
    "sparse product": (lambda x: layers(x.reshape(100, 60), neighbours(100), 2), 6000),
    "steps that double": (lambda x: butterfly(x, 6), 200),
    "Hessian of a cumsum": (lambda x: bn.sum(np.cumsum(x) ** 2), 150),
    "Hessian of a product": (np.prod, 150),
}


@pytest.mark.parametrize("case", FITTING)
def test_a_forecast_never_refuses_a_matrix_that_just_fits(case, monkeypatch):
    ask, sizes = structure(*FITTING[case]), []
    with monkeypatch.context() as patch:
        patch.setattr(sparse._SizeCheck, "__call__", lambda _, entries: sizes.append(entries))
        expected = ask()
    monkeypatch.setattr(sparse, "MOST_ENTRIES", int(max(sizes)))
    monkeypatch.setattr(sparse, "_ENTRIES_BEFORE_A_FORECAST", -math.inf)
    monkeypatch.setattr("batchnlp.derivatives.forecast._CROWDED", 1)
    np.testing.assert_array_equal(ask(), expected)
