"""What the kernels ask of a card, by the emulator's counts."""

import functools

import numpy as np
import pytest
import scipy.sparse

import batchnlp as bn
from batchnlp.evaluation.outputs import METHODS
from batchnlp.kernels import SparseLDL, SparseMatrix, spmm
from batchnlp.problems import load
from batchnlp.timing import rows_read
from benchmarks.ldl import KktSystems

SECTOR, BATCH = 32, 64
FIRST_ORDER = ["objective", "objective_gradient", "constraints", "constraints_jacobian"]
SECOND_ORDER = ["lagrangian_hessian", "constraints_jprod", "constraints_jtprod", "lagrangian_hprod"]
CASES = [("ac-opf:300", method, "float64") for method in FIRST_ORDER + SECOND_ORDER]
CASES += [("ac-opf:300", "constraints_jacobian", "float32"), ("ac-opf:1354", "lagrangian_hessian", "float64")]
CASES += [(name, "lagrangian_hessian", "float64") for name in ("optimal-control", "luksan-vlcek:1000")]


@functools.cache
def models(problem, dtype):
    return bn.BatchModel(load(problem), "cuda", dtype), bn.BatchModel(load(problem))


def arguments(bm, method):
    rng, sizes = np.random.default_rng(0), {"y": bm.ncon, "v": bm.ncon if "jtprod" in method else bm.nvar}
    given = {
        name: rng.normal(size=(sizes[name], BATCH)) for name in METHODS[method].arguments if name in sizes
    }
    x = bm.start[:, None] + rng.uniform(-0.1, 0.1, (bm.nvar, BATCH))
    return given | {"x": x, "theta": np.tile(bm.theta[:, None], BATCH)}


@pytest.mark.parametrize("order", ["C", "F"], ids=["columns", "batch-first"])
@pytest.mark.parametrize(("problem", "method", "dtype"), CASES)
def test_a_call_fills_its_sectors_and_touches_little_else(cupy, emulator, problem, method, dtype, order):
    bm, host = models(problem, dtype)
    given = arguments(host, method)
    expected = getattr(host, method)(**given)
    given = {name: cupy.asarray(array.astype(dtype, order)) for name, array in given.items()}
    out = cupy.empty(expected.shape, dtype, order)
    with emulator.recording() as record:
        getattr(bm, method)(**given, out=out)
    assert abs(out.get() - expected).max() <= 100 * np.finfo(dtype).eps * abs(expected).max()
    assert record.traffic(out).store_sectors * SECTOR <= 1.25 * out.nbytes
    least = out.nbytes + rows_read(host.model, method) * BATCH * out.itemsize
    assert (record.counts.load_footprint + record.counts.store_footprint) * SECTOR <= 1.3 * least


@pytest.mark.parametrize("problem", ["ac-opf:118", "optimal-control"])
def test_the_factorisation_and_the_solve_keep_their_threads_busy(cupy, emulator, problem):
    kkt, batch = KktSystems(problem, 1), 4096
    ldl = SparseLDL(kkt.rows, kkt.cols, kkt.size, "cuda", weak=kkt.weak)
    values, rhs = (cupy.asarray(np.tile(array, batch)) for array in (kkt.values, kkt.rhs))
    with emulator.recording(sample=2) as record:
        _, errors = ldl.factor(values).solve(rhs, refine=0)
    assert 0 < errors[0].get() < 1e-12
    factorising, solving = (launch for launch in record.launches if not launch.is_cupy)
    for launch in (factorising, solving):
        counts = launch.counts
        assert counts.threads_busy >= 0.5
        assert launch.grid[0] >= 3 * 132, "several blocks for each multiprocessor of an H100"
        assert counts.store_bytes == SECTOR * counts.store_sectors
        assert counts.load_bytes >= SECTOR * counts.load_sectors  # lanes share their indices


@pytest.mark.parametrize(("width", "most"), [(16, 80), (22, 115), (128, 80)])
def test_a_float32_product_takes_few_instructions(cupy, emulator, width, most):
    band = scipy.sparse.diags_array([1.0] * 20, offsets=range(20), shape=(1024, 1024), dtype=np.float32)
    S, X = SparseMatrix(band, "cuda"), np.random.default_rng(0).random((1024, width), np.float32)
    with emulator.recording() as record:
        result = spmm(S, X)
    np.testing.assert_allclose(result, band @ X, rtol=1e-5)
    assert 32 * record.counts.warp_instructions <= most * X.size
