import pickle

import numpy as np
import pytest
import scipy.sparse as sp

import batchnlp as bn
from batchnlp.kernels import SparseMatrix
from tests.engine.reference import assert_matches_jax


@pytest.fixture
def always_spmm(monkeypatch):
    monkeypatch.setattr("batchnlp.graph.constructors.products.LARGE_SPARSE_PRODUCT", 1)
    monkeypatch.setattr("batchnlp.graph.constructors.products._ENTRIES_PER_STORED_ROW", 0)


def graph(m, k, seed=0):
    """Its first row and its last column are empty."""
    rng = np.random.default_rng(seed)
    dense = rng.normal(size=(m, k)) * (rng.random((m, k)) < 0.5)
    dense[0], dense[:, -1] = 0, 0
    return sp.csr_array(dense)


def layers(o, x, theta):
    A, B = graph(5, 5), graph(4, 5, seed=1)
    X, V, W = x[:10].reshape(5, 2), x[10:16].reshape(2, 3), theta[:6].reshape(3, 2)
    values = x[: B.nnz] * theta[0]
    if o is bn:
        hidden = o.tanh(bn.gin(A, X, V, eps=theta[6]))
        rest = [bn.gcn(B, hidden, W), bn.spmm(B, X, values), bn.gin(A, hidden, W, -1), A @ o.relu(X[:, 0])]
    else:
        a, b = A.toarray(), B.toarray()
        hidden = o.tanh(((1 + theta[6]) * X + a @ X) @ V)
        weighted = (0 * x[0] * b).at[B.nonzero()].set(values)
        rest = [b @ hidden @ W, weighted @ X, a @ hidden @ W, a @ o.relu(X[:, 0])]
    return o.sum(o.sin(rest[0])), [each**2 for each in rest]


def test_small_layers_stay_fused_and_match_jax():
    assert "matrix product" not in assert_matches_jax(layers, 16, 7, "cpu").source()


def test_layers_on_spmm_match_jax(always_spmm):
    assert "matrix product" in assert_matches_jax(layers, 16, 7, "cpu").source()


def test_spmm_in_a_model_on_every_device(device, always_spmm):
    m, A = bn.Model(), graph(4, 5)
    m.constraint("c", A @ m.variable("x", (5, 2)), lower=0)
    bm = bn.BatchModel(pickle.loads(pickle.dumps(m)), device)
    x = np.random.default_rng(0).normal(size=(10, 700))
    whole = sp.kron(A, sp.eye_array(2))
    np.testing.assert_allclose(bm.constraints(x), whole @ x, atol=1e-12)
    np.testing.assert_allclose(bm.constraints_jtprod(x, v=x[:8]), whole.T @ x[:8], atol=1e-12)


def test_only_large_products_with_long_rows_go_to_spmm():
    rng = np.random.default_rng(0)
    wide = sp.random_array((3000, 3000), density=0.004, rng=rng)
    for A, is_large in [(wide, True), (sp.eye_array(40_000), False)]:
        m = bn.Model()
        m.minimize(bn.sum((A @ m.variable("x", A.shape[1])) ** 2))
        bm, x = bn.BatchModel(m), rng.normal(size=(A.shape[1], 5))
        np.testing.assert_allclose(bm.objective_gradient(x), 2 * A.T @ (A @ x), atol=1e-10)
        assert ("matrix product" in bm.source("objective_gradient")) == is_large


def test_elements_that_are_not_used_make_no_nan(always_spmm):
    m = bn.Model()
    x = m.variable("x", 3)
    y = sp.csr_array([[2.0, 0, 0], [0, 1, 0]]) @ bn.sqrt(x)
    m.minimize(y[0] + bn.where(x[1] > 0, y[1], 0))
    assert bn.BatchModel(m).objective_gradient(np.array([4.0, -1, -1])).tolist() == [0.5, 0, 0]


def test_a_nan_is_traced_through_spmm(always_spmm):
    m = bn.Model()
    m.constraint("c", sp.csr_array([[2.0, 0, 0], [0, 1, 1]]) @ bn.log(m.variable("x", 3)), lower=0)
    assert "`log(x)` gives NaN in element 2" in str(
        bn.check_derivatives(bn.BatchModel(m), x=np.array([1.0, 1, -1]))
    )


def test_values_follow_the_canonical_order_and_keep_stored_zeros():
    A = sp.coo_array(([4, 1, 2, 0], ([1, 0, 0, 0], [0, 1, 1, 0])), (2, 2))
    m = bn.Model()
    values = m.variable("v", 3)
    m.constraint("c", bn.spmm(SparseMatrix(A), [1, 10], values), lower=0)
    assert bn.BatchModel(m).constraints(np.array([5.0, 3, 4])).tolist() == [35, 4]
    with pytest.raises(ValueError, match=r"values must have shape \(3,\)"):
        bn.spmm(A, [1, 10], values[:2])
    with pytest.raises(ValueError, match="graph layer needs"):
        bn.gcn(A, values, np.ones((3, 1)))
    with pytest.raises(ValueError, match="eps must be a scalar"):
        bn.gin(A, np.eye(2), np.eye(2), values)
