"""Derivatives at the points where formulas, as people spell them, break."""

import numpy as np
import pytest

import batchnlp as bn
from tests.engine.reference import densify

LOG2 = np.log(2)


def derivatives(formula, points, device, theta=None, dtype=np.float64):
    """f, ∇f and the Hessian at each column of `points`, after checking that all modes agree."""
    points = np.atleast_2d(np.asarray(points, float))
    n = len(points)
    m = bn.Model()
    x = m.variable("x", n)
    f = bn.sum(formula(x) if theta is None else formula(x, m.parameter("p", theta)))
    m.minimize(f)
    m.constraint("f", f, lower=0)
    bm = bn.BatchModel(m, device, dtype)
    v = np.arange(1.0, n + 1)
    names = "objective objective_gradient constraints_jacobian constraints_jprod"
    names += " lagrangian_hessian lagrangian_hprod"
    results = bm.evaluate(points, outputs=names.split(), y=[0.5], obj_weight=0.5, v=v).values()
    value, gradient, jacobian, slope, lower, product = results
    assert {result.dtype for result in results} == {np.dtype(dtype)}
    lower = densify(bm.hessian_structure(), lower, (n, n))
    hessian = lower + lower.transpose(1, 0, 2) * (1 - np.eye(n))[..., None]
    if np.isfinite(gradient).all():
        close(densify(bm.jacobian_structure(), jacobian, (1, n))[0], gradient)
        close(slope[0], v @ gradient)
        close(product, np.einsum("ijb,j->ib", hessian, v))
    return value, np.squeeze(gradient), np.squeeze(hessian)


def close(ours, expected):
    np.testing.assert_allclose(ours, expected, rtol=1e-12, atol=2e-15, equal_nan=False)


def check(formula, points, device, *expected, **options):
    for ours, wanted in zip(derivatives(formula, points, device, **options), expected, strict=True):
        close(ours, wanted)


def test_power_at_zero_with_exponents_as_data_or_parameters(device):
    expected = [1], [0, 1, 0], np.diag([0, 0, 2])
    check(lambda x: x ** np.array([0, 1, 2]), np.zeros((3, 1)), device, *expected)
    check(lambda x, p: x**p, np.zeros((3, 1)), device, *expected, theta=[0, 1, 2])


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: bn.where(x > 0, bn.sqrt(x), 0),
        lambda x: bn.where(x <= 0, 0, 0.5 * (2 * x**0.5)),
        lambda x: bn.sqrt(bn.where(x > 0, x, 0)),
        lambda x: bn.sqrt(bn.relu(x)),
        lambda x: bn.where(x > 0, bn.sum(bn.sqrt(x[np.zeros(40, int)])) / 40, 0),
        lambda x: bn.sqrt(bn.sum(bn.relu(x[np.zeros(40, int)])) / 40),
    ],
)
def test_an_untaken_branch_has_no_effect(formula, device):
    check(formula, [-3, 0, 4], device, [0, 0, 2], [0, 0, 0.25], [0, 0, -1 / 32])


def test_unused_elements_and_constant_ones_have_no_effect(device):
    expected = [2], [0, 0.25], np.diag([0, -1 / 32])
    check(lambda x: bn.sqrt(x)[1:], [[-1], [4]], device, *expected)
    check(lambda x: bn.where([False, True], bn.sqrt(x), 0), [[-1], [4]], device, *expected)
    check(lambda x: bn.sqrt(bn.concatenate([np.zeros(30), x[1:]])), [[-1], [4]], device, *expected)


SOFTPLUS = [
    bn.softplus,
    lambda x: bn.log(1 + bn.exp(x)),
    lambda x: np.log1p(np.exp(x)),
    lambda x: bn.log(bn.exp(2 * x * 0.5) + 1.0),
    lambda x: bn.maximum(x, 0) + bn.log1p(bn.exp(-abs(x))),
    lambda x: bn.log(1 + bn.exp(-abs(x))) + bn.relu(x),
    lambda x: (bn.relu(x) - 3 * x) + bn.log(1 + bn.exp(-abs(x))) + 3 * x,
    lambda x: (x + abs(x)) / 2 + bn.log1p(bn.exp(-abs(x))),
    lambda x: bn.where(x > 0, x, 0) + bn.log1p(bn.exp(-abs(x))),
    lambda x: bn.where(x > 0, x + bn.log1p(bn.exp(-x)), bn.log1p(bn.exp(x))),
    lambda x: bn.where(x >= 0, x + bn.log1p(bn.exp(-abs(x))), bn.log1p(bn.exp(-abs(x)))),
    lambda x: -bn.log(1 / (1 + bn.exp(x))),
    lambda x: -bn.log(1 - bn.sigmoid(x)),
    lambda x: bn.logsumexp(bn.concatenate([x, [0.0]])),
    lambda x: bn.log(bn.cosh(x / 2)) + x / 2 + LOG2,
    lambda x: bn.log10(1 + np.e**x) * np.log(10),
    lambda x: -bn.log1p(-bn.sigmoid(x)),
    lambda x: x + bn.log1p(bn.exp(-abs(x))) + bn.relu(-x),
    lambda x: -(-bn.where(x >= 0, x, 0) - bn.log1p(bn.exp(-abs(x)))),
]


