import numpy as np
import pytest
import scipy.sparse as sp

from batchnlp.kernels import SparseMatrix, gin, spmm
from batchnlp.kernels.sparse.windows import cut_into_windows
from tests.cuda.ptx import assemble


def mixed(rng):
    """A dense window, a sparse one, and a last one that is dense and incomplete."""
    dense = np.eye(44)
    dense[:16, 3:40:6] = rng.normal(size=(16, 7))
    dense[:16, :16] *= np.arange(16) % 6 == 3
    dense[5, 9] = 0
    dense[32:, 32:] = rng.normal(size=(12, 12))
    return sp.csr_array(dense)


@pytest.mark.parametrize(
    ("dtype", "precision", "tolerance"),
    [(np.float64, "full", 1e-13), (np.float32, "full", 1e-5), (np.float32, "tf32", 2e-2)],
)
def test_the_hybrid_product(device, dtype, precision, tolerance):
    if device != "cuda":
        pytest.skip("tensor cores are CUDA's")
    rng = np.random.default_rng(0)
    A, X = mixed(rng), rng.normal(size=(44, 35))
    S = SparseMatrix(A, device, dtype, tensor_cores=precision)
    assert S.products.windows.count == 2
    assert SparseMatrix(A, device, dtype).products.windows is None
    narrow = X[:, :3].copy()
    np.testing.assert_allclose(gin(S, narrow, np.eye(3), 1), 2 * narrow + A @ narrow, atol=tolerance)
    X[9, 0], X[0, 34] = np.inf, np.nan
    np.testing.assert_allclose(spmm(S, X), A @ X, atol=tolerance)


@pytest.mark.parametrize("seed", range(10))
def test_tiles_and_other_rows_make_up_the_matrix(seed):
    rng = np.random.default_rng(seed)
    m, k = rng.integers(20, 90, 2)
    order, density = rng.permutation(m), np.empty(m)
    density[order] = np.where(np.arange(m) // 16 % 2, 0.02, 0.6)
    A = sp.csr_array(rng.normal(size=(m, k)) * (rng.random((m, k)) < density[:, None]))
    plan, values = cut_into_windows(A, order, "full"), np.append(A.data, [0, 1])
    assert set(order[:16]) <= set(plan.rows.flat) and set(order[16:32]) <= set(plan.other_rows)
    assert sorted([*plan.rows[plan.rows >= 0], *plan.other_rows]) == list(range(m))
    rebuilt = np.zeros((m + 1, k))
    rebuilt[plan.other_rows] = A[plan.other_rows].toarray()
    for tile, rows in enumerate(np.repeat(plan.rows, np.diff(plan.starts), axis=0)):
        np.add.at(rebuilt, (rows[:, None], plan.columns[tile]), values[plan.entries[tile]])
    np.testing.assert_array_equal(rebuilt[:m], A.toarray())


def test_a_window_with_a_hub_stays_on_ordinary_cores():
    assert len(cut_into_windows(sp.csr_array(np.ones((16, 5000))), np.arange(16), "tf32").other_rows) == 16


@pytest.mark.parametrize(
    ("dtype", "precision", "products"),
    [(np.float64, "full", 2), (np.float32, "full", 3), (np.float32, "tf32", 1)],
)
def test_kernels_assemble_and_keep_their_sums_in_registers(dtype, precision, products, tmp_path):
    pytest.importorskip("numba_cuda")
    from batchnlp.kernels.sparse.cuda_kernels import sampling_kernel, segment_kernel, window_kernel

    dtype = np.dtype(dtype)
    for kernel in (segment_kernel(dtype, 2, 2), sampling_kernel(dtype), window_kernel(dtype, precision)):
        ptx, registers = assemble(kernel, tmp_path)
        assert registers <= 128 and ".local" not in ptx and "atom." not in ptx
    assert ptx.count("mma.sync") == 4 * products
