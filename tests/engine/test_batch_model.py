"""Shapes, strides, `out=`, fused calls and errors."""

import pickle
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

import batchnlp as bn
from tests.engine.reference import assert_matches_jax, build, densify

N = 40


def chain(n=N):
    m = bn.Model()
    a = m.parameter("a", [3.0, 0.5])
    x = m.variable("x", n, lower=-a[0], upper=1)
    m.minimize(bn.sum(a[0] * (x[:-1] ** 2 - x[1:]) ** 2))
    m.constraint("wave", x[1:] * bn.sin(x[:-1]) - bn.mean(x**2), lower=0, upper=a[1] ** 2)
    return m


def expected(x, a):
    x, a = x.reshape(len(x), -1), a.reshape(2, -1)
    return (a[0] * (x[:-1] ** 2 - x[1:]) ** 2).sum(0), x[1:] * np.sin(x[:-1]) - (x**2).mean(0)


def layouts(array):
    """The same values in other arrangements in memory."""
    yield array
    yield np.asfortranarray(array)
    yield np.ascontiguousarray(array[::-1, ::-1])[::-1, ::-1]
    wide = np.zeros((2 * len(array), 3 * array.shape[1] + 1), array.dtype)
    wide[::2, 1::3] = array
    yield wide[::2, 1::3]
    wide = np.zeros((len(array), array.shape[1] + 3), array.dtype)
    wide[:, 1:-2] = array
    yield wide[:, 1:-2]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("columns", [1, 2, 7, 8, 9, 33, 600, 5003])
def test_any_batch_size_and_strides(device, dtype, columns):
    bm = bn.BatchModel(chain(), device, dtype)
    rng = np.random.default_rng(columns)
    x, a = rng.normal(size=(N, columns)).astype(dtype), rng.normal(size=(2, columns)).astype(dtype)
    f, c = expected(x.astype(float), a.astype(float))
    tolerance = {"rtol": 200 * np.finfo(dtype).eps, "atol": 200 * np.finfo(dtype).eps}
    for x_view, a_view, out in zip(layouts(x), layouts(a), layouts(np.zeros_like(c, dtype)), strict=True):
        results = bm.evaluate(x_view, a_view, outputs=["objective", "constraints"], out={"constraints": out})
        assert results["constraints"] is out
        np.testing.assert_allclose(out, c, **tolerance)
        np.testing.assert_allclose(results["objective"], f, **tolerance)
        if out.base is not None:
            assert np.count_nonzero(out.base) == np.count_nonzero(out), "wrote outside out"


@pytest.mark.parametrize("offset", range(0, 8, 3))
@pytest.mark.parametrize("columns", [2048, 2051])
def test_large_outputs_at_any_alignment(offset, columns):
    bm = bn.BatchModel(chain(1001))
    x = np.random.default_rng(0).normal(size=(1001, columns))
    memory = np.zeros(1000 * columns + 16)
    out = memory[offset : offset - 16].reshape(1000, columns)
    np.testing.assert_allclose(bm.constraints(x, out=out), expected(x, bm.theta)[1], atol=1e-12)
    assert np.count_nonzero(memory) == out.size


def test_one_dimensional_inputs_serve_every_column(device):
    bm = bn.BatchModel(chain(), device)
    x, a = np.linspace(-1, 2, N), np.arange(6.0).reshape(2, 3)
    np.testing.assert_allclose(bm.objective(x, a), expected(x, a)[0])
    assert isinstance(bm.objective(x), np.float64)
    assert bm.constraints(list(range(N))).shape == (N - 1,)
    assert bm.constraints(np.zeros((N, 0))).shape == (N - 1, 0)
    weighted = bm.lagrangian_gradient(x, y=np.zeros(N - 1), obj_weight=[1, 2])
    np.testing.assert_allclose(weighted, np.outer(bm.objective_gradient(x), [1, 2]))


def test_a_nan_stays_in_its_column(device):
    bm = bn.BatchModel(chain(6), device)
    x = np.random.default_rng(0).normal(size=(6, 11))
    names = [
        "objective",
        "constraints",
        "constraints_jacobian",
        "constraint_violations",
        "lagrangian_hessian",
    ]
    clean = bm.evaluate(x, outputs=names, y=np.ones(5))
    x[:, 3], x[:, 9] = np.nan, np.inf
    for name, result in bm.evaluate(x, outputs=names, y=np.ones(5)).items():
        assert np.isnan(result[..., 3]).any()
        np.testing.assert_allclose(np.delete(result, [3, 9], -1), np.delete(clean[name], [3, 9], -1), 1e-13)


