"""Models with a scan in each method, against SciPy and against the same problem without a scan."""

import numpy as np
import pytest
from scipy.optimize import curve_fit

import batchnlp as bn
from tests.modes import run_terms

STEPS = 12


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    run_terms(monkeypatch, "interpret")


def growth(level, rate, capacity):
    return level + rate * level * (1 - level / capacity)


def levels(_, rate, capacity):
    found = [0.1]
    for _ in range(STEPS):
        found.append(growth(found[-1], rate, capacity))
    return np.array(found[1:])


@pytest.mark.parametrize("sums_in_the_carry", [False, True])
def test_a_fit_and_its_covariance_match_scipy(sums_in_the_carry):
    m = bn.Model()
    k, data = m.variable("k", 2, start=[0.4, 1.5]), m.parameter("data", np.zeros(STEPS))

    def step(carry, seen):
        level = growth(carry[0], *k)
        return (level, carry[1] + (level - seen) ** 2), level

    (_, total), path = bn.scan(step, (0.1, 0.0), data)
    m.minimize(total if sums_in_the_carry else bn.sum((path - data) ** 2))
    bm = bn.BatchModel(m)
    theta = levels(None, 0.6, 2)[:, None] + np.random.default_rng(0).normal(0, 0.02, (STEPS, 3))
    fits = bn.solve(bm, theta, tol=1e-9)
    assert fits.method == "least-squares" and fits.solved.all()
    covariances = bn.covariance(bm, fits)
    for i, column in enumerate(theta.T):
        x, covariance = curve_fit(levels, None, column, [0.4, 1.5])
        np.testing.assert_allclose(fits.x[:, i], x, rtol=1e-6)
        np.testing.assert_allclose(covariances[..., i], covariance, rtol=1e-4)


def pendulum(has_scan):
    """Single or multiple shooting. Presolve can remove `push`, which an equality defines."""
    m = bn.Model()
    u, push = m.variable("u", 5, lower=-0.6, upper=0.6), m.variable("push")
    first = m.parameter("first", [0.5, 0.0])
    m.constraint("push", push - 0.5 * u[0], lower=0, upper=0)

    def advance(s, torque):
        return s + 0.4 * bn.stack([s[1], torque + push - bn.sin(s[0])])

    if has_scan:
        path = bn.scan(lambda s, torque: (advance(s, torque),) * 2, first, u)[1]
    else:
        path = m.variable("path", (5, 2))
        m.constraint(
            "dynamics", path - advance(bn.concatenate([first[None], path[:-1]]).T, u).T, lower=0, upper=0
        )
    m.constraint("speed", path[:, 1], lower=-0.3)
    m.minimize(bn.sum(path**2) + 0.1 * bn.sum(u**2))
    return bn.BatchModel(m)


def test_single_shooting_and_its_sensitivity_match_multiple_shooting():
    theta = np.array([[0.5, 0.8, -0.4], [0.0, 0.1, 0.3]])
    models = pendulum(True), pendulum(False)
    ours, theirs = (bn.solve(bm, theta, tol=1e-9) for bm in models)
    assert ours.method == "interior-point" and ours.solved.all()
    np.testing.assert_allclose(ours.x, theirs.x[:6], atol=1e-6)
    slopes = [bn.Sensitivity(bm, sol).jacobian() for bm, sol in zip(models, (ours, theirs), strict=True)]
    np.testing.assert_allclose(slopes[0], slopes[1][:6], atol=1e-5)


def test_newton_finds_the_rate_that_reaches_a_level():
    m = bn.Model()
    rate = m.variable("rate", start=0.3)
    last, _ = bn.scan(lambda level, _: (growth(level, rate, 2), None), 0.1, length=STEPS)
    m.constraint("level", last - m.parameter("level", levels(None, 0.35, 2)[-1]), lower=0, upper=0)
    found = bn.solve(bn.BatchModel(m))
    assert found.method == "newton" and found.x == pytest.approx([0.35], rel=1e-5)
