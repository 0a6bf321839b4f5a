"""`solve`, `inv`, `det` and `cholesky` on expressions, against NumPy and JAX."""

import itertools
import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import batchnlp as bn
from batchnlp.derivatives.matrix_free import forward
from batchnlp.graph import build
from batchnlp.modelling.linear_algebra import MOST_ROWS
from tests.engine.reference import assert_matches_jax, densify
from tests.engine.test_numpy_functions import assert_like_numpy


def test_all_derivatives_match_jax():
    def formula(ns, x, p):
        linalg = (np if ns is bn else jnp).linalg
        a = ns.sin(x[:9]).reshape(3, 3) + p[0] * np.eye(3)[::-1]
        factor = linalg.cholesky(a @ a.T + np.eye(3))
        return linalg.det(a), [linalg.solve(a, x[9:] * p[1]), linalg.inv(a[1:, 1:]), factor]

    assert_matches_jax(formula, 12, 2, "cpu")


def test_every_instance_has_pivots_of_its_own(device):
    def functions(a, b):
        return np.linalg.solve(a, b), np.linalg.inv(a), np.linalg.det(a)

    a, b = np.eye(3)[list(itertools.permutations(range(3)))] * [2, -3, 5] + 1e-20, np.array([1.0, 2, 3])
    results = bn.BatchFunction(functions, {"a": (3, 3), "b": 3}, device)(a.reshape(6, 9).T, b)
    for ours, theirs in zip(results, functions(a, b), strict=True):
        np.testing.assert_allclose(ours.T.reshape(theirs.shape), theirs, rtol=1e-14, atol=1e-30)


@pytest.mark.parametrize(
    "shapes",
    [
        [(1, 1), (1,)],
        [(3, 3), (3, 2)],
        [(2, 3, 3), (3,)],
        [(1, 1, 3, 3), (4, 3, 2)],
        [(2, 1, 2, 2), (3, 2, 1)],
        [(0, 2, 2), (2,)],
        [(0, 0), (0,)],
        [(MOST_ROWS, MOST_ROWS), (MOST_ROWS,)],
    ],
)
def test_solve_broadcasts_as_numpy_does(shapes):
    assert_like_numpy(np.linalg.solve, *shapes)


@pytest.mark.parametrize("shape", [(1, 1), (2, 3, 4, 4), (0, 0), (0, 2, 2)])
def test_stacks(shape):
    def formula(a):
        lopsided = a @ a.mT + 9 * np.eye(shape[-1]) + np.triu(a) / 9  # each factor reads just one triangle
        factors = np.linalg.cholesky(lopsided) + np.linalg.cholesky(lopsided, upper=True)
        return np.linalg.inv(a) + np.linalg.det(a)[..., None, None] + factors

    assert_like_numpy(formula, shape)


def leibniz(a):
    """The determinant as a polynomial, which has no pivots."""
    orders = np.array(list(itertools.permutations(range(len(a)))))
    return a[np.arange(len(a)), orders].prod(axis=1) @ np.linalg.det(np.eye(len(a))[orders]).round()


def cramer(a):
    return bn.stack([leibniz(bn.where(np.arange(4) == j, 1, a)) for j in range(4)]) / leibniz(a)


def three_derivatives(formula, points):
    """The value and derivatives along a line, and the dense Hessian, of a function of a 4 × 4 matrix."""
    m = bn.Model()
    value = formula(m.variable("a", (4, 4)))
    for order in range(4):
        m.constraint(f"c{order}", value, lower=0)
        value = bn.Expr(forward(value.node, "x", build.constant(np.cos(np.arange(16)))), (), value.block)
    bm = bn.BatchModel(m)
    plain = bn.Model()
    plain.minimize(formula(plain.variable("a", (4, 4))))
    second = bn.BatchModel(plain)
    hessian = second.lagrangian_hessian(points, y=np.zeros(0))
    return bm.constraints(points), densify(second.hessian_structure(), hessian, (16, 16))


def test_derivatives_at_ties_zeros_and_singular_matrices():
    matrices = np.random.default_rng(0).integers(-1, 2, (200, 4, 4)).astype(float)
    matrices[:3] = [np.zeros((4, 4)), np.ones((4, 4)), np.eye(4)[::-1]]
    is_regular, weights = np.linalg.det(matrices).round() != 0, np.array([1, -2, 3, 0.5])
    assert 50 < is_regular.sum() < 150
    for ours, reference, chosen in [
        (np.linalg.det, leibniz, matrices),
        (
            lambda a: weights @ np.linalg.solve(a, np.ones(4)),
            lambda a: weights @ cramer(a),
            matrices[is_regular],
        ),
    ]:
        points = chosen.reshape(-1, 16).T
        for pair in zip(three_derivatives(ours, points), three_derivatives(reference, points), strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-10, atol=1e-9, equal_nan=False)


