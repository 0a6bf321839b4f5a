"""Lanes, inputs, limits and warm starts."""

import gc
import pickle
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import batchnlp as bn
from batchnlp import Status
from tests.solver.models import assert_optimal, hs071, perturbed


@pytest.fixture(scope="module")
def bm():
    return bn.BatchModel(hs071())


@pytest.mark.parametrize("lanes", [1, 3, 16, None])
def test_an_answer_does_not_depend_on_its_neighbours(bm, lanes):
    theta = perturbed(bm, 30, 0.3)
    theta[1, ::7], theta[0, 3], theta[1, 10] = 2, np.nan, np.nan  # no point in the box is that short
    together = bn.solve(bm, theta, lanes=lanes)
    assert together.counts() == {Status.SOLVED: 23, Status.INFEASIBLE: 5, Status.INVALID_NUMBER: 2}
    assert_optimal(bm, together.select(together.solved))
    for column in (0, 1, 3, 11, 28, 29):
        alone = bn.solve(bm, theta[:, column])
        assert (alone.status, alone.iterations) == (together.status[column], together.iterations[column])
        np.testing.assert_allclose(alone.x, together.x[:, column], atol=1e-9)


def test_bounds_may_be_equal_infinite_or_crossed_column_by_column():
    m = bn.Model()
    limits = m.parameter("limits", default=np.array([0.0, 1, 2, 2]))
    x = m.variable("x", 2, lower=limits[0], upper=limits[1])
    m.minimize(bn.sum((x - 3) ** 2))
    m.constraint("sum", bn.sum(x), lower=limits[2], upper=limits[3])
    bm, inf = bn.BatchModel(m), np.inf
    assert_optimal(bm, bn.solve(bm))  # so far the row has only been an equality
    theta = np.array(
        [[0, 9, 4, 4], [0, 9, 0, 2], [0, 9, -inf, inf], [5, 5, 0, inf], [-inf, 0, -9, 9], [1, 0, 0, 9]]
    )
    solution = bn.solve(bm, theta.T)
    assert_optimal(bm, solution.select(slice(5)))
    np.testing.assert_allclose(solution.x[0, :5], [2, 1, 3, 5, 0], atol=1e-5)
    assert solution.status[5] == Status.INFEASIBLE


def test_random_convex_programs_reach_the_optimum_they_were_built_around():
    rng = np.random.default_rng(0)
    for n, rows in [(1, 3), (6, 4), (12, 20)]:
        root, A = rng.normal(size=(n, n)), rng.normal(size=(rows, n)) * 10.0 ** rng.integers(-1, 4, (rows, 1))
        Q = root @ root.T + np.eye(n)
        m = bn.Model()
        x, cost, limit = (
            m.variable("x", n),
            m.parameter("q", default=np.zeros(n)),
            m.parameter("b", default=np.zeros(rows)),
        )
        m.minimize(0.5 * x @ (Q @ x) + cost @ x)
        m.constraint("rows", A @ x, upper=limit)
        optimum, is_active = rng.normal(size=(n, 40)), rng.random((rows, 40)) < 0.3
        y = is_active * rng.uniform(0.5, 2, (rows, 40)) / abs(A).max(axis=1, keepdims=True)
        theta = np.concatenate(
            [-Q @ optimum - A.T @ y, A @ optimum + ~is_active * abs(A).max(axis=1, keepdims=True)]
        )
        solution = bn.solve(bm := bn.BatchModel(m), theta)
        assert_optimal(bm, solution)
        np.testing.assert_allclose(solution.x, optimum, atol=1e-4)


def test_the_batch_axis_follows_the_inputs(bm):
    one = bn.solve(bm)
    assert one.x.shape == (4,) and np.ndim(one.objective) == 0 and one.status is Status.SOLVED
    assert bn.solve(bm, bm.theta[:, None]).y.shape == (2, 1)
    assert bn.solve(bm, x0=np.full((4, 3), 2)).theta.shape == (2, 3)
    assert bn.solve(bm, np.zeros((2, 0))).x.shape == (4, 0)
    assert pickle.loads(pickle.dumps(one)).objective == one.objective


def test_a_warm_start_saves_iterations(bm):
    theta = perturbed(bm, 20)
    first, cold = bn.solve(bm, theta), bn.solve(bm, theta * 1.01)
    warm = bn.solve(bm, theta * 1.01, first)
    assert_optimal(bm, warm)
    assert (
        np.all(warm.iterations < cold.iterations) and warm.iterations.mean() <= 0.5 * cold.iterations.mean()
    )
    assert_optimal(bm, bn.solve(bm, theta, bn.solve(bm)))
    assert_optimal(bm, bn.solve(bm, theta, bn.solve(bm, theta, max_iter=2)))


def test_limits(bm):
    theta = perturbed(bm, 20)
    stopped = bn.solve(bm, theta, max_iter=2)
    assert stopped.counts() == {Status.ITERATION_LIMIT: 20} and np.all(stopped.iterations == 2)
    np.testing.assert_allclose(
        stopped.primal_residual, bm.constraint_violations(stopped.x, theta).max(axis=0)
    )
    late = bn.solve(bm, theta, time_limit=0)
    assert late.counts() == {Status.TIME_LIMIT: 20} and np.all(bm.start == late.x.T)


def test_ipopt_takes_over_only_what_it_can_solve(bm):
    pytest.importorskip("ipyopt")
    theta = np.array([[25, 40], [25, 2], [20, 30]]).T
    solution = bn.solve(bm, theta, max_iter=2, fallback="ipopt")
    assert solution.solved.tolist() == solution.used_fallback.tolist() == [True, False, True]
    assert_optimal(bm, solution.select(solution.solved))


def test_working_memory_does_not_grow_with_the_batch(bm):
    def peak(count):
        theta = perturbed(bm, count)
        tracemalloc.start()
        bn.solve(bm, theta, lanes=64)
        _, size = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return size

    peak(128)
    assert peak(1280) - peak(256) < 1024 * 1000  # an instance's results take 170 bytes, and its lane 2,000


def test_threads_share_one_analysis_that_goes_with_the_model():
    bm = bn.BatchModel(hs071())
    with ThreadPoolExecutor(3) as pool:
        solutions = list(pool.map(bn.solve, [bm] * 3, np.split(perturbed(bm, 30), 3, axis=1)))
    for solution in solutions:
        assert_optimal(bm, solution)
    reference = weakref.ref(bm)
    del bm
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"theta": np.ones((5, 2))}, "transpose"),
        ({"theta": np.ones((2, 3)), "x0": np.ones((4, 2))}, "x0 has 2 columns, but theta has 3"),
        ({"x0": np.ones(3)}, "x0 must have shape"),
        ({"tol": 0}, "tol"),
        ({"max_iter": 2.5}, "max_iter"),
        ({"time_limit": np.nan}, "time_limit"),
        ({"lanes": 0}, "lanes"),
        ({"fallback": "knitro"}, "fallback"),
    ],
)
def test_bad_arguments_are_named(bm, arguments, words):
    with pytest.raises(ValueError, match=words):
        bn.solve(bm, **arguments)


def test_it_needs_a_batch_model_in_float64():
    with pytest.raises(TypeError, match="BatchModel"):
        bn.solve(hs071())
    with pytest.raises(ValueError, match="float64"):
        bn.solve(bn.BatchModel(hs071(), dtype=np.float32))