def test_bounds_their_products_and_violations(device):
    bm = bn.BatchModel(chain(3), device)
    assert [bound.tolist() for bound in bm.bounds()] == [[-3] * 3, [1] * 3, [0] * 2, [0.25] * 2]
    a = np.array([[1.0, 2], [3, 4]])
    assert bm.bounds(a)[3].tolist() == [[9, 16]] * 2
    assert [change[0].tolist() for change in bm.bounds_jprod(a, v=[1, 2])] == [
        [-1, -1],
        [0, 0],
        [0, 0],
        [12, 16],
    ]
    assert bm.bounds_jtprod(a, v=(np.ones(3), None, None, [1, 2])).tolist() == [[-3, -3], [18, 24]]
    np.testing.assert_array_equal(bm.bound_violations([-5, 0, np.nan]), [2, 0, np.nan])
    x = np.array([1.5, 3, 0])
    c = expected(x, bm.theta)[1].ravel()
    np.testing.assert_allclose(bm.constraint_violations(x), np.maximum(0, np.maximum(-c, c - 0.25)))


def test_fused_outputs_with_their_own_arguments(device):
    bm = bn.BatchModel(chain(5), device)
    x, v, w, y = (np.random.default_rng(n).normal(size=(n, 2)) for n in (5, 5, 2, 4))
    outputs = {
        "f": "objective",
        ("any", "key"): ("constraints_jprod", {"v": v}),
        "mixed": ("lagrangian_hprod", {"v": w, "wrt": ("x", "theta"), "obj_weight": 2}),
        "back": ("constraints_jtprod", {}),
        "limits": "bounds",
    }
    results = bm.evaluate(x, outputs=outputs, y=y, v=y)
    assert list(results) == list(outputs)
    np.testing.assert_allclose(results["any", "key"], bm.constraints_jprod(x, v=v))
    np.testing.assert_allclose(
        results["mixed"], bm.lagrangian_hprod(x, y=y, v=w, wrt=("x", "theta"), obj_weight=2)
    )
    np.testing.assert_allclose(results["back"], bm.constraints_jtprod(x, v=y))
    assert results["limits"][0].tolist() == [[-3, -3]] * 5


def test_a_fused_pass_shares_subexpressions():
    m = bn.Model()
    x = m.variable("x", 100)
    m.constraint("c", bn.exp(x[1:] * x[:-1]), lower=0)
    assert bn.BatchModel(m).source("constraints", "constraints_jacobian").count("exp(") == 1


def test_out_may_overlap_an_input(device):
    bm = bn.BatchModel(chain(), device)
    x = np.random.default_rng(0).normal(size=(N, 3))
    wanted = bm.objective_gradient(x)
    np.testing.assert_allclose(bm.objective_gradient(x, out=x), wanted)


def test_csr_matrices():
    bm = pickle.loads(pickle.dumps(bn.BatchModel(chain(4))))
    x = np.random.default_rng(0).normal(size=(4, 2))
    values = bm.constraints_jacobian(x)
    dense = densify(bm.jacobian_structure(), values, (3, 4))
    np.testing.assert_array_equal(bm.jacobian_csr(values[:, 1]).toarray(), dense[..., 1])
    zeros = np.zeros((3, 4))
    np.testing.assert_array_equal(
        bm.jacobian_csr(values).toarray(), np.block([[dense[..., 0], zeros], [zeros, dense[..., 1]]])
    )
    hessian = bm.hessian_csr(bm.lagrangian_hessian(x, y=np.ones(3)))
    np.testing.assert_allclose(hessian @ x.T.ravel(), bm.lagrangian_hprod(x, y=np.ones(3), v=x).T.ravel())


def test_constant_zeros_are_not_in_the_pattern():
    m = bn.Model()
    x = m.variable("x", 3)
    m.constraint("c", np.array([1, 0, 2]) * x**2 + np.triu(np.ones((3, 3)), 2) @ x, lower=0)
    bm = bn.BatchModel(m)
    assert np.transpose(bm.jacobian_structure()).tolist() == [[0, 0], [0, 2], [2, 2]]
    assert np.transpose(bm.hessian_structure()).tolist() == [[0, 0], [2, 2]]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_products_that_go_to_blas(dtype, monkeypatch):
    monkeypatch.setattr("batchnlp.compiler.small_products._MOST_MULTIPLICATIONS", 0)
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(90, 70)) / 8, rng.normal(size=(16, 20)) * (rng.random((16, 20)) < 0.7)

    def formula(o, x, theta):
        hidden = o.tanh(a @ x[:70] + theta[0])
        square = o.sin(x[np.arange(16 * 17) % 75].reshape(16, 17)) @ (
            x[np.arange(17 * 16) % 71].reshape(17, 16) * theta[1]
        )
        return o.sum(hidden**2) + o.mean(square**2), [o.relu(hidden) @ a, (square @ b)[::5, ::7]]

    bm = assert_matches_jax(formula, 75, 2, "cpu", columns=5, dtype=dtype)
    assert bm.source().count("matrix product") == 4


