"""Random compositions of every kind of node, with repeated and coinciding indices, against JAX."""

import os

import numpy as np
import pytest

import batchnlp as bn
from tests.engine.reference import assert_matches_jax, build
from tests.modes import run_terms

UNARY = [
    lambda o, a: o.sin(a),
    lambda o, a: o.cos(a) * a,
    lambda o, a: o.tanh(a),
    lambda o, a: o.exp(o.sin(a)),
    lambda o, a: o.log(1 + o.exp(o.atan(a))),
    lambda o, a: 1 / (1 + o.exp(-o.sin(a))),
    lambda o, a: o.sqrt(1 + a**2),
    lambda o, a: (2 + o.cos(a)) ** -1.5,
    lambda o, a: -(o.tanh(a) ** 3),
    lambda o, a: o.relu(a - 0.1234) ** 2,
    lambda o, a: abs(a + 0.321),
    lambda o, a: 0.5 - a / 3,
]
BINARY = [
    lambda o, a, b: a + b,
    lambda o, a, b: a - b,
    lambda o, a, b: a * b,
    lambda o, a, b: a * b,
    lambda o, a, b: a / (2 + b * b),
    lambda o, a, b: (2 + o.sin(a)) ** o.cos(b),
    lambda o, a, b: o.maximum(a, b + 0.0123),
    lambda o, a, b: o.where(a > 0.0456, b, a * a),
    lambda o, a, b: o.atan2(a, 2 + o.cos(b)),
]


def random_formula(seed, steps, largest):
    def formula(o, x, theta):
        rng = np.random.default_rng(seed)
        pool = [x, theta, x[::-1], x[1:] * x[:-1]]

        def choose(items):
            return items[rng.integers(len(items))]

        def pick(size=None):
            a = choose(pool[-4:] if rng.random() < 0.6 else pool)
            if size is None or len(a) == size:
                return a
            start = rng.integers(max(1, len(a) - size))
            return a[start : start + size] if len(a) > size else a[rng.integers(len(a), size=size)]

        def sparse(*shape):
            return rng.normal(size=shape) * (rng.random(shape) < 0.6)

        def step(a, size):
            rows = rng.integers(1, 4)
            return choose(
                [
                    lambda: choose(UNARY)(o, a),
                    lambda: choose(UNARY)(o, a),
                    lambda: choose(BINARY)(o, a, pick(len(a))),
                    lambda: choose(BINARY)(o, a, pick(len(a))),
                    lambda: choose(BINARY)(o, a, pick()[0]),
                    lambda: choose(BINARY)(o, a[:3, None], pick(rows)).reshape(-1),
                    lambda: a * sparse(len(a)) + sparse(len(a)),
                    lambda: a[rng.integers(len(a), size=size)],
                    lambda: o.where(rng.random(len(a)) < 0.5, a, pick(len(a))),
                    lambda: o.segment_sum(a, rng.integers(size, size=len(a)), size),
                    lambda: o.concatenate([a[:size], np.array([0.0, 2.0]), pick()[:size]]),
                    lambda: o.stack([choose(UNARY)(o, a[:size]) for _ in range(rows)], axis=1).reshape(-1),
                    lambda: pick(rows * size).reshape(rows, size).sum(axis=int(rng.integers(2))),
                    lambda: sparse(size, len(a)) @ a / len(a),
                    lambda: (pick(2 * rows).reshape(2, rows) @ pick(rows * 3).reshape(rows, 3)).T.reshape(-1),
                    lambda: a - o.mean(a),
                    lambda: a * o.max(a) - o.min(pick()),
                    lambda: o.logsumexp(pick(rows * size).reshape(rows, size), axis=0),
                    lambda: o.exp(o.sin(a)) / o.sum(o.exp(o.sin(a))),
                    lambda: a / o.norm(2 + o.sin(a)),
                ]
            )()

        for _ in range(steps):
            pool.append(step(pick(), int(rng.integers(1, largest))))
        return o.sum(pool[-1] ** 2) + o.mean(pool[-2]), [pool[-1], pool[-3], pick(), o.sum(pick())]

    return formula


SEEDS = int(os.environ.get("BATCHNLP_TEST_SEEDS", "40"))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_composition(seed, monkeypatch):
    run_terms(monkeypatch, "interpret")
    largest = [6, 12, 80][seed % 3]
    assert_matches_jax(random_formula(seed, 6 + seed % 14, largest), largest, 3, "cpu", 1 + seed % 11, seed)


@pytest.mark.parametrize("seed", range(2000, 2008))
def test_random_composition_after_batching(seed, monkeypatch):
    run_terms(monkeypatch, "interpret")
    monkeypatch.setattr("batchnlp.compiler.batching._FEWEST_SMALL_NODES", 0)
    monkeypatch.setattr("batchnlp.compiler.batching._LONG_CHAIN", 3)
    assert_matches_jax(random_formula(seed, 16, 20), 6, 3, "cpu", seed=seed)


def test_a_python_loop_becomes_array_terms():
    def formula(o, x, theta):
        rows = [x[i] * o.exp(x[i + 1] / (i + 1.5)) - theta[0] * x[i - 3] ** 3 for i in range(299)]
        return sum(row**2 for row in rows[::2]) - rows[1], rows

    def vectorised(o, x, theta):
        rows = x[:-1] * o.exp(x[1:] / np.arange(1.5, 300)) - theta[0] * x[np.arange(299) - 3] ** 3
        return o.sum(rows[::2] ** 2) - rows[1], [rows]

    looped, plain = (bn.BatchModel(build(each, 300, 1)) for each in (formula, vectorised))
    x, y = np.random.default_rng(0).normal(size=(300, 2)), np.ones(299)
    np.testing.assert_allclose(looped.lagrangian_hessian(x, y=y), plain.lagrangian_hessian(x, y=y), 1e-10)
    assert looped.source("constraints_jacobian").count("def ") <= 2


@pytest.mark.parametrize("seed", [3002, 3005])
def test_a_single_instance_runs_across_rows(seed, monkeypatch):
    run_terms(monkeypatch, "compile")
    assert_matches_jax(random_formula(seed, 10, 80), 75, 3, "cpu", 1, seed, blocks=("x",))


@pytest.mark.parametrize("seed", range(1000, 1002))
def test_random_composition_on_every_device(seed, device):
    assert_matches_jax(random_formula(seed, 8, 6), 5, 2, device, 19, seed, blocks=("x",))
