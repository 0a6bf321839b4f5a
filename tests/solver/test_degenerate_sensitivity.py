"""Derivatives where strict complementarity, independent gradients or a unique optimum are missing."""

import dataclasses
import functools
import itertools

import numpy as np
import pytest
import scipy.linalg

import batchnlp as bn
from batchnlp.solver.sensitivity import active_set
from tests.solver.models import tank

N, M = 6, 4
BLOCKS = {"H": (N, N), "g": N, "A": (M, N), "lower": N + M, "upper": N + M}


def sensitivity(model, theta=None, **options):
    bm = bn.BatchModel(model)
    solution = bn.solve(bm, theta, **options)
    assert np.all(solution.solved)
    return bn.Sensitivity(bm, solution)


def both_ways(moves):
    """The Jacobian, once forward and reverse mode are seen to agree on it."""
    forward = np.stack([moves.jprod(v) for v in np.eye(moves.bm.npar)], 1)
    np.testing.assert_allclose(np.stack([moves.jtprod(v) for v in np.eye(moves.bm.nvar)]), forward, atol=1e-8)
    return forward


def test_a_state_that_an_equality_pins_to_its_bound_moves_into_the_feasible_side():
    level = np.array([0, 1e-9, 1e-5, 0.01, 0.5, 1 - 1e-7, 1])
    moves = sensitivity(tank(), level[None])
    np.testing.assert_allclose(both_ways(moves)[[0, 4], 0].T, [[1, -130 / 181]] * 7, atol=1e-9)
    np.testing.assert_allclose(moves.objective_gradient()[0], 882 / 181 * (level - 0.5), atol=1e-8)
    np.testing.assert_allclose(moves.jacobian(of="y")[0], -882 / 181, atol=1e-8)


def test_a_long_chain_of_curved_equalities_pins_a_variable():
    m = bn.Model()
    p, x, u = m.parameter("p", [0.0]), m.variable("x", 400, lower=0, start=0.1), m.variable("u", 1)
    m.constraint("chain", bn.exp(x) - bn.exp(bn.concatenate([p, x[:-1]])), lower=0, upper=0)
    m.maximize(-bn.sum((u - 3 * x[-1]) ** 2) - x[-1])
    moves = sensitivity(m)
    np.testing.assert_allclose(moves.jacobian()[:, 0], [1] * 400 + [3], atol=1e-7)
    np.testing.assert_allclose(moves.objective_gradient(), -1, atol=1e-7)


def test_a_flat_direction_stays_still():
    m = bn.Model()
    p, x = m.parameter("p", [1.0, 1.0]), m.variable("x", 2)
    m.minimize((x[0] - p[0]) ** 2 + p[1] * (x[1] - 1) ** 2)
    found = both_ways(sensitivity(m, np.array([[2.0, 3.0], [1.0, 0.0]])))
    np.testing.assert_allclose(found.T, [[[1, 0], [0, 0]]] * 2, atol=1e-9)


def test_a_circle_of_optima_has_the_slope_of_its_radius():
    m = bn.Model()
    x, area = m.variable("x", 2, start=np.array([0.3, 1.0])), m.parameter("area", 1.0)
    m.minimize((bn.sum(x**2) - area) ** 2)
    moves = sensitivity(m, np.array([[0.5, 2, 7]]), method="interior-point")
    found = both_ways(moves)[:, 0]
    np.testing.assert_allclose(2 * (moves.solution.x * found).sum(0), 1, atol=1e-5)
    assert abs(found).max() < 3


def test_curved_equalities_that_are_dependent():
    m = bn.Model()
    q, angle, pull = m.variable("q", 2, start=0.2), m.parameter("angle", 0.5), m.parameter("pull", 1.0)
    m.constraint("tip", [bn.cos(q.sum()) - bn.cos(angle), bn.sin(q.sum()) - bn.sin(angle)], lower=0, upper=0)
    m.minimize(q[0] ** 2 + 3 * (q[1] - pull) ** 2)
    found = both_ways(sensitivity(m, np.array([[0.3, 0.7, 1.1], [1, 0, -1]])))
    np.testing.assert_allclose(found.transpose(2, 0, 1), [[[0.75, -0.75], [0.25, 0.75]]] * 3, atol=1e-6)