@pytest.mark.parametrize("formula", SOFTPLUS)
def test_softplus(formula, device):
    value, slope, curvature = derivatives(formula, [-800, 0, 800], device)
    np.testing.assert_allclose(value, [0, LOG2, 800], atol=1e-12)
    close([slope, curvature], [[0, 0.5, 1], [0, 0.25, 0]])


@pytest.mark.parametrize(
    "formula",
    [
        bn.sigmoid,
        lambda x: 1 / (1 + bn.exp(-x)),
        lambda x: 3 / (bn.exp(-x) + 1) / 3,
        lambda x: bn.exp(x) / (1 + bn.exp(x)),
        lambda x: bn.exp(x) * (1 / (1 + bn.exp(x))),
        lambda x: (1 + bn.exp(-x)) ** -1,
        lambda x: bn.exp(x / 2) / (bn.exp(x / 2) + bn.exp(-x / 2)),
        lambda x: 0.5 + 0.5 * ((bn.exp(x) - 1) / (bn.exp(x) + 1)),
        lambda x: bn.where(x >= 0, 1 / (1 + bn.exp(-abs(x))), bn.exp(-abs(x)) / (1 + bn.exp(-abs(x)))),
    ],
)
def test_logistic(formula, device):
    check(formula, [-800, 0, 800], device, [0, 0.5, 1], [0, 0.25, 0], [0, 0, 0])


@pytest.mark.parametrize(
    "formula",
    [
        bn.logsumexp,
        lambda x: bn.log(bn.sum(bn.exp(x))),
        lambda x: bn.log(bn.exp(x[0]) + bn.exp(x[1])),
        lambda x: bn.log(bn.mean(bn.exp(x))) + LOG2,
        lambda x: bn.log(np.full(50, 1 / 25) @ bn.exp(x[np.arange(50) % 2])),
        lambda x: x[0] - bn.log((bn.exp(x) / bn.sum(bn.exp(x)))[0]),
        lambda x: bn.maximum(x[0], x[1]) + bn.log1p(bn.exp(-abs(x[0] - x[1]))),
    ],
)
@pytest.mark.parametrize("level", [-1000, 1000])
def test_log_sum_exp(formula, level, device):
    value, gradient, hessian = derivatives(formula, [[level], [level]], device)
    np.testing.assert_allclose(
        [*value, *gradient, *hessian.ravel()], [level + LOG2, 0.5, 0.5, 0.25, -0.25, -0.25, 0.25]
    )


@pytest.mark.parametrize(
    ("formula", "curvature"),
    [
        (lambda x: bn.norm(x) ** 2, 2),
        (lambda x: bn.norm(x) * bn.norm(x), 2),
        (lambda x: bn.sqrt(x @ x) ** 2, 2),
        (lambda x: ((x[0] ** 2 + x[1] ** 2) ** 0.5) ** 2, 2),
        (lambda x: abs(x) ** 2, 2),
        (lambda x: abs(x) ** 3, 0),
        (lambda x: bn.norm(x) ** 3, 0),
        (lambda x: bn.sum(x * x) ** 1.25, 0),
        (lambda x: bn.sqrt(bn.mean(x**2)) ** 4, 0),
        (bn.norm, 0),
        (lambda x: (bn.norm(x) / 0.1) ** 2, 200),
        (lambda x: 0.5 * bn.norm(x) * bn.norm(x), 1),
        (lambda x: (3 * abs(x)) ** 2, 18),
        (lambda x: bn.norm(x[:, None], axis=1)[::-1] ** 2, 2),
        (lambda x: bn.sqrt(x @ (3 * np.eye(2)) @ x) ** 2, 6),
    ],
)
def test_powers_of_norms_at_zero(formula, curvature, device):
    check(formula, np.zeros((2, 1)), device, [0], [0, 0], curvature * np.eye(2))


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (lambda x, p: bn.relu(x) + bn.log1p(bn.exp(-p * abs(x))) / p,
         ([0, LOG2 / 3, 800], [0, 0.5, 1], [0, 0.75, 0])),
        (lambda x, p: bn.log(1 + p * bn.exp(x)),
         ([0, 2 * LOG2, 800 + np.log(3)], [0, 0.75, 1], [0, 3 / 16, 0])),
        (lambda x, p: bn.log(bn.sum(p * bn.exp(x[[0] * 40]))) - np.log(120),
         ([-800, 0, 800], [1] * 3, [0] * 3)),
        (lambda x, p: 1 / (1 + p * bn.exp(-x)), ([0, 0.25, 1], [0, 3 / 16, 0], [0, 3 / 32, 0])),
        (lambda x, p: (1 + bn.exp(-x)) ** -2, ([0, 0.25, 1], [0, 0.25, 0], [0, 0.125, 0])),
        (lambda x, p: 1 / bn.cosh(x) ** 2, ([0, 1, 0], [0, 0, 0], [0, -2, 0])),
    ],
)  # fmt: skip
def test_exponentials_with_scales_weights_and_powers(formula, expected, device):
    results = derivatives(formula, [-800, 0, 800], device, theta=3.0)
    np.testing.assert_allclose(results, expected, rtol=1e-12, atol=1e-12)


