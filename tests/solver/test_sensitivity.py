"""Derivatives of solutions, against differences of solutions."""

import functools

import numpy as np
import pytest

import batchnlp as bn
from batchnlp.problems import load
from batchnlp.solver.sensitivity import derivative
from tests.solver.models import hs071, perturbed


def moving_bounds():
    """θ enters everywhere: an active bound of each kind, an equality, a fixed variable and the objective."""
    m = bn.Model()
    a = m.parameter("a", default=np.array([1.0, 2.0, 0.5, 1.5, 3.0]))
    lower, upper = bn.stack([a[0] ** 2, -9, a[2], -9, -9, -9]), bn.stack([9, -a[1], a[2], 9, 9, np.inf])
    x = m.variable("x", 6, lower=lower, upper=upper)
    m.maximize(-bn.sum(x**2) * a[3] - 0.1 * x[2] * x[3] * a[0] - 0.2 * x[0] * x[5])
    m.constraint("equality", x[3] + a[0] * x[4], lower=a[4], upper=a[4])
    m.constraint("above", bn.exp(x[5]) + x[2], lower=a[3] * a[1])
    m.constraint("below", x[3] - x[4], upper=-a[2] * 3)
    m.constraint("idle", x[3] * x[4], lower=-50 * a[0], upper=50)
    return m


@functools.cache
def shared(source):
    """So that tests share what is traced for a model."""
    return bn.BatchModel(source() if callable(source) else load(source))


@pytest.mark.parametrize("source", [hs071, moving_bounds, "ac-opf:8", "dc-opf:8"])
def test_products_match_central_differences(source):
    bm, rng, step = shared(source), np.random.default_rng(0), 1e-5
    theta = perturbed(bm, 5, 0.05)
    v, w = rng.normal(size=theta.shape), rng.normal(size=(bm.nvar, 5))
    ahead, behind = (bn.solve(bm, theta + h * v, tol=1e-11) for h in (step, -step))
    sensitivity = bn.Sensitivity(bm, bn.solve(bm, theta, tol=1e-9))
    moved = sensitivity.jprod(v)
    np.testing.assert_allclose(moved, (ahead.x - behind.x) / (2 * step), rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose((sensitivity.jtprod(w) * v).sum(axis=0), (moved * w).sum(axis=0), rtol=1e-5)
    slopes = (sensitivity.objective_gradient() * v).sum(axis=0)
    np.testing.assert_allclose(slopes, (ahead.objective - behind.objective) / (2 * step), rtol=1e-4)


def test_a_regular_instance_takes_the_short_ways_whatever_its_neighbours(monkeypatch):
    m = bn.Model()
    x, p = m.variable("x", 2, lower=-1), m.parameter("p", [1.0, 1.0])
    m.minimize(bn.exp(x[0]) - p[0] * x[0] + p[1] * (x[1] - 1) ** 2)
    bm = bn.BatchModel(m)
    mixed = bn.solve(bm, np.array([[2, 3, 0.1], [1, 0, 1]]), method="interior-point")  # the second is flat
    with monkeypatch.context() as patch:
        patch.delattr(derivative, "locate")
        sensitivity = bn.Sensitivity(bm, mixed.select([0, 2]))
        alone = sensitivity.jtprod([1, 0])
        patch.delattr(derivative, "Regular")
        np.testing.assert_allclose(sensitivity.objective_gradient()[0], [-np.log(2), 1], atol=1e-6)
    together = bn.Sensitivity(bm, mixed).jtprod([1, 0])
    np.testing.assert_allclose(together[0], [1 / 2, 1 / 3, 0], atol=1e-6)
    np.testing.assert_array_equal(together[:, [0, 2]], alone)


def test_one_solution_gives_its_whole_jacobian_both_ways():
    bm = shared(moving_bounds)
    sensitivity = bn.Sensitivity(bm, bn.solve(bm))
    jacobian = sensitivity.jprod(np.eye(5))
    np.testing.assert_allclose(jacobian, sensitivity.jtprod(np.eye(6)).T, atol=1e-8)
    np.testing.assert_allclose(jacobian[:3], np.diag([2, -1, 1, 0, 0])[:3], atol=1e-5)
    assert sensitivity.jprod(np.ones(5)).shape == (6,)


@pytest.mark.parametrize(
    ("name", "of"), [("dc3:40", "x"), ("portfolio:20", "x"), ("portfolio:20", "z_lower")]
)
def test_the_jacobian_by_either_mode_and_in_several_parts(name, of):
    bm, rng, step = shared(name), np.random.default_rng(0), 1e-6
    theta = perturbed(bm, 3, 0.05)
    v = theta * rng.normal(size=theta.shape)
    ahead, behind = (getattr(bn.solve(bm, theta + h * v, tol=1e-12), of) for h in (step, -step))
    jacobian = bn.Sensitivity(bm, bn.solve(bm, theta)).jacobian(of=of)
    assert min(jacobian.shape[:2]) > 16
    np.testing.assert_allclose((jacobian * v).sum(axis=1), (ahead - behind) / (2 * step), atol=1e-4)


def test_the_fallbacks_answer_has_the_same_derivatives():
    pytest.importorskip("ipyopt")
    bm = shared(hs071)
    ours, ipopts = bn.solve(bm), bn.solve(bm, max_iter=0, fallback="ipopt")
    assert ipopts.used_fallback
    np.testing.assert_allclose(*(bn.Sensitivity(bm, s).jacobian() for s in (ours, ipopts)), atol=1e-7)


def test_redundant_equalities_do_no_harm():
    m = bn.Model()
    x, total = m.variable("x", 2), m.parameter("total", default=np.ones(1))
    m.minimize(x[0] ** 2 + 3 * x[1] ** 2)
    m.constraint("twice", (bn.sum(x) - total) * np.array([1, 2]), lower=0, upper=0)
    bm = bn.BatchModel(m)
    sensitivity = bn.Sensitivity(bm, bn.solve(bm))
    np.testing.assert_allclose(sensitivity.jprod([1]), [0.75, 0.25], atol=1e-6)
    np.testing.assert_allclose(sensitivity.jtprod([1, 0]), [0.75], atol=1e-6)


def test_unsolved_columns_are_nan():
    bm = shared(hs071)
    sensitivity = bn.Sensitivity(bm, bn.solve(bm, np.array([[25, 25], [2, 40]])))
    for result in (
        sensitivity.jprod(np.ones(2)),
        sensitivity.jtprod(np.ones(4)),
        sensitivity.objective_gradient(),
        sensitivity.jacobian()[0],
    ):
        assert np.isnan(result[:, 0]).all() and np.isfinite(result[:, 1]).all()
    with pytest.raises(ValueError, match=r"v must have shape \(4, B\)"):
        sensitivity.jtprod(np.ones(2))
    with pytest.raises(ValueError, match="of must be one of 'x', 'y'"):
        sensitivity.jacobian(of="duals")
