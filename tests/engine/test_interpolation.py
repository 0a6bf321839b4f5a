"""`np.interp` and `bn.spline` on expressions, against NumPy, SciPy and JAX."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.interpolate as si
from hypothesis import given, settings, strategies as st

import batchnlp as bn
from batchnlp.compiler.batching import batch
from batchnlp.compiler.pipeline import Compilation
from batchnlp.graph.nodes import ordered
from batchnlp.kernels.ir.shares import cut_down
from tests.engine.reference import assert_matches_jax, densify
from tests.modes import run_terms

RNG = np.random.default_rng(0)
X, Y = np.sort(RNG.uniform(-1, 2, 40)), np.linspace(0, 1, 7)
F, GRID = np.sin(3 * X), np.sin(3 * X[:, None] + Y) * Y


def lookups(x, fp, gaps):
    """Tables that are constant, an argument where it lies, and computed."""
    return np.interp(x, X, F), np.interp(x, X, fp), np.interp(x, np.cumsum(gaps), fp[::-4] ** 2, left=-1)


def assert_lookups_match(device, dtype, count, layout):
    rng = np.random.default_rng(1)
    x, fp, gaps = (
        rng.uniform(*span, (count, n)) for span, n in [((-2, 3), 19), ((-1, 1), 40), ((0.1, 0.4), 10)]
    )
    x[0, :3] = np.nan, np.inf, -np.inf
    fp = np.broadcast_to(fp[0], fp.shape) if layout == "shared" else fp
    expected = np.transpose([lookups(*instance) for instance in zip(x, fp, gaps, strict=True)], (1, 2, 0))
    arrays = [np.array(a.T, dtype, order="F" if layout == "batch first" else "C") for a in (x, fp, gaps)]
    arrays[1] = fp[0].astype(dtype) if layout == "shared" else arrays[1]
    function = bn.BatchFunction(lookups, {"x": 19, "fp": 40, "gaps": 10}, device, dtype)
    np.testing.assert_allclose(function(*arrays), expected, atol=1e-13 if dtype == np.float64 else 1e-3)


@pytest.mark.parametrize(("dtype", "count"), [(np.float64, 37), (np.float32, 1)])
def test_indexed_loads(device, dtype, count):
    assert_lookups_match(device, dtype, count, "batch last")


@pytest.mark.parametrize("layout", ["batch first", "shared"])
def test_indexed_loads_in_other_layouts(layout, monkeypatch):
    run_terms(monkeypatch, "compile")
    assert_lookups_match("cpu", np.float64, 37, layout)


def test_indexed_loads_in_the_gpu_s_interpreter(cupy, monkeypatch):
    monkeypatch.setattr("batchnlp.kernels.cuda.executor._MOST_COMPILED_LINES", 0)
    monkeypatch.setattr("batchnlp.kernels.cuda.executor.plan_blocks", lambda *_: None)
    x, fp = RNG.uniform(-1, 2, (2, 40, 3))
    function = bn.BatchFunction(
        lambda x, fp: np.interp(x, X, F) + np.interp(x, X, fp), {"x": 40, "fp": 40}, "cuda"
    )
    expected = [np.interp(a, X, F + b) for a, b in zip(x.T, fp.T, strict=True)]
    np.testing.assert_allclose(function(x, fp).T, expected, atol=1e-13)


def test_a_share_computes_the_whole_of_a_table():
    m = bn.Model()
    program = Compilation([np.interp(m.variable("x", 2), X, np.exp(m.parameter("p", F))).node]).program()
    share = cut_down(program, {len(program.inputs): np.array([0, 1, -1, -1])}, range(1))
    assert share.scratch_rows >= len(X)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(0, 2**16), st.sampled_from([1, 2, 3, 9, 200]), st.sampled_from([np.float64, np.float32]))
def test_any_knots_give_numpy_s_values_also_at_and_beside_them(seed, count, dtype):
    rng = np.random.default_rng(seed)
    gaps = [np.ones(count), rng.random(count), rng.integers(0, 3, count), rng.random(count) ** 9][seed % 4]
    xp = ((np.cumsum(gaps) + rng.choice([0, -count / 2, 1e6])) * 10.0 ** rng.integers(-9, 9)).astype(dtype)
    fp, ends = rng.normal(size=count), {"left": 5, "right": 7} if seed % 3 else {}
    x = np.concatenate([xp, np.nextafter(xp, np.inf), np.nextafter(xp, -np.inf), (xp[1:] + xp[:-1]) / 2])
    function = bn.BatchFunction(lambda x: np.interp(x, xp, fp, **ends), {"x": ()}, dtype=dtype)
    np.testing.assert_allclose(function(x), np.interp(x, xp, fp, **ends), atol=50 * np.finfo(dtype).eps)


def test_a_period():
    x, xp, fp = np.linspace(-700, 700, 99), [190, -190, 350, -350], [5, 10, 3, 4]
    function = bn.BatchFunction(lambda x, fp: np.interp(x, xp, fp, period=360), {"x": (), "fp": 4})
    np.testing.assert_allclose(function(x, np.array(fp, float)), np.interp(x, xp, fp, period=360))


def test_all_derivatives_by_points_values_and_knots_match_jax():
    def formula(ns, x, p):
        interp, knots = (np if ns is bn else jnp).interp, np.array([-0.8, -0.1, 0.3, 0.7])
        moved = interp(x[:2], knots + 0.05 * p, x[1:] ** 2)
        return ns.sum(interp(x, knots, p) ** 2), [interp(ns.sin(x), X, F) * p[0], moved]

    assert_matches_jax(formula, 5, 4, "cpu", columns=9)


@pytest.mark.parametrize("count", [5, 50])
def test_known_points_read_just_their_neighbours(count):
    m = bn.Model()
    m.constraint("c", np.interp([-1, 0.5, 2, 2.25], np.arange(count), m.variable("fp", count)), lower=0)
    bm = bn.BatchModel(m)
    assert np.array_equal(bm.jacobian_structure(), [[0, 1, 1, 2, 3, 3], [0, 0, 1, 2, 2, 3]])
    assert bm.constraints_jacobian(np.zeros(count)).tolist() == [1, 0.5, 0.5, 1, 0.75, 0.25]


def test_the_slope_at_a_knot_is_that_of_the_next_piece_or_the_last():
    m = bn.Model()
    m.minimize(np.interp(m.variable("x"), [0, 1, 2], [0, 3, 1]))
    bm = bn.BatchModel(m)
    assert bm.objective_gradient([[-1, 0, 1, 2, 3, np.inf]]).tolist() == [[0, 3, -2, -2, 0, 0]]
    assert len(bm.hessian_structure()[0]) == 0


def test_the_work_does_not_grow_with_even_knots_and_only_as_a_search_with_others():
    def cost(knots):
        m = bn.Model()
        return Compilation([np.interp(m.variable("x"), knots, m.parameter("p", knots)).node]).program().cost

    assert cost(np.arange(100_000)) == cost(np.arange(100))
    assert cost(np.geomspace(1, 1e30, 10_000)) < 2 * cost(np.geomspace(1, 1e30, 100))


WAVE = np.append(F[:-1], F[0])
CURVES = [
    si.CubicSpline(X, F),
    si.CubicSpline(X, WAVE, bc_type="periodic"),
    si.CubicSpline(X, GRID.T[:2], axis=1, extrapolate=False),
    si.PchipInterpolator(X, F),
    si.Akima1DInterpolator(X, F),
    si.PPoly(GRID.T[:3, :-1], X[::-1]),
    si.PPoly(F[None, :-1], X),
    si.PPoly.from_spline(si.splrep(X, F, s=0.01)),
    si.BPoly.from_derivatives(X[::5], GRID[::5, 1:3]),
    si.make_interp_spline(X, GRID.reshape(40, 1, 7), k=5),
    si.make_interp_spline(X, WAVE, k=2, bc_type="periodic"),
    si.BSpline([-3, -2, 0, 1, 1, 1, 2, 4, 5], np.arange(6.0) ** 2, 2, extrapolate=False),
]


def along_a_line(formula, points):
    """The value and two derivatives of the sum of a formula's elements."""
    m = bn.Model()
    value = formula(m.variable("x", (1, 1)))
    m.minimize(value.sum())
    bm, x = bn.BatchModel(pickle.loads(pickle.dumps(m))), points[None]
    hessian = densify(bm.hessian_structure(), bm.lagrangian_hessian(x, y=np.zeros(0)), (1, 1))
    return value.shape, [bm.objective(x), bm.objective_gradient(x)[0], hessian[0, 0]]


