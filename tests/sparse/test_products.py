import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp

from batchnlp.kernels import SparseMatrix, sddmm, spmm
from batchnlp.kernels.sparse import segments

DTYPES = [np.float64, np.float32]


def close(got, expected):
    tolerance = 200 * np.finfo(got.dtype).eps
    assert got.shape == expected.shape
    np.testing.assert_allclose(
        got, expected, rtol=0, atol=tolerance * max(1, np.abs(expected).max(initial=0))
    )


def ragged(rng, m, k, most):
    """Unsorted and repeated entries, empty rows and one hub."""
    lengths = rng.integers(0, most, m) * (rng.random(m) < 0.8)
    lengths[m // 2] = 2 * k
    starts = np.append(0, np.cumsum(lengths))
    return sp.csr_array((rng.normal(size=starts[-1]), rng.integers(0, k, starts[-1]), starts), (m, k))


def placed(values, offset):
    """A copy that starts `offset` bytes into a cache line, and all of its buffer, which is NaN around it."""
    buffer = np.full(values.size + 64, np.nan, values.dtype)
    start = (64 + (offset - buffer.ctypes.data) % 64) // values.itemsize
    view = buffer[start : start + values.size].reshape(values.shape)
    view[...] = values
    return view, buffer


def test_a_transposed_view_and_repeated_entries(device):
    S = SparseMatrix(sp.csr_array([[1, 2], [3, 4]]), device)
    assert spmm(S, np.array([[0.0, 1], [0, 0]]).T).tolist() == [[2, 0], [4, 0]]
    S = SparseMatrix(sp.coo_array(([4, 1, 2, 5], ([1, 0, 0, 0], [0, 1, 1, 0])), (2, 2)), device)
    assert spmm(S, [1, 10]).tolist() == [35, 4]
    assert S.tocsr().data.tolist() == [5, 3, 4]


@pytest.mark.parametrize("dtype", DTYPES)
def test_products_of_a_rectangular_matrix(device, dtype, monkeypatch):
    backend = "cuda" if device == "cuda" else "cpu"
    monkeypatch.setattr(f"batchnlp.kernels.sparse.{backend}._LONGEST_SEGMENT", 3)  # three passes
    rng = np.random.default_rng(0)
    A = ragged(rng, 5, 14, 4)
    S = SparseMatrix(A, device, dtype)
    for width in (1, 3, 37):
        X, G = rng.normal(size=(14, width)), rng.normal(size=(5, width))
        assert spmm(S, X).dtype == dtype
        close(spmm(S, X), A @ X)
        close(spmm(S.T, G), A.T @ G)
        close(sddmm(S, G, X), (G @ X.T)[S.tocsr().tocoo().coords])
    other = S.with_values(np.arange(S.nnz))
    assert other.tocsr().data.tolist() == list(range(S.nnz))
    close(spmm(other.T, G), other.tocsr().T @ G)
    assert S.T.T is S


@pytest.mark.parametrize("shape", [(0, 3, 2), (3, 0, 2), (3, 3, 0), (3, 3, 2)])
def test_empty_operands(device, shape):
    m, k, width = shape
    S = SparseMatrix(sp.csr_array((m, k)), device)
    close(spmm(S, np.ones((k, width))), np.zeros((m, width)))
    close(spmm(S.T, np.ones((m, width))), np.zeros((k, width)))
    assert sddmm(S, np.ones((m, width)), np.ones((k, width))).shape == (0,)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [2, 16, 22, 32, 128, 300])
@pytest.mark.parametrize("is_large", [False, True])
def test_widths_and_alignments(dtype, width, is_large, monkeypatch):
    """What large arrays get is forced on small ones: prefetching, packing and streaming."""
    if is_large:
        monkeypatch.setattr("batchnlp.kernels.sparse.cpu._PACKED_MISSES", 0)
        monkeypatch.setattr("batchnlp.kernels.sparse.cpu._CACHED_BYTES", 0)
        monkeypatch.setattr("batchnlp.kernels.sparse.cpu.STREAMED_BYTES", 0)
        monkeypatch.setattr("batchnlp.kernels.sparse.cpu._LONGEST_SEGMENT", 50)
        monkeypatch.setattr("batchnlp.kernels.sparse.segments._NEARBY_ROWS", 1)
    rng = np.random.default_rng(width)
    A = ragged(rng, 300, 200, 20)
    S, X = SparseMatrix(A, dtype=dtype), rng.normal(size=(200, width)).astype(dtype)
    for x_offset, out_offset in [(0, 0), (16, 16), (48, 0), (0, 8)]:
        out, buffer = placed(np.full((300, width), np.nan, dtype), out_offset)
        assert spmm(S, placed(X, x_offset)[0], out=out) is out
        close(out, A @ X)
        assert np.isnan(buffer).sum() == 64
    close(sddmm(S, out, X), (out.astype(float) @ X.T)[S.tocsr().tocoo().coords])


