"""The active-set method, against closed forms, HiGHS and the conditions of optimality."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings, strategies as st
from scipy.optimize import linprog

import batchnlp as bn
from batchnlp.solver.matrix_products import product
from tests.solver.models import assert_optimal, small

INF = np.inf


def solve(bm, *arguments, **options):
    return bn.solve(bm, *arguments, method="active-set", **options)


class Random:
    """min ½|Lᵀx|² + qᵀx with A x = b in the first rows and A x ≤ b in the others. Integers make ties."""

    def __init__(self, seed, rank, is_scaled=False, n=12, count=16):
        random, self.equalities = np.random.default_rng(seed), 3

        def draw(*shape):
            return random.integers(-2, 3, shape).astype(float)

        def units(size):
            return 1e6 ** (is_scaled * random.integers(-1, 2, size).astype(float))

        self.A, self.L, self.q = draw(3 + 2 * n, n), draw(n, rank), draw(n, count)
        self.A[0], self.A[-1] = self.A[1], 2 * self.A[-2]
        self.bounds = np.array([[1, 1], *[[-2, 2]] * (n - 1)], float)
        self.b = self.A @ np.clip(draw(n, count), *self.bounds.T[..., None])
        self.b[3:] += np.maximum(0, draw(2 * n, count)) - 3 * (np.arange(count) >= count - 3)
        self.theta, self.x_unit, self.unit = np.vstack([self.q, self.b]), units(n), units(1)[0]

        m, (lower, upper) = bn.Model(), self.bounds.T * self.x_unit
        x = m.variable("x", n, lower=lower, upper=upper) / self.x_unit
        q, b = m.parameter("q", default=self.q[:, 0]), m.parameter("b", default=self.b[:, 0])
        m.minimize(self.unit * (q @ x + (0.5 * bn.sum((self.L.T @ x) ** 2) if rank else 0)))
        lower = np.where(np.arange(len(self.A)) < 3, 0, -INF)
        m.constraint("rows", units(len(self.A)) * (self.A @ x - b), lower=lower, upper=0)
        self.bm = bn.BatchModel(m)

    def highs(self, cost, i):
        return linprog(cost, self.A[3:], self.b[3:, i], self.A[:3], self.b[:3, i], self.bounds)


@settings(max_examples=12, deadline=None, derandomize=True, phases=[Phase.generate])
@given(st.integers(0, 1000), st.sampled_from([0, 4, 14]), st.booleans())
def test_random_programs_agree_with_highs(seed, rank, is_scaled):
    """A feasible point of a convex program is optimal if it minimises the linearised objective."""
    program = Random(seed, rank, is_scaled)
    found = solve(program.bm, program.theta)
    assert found.handed_over.sum() <= 3
    for i, x in enumerate(found.x.T / program.x_unit):
        gradient = program.q[:, i] + program.L @ (program.L.T @ x)
        reference = program.highs(gradient, i)
        assert found.status[i] == (bn.Status.SOLVED if reference.success else bn.Status.INFEASIBLE)
        if reference.success:
            rows = program.A @ x - program.b[:, i]
            assert max(rows.max(), -rows[:3].min()) < 1e-6
            assert gradient @ x == pytest.approx(reference.fun, abs=1e-5)


@pytest.fixture(scope="module", params=[0, 50], ids=["linear", "quadratic"])
def program(request):
    return Random(1, request.param, n=40)


def test_infeasible_instances_come_with_a_proof(program):
    found = solve(program.bm, program.theta[:, -3:])
    assert np.all(found.status == bn.Status.INFEASIBLE) and not found.handed_over.any()
    least = (program.bounds.T[..., None] * (program.A.T @ found.y)).min(axis=0).sum(axis=0)
    assert np.all(least > (found.y * program.b[:, -3:]).sum(axis=0)) and found.y[3:].min() > -1e-9


def test_a_tiny_entry_spoils_a_proof():
    """The points with x₁ ≥ 10¹¹ are feasible."""
    m = bn.Model()
    x = m.variable("x", 3, lower=0, upper=np.array([1, INF, INF]))
    rows = np.array([[1, 1e-11, 0], [1, 1, 1], [1, 1, -1], [-1, 1, 2]])
    m.constraint("rows", rows @ x >= m.parameter("least", default=np.array([0.5, 1, 1, 1])))
    m.minimize(bn.sum(x))
    found = solve(bn.BatchModel(m), np.array([2.0, 1, 1, 1]), max_iter=50)
    assert found.handed_over and found.status != bn.Status.INFEASIBLE


def test_an_answer_does_not_depend_on_its_neighbours(program):
    theta = program.theta[:, :12].copy()
    theta[[0, 1, -1], [3, 4, 5]] = np.nan
    together, alone = solve(program.bm, theta), solve(program.bm, theta[:, ::-1], lanes=1)
    assert together.status[3:6].tolist() == [bn.Status.INVALID_NUMBER] * 3
    assert np.array_equal(together.x, alone.x[:, ::-1], equal_nan=True)
    assert_optimal(program.bm, together.select(slice(6, None)))


def test_an_unfinished_solution_resumes(program):
    theta = program.theta[:, 1:9]
    whole, part = solve(program.bm, theta), solve(program.bm, theta, max_iter=1)
    assert np.all(part.status == bn.Status.ITERATION_LIMIT) and np.all(part.iterations == 1)
    for _ in range(2 * whole.iterations.max()):
        part = solve(program.bm, theta, part, max_iter=1)
    assert_optimal(program.bm, part)
    assert not part.iterations.any() and not part.handed_over.any()
    np.testing.assert_allclose(part.objective, whole.objective, rtol=1e-9)


def test_theta_may_enter_in_any_way():
    m = bn.Model()
    t = m.parameter("t", default=[1.0])[0]
    x = m.variable("x", 3, lower=bn.stack([-9, bn.floor(t), t]), upper=bn.stack([9, 1e20, t]))
    m.maximize(-bn.sum((x - bn.sin(t)) ** 2) + bn.where(t > 2, 4, 0) * x[0])
    bm, t = bn.BatchModel(m), np.array([-1.5, 0.5, 1.5, 2.5])
    found = solve(bm, t[None])
    assert_optimal(bm, found)
    assert not found.handed_over.any()
    np.testing.assert_allclose(found.x, [np.sin(t) + 2 * (t > 2), np.maximum(np.sin(t), np.floor(t)), t])


def test_few_parameters_may_move_many_terms():
    m = bn.Model()
    x, t, ramp = m.variable("x", 9, upper=1), m.parameter("t", default=[0.0, 1.0]), np.arange(9.0)
    m.minimize(bn.sum((x - t[0] * ramp - t[1] + 2) ** 2))
    found = solve(bn.BatchModel(m), [0.5, 0.25])
    assert found.solved and not found.handed_over
    np.testing.assert_allclose(found.x, np.minimum(0.5 * ramp - 1.75, 1))


def test_a_shallow_edge_is_followed_to_its_end_and_an_endless_one_is_handed_over():
    m = bn.Model()
    x, t = m.variable("x", 2, lower=0), m.parameter("t", default=[1.0, 1e3])
    m.constraint("reach", x[1], upper=t[1])
    m.minimize(x[0] + t[0] * x[1])
    found = solve(bn.BatchModel(m), np.array([[-1e-6, 1e3], [-1.0, INF]]).T)
    assert found.status.tolist() == [bn.Status.SOLVED, bn.Status.UNBOUNDED]
    assert found.handed_over.tolist() == [False, True]
    np.testing.assert_allclose(found.x[:, 0], [0, 1e3])


@pytest.mark.parametrize(
    ("objective", "row", "reason"),
    [
        (lambda x: 1e8 * x[0] ** 2 - 1e-8 * x[1] ** 2, bn.sum, "not convex"),
        (lambda x: x[0] * x[1], bn.sum, "not convex"),
        (lambda x: bn.sum(x**2 + bn.floor(x)), bn.sum, "not quadratic"),
        (lambda x: bn.sum(x**2), lambda x: bn.where(x[0] > 0, 1, 0) + x[1], "not linear"),
    ],
)
def test_other_classes_are_declined(objective, row, reason):
    with pytest.raises(ValueError, match=reason):
        solve(small(objective, (row, -INF, 1), lower=-1, upper=1))


def test_matrices_that_vary_or_are_too_large_are_declined():
    m = bn.Model()
    m.minimize(bn.sum(m.parameter("t", default=[1.0, 2.0]) * m.variable("x", 2) ** 2))
    with pytest.raises(ValueError, match="depends on θ"):
        solve(bn.BatchModel(m))
    with pytest.raises(ValueError, match="300 inequalities can be active"):
        solve(small(lambda x: bn.sum(x**2), size=300, lower=1))


def test_on_the_card(cupy):
    m = bn.Model()
    x, t = m.variable("x", 3, lower=0), m.parameter("t", default=[1.0, 2.0, 3.0])
    m.constraint("total", bn.sum(x), lower=1, upper=1)
    m.minimize(t @ x)
    found = solve(bn.BatchModel(m, device="cuda"), np.array([[1.0, 2, 3], [3, 1, 2], [5, 4, -1]]).T)
    assert found.solved.all() and not found.handed_over.any()
    np.testing.assert_allclose(found.x, np.eye(3), atol=1e-9)


@pytest.mark.parametrize("rank", [0, 14])
def test_derivatives_on_the_shared_factors_are_the_general_ones(rank, monkeypatch):
    random, n = np.random.default_rng(rank), 8
    m = bn.Model()
    q, b = m.parameter("q", default=np.ones(n)), m.parameter("b", default=np.zeros(7))
    x = m.variable("x", n, lower=bn.concatenate([np.ones(1), b[:1] - np.ones(n - 1)]), upper=1)
    m.maximize(q @ x - (bn.sum((random.normal(size=(rank, n)) @ x) ** 2) / 20 if rank else 0))
    rows = random.normal(size=(6, n - 1)) @ x[1:] + 0.1 * x[0] - bn.sin(b[1:])
    m.constraint("rows", rows, lower=[0, 0, -1, -1, -INF, -INF], upper=[0, 0, 1, 1, 1, 1])
    bm, other = bn.BatchModel(m), bn.BatchModel(m)
    found = solve(bm, np.vstack([random.normal(size=(n, 6)), random.normal(0, 0.2, (7, 6))]))
    v, w = random.normal(size=(bm.npar, 6)), random.normal(size=(n, 6))

    def products(sensitivity):
        return [
            sensitivity.jprod(v, of="z_upper"),
            sensitivity.jtprod(w),
            sensitivity.jtprod(w, of="z_lower"),
        ]

    with monkeypatch.context() as patch:
        patch.delattr("batchnlp.solver.sensitivity.derivative.Regular")  # as all are plain
        shared = products(bn.Sensitivity(bm, found))
    monkeypatch.setattr("batchnlp.solver.sensitivity.derivative.shared_factors", lambda bm: None)
    for ours, general in zip(shared, products(bn.Sensitivity(other, found)), strict=True):
        np.testing.assert_allclose(ours, general, atol=1e-8)


@pytest.mark.parametrize("density", [0.02, 0.15, 0.9])
def test_a_constant_product_is_numpys_in_every_form(density):
    random = np.random.default_rng(0)
    matrix, vectors = (
        random.normal(size=(40, 90)) * (random.random((40, 90)) < density),
        random.random((90, 19)),
    )
    matrix[3], matrix[:, 5] = 0, 0
    method = bn.loops.Method(lambda vector: product(matrix, vector), {"vector": 90})
    for layout in (vectors, np.asfortranarray(vectors), np.broadcast_to(vectors[:, :1], (90, 200))):
        np.testing.assert_allclose(method(layout), matrix @ layout, atol=1e-13)
