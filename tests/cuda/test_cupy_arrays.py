"""CuPy in and out: on a GPU or on the emulator."""

import functools

import numpy as np
import pytest
import scipy.sparse

import batchnlp as bn
from batchnlp.kernels import SparseMatrix
from batchnlp.kernels.devices import open_device
from batchnlp.solver import Sensitivity
from benchmarks import gpu_checks
from tests.emulator import install
from tests.engine.reference import assert_matches_jax
from tests.engine.test_batch_model import chain, expected
from tests.engine.test_random_compositions import random_formula

X = np.random.default_rng(0).normal(size=(5, 3))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_results_come_back_where_the_inputs_were(cupy, dtype):
    bm = bn.BatchModel(chain(5), "cuda", dtype)
    f, c = expected(X, bm.theta)
    close = functools.partial(np.testing.assert_allclose, rtol=1e-4)
    close(bm.constraints(cupy.asarray(X)).get(), c)
    close(bm.constraints(cupy.asarray(X.T.copy()).T, bm.theta).get(), c)
    close(bm.objective(cupy.asarray(X[:, 0])).get(), f[0])
    close(bm.constraints(X), c)
    assert isinstance(bm.objective(X[:, 0]), dtype)
    assert bm.constraints(cupy.asarray(X[:, :0])).shape == (4, 0)
    host = np.empty((4, 3), dtype)
    assert bm.constraints(cupy.asarray(X), out=host) is host
    close(host, c)
    x = cupy.asarray(X.astype(dtype))
    close(bm.constraints(x, out=x[1:]).get(), c)
    batch_first = cupy.empty((3, 4), dtype).T
    close(bm.constraints(cupy.asarray(X.T.copy()).T, out=batch_first).get(), c)


def test_arrays_in_the_wrong_place_are_refused(cupy):
    with pytest.raises(TypeError, match="on a GPU"):
        bn.BatchModel(chain(5)).objective(cupy.asarray(X))
    with pytest.raises(TypeError, match="float64"):
        bn.BatchModel(chain(5), "cuda").objective(X, out=cupy.empty((3,), np.float32))


def test_matrices_on_a_card_that_is_not_the_current_one(cupy):
    last = cupy.cuda.runtime.getDeviceCount() - 1
    bm, cpu = bn.BatchModel(chain(5), f"cuda:{last}"), bn.BatchModel(chain(5))
    with cupy.cuda.Device(last):
        x = cupy.asarray(X)
    matrix = bm.hessian_csr(bm.lagrangian_hessian(x, y=np.ones(4), obj_weight=2.0))
    wanted = cpu.hessian_csr(cpu.lagrangian_hessian(X, y=np.ones(4), obj_weight=2.0))
    np.testing.assert_allclose(matrix.get().toarray(), wanted.toarray())
    if last:
        with pytest.raises(ValueError, match="cuda:0"):
            bm.objective(cupy.asarray(X))


def test_dense_products(cupy):
    A = np.random.default_rng(0).normal(size=(64, 64))
    function = bn.BatchFunction(lambda x: A @ x, {"x": 64}, "cuda")
    np.testing.assert_allclose(function(cupy.asarray(A[:, :2])).get(), A @ A[:, :2])
    square = bn.BatchFunction(lambda x: x @ x, {"x": (16, 16)}, "cuda")
    S = A[:16, :16]
    np.testing.assert_allclose(square(cupy.asarray(S.ravel())).get(), (S @ S).ravel())


def test_a_call_is_nothing_but_launches(cupy, emulator):
    bm, x, y = bn.BatchModel(chain(5), "cuda"), cupy.asarray(X), cupy.asarray(np.ones((4, 3)))
    out = bm.bound_violations(x)
    with emulator.recording() as record:
        bm.bound_violations(x, out=out)  # it needs no scratch
    assert record.kinds == ["launch"]
    out = bm.lagrangian_hessian(x, y=y)
    with emulator.recording() as record:
        bm.lagrangian_hessian(x, y=y, out=out)
    assert set(record.kinds) <= {"launch", "allocation"}
    assert not any(launch.is_cupy for launch in record.launches)


def test_two_outs_in_one_array_are_told_apart_on_the_host(cupy, emulator):
    function, x = bn.BatchFunction(lambda x: (2 * x, 3 * x), {"x": 5}, "cuda"), cupy.asarray(X)
    both = cupy.empty((5, 6))
    function(x, out=(both[:, :3], both[:, 3:]))
    with emulator.recording() as record:
        function(x, out=(both[:, :3], both[:, 3:]))
    assert record.kinds == ["launch"]
    np.testing.assert_allclose(both.get(), np.hstack([2 * X, 3 * X]))
    with pytest.raises(ValueError, match="overlaps another output"):
        function(x, out=(both[:, :3], both[:, 2:5]))