def test_a_blas_product_on_every_device(device):
    m, matrix = bn.Model(), np.random.default_rng(0).normal(size=(600, 64))
    m.constraint("c", matrix @ m.variable("x", 64), lower=0)
    x = np.random.default_rng(1).normal(size=(1100, 64)).T
    np.testing.assert_allclose(bn.BatchModel(m, device).constraints(x), matrix @ x, atol=1e-12)


def test_a_huge_hessian_is_refused_and_the_rest_works():
    m, n = bn.Model(), 200_000
    x = m.variable("x", n)
    m.minimize(bn.sum(x) ** 2)
    m.constraint("variance", bn.mean((x - bn.mean(x)) ** 2), upper=1)
    bm = bn.BatchModel(m)
    with pytest.raises(
        ValueError, match=r"200,000 × 200,000 Hessian.*40,000,000,000 entries.*lagrangian_hprod"
    ):
        bm.hessian_structure()
    point = np.random.default_rng(0).normal(size=n)
    np.testing.assert_allclose(bm.lagrangian_hprod(point, y=[0], v=np.ones(n)), 2 * n)
    np.testing.assert_allclose(bm.constraints_jacobian(point), 2 * (point - point.mean()) / n, atol=1e-16)


@pytest.mark.parametrize(("is_stencil", "steps"), [(False, 60), (True, 20)])
def test_the_code_for_a_simulation_grows_linearly_with_its_steps(is_stencil, steps, monkeypatch):
    def simulation(steps):
        def formula(o, x, theta):
            state, seen = x, []
            for _ in range(steps):
                state = state + 0.1 * o.sin(state[::-1] if is_stencil else state * x) - 0.1 * state**3
                seen.append(o.cos(state))
            return o.sum(state**2), [state] if is_stencil else seen

        return formula

    short, long = (
        bn.BatchModel(build(simulation(n), 17, 1)).source("constraints_jacobian") for n in (steps, 2 * steps)
    )
    assert len(long) < 3 * len(short)
    monkeypatch.setattr("batchnlp.derivatives.leaves._DEEP", 0)
    assert_matches_jax(simulation(4), 3, 1, "cpu", blocks=("x",))


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: x[:, None] - x,
        lambda x: x[:, None] @ x[None, :],
        lambda x: x * np.broadcast_to(1.0, (10**6, 10**6)),
        lambda x: bn.segment_sum(x, np.arange(10**6), 10**12),
    ],
)
def test_a_huge_expression_is_refused_with_its_size(formula):
    with pytest.raises(ValueError, match=r"8,000\.0 GB"):
        formula(bn.Model().variable("x", 10**6))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_huge_batch_is_refused_with_its_size(dtype):
    x = np.broadcast_to(np.ones((N, 1), dtype), (N, 10**12))
    with pytest.raises(MemoryError, match="iB"):
        bn.BatchModel(chain()).constraints(x)


def test_results_that_fit_only_one_by_one_are_refused(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=3 << 30))
    monkeypatch.setattr("psutil.swap_memory", lambda: SimpleNamespace(total=0))
    bm, x = bn.BatchModel(chain()), np.broadcast_to(np.ones((N, 1)), (N, 7_000_000))
    with pytest.raises(MemoryError, match=r"need 4\.1\d GiB, and this process may use 3\.00"):
        bm.evaluate(x, outputs=["constraints", "objective_gradient"])
    with pytest.raises(MemoryError, match=r"need 8\.\d\d GiB"):
        bn.solve(bm, x0=x)


def test_long_float32_sums_stay_accurate():
    m = bn.Model()
    m.minimize(bn.sum(m.variable("x", 10**6)))
    assert bn.BatchModel(m, dtype=np.float32).objective(np.full(10**6, 0.1)) == pytest.approx(1e5, rel=1e-5)