@settings(derandomize=True, deadline=None, max_examples=16)
@given(st.integers(0, 2**16), st.integers(2, 4), st.sampled_from(["solve", "inv", "det", "cholesky"]))
def test_the_jacobian_has_just_the_entries_that_the_zeros_leave(seed, n, name):
    rng = np.random.default_rng(seed)
    mask = (rng.random((n, n)) < 0.3) | np.eye(n, dtype=bool)
    mask = mask | mask.T if name == "cholesky" else rng.permutation(mask)

    def formula(x):
        entries = x[:n] + 4 * np.eye(n)
        stacked = np.block([[entries[i, j] if mask[i, j] else 0 for j in range(n)] for i in range(n)])
        matrix = stacked if seed % 2 else entries * mask
        return np.ravel(getattr(np.linalg, name)(matrix, *[x[n]] * (name == "solve")))

    point, m = rng.uniform(0.5, 1, (n + 1, n)), bn.Model()
    m.constraint("c", formula(m.variable("x", point.shape)), lower=0)
    steps = 1e-5 * np.eye(point.size).reshape(-1, *point.shape)
    expected = np.transpose([(formula(point + step) - formula(point - step)) / 2e-5 for step in steps])
    bm = bn.BatchModel(pickle.loads(pickle.dumps(m)))
    np.testing.assert_array_equal(bm.jacobian_structure(), np.nonzero(abs(expected) > 1e-9))
    ours = densify(bm.jacobian_structure(), bm.constraints_jacobian(point.ravel()), expected.shape)
    np.testing.assert_allclose(ours, expected, rtol=1e-6, atol=1e-8)


def test_a_singular_matrix_gives_no_number_unless_its_branch_is_not_taken():
    m = bn.Model()
    a = m.variable("a", (2, 2))
    m.minimize(bn.where(np.linalg.det(a) != 0, np.linalg.inv(a).sum(), a[0, 0] ** 2))
    m.constraint("c", [np.linalg.solve(a, [1, 1])[0], np.linalg.cholesky(-a)[0, 0]], lower=0)
    bm, point = bn.BatchModel(m), [1, 2, 2, 4]
    assert not np.isfinite(bm.constraints(point)).any()
    assert bm.objective_gradient(point).tolist() == [2, 0, 0, 0]


def test_a_constant_matrix_of_any_size_keeps_a_model_linear():
    rng, m = np.random.default_rng(0), bn.Model()
    matrix, goal = rng.normal(size=(30, 30)) + 9 * np.eye(30), rng.normal(size=30)
    m.minimize(bn.sum((np.linalg.solve(matrix, m.variable("x", 30, lower=-99)) - goal) ** 2))
    solution = bn.solve(bn.BatchModel(m), method="active-set")
    np.testing.assert_allclose(solution.x.ravel(), matrix @ goal, atol=1e-6)


def test_an_eigenvalue_is_a_root_of_the_determinant():
    m, matrix = bn.Model(), np.array([[2.0, 1, 0], [1, 2, 1], [0, 1, 2]])
    m.constraint("c", np.linalg.det(matrix - m.variable("x", start=4) * np.eye(3)), lower=0, upper=0)
    np.testing.assert_allclose(bn.solve(bn.BatchModel(m)).x.ravel(), np.linalg.eigvalsh(matrix)[-1])


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda a: np.linalg.det(a[:2]), np.linalg.LinAlgError, r"square.*\(2, 17\)"),
        (lambda a: np.linalg.inv(a), ValueError, "up to 16 × 16"),
        (lambda a: np.linalg.solve(a[:2, :2], a[0, :3]), ValueError, r"\(2,\).*got \(3,\)"),
        (lambda a: np.linalg.inv(np.triu(a[:3, :3], 1)), np.linalg.LinAlgError, "singular whatever"),
        (lambda a: np.linalg.solve(np.ones((2, 2)), a[:2]), np.linalg.LinAlgError, "Singular"),
    ],
)
def test_mistakes_name_their_cause(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(bn.Model().variable("a", (17, 17)))
