"""Each thing that makes the method robust, on a problem that needs it."""

import numpy as np
import pytest

import batchnlp as bn
from batchnlp import Status
from tests.solver.models import assert_optimal, hs071, small

INF = np.inf


def rosenbrock(x):
    return 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2


# fmt: off
KNOWN = {
    "no constraints or bounds": (lambda: small(rosenbrock, start=np.array([-1.2, 1])), [1, 1]),
    "start near a maximum": (lambda: small(lambda x: bn.sum(x**4 - 2 * x**2), start=0.01), [1, 1]),
    "linear program": (
        lambda: small(lambda x: -x[0] - 2 * x[1], (bn.sum, -INF, 4), lower=0, upper=3), [1, 3]),
    "no objective": (lambda: small(None, (lambda x: x**3, 8, 8), start=1.0), [2, 2]),
    "redundant equalities": (
        lambda: small(lambda x: bn.sum(x**2), (bn.sum, 2, 2), (lambda x: 3 * bn.sum(x), 6, 6)), [1, 1]),
    "more equalities than variables": (
        lambda: small(bn.sum, (bn.sum, 3, 3), (lambda x: x[0] * x[1], 2, 2), (lambda x: x[1] ** 2, 4, 4),
                      start=1.5),
        [1, 2]),
    "a free row": (lambda: small(lambda x: bn.sum((x - 3) ** 2), (lambda x: x[0] * x[1], -INF, INF)), [3, 3]),
    "a step into NaN": (lambda: small(lambda x: bn.sum(x - bn.log(x)), start=30.0), [1, 1]),
    "bad scaling": (
        lambda: small(lambda x: 1e9 * bn.sum(x), (lambda x: 1e7 * bn.sum(x**2), -INF, 2e7), start=-3.0),
        [-1, -1]),
    "a steep start": (lambda: small(lambda x: bn.sum(bn.exp(x) - x), start=40.0), [0, 0]),
    "no interior": (lambda: small(lambda x: bn.sum((x - 1) ** 2), (bn.sum, -INF, 0), lower=0), [0, 0]),
    "all fixed": (lambda: small(rosenbrock, (bn.sum, 0, 9), lower=2, upper=2), [2, 2]),
    "1e20 for no bound": (lambda: small(rosenbrock, lower=-1e20, upper=1e20), [1, 1]),
    # Wächter and Biegler (2000): no line search converges from here without restoration.
    "restoration": (
        lambda: small(lambda x: x[0], (lambda x: x[0] ** 2 - x[1], -1, -1), (lambda x: x[0] - x[2], 1, 1),
                      size=3, lower=np.array([-INF, 0, 0]), start=np.array([-3.0, 1, 1])),
        [1, 2, 0]),
}

HOPELESS = {
    "disjoint sets": (
        lambda: small(bn.sum, (lambda x: bn.sum(x**2), -INF, 1), (bn.sum, 3, INF)), Status.INFEASIBLE),
    "contradictory equalities": (
        lambda: small(rosenbrock, (bn.sum, 1, 1), (bn.sum, 2, 2)), Status.INFEASIBLE),
    "slightly infeasible": (
        lambda: small(rosenbrock, (bn.sum, 2.00002, INF), lower=0, upper=1), Status.INFEASIBLE),
    "fixed outside": (lambda: small(rosenbrock, (bn.sum, 0, 1), lower=2, upper=2), Status.INFEASIBLE),
    "a ray": (lambda: small(lambda x: -bn.sum(x), (lambda x: x[0] - x[1], 0, 0), lower=0), Status.UNBOUNDED),
    "a plane": (lambda: small(bn.sum), Status.UNBOUNDED),
    "concave": (lambda: small(lambda x: -bn.sum(x**2), start=1.0), Status.UNBOUNDED),
    "NaN at the start": (lambda: small(lambda x: bn.sum(bn.log(x)), start=-1.0), Status.INVALID_NUMBER),
}
# fmt: on


@pytest.mark.parametrize("name", KNOWN)
def test_reaches_the_known_optimum(name):
    build, optimum = KNOWN[name]
    solution = bn.solve(bm := build())
    assert_optimal(bm, solution)
    np.testing.assert_allclose(solution.x, optimum, atol=1e-4)