def test_a_weight_of_either_sign_keeps_its_value_and_its_nan(device):
    x = np.array([-3, -0.8, 0.5, 40])
    with np.errstate(invalid="ignore"):
        wanted = np.log(1 - 2 * np.exp(x)) + 1 / (np.exp(x) - 2)
    ours = derivatives(lambda x, p: bn.log(1 + p * bn.exp(x)) + 1 / (bn.exp(x) + p), x, device, theta=-2.0)
    np.testing.assert_allclose(ours[0], wanted, rtol=1e-13)


def test_the_values_chosen_at_kinks(device):
    for formula, slope in [
        (abs, 0),
        (bn.relu, 0),
        (lambda x: bn.maximum(x, 0), 0.5),
        (lambda x: bn.minimum(0, x), 0.5),
    ]:
        check(formula, [0], device, [0], slope, 0)


@pytest.mark.parametrize(
    "formula",
    [bn.sqrt, bn.log, lambda x: bn.sqrt(x) ** 2, lambda x: 0 * bn.log(x), lambda x: bn.relu(bn.log(x)),
     lambda x: bn.maximum(bn.log(x), 1), lambda x: bn.minimum(1, bn.log(x)), lambda x: bn.softplus(bn.log(x)),
     lambda x: bn.log(bn.exp(x) - 1), lambda x: bn.logsumexp(bn.log(x)), lambda x: bn.sqrt(-(x**2))],
)  # fmt: skip
def test_a_true_nan_stays(formula, device):
    assert np.isnan(derivatives(formula, [-1], device)[0])


def test_two_indices_that_name_one_variable(device):
    i, j, c = np.array([0, 0, 1]), np.array([0, 1, 0]), np.array([1.0, 2, 3])
    check(lambda x: c * x[i] * x[j], [[1], [1]], device, [6], [7, 5], [[2, 5], [5, 0]])


def test_empty_blocks(device):
    m = bn.Model()
    a, b = m.variable("a", 0), m.variable("b", 3)
    m.minimize(bn.sum(bn.exp(a)) + bn.sum(b[[]]) + bn.sum(b**2))
    bm = bn.BatchModel(m, device)
    x = np.array([1.0, 2, 3])
    assert (bm.objective(x), bm.objective_gradient(x).tolist()) == (14, [2, 4, 6])
    assert bm.jacobian_csr(bm.constraints_jacobian(x)).shape == (0, 3)
    close(bm.hessian_csr(bm.lagrangian_hessian(x, y=[])).toarray(), 2 * np.eye(3))
    assert bn.BatchModel(bn.Model(), device).objective(np.zeros((0, 2))).tolist() == [0, 0]


def test_float32_stays_float32(device):
    check(lambda x: x**3 + 0.5 * x, [2], device, [9], 12.5, 12, dtype=np.float32)


def test_a_changed_parameter_reaches_the_result(device):
    m = bn.Model()
    m.minimize(m.variable("x") ** m.parameter("p", 2.0))
    bm, theta = bn.BatchModel(m, device), np.array([2.0])
    for theta[0], expected in ((2, [4, 4, 2]), (3, [8, 12, 12])):
        results = bm.evaluate(
            [2], theta, outputs=["objective", "objective_gradient", "lagrangian_hessian"], y=[]
        )
        close([np.ravel(result)[0] for result in results.values()], expected)