def test_scratch_does_not_grow_with_the_batch():
    bm = bn.BatchModel(chain(200))
    x, out = np.ones((200, 50_000)), np.empty((200, 50_000))
    bm.lagrangian_gradient(x[:, :4096], y=np.ones(199))
    tracemalloc.start()
    bm.lagrangian_gradient(x, y=np.ones(199), out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < out.nbytes / 10 * max(1, bn.get_num_threads() / 2)


X = np.zeros((N, 3))
MISTAKES = [
    (lambda bm: bm.objective(X.T), ValueError, r"x must have shape \(40, B\).*\(3, 40\).*transpose"),
    (lambda bm: bm.objective(X, np.zeros(3)), ValueError, r"theta must have shape \(2, B\)"),
    (lambda bm: bm.objective(X, np.zeros((2, 4))), ValueError, "theta has 4 columns, but x has 3"),
    (lambda bm: bm.objective(X * 1j), TypeError, "x must hold real numbers"),
    (lambda bm: bm.objective(None), TypeError, "x is missing"),
    (lambda bm: bm.objective(X, out=np.zeros(4)), ValueError, r"out.*\(3,\), got \(4,\)"),
    (lambda bm: bm.objective(X, out=np.zeros(3, np.float32)), TypeError, "float64, got float32"),
    (lambda bm: bm.objective(X, out=np.broadcast_to(0.0, 3)), ValueError, "read-only"),
    (lambda bm: bm.objective_gradient(X, wrt="y"), ValueError, "wrt"),
    (lambda bm: bm.objective_gradient(X, wrt=("x", "theta")), ValueError, "wrt"),
    (lambda bm: bm.constraints_jprod(X, v=X, wrt="theta"), ValueError, r"v of constraints_jprod.*\(2, B\)"),
    (lambda bm: bm.lagrangian_hessian(X, y=X[1:], obj_weight=X), ValueError, "obj_weight"),
    (lambda bm: bm.evaluate(X, outputs=["gradient"]), ValueError, "unknown output 'gradient'"),
    (
        lambda bm: bm.evaluate(X, outputs=["lagrangian_hessian"]),
        TypeError,
        "y of lagrangian_hessian is missing",
    ),
    (lambda bm: bm.evaluate(X, outputs={1: ("objective", {"v": X})}), TypeError, "own arguments"),
    (
        lambda bm: bm.evaluate(X, outputs=["constraints_jprod", "constraints_jtprod"], v=X),
        ValueError,
        "its own",
    ),
    (lambda bm: bn.BatchModel(bm.model, dtype=int), ValueError, "float64 or float32"),
    (lambda bm: bn.BatchModel(bm.model, device="gpu"), ValueError, "'cuda'"),
]


@pytest.mark.parametrize(("mistake", "error", "message"), MISTAKES)
def test_mistakes_name_their_cause(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(bn.BatchModel(chain()))


def test_arrays_that_only_look_like_those_of_an_earlier_call(tmp_path):
    double = bn.BatchFunction(lambda a: 2 * a, {"a": 3})
    a, out = np.arange(12.0).reshape(3, 4), np.empty((3, 4))
    double(a, out=out)
    for alike in (a.astype(">f8"), a.astype(np.int64), pickle.loads(pickle.dumps(a)), np.ma.array(a)):
        np.testing.assert_array_equal(double(alike, out=out), 2 * a)
    on_disk = np.memmap(tmp_path / "out", float, "w+", shape=(3, 4))
    assert double(a, out=on_disk) is on_disk
    np.testing.assert_array_equal(on_disk, 2 * a)
    with pytest.raises(ValueError, match="must have shape"):
        double(a[:, :, None], out=out)
    with pytest.raises(TypeError, match="array of float64"):
        double(a, out=out.view(np.int64))
    with pytest.raises(TypeError, match="masked"):
        double(np.ma.masked_less(a, 1), out=out)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        double(a, out=out)


@pytest.mark.parametrize(("m", "k", "n"), [(150, 16, 1), (17, 150, 1), (9, 24, 10), (41, 17, 3), (64, 9, 4)])
def test_small_dense_products_run_as_terms(m, k, n):
    rng = np.random.default_rng(m)
    matrix, model = rng.uniform(1, 2, (m, k)), bn.Model()
    model.constraint("c", matrix @ model.variable("x", (k, n)) ** 3, lower=0)
    bm = bn.BatchModel(model)
    assert "matrix product" not in bm.source("constraints", "constraints_jtprod")
    for columns in (1, 19):
        x, v = rng.normal(size=(k, n, columns)), rng.normal(size=(m, n, columns))
        x[-1, 0, 0] = np.inf
        expected = np.einsum("ij,jkb->ikb", matrix, x**3), 3 * x**2 * np.einsum("ij,ikb->jkb", matrix, v)
        x, v = x.reshape(-1, columns), v.reshape(-1, columns)
        for found, wanted in zip((bm.constraints(x), bm.constraints_jtprod(x, v=v)), expected, strict=True):
            np.testing.assert_allclose(found, wanted.reshape(-1, columns), atol=1e-9)
