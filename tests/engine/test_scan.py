"""`bn.scan` against `jax.lax.scan`, and against the same loop written out."""

import pickle
import types
from typing import NamedTuple

import jax
import numpy as np
import pytest

import batchnlp as bn
from batchnlp.checking.nan_origin import trace_nan
from batchnlp.datasets.fingerprints import model_hash
from tests.engine import reference
from tests.engine.reference import assert_matches_jax, build
from tests.modes import run_terms


@pytest.fixture(autouse=True)
def jax_scan(monkeypatch):
    monkeypatch.setattr(reference.JAX, "scan", jax.lax.scan, raising=False)


def written_out(step, init, xs=None, length=None):
    carry, ys = init, []
    for row in range(length or len(xs)):
        carry, y = step(carry, None if xs is None else xs[row])
        ys.append(y)
    return carry, bn.stack(ys)


PLAIN = types.SimpleNamespace(
    **{name: getattr(bn, name) for name in vars(reference.JAX) if name in bn.__all__}
)
PLAIN.scan = written_out


def fit(n, x, p):
    """Few variables, which every step reads."""

    def step(s, t):
        s = s + 0.1 * n.stack([x[0] * s[0] - x[1] * s[0] * s[1], p[0] * n.sin(s[0] + t) - s[1]])
        return s, s

    _, path = n.scan(step, n.stack([x[2], p[1]]), np.linspace(0, 1, 9))
    return n.sum((path[::2, 0] - p[0]) ** 2), [path]


def shooting(n, x, p):
    """A variable for each step, and trees."""

    def step(carry, given):
        speed = carry["speed"] + given[0] * n.cos(carry["place"][0]) + given[1]
        place = carry["place"] + p * speed
        return {"place": place, "speed": speed}, (n.sum(carry["place"] ** 2), None, {"u": given[0] ** 3})

    init = {"speed": 0.5, "place": p**2}
    last, (costs, _, more) = n.scan(step, init, (x, np.arange(3.0)), reverse=True)
    return n.sum(costs * more["u"]), [last["place"], costs]


def nested(n, x, p):
    def outer(s, u):
        s, inner = n.scan(lambda c, k: (n.tanh(c * u + k * x[0]), c), s, p)
        return s, inner

    first, path = n.scan(outer, x[1], x)
    second, more = n.scan(lambda c, row: (c * row[0] + n.exp(row[1]), c), first, path)
    return second**2, [more, path]


def branching(n, x, p):
    def step(s, u):
        s = n.where(s[0] > 0, n.softplus(s * u), n.maximum(s[::-1], p[0] * x[0]) ** 2)
        return s, n.logsumexp(s)

    last, ys = n.scan(step, x[:2] * p, n.concatenate([x, p]))
    return n.sum(n.relu(last - 0.2) ** 2), [ys]


@pytest.mark.parametrize("formula", [fit, shooting, nested, branching])
def test_all_derivatives_match_jax(formula, monkeypatch):
    run_terms(monkeypatch, "interpret")
    assert_matches_jax(formula, 3, 2, "cpu")