@pytest.mark.parametrize("name", HOPELESS)
def test_says_why_there_is_no_optimum(name):
    build, status = HOPELESS[name]
    solution = bn.solve(build())
    assert solution.status is status and not solution.solved
    assert status.message in solution.message


def test_hs071_has_its_published_optimum():
    solution = bn.solve(bm := bn.BatchModel(hs071()), tol=1e-9)
    assert_optimal(bm, solution, 1e-9)
    np.testing.assert_allclose(solution.x, [1, 4.7429994, 3.8211503, 1.3794082], atol=1e-6)


def test_solves_on_every_device(device):
    bm = small(lambda x: bn.sum((x - 2) ** 2), (bn.sum, -INF, 2), device=device)
    solution = bn.solve(bm, tol=1e-3)
    assert_optimal(bm, solution, 1e-3)
    np.testing.assert_allclose(solution.x, 1, atol=1e-3)


def test_a_fixed_variable_has_a_multiplier():
    bm = small(lambda x: x[0] * (3 + x[1] ** 2), lower=np.array([1, -10]), upper=np.array([1, 10]), start=2.0)
    solution = bn.solve(bm)
    np.testing.assert_allclose([*solution.x, solution.objective], [1, 0, 3], atol=1e-6)
    assert solution.x[0] == 1 and solution.z_upper[0] - solution.z_lower[0] == pytest.approx(-3)


def test_maximising_keeps_the_objective_and_the_duals_convention():
    m = bn.Model()
    x = m.variable("x", 2, lower=0, start=1.0)
    m.maximize(x[0] * x[1])
    m.constraint("perimeter", bn.sum(x), upper=6)
    solution = bn.solve(bm := bn.BatchModel(m))
    assert_optimal(bm, solution)
    np.testing.assert_allclose([solution.objective, *solution.y], [9, 3], atol=1e-5)


def test_second_order_corrections_overcome_the_maratos_effect(monkeypatch):
    circle = (lambda x: bn.sum(x**2), 1, 1)
    bm = small(lambda x: 2 * (bn.sum(x**2) - 1) - x[0], circle, start=np.array([np.cos(0.3), np.sin(0.3)]))
    solution = bn.solve(bm)
    assert_optimal(bm, solution)
    monkeypatch.setattr("batchnlp.solver.interior_point.line_search._CORRECTIONS", 0)
    assert solution.iterations < bn.solve(bn.BatchModel(bm.model)).iterations


def test_a_kink_is_not_reported_solved():
    solution = bn.solve(small(lambda x: bn.sum(abs(x - np.pi) + 0.5 * x)), max_iter=60)
    assert not solution.solved and solution.dual_residual >= 0.5


@pytest.mark.parametrize("largest_dense", [1000, 0])
def test_pivoting_takes_over_where_the_fixed_order_fails(monkeypatch, largest_dense):
    def unstable(self, matrix, rhs, refine=True):
        return 0 * rhs, 0 * rhs[0] + np.inf

    monkeypatch.setattr("batchnlp.solver.kkt.fixed_order.FixedOrder.solve", unstable)
    monkeypatch.setattr("batchnlp.kernels.ldl.pivoted.LARGEST_DENSE", largest_dense)
    for bm in (bn.BatchModel(hs071()), KNOWN["start near a maximum"][0]()):
        assert_optimal(bm, solution := bn.solve(bm))
    assert solution.objective == pytest.approx(-2)


def test_huge_multipliers_do_not_let_the_static_shift_hide_the_constraints():
    """From this start a hanging chain's multipliers pass 1e8 on the way; Ipopt reaches −15.796726."""
    m, along = bn.Model(), np.linspace(0, 1, 21)[1:-1]
    inner = m.variable("joints", (19, 2), start=np.stack([2 * along, -np.sin(np.pi * along)], axis=1))
    joints = bn.concatenate([np.zeros((1, 2)), inner, [[1.85729475, -0.35626122]]])
    m.minimize(bn.sum(inner[:, 1]))
    m.constraint("links", bn.sum((joints[1:] - joints[:-1]) ** 2, axis=1), lower=0.15**2, upper=0.15**2)
    solution = bn.solve(bn.BatchModel(m))
    assert solution.solved
    assert solution.objective == pytest.approx(-15.796726, rel=1e-5)