def test_infinite_curvature_at_an_active_bound():
    m = bn.Model()
    x, cost = m.variable("x", 2, lower=0, start=1.0), m.parameter("cost", [1.0, -3.0])
    m.minimize(bn.sum(x**1.5 + cost * x))
    bm = bn.BatchModel(m)
    exact = np.array([0, 4.0]), np.zeros(0), np.array([1.0, 0]), np.zeros(2)
    moves = bn.Sensitivity(bm, bn.Solution(*exact, bm.theta, -4.0, bn.Status.SOLVED, *[0] * 5))
    np.testing.assert_allclose(both_ways(moves), [[0, 0], [0, -8 / 3]], atol=1e-9)


def test_an_ill_conditioned_system_is_not_taken_for_a_singular_one():
    """Second differences on 1,500 points, whose KKT matrix has an eigenvalue of 1e-12."""
    m, count = bn.Model(), 1500
    x, end = m.variable("x", count), m.parameter("end", [1.0])
    points = bn.concatenate([np.zeros(1), x, end])
    m.constraint("straight", points[2:] - 2 * x + points[:-2], lower=0, upper=0)
    m.minimize(bn.sum(x**2))
    line = np.arange(1, count + 1) / (count + 1)
    moves = sensitivity(m, method="interior-point")
    np.testing.assert_allclose(moves.jprod([1.0]), line, atol=1e-6)
    np.testing.assert_allclose(moves.jtprod(np.ones(count)), line.sum(), rtol=1e-6)


@functools.cache
def any_qp():
    m = bn.Model()
    H, g, A, lower, upper = (
        m.parameter(name, np.ones(shape) + (name == "upper")) for name, shape in BLOCKS.items()
    )
    x = m.variable("x", N, lower=lower[:N], upper=upper[:N])
    m.minimize(x @ H @ x / 2 + g @ x)
    m.constraint("rows", A @ x, lower=lower[N:], upper=upper[N:])
    return bn.BatchModel(m)


def stacked(*blocks):
    return np.concatenate([np.ravel(block) for block in blocks])


def planted(kind, rng):
    """A QP with a known optimum, a direction of θ, and each slope of (x, f) along it that is right."""
    root, A, x = rng.normal(size=(N, N)), rng.normal(size=(M, N)), rng.normal(size=N)
    H = (root @ root.T + np.eye(N)) * (kind != "linear")
    side = np.zeros(N + M)
    side[[0, N, N + 1]] = rng.choice([-1, 1], 3)  # a variable's bound, an equality and an inequality
    if kind == "linear":
        side[[1, 2, N + 2]] = rng.choice([-1, 1], 3)
    move, idle = rng.normal(size=N + M), []  # `idle` rows touch a bound without a multiplier
    if kind == "redundant":
        A[2], move[N + 2], idle = 3 * A[0], 3 * move[N], [N + 2]
    elif kind == "pinned":
        A[0], idle = np.eye(N)[1], [1]
    elif kind == "weak":
        idle = [rng.choice([1, N + 2])]
    elif kind == "flat":
        H[5], H[:, 5], A[:, 5] = 0, 0, 0
    C, multipliers = np.vstack([np.eye(N), A]), side * rng.uniform(0.1, 2, N + M)
    lower, upper = (C @ x + sign * (side != sign) * rng.uniform(0.5, 2, N + M) for sign in (-1, 1))
    lower[idle] = (C @ x)[idle]
    for row in [N] + idle * (kind == "redundant"):
        lower[row] = upper[row] = (C @ x)[row]
    dg, slopes = rng.normal(size=N) * (H.any(axis=0) | (kind == "linear")), []
    for rows in [np.flatnonzero(side)] + [[*np.flatnonzero(side), *idle]] * (kind == "weak"):
        K = np.block([[H, C[rows].T], [C[rows], np.zeros((len(rows),) * 2)]])
        slopes.append(np.r_[(scipy.linalg.pinv(K) @ np.r_[-dg, move[rows]])[:N], x @ dg - multipliers @ move])
    return (H, -H @ x - C.T @ multipliers, A, lower, upper), (0 * H, dg, 0 * A, move, move), slopes


