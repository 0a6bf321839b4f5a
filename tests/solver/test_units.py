"""An answer does not depend on the model's units or size, and keeps to the user's bounds."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import batchnlp as bn
from batchnlp.problems import load
from tests.solver.models import hs071, in_other_units, small, tank


def valley():
    return small(lambda x: 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2, start=np.array([-1.2, 1])).model


def disjoint():
    return small(bn.sum, (lambda x: bn.sum(x**2), -np.inf, 1), (bn.sum, 3, np.inf), start=1.0).model


MODELS = {"hs071": hs071, "tank": tank, "valley": valley, "disjoint": disjoint}
MODELS["grid"] = lambda: load("ac-opf:5")


@functools.cache
def rescalable(name):
    bm = bn.BatchModel(in_other_units(MODELS[name]()))
    return bm, bn.solve(bm, tol=1e-9)


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=25, deadline=None, derandomize=True)
@given(data=st.data(), factor=st.sampled_from([1e-6, 1e6]))
def test_a_factor_on_the_objective_a_row_or_a_variable_changes_nothing(name, data, factor):
    bm, plain = rescalable(name)
    theta = np.ones(bm.npar)
    theta[data.draw(st.integers(0, bm.npar - 1))] = factor
    on_x = theta[1 : 1 + bm.nvar]
    solution = bn.solve(bm, theta, bm.start * on_x)
    assert solution.status is plain.status
    if plain.solved:
        np.testing.assert_allclose(solution.x / on_x, plain.x, atol=1e-3)
        assert solution.objective / theta[0] == pytest.approx(plain.objective, rel=3e-6, abs=1e-8)


@pytest.mark.parametrize("size", [100, 3000])
def test_a_small_objective_with_many_bounds_has_the_relative_tolerance(size):
    variance = np.linspace(0.005, 0.02, size) ** 2
    bm = small(lambda w: bn.sum(variance * w**2), (bn.sum, 1, 1), size=size, lower=0, upper=1, start=0.01)
    solution = bn.solve(bm, method="interior-point")
    assert solution.solved and solution.objective == pytest.approx(1 / np.sum(1 / variance), rel=2e-6)


def test_a_row_is_not_asked_for_less_than_its_rounding():
    bm = small(lambda x: bn.sum((x - 3) ** 2), (lambda x: 7e13 * bn.sum(bn.exp(x / 3)), 3e14, 3e14))
    solution = bn.solve(bm)
    assert solution.solved
    np.testing.assert_allclose(solution.x, 3 * np.log(3 / 1.4), rtol=1e-9)


def test_a_row_does_not_pass_because_it_is_small():
    solution = bn.solve(
        small(lambda x: bn.sum(x**2), (lambda x: 1e-9 * bn.sum(x**3), 2e-9, np.inf), start=2.0)
    )
    assert solution.solved and np.sum(solution.x**3) == pytest.approx(2, rel=1e-5)


def test_a_narrow_range_is_not_widened():
    solution = bn.solve(small(lambda x: -1e9 * x[0], size=1, lower=0, upper=1e-9), method="interior-point")
    assert solution.solved and solution.x[0] <= 1e-9 and solution.objective == pytest.approx(-1, rel=1e-6)


def test_the_model_is_not_evaluated_outside_its_bounds():
    """Beyond zero the objective is NaN."""
    m = bn.Model()
    x, price = m.variable("x", 2, lower=0, start=1.0), m.parameter("price", default=[1.0])
    m.constraint("total", bn.sum(x), lower=1, upper=1)
    m.minimize(bn.sum(x**1.5) + price[0] * x[0])
    solution = bn.solve(bn.BatchModel(m), np.array([[10.0, 20.0, 1000.0]]))
    assert solution.solved.all() and solution.x.min() >= 0
    np.testing.assert_allclose(solution.objective, 1, rtol=2e-6)
