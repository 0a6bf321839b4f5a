"""Small problems, and a test of optimality that shares no code with the solver."""

import numpy as np

import batchnlp as bn
from batchnlp.graph import build
from batchnlp.graph.nodes import Input
from batchnlp.modelling.expression import Expr


def hs071():
    """Hock and Schittkowski's problem 71, with its two right-hand sides as θ."""
    m = bn.Model()
    x = m.variable("x", 4, lower=1, upper=5, start=np.array([1.0, 5, 5, 1]))
    sides = m.parameter("sides", default=np.array([25.0, 40.0]))
    m.minimize(x[0] * x[3] * (x[0] + x[1] + x[2]) + x[2])
    m.constraint("product", x[0] * x[1] * x[2] * x[3], lower=sides[0])
    m.constraint("sphere", bn.sum(x**2) - sides[1], lower=0, upper=0)
    return m


def tank():
    """Steps from level p towards 0.5. By Riccati, u₀ = −(130/181)(p − 0.5) and f = (441/181)(p − 0.5)²."""
    m = bn.Model()
    x, u = m.variable("x", 4, lower=0, upper=1, start=0.5), m.variable("u", 3, lower=-1, upper=1)
    m.constraint("first", x[0] - m.parameter("p", default=[0.5])[0], lower=0, upper=0)
    m.constraint("steps", x[1:] - x[:-1] - 0.5 * u, lower=0, upper=0)
    m.minimize(bn.sum((x - 0.5) ** 2) + bn.sum(u**2))
    return m


def small(objective=None, *rows, size=2, device="cpu", **variable):
    """A model from functions of x. Each row is (function, lower, upper)."""
    m = bn.Model()
    x = m.variable("x", size, **variable)
    if objective:
        m.minimize(objective(x))
    for number, (row, lower, upper) in enumerate(rows):
        m.constraint(f"row{number}", row(x), lower=lower, upper=upper)
    return bn.BatchModel(m, device=device)


def perturbed(bm, count, spread=0.1):
    return bm.theta[:, None] * np.random.default_rng(1).uniform(1 - spread, 1 + spread, (bm.npar, count))


def assert_optimal(bm, solution, tol=1e-6):
    assert np.all(solution.solved), solution.message
    x, y, theta = solution.x, solution.y, solution.theta
    x_lower, x_upper, c_lower, c_upper = bm.bounds(theta)
    c, gradient = bm.constraints(x, theta), bm.sense * bm.objective_gradient(x, theta)
    gaps = np.concatenate([x - x_lower, x_upper - x, c - c_lower, c_upper - c])
    pushes = np.concatenate([solution.z_lower, solution.z_upper, np.maximum(-y, 0), np.maximum(y, 0)])
    slope = gradient + bm.constraints_jtprod(x, theta, v=y) - solution.z_lower + solution.z_upper
    allowed = 2 * tol * np.maximum(1, np.maximum(abs(gradient).max(axis=0), pushes.max(axis=0)) / 100)
    assert gaps.min() >= -tol and pushes.min() >= 0
    is_inequality = np.concatenate([x_lower != x_upper] * 2 + [c_lower != c_upper] * 2)
    assert np.all(abs(slope) <= allowed) and np.all(pushes * np.minimum(gaps, 1) * is_inequality <= allowed)
    np.testing.assert_allclose(solution.objective, bm.objective(x, theta), rtol=1e-12, atol=1e-12)


def in_other_units(model):
    """The model at its default θ, with a factor on its objective, on each row and on each variable as θ."""
    bm, m = bn.BatchModel(model), bn.Model()
    on_objective, on_x = m.parameter("objective", [1.0])[0], m.parameter("variables", np.ones(bm.nvar))
    x_lower, x_upper, c_lower, c_upper = bm.bounds()
    x = m.variable("x", bm.nvar, lower=x_lower * on_x, upper=x_upper * on_x, start=bm.start) / on_x
    inputs = {Input(0, (), "x"): x.node, Input(0, (), "theta"): build.constant(bm.theta)}
    f, c = build.substitute([bm.outputs.objective, bm.outputs.constraints], inputs)
    m.minimize(bm.sense * on_objective * Expr(f, (), x.block))
    if bm.ncon:
        on_c = m.parameter("rows", np.ones(bm.ncon))
        m.constraint("c", on_c * Expr(c, (bm.ncon,), x.block), lower=c_lower * on_c, upper=c_upper * on_c)
    return m


def check_limits_warm_starts_and_nan(bm, theta, atol):
    """For three instances that each take several steps. Returns the solution with a NaN in the second."""
    whole, part = bn.solve(bm, theta), bn.solve(bm, theta, max_iter=0)
    assert (bm.start == part.x.T).all() and not bn.solve(bm, theta, whole).iterations.any()
    part = bn.solve(bm, theta, max_iter=1)
    assert (part.status == bn.Status.ITERATION_LIMIT).all() and (part.iterations == 1).all()
    for _ in range(30):
        part = bn.solve(bm, theta, part, max_iter=1)
    assert part.solved.all()
    np.testing.assert_allclose(part.x, whole.x, atol=atol)
    assert (bn.solve(bm, theta, time_limit=0).status == bn.Status.TIME_LIMIT).all()
    theta[0, 1] = np.nan
    spoilt = bn.solve(bm, theta)
    assert spoilt.status.tolist() == [bn.Status.SOLVED, bn.Status.INVALID_NUMBER, bn.Status.SOLVED]
    np.testing.assert_array_equal(spoilt.x[:, ::2], whole.x[:, ::2])
    return spoilt