def test_a_shuffled_band_is_reordered_and_a_random_graph_is_not():
    rng = np.random.default_rng(1)
    shuffle = rng.permutation(20_000)
    A = sp.diags_array(rng.normal(size=7), offsets=range(-3, 4), shape=(20_000, 20_000)).tocsr()
    A = A[shuffle][:, shuffle]
    assert segments.miss_rate(A[segments.row_order(A)]) < 0.15 < 0.8 < segments.miss_rate(A)
    X = rng.normal(size=(20_000, 16))
    close(spmm(SparseMatrix(A), X), A @ X)
    B = sp.random_array((20_000, 20_000), density=5e-4, rng=rng, format="csr")
    assert (np.diff(segments.row_order(B)) == 1).all()


def test_nan_reaches_only_its_neighbours_and_its_column(device):
    X = np.ones((3, 2))
    X[1, 0] = np.nan
    result = spmm(SparseMatrix(sp.csr_array([[1, 0, 1], [0, 1, 0]]), device), X)
    np.testing.assert_array_equal(result, [[2, 2], [np.nan, 1]])


def test_out_may_be_strided_or_the_input_itself(device):
    A, X = sp.csr_array([[0.0, 2], [3, 1]]), np.array([[1.0, 2], [3, 4]])
    S, expected = SparseMatrix(A, device), A @ X
    close(spmm(S, X, out=np.empty((2, 2), order="F")), expected)
    close(spmm(S, X, out=X), expected)


@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "lil", "dok", "dia"])
def test_every_format_and_the_original_is_left_alone(layout):
    dense = np.array([[0, 100, 0], [7, 0, 100]], np.int8)
    A = sp.coo_matrix(dense).asformat(layout)
    close(spmm(SparseMatrix(A), np.eye(3)), dense)
    assert A.dtype == np.int8 and (A.toarray() == dense).all()


def test_wide_indices_narrow_values_and_pickling():
    index = np.zeros(2, np.int64)
    assert spmm(SparseMatrix(sp.coo_array((np.int8([100, 100]), (index, index)))), [1]) == 200
    A = sp.csr_array((np.float32([1, 2]), np.int64([1, 0]), np.int64([0, 2])), (1, 2))
    S = pickle.loads(pickle.dumps(SparseMatrix(A)))
    assert S.dtype == np.float32 and spmm(S, [1, 10]) == 12
    assert A.indices.tolist() == [1, 0]


def test_calls_from_several_threads():
    rng = np.random.default_rng(2)
    A = ragged(rng, 400, 9000, 30)
    S, inputs = SparseMatrix(A), rng.normal(size=(12, 9000, 16))
    with ThreadPoolExecutor(3) as pool:
        for X, result in zip(inputs, pool.map(lambda X: spmm(S, X), inputs), strict=True):
            close(result, A @ X)


def test_mistakes_are_named():
    A = sp.eye_array(3, 2, format="csr")
    S, X = SparseMatrix(A), np.ones((2, 4))
    for error, message, call in [
        (TypeError, "sparse matrix, got ndarray", lambda: SparseMatrix(X)),
        (TypeError, "real numbers", lambda: SparseMatrix(A * 1j)),
        (ValueError, "not a valid", lambda: SparseMatrix(sp.csr_array(([1.0], [5], [0, 1]), (1, 2)))),
        (ValueError, "at most", lambda: SparseMatrix(sp.coo_array((2**40, 2)))),
        (ValueError, "float64 or float32", lambda: SparseMatrix(A, dtype=np.float16)),
        (ValueError, "needs device='cuda'", lambda: SparseMatrix(A, tensor_cores="full")),
        (TypeError, "must be a SparseMatrix", lambda: spmm(A, X)),
        (ValueError, r"X must have shape \(2, width\)", lambda: spmm(S, X.T)),
        (ValueError, r"out must have shape \(3, 4\)", lambda: spmm(S, X, out=X)),
        (TypeError, "array of float64", lambda: spmm(S, X, out=np.ones((3, 4), np.float32))),
        (ValueError, "read-only", lambda: spmm(S, X, out=np.broadcast_to(1.0, (3, 4)))),
        (ValueError, "same width", lambda: sddmm(S, np.ones((3, 5)), X)),
        (ValueError, r"values must have shape \(2,\)", lambda: S.with_values([1, 2, 3])),
    ]:
        with pytest.raises(error, match=message):
            call()