@pytest.mark.parametrize("curve", CURVES, ids=lambda curve: type(curve).__name__)
def test_curves_have_scipy_s_values_and_derivatives(curve):
    points = np.concatenate([X[1:-1], np.linspace(-1.2, 2.2, 31), [1, np.nan]])
    shape, results = along_a_line(lambda x: bn.spline(curve, x), points)
    assert shape == curve(np.ones((1, 1))).shape
    for order, ours in enumerate(results):
        theirs = np.array([curve(point, order).sum() for point in points])
        kept = ~np.isnan(theirs) | (order == 0)
        np.testing.assert_allclose(ours[kept], theirs[kept], rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("ext", ["extrapolate", "zeros", "const"])
def test_fitpack_s_curves(ext):
    curve, points = si.UnivariateSpline(X, F, k=4, s=0.01, ext=ext), np.append(X, [-2, 3])
    np.testing.assert_allclose(
        bn.BatchFunction(lambda x: bn.spline(curve, x), {"x": ()})(points), curve(points)
    )


PATCH = si.RectBivariateSpline(X, Y, GRID, kx=3, ky=2)
SURFACES = [
    PATCH,
    si.NdBSpline(PATCH.get_knots(), RNG.normal(size=(40, 7, 2)), (3, 2)),
    si.NdPPoly(RNG.normal(size=(2, 3, 39, 6)), (X, Y), extrapolate=False),
    si.RegularGridInterpolator((X[::-1], Y), GRID, bounds_error=False, fill_value=None),
    si.RegularGridInterpolator(
        (X[::4], Y), GRID[::4], "cubic", False, 9, solver_args={"rtol": 1e-13, "atol": 0}
    ),
]


@pytest.mark.parametrize("surface", SURFACES, ids=lambda surface: type(surface).__name__)
def test_surfaces_have_scipy_s_values(surface):
    x, y = RNG.uniform(-1.1, 2.1, (20, 1)), np.append(Y, [-0.1, 0.4, 1.1])
    expected = surface.ev(x, y) if surface is PATCH else surface(np.stack(np.broadcast_arrays(x, y), -1))
    function = bn.BatchFunction(lambda x, y: bn.spline(surface, x, y), {"x": (20, 1), "y": 10})
    np.testing.assert_allclose(function(x.ravel(), y).ravel(), expected.ravel(), rtol=1e-8, atol=1e-9)


def test_a_surface_has_scipy_s_derivatives():
    m = bn.Model()
    m.minimize(bn.spline(PATCH, *m.variable("x", 2)))
    bm, x = bn.BatchModel(m), np.array([RNG.uniform(X[0], X[-1], 20), np.linspace(0, 1, 20)])
    np.testing.assert_allclose(bm.objective_gradient(x), [PATCH.ev(*x, 1, 0), PATCH.ev(*x, 0, 1)], atol=1e-10)
    smooth = si.NdBSpline(PATCH.get_knots(), PATCH.get_coeffs().reshape(40, 7), (3, 2))
    expected = [smooth(x.T, nu=orders) for orders in ((2, 0), (1, 1), (0, 2))]
    np.testing.assert_allclose(bm.lagrangian_hessian(x, y=np.zeros(0)), expected, atol=1e-8)


def test_a_solve_through_a_spline_and_a_table_of_parameters():
    m, curve = bn.Model(), si.CubicSpline(X, np.exp(X))
    x = m.variable("x", lower=0, upper=1, start=0.5)
    m.minimize(bn.spline(curve, x) - np.interp(x, Y, m.parameter("values", Y)))
    slopes = np.linspace(1.1, 2.5, 11)
    solution = bn.solve(bn.BatchModel(m), np.outer(Y, slopes))
    assert solution.solved.all()
    np.testing.assert_allclose(curve(solution.x[0], 1), slopes, rtol=1e-5)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x: np.interp(x, [0, 2, 1], [1, 2, 3]), ValueError, "2.0 at index 1 is followed by 1.0"),
        (lambda x: np.interp(x, [0, np.nan], [1, 2]), ValueError, "finite"),
        (lambda x: np.interp(x, X, Y), ValueError, r"\(40,\), \(7,\)"),
        (lambda x: np.interp(x, X, F, period=0), ValueError, "period"),
        (lambda x: np.interp(x, x, x, period=1), TypeError, "with a period"),
        (lambda x: bn.spline(PATCH, x), TypeError, "2 dimension"),
        (lambda x: bn.spline(si.splrep(X, F), x), TypeError, r"got tuple.*BSpline\(t, c, k\)"),
        (lambda x: bn.spline(si.CubicSpline(X, 1j * F), x), TypeError, "real numbers"),
        (lambda x: bn.spline(si.RegularGridInterpolator([X], F, "nearest"), x), ValueError, "'nearest'"),
        (
            lambda x: bn.spline(si.NdBSpline((np.arange(99.0),) * 3, np.ones((95,) * 3), 3), *x),
            ValueError,
            "limit",
        ),
    ],
)
def test_mistakes_name_their_cause(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(bn.Model().variable("x", 3))


def test_tables_and_small_matrices_in_a_scan():
    def formula(ns, x, p):
        xp, scan = (np, bn.scan) if ns is bn else (jnp, jax.lax.scan)

        def step(state, u):
            force = ns.stack([xp.interp(state[0], X, F), xp.interp(state[1] + u, Y[::2] - 0.5, p)])
            mass = state[:, None] * state + np.eye(2)[::-1] * 3
            return state + xp.linalg.solve(mass, force), xp.linalg.det(mass) * force[0]

        last, ys = scan(step, x[:2], x[2:])
        return ns.sum(last**2), [ys]

    assert_matches_jax(formula, 8, 4, "cpu")


def test_look_ups_and_solves_in_a_python_loop_are_merged():
    def formula(point, values):
        matrix = np.outer(point, point) * [[1, 1], [0, 1]] + np.eye(2)
        return np.linalg.solve(matrix, point)[0] * np.interp(point[0], X, values) + np.interp(point[1], X, F)

    m, points = bn.Model(), RNG.uniform(-1, 2, (40, 2))
    values = m.parameter("values", X**2)
    m.constraint("c", [formula(point, values) for point in m.variable("x", points.shape)], lower=0)
    bm = bn.BatchModel(m)
    np.testing.assert_allclose(bm.constraints(points.ravel()), [formula(point, X**2) for point in points])
    assert len(ordered([batch(m.graph("constraints"))])) < len(ordered([m.graph("constraints")])) / 10
