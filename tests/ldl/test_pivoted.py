"""The pivoting factorisation of one instance, on matrices that fixed pivots cannot take."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from batchnlp.kernels import PivotedFactor
from tests.ldl.matrices import dense


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(2, 40), st.integers(0, 999))
def test_inertia_and_solution_with_an_empty_diagonal(size, seed):
    rng, pattern = np.random.default_rng(seed), (*np.tril_indices(size, -1), size)
    values, b = rng.normal(size=len(pattern[0])), rng.normal(size=size)
    factor, matrix = PivotedFactor(*pattern, values), dense(pattern, values[:, None])[0]
    eigenvalues = np.linalg.eigvalsh(matrix)
    assert (factor.positive, factor.negative) == ((eigenvalues > 0).sum(), (eigenvalues < 0).sum())
    x, error = factor.solve(b)
    np.testing.assert_allclose(matrix @ x, b, atol=1e-9)
    assert error < 1e-14


@pytest.mark.parametrize("size", [10, 3000])
def test_refinement_removes_the_shift(size):
    even, b = np.arange(0, size, 2), np.arange(size, dtype=float)
    factor = PivotedFactor(even + 1, even, size, np.full(size // 2, 2.0), shift=np.full(size, 1e-4))
    np.testing.assert_allclose(factor.solve(b)[0], b[np.arange(size) ^ 1] / 2, atol=1e-10)
    assert factor.negative == (5 if size == 10 else None)


@pytest.mark.parametrize("size", [3, 3000])
@pytest.mark.parametrize("bad", [0.0, np.nan])
def test_a_singular_matrix_fails_without_raising(size, bad):
    factor = PivotedFactor(np.arange(size), np.arange(size), size, np.r_[bad, np.ones(size - 1)])
    assert factor.failed and factor.solve(np.ones(size))[1] == np.inf