def test_a_kept_transpose_is_finished_and_a_passing_one_is_not_waited_for(cupy, emulator):
    S = SparseMatrix(scipy.sparse.csr_array(X), "cuda")
    assert S.with_values(cupy.ones(S.nnz)).T.shape == (3, 5)  # plans the transposed pattern
    for matrix, waits in ((S.with_values(cupy.ones(S.nnz)), 0), (S, 1)):
        with emulator.recording() as record:
            assert matrix.T.shape == (3, 5)
        assert record.waits == waits


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_batch_goes_through_its_scratch_in_tiles(cupy, order, monkeypatch):
    monkeypatch.setattr("batchnlp.kernels.cuda.executor.plan_blocks", lambda *_: None)
    function = bn.BatchFunction(lambda x: x / bn.sum(x**2), {"x": 90}, "cuda")
    tile_bytes = 2 * 8 * function._call.executor.program.scratch_rows
    monkeypatch.setattr("batchnlp.kernels.cuda.executor.SCRATCH_BYTES", tile_bytes)
    for columns in (4, 5):
        x = np.random.default_rng(0).normal(size=(90, columns))
        out = function(cupy.asarray(x, order=order), out=cupy.asarray(0 * x, order=order))
        np.testing.assert_allclose(out.get(), x / (x**2).sum(0))


def test_threads_follow_the_layout_that_most_accesses_have(cupy):
    """An objective, which is (B,), must not turn the threads away from batch-first arrays."""
    executor = bn.BatchFunction(lambda x: (bn.sum(x), 2 * x), {"x": 90}, "cuda")._call.executor
    assert executor._is_batch_first([(8, 720), (0, 8), (8, 720)])
    assert not executor._is_batch_first([(800, 8), (0, 8), (800, 8)])


def test_host_arrays_go_to_the_device_s_own_card(cupy):
    last = cupy.cuda.runtime.getDeviceCount() - 1
    device = open_device(f"cuda:{last}")
    for array in (device.adopt(X, X.dtype, "x"), device.upload(np.ones(()))):
        assert open_device("cuda:0").card_of(array) == last


def test_a_solution_and_its_sensitivity_stay_on_the_card(cupy):
    m = bn.Model()
    x, target = m.variable("x", 2), m.parameter("target", default=[1.0])
    m.minimize(bn.sum(x**2))
    m.constraint("sum", x[:1] + x[1:] - target, lower=0, upper=0)
    bm = bn.BatchModel(m, "cuda")
    solution = bn.solve(bm, cupy.asarray(np.array([[2.0, 4.0]])))
    np.testing.assert_allclose(solution.x.get(), [[1, 2], [1, 2]], atol=1e-6)
    np.testing.assert_allclose(solution.select(1).x.get(), [2, 2], atol=1e-6)
    sensitivity = Sensitivity(bm, solution)
    np.testing.assert_allclose(sensitivity.jprod(np.ones(1)).get(), 0.5, atol=1e-6)
    np.testing.assert_allclose(sensitivity.jtprod(np.ones(2)).get(), 1, atol=1e-6)
    np.testing.assert_allclose(sensitivity.objective_gradient().get(), [[2, 4]], atol=1e-5)


def test_the_check_of_small_calls_runs(cupy, capsys, monkeypatch):
    monkeypatch.setattr(gpu_checks, "load", lambda problem: chain(3))
    gpu_checks.small_calls(batch=1, repeats=1)
    assert "| lagrangian_hessian |" in capsys.readouterr().out


def test_work_is_ordered_on_the_current_stream(cupy):
    bm = bn.BatchModel(chain(5), "cuda")
    bm.constraints(X)
    with cupy.cuda.Stream(non_blocking=True):
        x, busy = cupy.zeros(X.shape), cupy.ones((64, 64) if install() else (4096, 4096))
        late = cupy.asarray(X)
        x += late + 0 * (busy @ busy)[0, 0]
        np.testing.assert_allclose(bm.constraints(x).get(), expected(X, bm.theta)[1])


def test_arrays_of_more_than_two_billion_elements(cupy):
    if cupy.cuda.Device().mem_info[0] < 24 << 30:
        pytest.skip("needs 24 GiB of free GPU memory")
    x = cupy.zeros((2100, 1 << 20), np.float32)
    x[-1, -1] = 3
    doubled = bn.BatchFunction(lambda x: 2 * x + 1, {"x": 2100}, "cuda", np.float32)(x)
    assert (float(doubled[-1, -1]), float(doubled.min())) == (7, 1)


@pytest.mark.parametrize("lines", [0, 60])
def test_interpreted_terms(cupy, lines, monkeypatch):
    monkeypatch.setattr("batchnlp.kernels.cuda.executor._MOST_COMPILED_LINES", lines)
    assert_matches_jax(random_formula(1000 + lines, 8, 6), 5, 2, "cuda", 2, blocks=("x",))
    x = np.random.default_rng(0).normal(size=(90, 2))
    largest, total = bn.BatchFunction(lambda x: (bn.max(x), bn.sum(x**2)), {"x": 90}, "cuda")(x)
    np.testing.assert_allclose([largest, total], [x.max(0), (x**2).sum(0)])
