"""A simulation that is written as a Python loop becomes a scan, and keeps its values and derivatives."""

import pickle

import numpy as np
import pytest

import batchnlp as bn
from batchnlp.compiler import rolling
from batchnlp.graph.nodes import ordered
from batchnlp.graph.recurrence import Scan
from benchmarks.rollout_models import python_loop, quadrotor
from tests.engine.reference import build
from tests.engine.test_scan import PLAIN, everything, random_formula
from tests.modes import run_terms

STEPS = 13


@pytest.fixture(autouse=True)
def small_loops_count(monkeypatch):
    run_terms(monkeypatch, "interpret")
    monkeypatch.setattr(rolling, "_FEWEST_NODES", 1)
    monkeypatch.setattr(rolling, "_LEAST_DEPTH", 1)


def scans(bm):
    nodes = ordered([bm.outputs.objective, bm.outputs.constraints])
    return sorted((node.rows, len(node.step.carried)) for node in nodes if isinstance(node, Scan))


def assert_unchanged(model, monkeypatch):
    """Returns the steps and the states of each scan."""
    rolled, rng = bn.BatchModel(model), np.random.default_rng(0)
    x, y = rng.uniform(0.1, 0.9, (model.nvar, 2)), rng.normal(size=(model.ncon, 2))
    found = [rolled.objective(x), *everything(rolled, x, y)]
    monkeypatch.setattr(rolling, "_MOST_LOOPS", 0)
    plain = bn.BatchModel(model)
    for ours, wanted in zip(found, [plain.objective(x), *everything(plain, x, y)], strict=True):
        np.testing.assert_allclose(ours, wanted, rtol=1e-9, atol=1e-11)
    return scans(rolled)


def scalars(n, x, p):
    """With a running cost, a time, and a constraint in each step."""
    angle, speed, cost, rows = p[0], p[1], 0, []
    for t in range(STEPS):
        push = x[t] ** 2 * np.cos(0.3 * t + 0.1)
        angle, speed = angle + 0.1 * speed, speed + 0.1 * (push - 2 * x[0] * n.sin(angle))
        cost += angle**2 + 0.1 * x[t] ** 2
        rows.append(angle * speed)
    return cost, rows


def arrays(n, x, p):
    """From numbers, which fold the first step into something else."""
    state = np.array([1.0, 0.5])
    for t in range(STEPS):
        state = state + 0.2 * (np.array([[0.3, 1], [-1, 0.2]]) @ n.tanh(state) + x[t] * p)
    return n.sum(state**2), [state[0]]


def two_loops(n, x, p):
    level = p[0]
    for t in range(20):
        level = n.sin(level * x[t % STEPS]) + p[1]
    for t in range(20):
        level = n.tanh(level) / (1 + x[t % STEPS] * level)
    return level, []


def linear(n, x, p):
    level = p[0]
    for t in range(STEPS):
        level = (0.9 * level + x[t] - p[1]) / 1.1 * p[0]
    return level**2, []


def multistep(n, x, p):
    levels = [p[0], p[1]]
    for t in range(2 * STEPS):
        levels.append(n.sin(levels[-1] * x[t % STEPS]) + 0.5 * n.cos(levels[-2]))
    return levels[-1], []


def growing_powers(n, x, p):
    level = p[0]
    for t in range(STEPS):
        level = n.tanh(level * x[t] + 0.3) / (1 + (level**2) ** (0.3 + t / 10))
    return level, []


@pytest.mark.parametrize(
    "formula, found",
    [
        (scalars, [(STEPS, 2)]),
        (arrays, [(STEPS - 1, 2)]),
        (two_loops, [(20, 1), (20, 1)]),
        (linear, []),
        (multistep, None),
        (growing_powers, []),
    ],
)
def test_loops_are_found(formula, found, monkeypatch):
    assert found in (assert_unchanged(build(formula, STEPS, 2), monkeypatch), None)


@pytest.mark.parametrize("seed", range(4))
def test_random_loops_keep_their_derivatives(seed, monkeypatch):
    formula = random_formula(seed, shortest=10)
    assert_unchanged(build(lambda _, x, p: formula(PLAIN, x, p), 6, 2), monkeypatch)


def test_a_quadrotor_is_rolled_whole_even_from_a_pickle():
    stored = pickle.dumps(quadrotor(7).model(python_loop))
    assert scans(bn.BatchModel(pickle.loads(stored))) == [(7, 12)]


def test_a_loop_is_found_although_an_older_model_has_built_some_of_its_nodes():
    models = [quadrotor(steps).model(python_loop) for steps in (24, 25)]
    bm = bn.BatchModel(models[1])
    assert scans(bm) == [(25, 12)] and len(ordered(bm.outputs.unfused)) < 100
