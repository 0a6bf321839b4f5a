import numpy as np
import pytest
from scipy.integrate import solve_ivp

import batchnlp as bn
from batchnlp.problems import dc3_samples, load
from batchnlp.problems.library import optimal_control as quadrotor


def test_luksan_vlcek_follows_its_formulas():
    bm = bn.BatchModel(load("luksan-vlcek:7"))
    x = np.random.default_rng(0).normal(size=7)
    objective = sum(100 * (x[i - 1] ** 2 - x[i]) ** 2 + (x[i - 1] - 1) ** 2 for i in range(1, 7))
    constraints = [
        3 * v**3 + 2 * w - 5 + np.sin(v - w) * np.sin(v + w) + 4 * v - u * np.exp(u - v) - 3
        for u, v, w in np.lib.stride_tricks.sliding_window_view(x, 3)
    ]
    assert bm.start.tolist() == [-1.2, 1, -1.2, 1, -1.2, 1, -1.2]
    assert bm.objective(x) == pytest.approx(objective)
    np.testing.assert_allclose(bm.constraints(x), constraints)


@pytest.mark.parametrize(("name", "objective"), [("dc3", -14.282105), ("dc3-nonconvex", -10.946508)])
def test_dc3_reproduces_the_first_test_sample(name, objective, optimum):
    samples = dc3_samples()
    assert samples.shape == (50, 10_000)
    assert samples[0, 0] == pytest.approx(0.2594336359)
    assert optimum(load(name), samples[:, 9167]).objective == pytest.approx(objective, abs=2e-6)


def test_dc3_takes_other_shapes():
    model = load("dc3:20", equalities=3, inequalities=7)
    assert (model.npar, model.ncon) == (3, 10)
    np.testing.assert_array_equal(bn.BatchModel(model).theta, dc3_samples(20, equalities=3)[:, 0])
    with pytest.raises(ValueError, match="equalities must be from 1"):
        load("dc3:20", equalities=21)


def test_the_optimal_thrusts_fly_the_quadrotor_to_its_target(optimum):
    model = load("optimal-control:100")
    x = optimum(model).x
    state, target = bn.BatchModel(model).theta.reshape(2, 6)

    def motion(_, state, left, right):
        lift = (left + right) / quadrotor.MASS * np.array([-np.sin(state[2]), np.cos(state[2])])
        acceleration = lift - quadrotor.DRAG * state[3:5] - [0, quadrotor.GRAVITY]
        return [*state[3:], *acceleration, (right - left) * quadrotor.ARM / quadrotor.INERTIA]

    for thrust in x[model.variables["thrust"]].reshape(-1, 2):
        state = solve_ivp(motion, (0, quadrotor.DURATION / 100), state, args=thrust, rtol=1e-8).y[:, -1]
    np.testing.assert_allclose(state, target, atol=0.1)


def test_a_more_cautious_portfolio_has_less_factor_risk(optimum):
    model = load("portfolio:40")
    theta, risks = bn.BatchModel(model).theta.copy(), []
    for aversion in (0.5, 50):
        theta[model.parameters["risk_aversion"]] = aversion
        x = optimum(model, theta).x
        assert x[model.variables["weights"]].sum() == pytest.approx(1)
        risks.append(np.sum(x[model.variables["exposure"]] ** 2))
    assert risks[1] < risks[0] / 2
