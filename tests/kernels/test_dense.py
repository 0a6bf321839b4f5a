"""Dense products on the thread pool, beside NumPy's."""

import numpy as np
import pytest
import threadpoolctl

import batchnlp as bn
from batchnlp.kernels.cpu.dense import matmul

LAYOUTS = [
    np.ascontiguousarray,
    np.asfortranarray,
    lambda a: np.pad(a, ((0, 0), (3, 2)))[:, 3:-2],
    lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    lambda a: a[::-1].copy()[::-1],
]


@pytest.mark.parametrize("seed", range(24))
def test_random_shapes_layouts_and_threads(seed, restore_threads):
    rng, dtype = np.random.default_rng(seed), (np.float64, np.float32)[seed % 2]
    m, k, n = np.roll([rng.integers(1200, 3000), *rng.integers(22, 50, 2)], seed % 3)
    left, right = (LAYOUTS[rng.integers(5)](rng.normal(size=s).astype(dtype)) for s in ((m, k), (k, n)))
    bn.set_num_threads(1 + seed // 6)
    found = matmul(left, right, np.full((m, n), np.nan, dtype))
    np.testing.assert_allclose(found, left.astype(float) @ right, atol=3e3 * np.finfo(dtype).eps)


def test_a_repeated_column():
    left, right = np.ones((300, 200)), np.broadcast_to(np.arange(200.0)[:, None], (200, 40))
    assert (matmul(left, right, np.empty((300, 40))) == 19900).all()


def test_blas_gets_its_threads_back():
    factor = np.ones((200, 200))
    matmul(factor, factor, np.empty_like(factor))
    with threadpoolctl.threadpool_limits(2, "blas"):
        before = threadpoolctl.threadpool_info()
        matmul(factor, factor, np.empty_like(factor))
        assert threadpoolctl.threadpool_info() == before
