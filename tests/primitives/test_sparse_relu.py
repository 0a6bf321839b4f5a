import numpy as np
import pytest
from scipy import sparse

from batchnlp.kernels import sparse_relu, sparse_relu_backward


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_special_values(device, dtype):
    tiny = np.finfo(dtype).smallest_subnormal
    values = np.array([2, -2, 0, -0.0, tiny, -tiny, np.inf, -np.inf, np.nan, -np.nan], dtype)
    result = sparse_relu(values, device=device)
    assert result.dtype == dtype
    np.testing.assert_array_equal(result, np.maximum(values, 0))
    slopes = sparse_relu_backward(values, np.full(10, -np.inf), device=device)
    np.testing.assert_array_equal(slopes, np.where(values <= 0, 0, -np.inf))


@pytest.mark.parametrize("kind", [sparse.coo_array, sparse.csr_array, sparse.coo_matrix, sparse.csr_matrix])
@pytest.mark.parametrize("count", [0, 5, 100_000])
def test_the_pattern_and_its_order_stay(kind, count):
    random = np.random.default_rng(count)
    places = np.divmod(random.choice(400 * 500, count, replace=False), 500)
    matrix, grad = (kind((random.normal(size=count), places), shape=(400, 500)) for _ in range(2))
    before = matrix.toarray()
    result = sparse_relu(matrix)
    assert type(result) is kind
    np.testing.assert_array_equal(result.tocoo().coords, matrix.tocoo().coords)
    np.testing.assert_array_equal(result.toarray(), np.maximum(before, 0))
    np.testing.assert_array_equal(sparse_relu_backward(matrix, grad).toarray(), grad.toarray() * (before > 0))
    result.eliminate_zeros()
    np.testing.assert_array_equal(matrix.toarray(), before)


def test_repeats_are_summed_first():
    matrix = sparse.coo_array(([1, -3, 5, -1], ([0, 0, 1, 1], [1, 1, 0, 0])))
    assert sparse_relu(matrix).toarray().tolist() == [[0, 0], [4, 0]]
    assert sparse_relu_backward(matrix, [7, 8]).toarray().tolist() == [[0, 0], [8, 0]]
    assert matrix.nnz == 4


def test_another_pattern_is_refused():
    matrix = sparse.coo_array(np.eye(2))
    for grad in (sparse.coo_array(np.eye(2)[::-1]), sparse.coo_array(np.ones((2, 2))), matrix.tocsr()):
        with pytest.raises(ValueError, match="another pattern"):
            sparse_relu_backward(matrix, grad)
    with pytest.raises(ValueError, match="one value per stored entry"):
        sparse_relu_backward(matrix, np.ones(3))
    with pytest.raises(TypeError, match="COO or CSR"):
        sparse_relu(matrix.tolil())


@pytest.mark.parametrize("bits", ["i2", "i4", "i8"])
def test_the_kernel_assembles(bits, tmp_path):
    pytest.importorskip("numba_cuda")
    from batchnlp.kernels.relu.gate import cuda_kernel
    from tests.cuda.ptx import assemble

    assert assemble(cuda_kernel(np.dtype(bits)), tmp_path)[1] <= 32