def in_units(blocks, f, x, c):
    """The same QP with its objective, variables and rows multiplied by f, x and c."""
    H, g, A, lower, upper = blocks
    return stacked(f * H / np.outer(x, x), f * g / x, A * np.outer(c, 1 / x), *(np.r_[x, c] * [lower, upper]))


@pytest.mark.parametrize("kind", ["regular", "linear", "redundant", "pinned", "weak", "flat"])
@pytest.mark.parametrize("is_exact", [False, True], ids=["interior", "on the bounds"])
def test_random_programs_in_any_units(kind, is_exact, count=60):
    """A third keep their units, in which the short ways apply."""
    bm, rng = any_qp(), np.random.default_rng(0)
    data, directions, slopes = zip(*(planted(kind, rng) for _ in range(count)), strict=True)
    solution = bn.solve(bm, np.stack([stacked(*blocks) for blocks in data], 1))
    assert solution.solved.all()
    point, y, z_lower, z_upper = solution.x, solution.y, solution.z_lower, solution.z_upper
    if is_exact:
        lower, upper = bm.bounds(solution.theta)[:2]
        point = np.where(point - lower < 1e-6, lower, np.where(upper - point < 1e-6, upper, point))
        y, z_lower, z_upper = (np.where(abs(z) < 1e-5, 0, z) for z in (y, z_lower, z_upper))
    powers = 6 * (np.arange(count) % 3 > 0)
    f, x, c = (10.0 ** (powers * rng.choice([-1, 0, 1], (*shape, count))) for shape in [(), (N,), (M,)])
    theta, v = (np.stack(list(map(in_units, group, f, x.T, c.T)), 1) for group in (data, directions))
    duals = {"y": y * f / c, "z_lower": z_lower * f / x, "z_upper": z_upper * f / x}
    moves = bn.Sensitivity(bm, dataclasses.replace(solution, theta=theta, x=point * x, **duals))

    found = np.vstack([moves.jprod(v) / x, (moves.objective_gradient() * v).sum(0) / f])
    errors = abs(np.array(slopes) - found.T[:, None]) / abs(np.array(slopes)).max((1, 2))[:, None, None]
    np.testing.assert_array_less(errors[..., :N].max(2).min(1), 1e-7)
    np.testing.assert_array_less(errors[..., N].min(1), 3e-4)  # as accurate as the solver's multipliers
    weights = rng.normal(size=(N, count))
    np.testing.assert_allclose(
        (moves.jtprod(weights / x) * v).sum(0), (weights * found[:N]).sum(0), rtol=1e-6
    )


def test_a_row_that_meets_a_bound_head_on_keeps_the_one_that_holds():
    """0 ≤ x ≤ p at p = 0 and nearby, and the same as equal bounds of one variable."""
    m = bn.Model()
    p, target = m.parameter("p", 0.0), m.parameter("target", 1.0)
    x = m.variable("x", 2, lower=0, upper=bn.stack([np.inf, p]))
    m.constraint("cap", x[0], upper=p)
    m.minimize(bn.sum((x - target) ** 2))
    theta = np.array(list(itertools.product([0, 1e-9, 1e-4], [1, -1]))).T
    moves = sensitivity(m, theta)
    np.testing.assert_allclose(both_ways(moves)[:, 0], [theta[1] > 0] * 2, atol=1e-8)
    np.testing.assert_allclose(moves.objective_gradient()[0], -4.0 * (theta[1] > 0), atol=1e-3)


