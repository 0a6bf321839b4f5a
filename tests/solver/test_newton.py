import numpy as np
import pytest
import scipy.optimize
import scipy.sparse

import batchnlp as bn
from batchnlp import Status
from tests.solver.models import check_limits_warm_starts_and_nan


def equations(function, size=1, default=0.0, device="cpu", **variable):
    m = bn.Model()
    x, p = m.variable("x", size, **variable), m.parameter("p", default=np.broadcast_to(default, size))
    m.constraint("f", function(x, p), lower=0, upper=0)
    return bn.BatchModel(m, device)


def network(seed, size):
    """A monotone system, and so one with a single root, with its rows shuffled."""
    random = np.random.default_rng(seed)
    links = scipy.sparse.random(size, size, min(1, 3 / size), random_state=seed).toarray()
    matrix, order = links - links.T + np.eye(size), random.permutation(size)
    return random, lambda x, p: (matrix @ x + 0.3 * x**3 + 0.5 * np.sin(x) - p)[order]


@pytest.mark.parametrize("size", [1, 4, 30])
def test_random_systems_match_minpack_in_any_units(size):
    random, function = network(size, size)
    theta = 1 + random.normal(size=(size, 24)) * np.geomspace(0.01, 20, 24)  # near the nominal one, and far
    roots = [scipy.optimize.root(function, np.cbrt(p), (p,), "lm", tol=1e-14).x for p in theta.T]
    for rows, units in [(1, 1), 10.0 ** random.choice([-6, 0, 6], (2, size))]:
        bm = equations(lambda x, p: rows * function(x / units, p), size, 1.0)  # noqa: B023
        found = bn.solve(bm, theta)
        assert found.method == "newton" and found.solved.all() and not found.handed_over.any()
        np.testing.assert_allclose(found.x.T / units, roots, atol=1e-5)
        np.testing.assert_allclose(
            found.primal_residual, abs(bm.constraints(found.x, theta)).max(0), atol=1e-7
        )
        assert not found.y.any()
        np.testing.assert_array_equal(bn.solve(bm, theta[:, ::-1], lanes=3).x[:, ::-1], found.x)


def test_limits_warm_starts_and_nan():
    random, function = network(0, 12)
    bm, theta = equations(function, 12, 1.0), 1 + random.normal(size=(12, 3)) * [0.1, 1, 10]
    check_limits_warm_starts_and_nan(bm, theta, atol=1e-5)


def test_a_jacobian_that_theta_changes_in_one_row_takes_mixed_chord_steps():
    random, function = network(2, 30)
    m = bn.Model()
    x, gain = m.variable("x", 30), m.parameter("gain", 0.0)
    row = np.argmax(abs(function(np.eye(30)[0], 0) - function(np.zeros(30), 0)))
    m.constraint("f", function(x, 0.1) + np.eye(30)[row] * gain * x[0], lower=0, upper=0)
    gains = random.uniform(2, 6, 5)  # for which plain chord steps diverge
    found = bn.solve(bn.BatchModel(m), gains[None], tol=1e-9)
    assert found.solved.all() and (found.iterations > 3).all() and (found.iterations < 12).all()
    for gain, root in zip(gains, found.x.T, strict=True):
        assert abs(function(root, 0.1) + np.eye(30)[row] * gain * root[0]).max() < 1e-9


def test_a_variable_that_only_one_row_defines_follows_the_others_within_its_bounds():
    random, function = network(3, 12)
    m = bn.Model()
    x, p = m.variable("x", 12), m.parameter("p", np.ones(12))
    total = m.variable("total", upper=m.parameter("most", 100.0))
    m.constraint("definition", 3 * total - bn.sum(x**2), lower=1, upper=1)
    m.constraint("f", function(x, p), lower=0, upper=0)
    bm = bn.BatchModel(m)
    found = bn.solve(bm, {"p": random.uniform(0.95, 1.05, (12, 2)), "most": [100, 0.5]})
    assert found.status.tolist() == [Status.SOLVED, Status.INFEASIBLE]
    assert 3 * found["total"][0] == pytest.approx(1 + (found["x"][:, 0] ** 2).sum(), rel=1e-12)
    assert bn.solve(bm).iterations == 0, "the default start stands for the nominal root"


@pytest.mark.parametrize("sense", ["minimize", "maximize"])
def test_multipliers_match_the_general_method(sense):
    random, function = network(1, 5)
    m = bn.Model()
    x, p = m.variable("x", 5, lower=-9), m.parameter("p", default=np.ones(5))
    held = m.variable("held", 1, lower=p[0], upper=p[0])
    m.constraint("f", function(x, held), lower=p, upper=p)
    getattr(m, sense)(bn.sum(bn.exp(x)) + x[0] * held[0])
    bm, theta = bn.BatchModel(m), random.normal(size=(5, 6))
    found, general = bn.solve(bm, theta), bn.solve(bm, theta, tol=1e-10, method="interior-point")
    assert found.method == "newton" and found.solved.all() and not found.handed_over.any()
    for name in ("x", "y", "z_lower", "z_upper", "objective"):
        np.testing.assert_allclose(getattr(found, name), getattr(general, name), atol=1e-6)


def test_steps_are_shortened_and_stay_within_the_bounds():
    bm = equations(lambda x, p: bn.atan(bn.log(x)) - p, lower=0, upper=50, start=40)
    found = bn.solve(bm, np.array([[-1, 0, 1, 1.5]]))  # the last root is beyond the bound
    np.testing.assert_allclose(found.x[0, :3], np.exp(np.tan([-1, 0, 1])), rtol=1e-5)
    assert found.handed_over.tolist() == [False, False, False, True]
    assert found.status[3] == Status.INFEASIBLE


def test_a_step_to_where_rounding_hides_the_violation_finds_no_root():
    assert not bn.solve(equations(lambda x, p: bn.sin(x) + p, default=2.0, start=np.pi / 2)).solved


def test_a_root_that_is_not_isolated_is_not_taken_for_a_minimum():
    m = bn.Model()
    x, p = m.variable("x", 2), m.parameter("p", default=[1.0])
    m.constraint("f", bn.stack([0.1 * x[0] + 0.3 * x[1], 0.7 * x[0] + 2.1 * p[0] * x[1]]), lower=0, upper=0)
    m.minimize(bn.cos(x[0]))
    found = bn.solve(bn.BatchModel(m))
    assert found.handed_over and found.objective == pytest.approx(-1)


def test_other_models_are_declined():
    with pytest.raises(ValueError, match="not as many equalities"):
        bn.solve(equations(lambda x, p: bn.sum(x) - 1, 2), method="newton")
    with pytest.raises(ValueError, match="singular"):
        bn.solve(equations(lambda x, p: x[0] - p, 2), method="newton")


def test_on_cuda(cupy):
    bm = equations(lambda x, p: x[::-1] * [1, 2] + 0.1 * x**2 - p, 2, device="cuda")
    found = bn.solve(bm, np.array([[2.1, 1.1], [2.4, 2.1]]))
    assert found.solved.all() and not found.handed_over.any()
    np.testing.assert_allclose(found.x, [[1, 1], [2, 1]], atol=1e-5)