def test_a_kink_is_sharp_at_the_default_tolerance():
    m = bn.Model()
    m.minimize((m.variable("x", lower=0) - m.parameter("p", 0.0)) ** 2)
    p = np.array([-1e-2, -1e-4, -1e-6, 1e-6, 1e-4, 1e-2, 0])
    found = both_ways(sensitivity(m, p[None]))[0, 0]
    np.testing.assert_allclose(found[:-1], p[:-1] > 0, atol=1e-9)
    assert round(found[-1], 9) in (0, 1)


def test_an_empty_battery_has_the_slopes_of_one_with_a_little_charge():
    """Its level, charging and discharging are all on bounds at first, and so dependent."""
    m, hours = bn.Model(), 8
    first, price, wear = (
        m.parameter("first", 0.0),
        m.parameter("price", np.ones(hours)),
        m.parameter("wear", 0.0),
    )
    level = m.variable("level", hours + 1, lower=0, upper=1)
    bought, sold = m.variable("trade", (2, hours), lower=0, upper=0.7)
    m.constraint("first", level[0], lower=first, upper=first)
    m.constraint("steps", level[1:] - level[:-1] - 0.9 * bought + sold, lower=0, upper=0)
    m.maximize(price @ (sold - bought) - wear * bn.sum(bought**2 + sold**2))
    rng, count, step = np.random.default_rng(0), 60, 1e-4
    theta = np.vstack([np.arange(count) % 2, rng.uniform(1, 2, (hours, count)), rng.choice([0, 0.3], count)])
    inwards = np.eye(len(theta))[:, :1] * (1 - 2 * theta[0])
    moves = sensitivity(m, theta)
    near, far = (bn.solve(moves.bm, theta + h * inwards, tol=1e-11) for h in (step, 2 * step))
    np.testing.assert_allclose(moves.jprod(inwards), (far.x - near.x) / step, atol=2e-3)
    slopes = (moves.objective_gradient() * inwards).sum(0)
    np.testing.assert_allclose(slopes, (far.objective - near.objective) / step, atol=1e-3)


def test_an_assignment_whose_many_dependent_rows_make_the_search_cycle():
    """Its optimum is a permutation, which a small change of the costs leaves alone."""
    m, k, count = bn.Model(), 10, 16
    cost, x = m.parameter("cost", np.ones((k, k))), m.variable("x", (k, k), lower=0, upper=1)
    m.constraint("jobs", x.sum(0), lower=1, upper=1)
    m.constraint("workers", x.sum(1), upper=1)
    m.minimize(bn.sum(cost * x))
    theta, v = np.random.default_rng(0).uniform(size=(2, k * k, count))
    moves = sensitivity(m, theta, method="interior-point")
    np.testing.assert_allclose(moves.jprod(v), 0, atol=1e-7)


def test_without_an_active_set_the_derivative_is_the_barrier_problems(monkeypatch):
    """min ½(x − p)² − μ log x has the slope x / (x + z), which is ½ at the kink."""
    monkeypatch.setattr(active_set, "_corrected_sides", lambda rows, step, first, side, *_: 1 - abs(side))
    m = bn.Model()
    x, p = m.variable("x", 2, lower=0), m.parameter("p", 0.0)
    m.minimize((x[0] - p) ** 2 / 2 + 0 * x[1])  # the second has no unique optimum, and so goes the long way
    moves = sensitivity(m, np.array([[-1, -1e-5, 0, 1e-5, 1]]), method="interior-point")
    x, z = moves.solution.x[0], moves.solution.z_lower[0]
    found = both_ways(moves)[0, 0]
    np.testing.assert_allclose(found, x / (x + z), atol=1e-7)
    np.testing.assert_allclose(found[::2], [0, 0.5, 1], atol=1e-2)
