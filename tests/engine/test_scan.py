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
from batchnlp.graph.nodes import ordered
from batchnlp.graph.recurrence import Scan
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


def experiments(n, x, p):
    """Columns that do not affect each other, with numbers of their own."""

    def step(s, u):
        return n.stack([s[0] + np.array([0.3, 0.4, 0.6]) * s[1], n.sin(s[1] * u) - p[0] * s[0] ** 2]), s[0]

    last, ys = n.scan(step, n.stack([x, x[0] * x]), n.stack([x[1], p[1], x[2], x[1]]))
    return n.sum(ys**2), [last, ys[:, 1]]


@pytest.mark.parametrize("formula", [shooting, nested, branching, experiments])
def test_all_derivatives_match_jax(formula, monkeypatch):
    run_terms(monkeypatch, "interpret")
    assert_matches_jax(formula, 3, 2, "cpu", blocks=("x", "theta") if formula is shooting else ("x",))


def test_like_parts_of_the_carry_share_one_step():
    (node,) = [
        each for each in ordered([build(experiments, 3, 2).graph("objective")]) if isinstance(each, Scan)
    ]
    assert (len(node.step.carried), node.lengths.tolist()) == (2, [4, 4, 4])


@pytest.mark.parametrize("columns, order", [(1, "C"), (19, "F")])
def test_each_device_and_layout_runs_the_rows_in_order(device, columns, order):
    x, theta = (np.array(np.random.default_rng(0).uniform(size=(n, columns)), order=order) for n in (3, 2))
    ours = bn.BatchModel(build(fit, 3, 2), device)
    plain = bn.BatchModel(build(lambda _, x, p: fit(PLAIN, x, p), 3, 2))
    np.testing.assert_allclose(ours.constraints_jacobian(x, theta), plain.constraints_jacobian(x, theta))


def random_formula(seed, shortest=1):
    """A sparse step with delays and, for odd seeds, branches, of whose path only a few elements count."""

    def formula(n, x, p):
        rng = np.random.default_rng(seed)
        size, length = rng.integers(1, 5), shortest + rng.integers(6)
        operations = [
            lambda a, b: a * b,
            lambda a, b: a + n.sin(b),
            lambda a, b: a,
            lambda a, b: a / (2 + b**2),
            lambda a, b: n.where(a > 0.1, a * a, b),
        ][: 4 + seed % 2]
        plan = [(rng.choice(operations), *rng.integers(size + 3 + i, size=2)) for i in range(size + 2)]
        picked = rng.integers(size, 2 * size + 5, size=size)
        xs = n.stack([x[rng.integers(6, size=length)], rng.choice([-0.5, 1.5], length)], axis=1)

        def step(s, row):
            values = [*s, row[0], row[1], x[0] * p[0]]
            for operation, a, b in plan:
                values.append(operation(values[a], values[b]))
            return n.stack([values[i] for i in picked]), values[-1]

        init = n.stack([[0.7, x[1], p[1]][i] for i in rng.integers(3, size=size)])
        last, ys = n.scan(step, init, xs)
        return last[0] * ys[rng.integers(length)], [last, ys][: 1 + seed % 3 % 2]

    return formula


def everything(bm, x, y):
    found = [bm.constraints(x), bm.constraints_jprod(x, v=x), bm.lagrangian_hprod(x, y=y, v=x)]
    shape = bm.ncon, bm.nvar
    found.append(reference.densify(bm.jacobian_structure(), bm.constraints_jacobian(x), shape))
    found.append(reference.densify(bm.hessian_structure(), bm.lagrangian_hessian(x, y=y), (bm.nvar,) * 2))
    return found


@pytest.mark.parametrize("seed", range(10))
def test_random_steps_match_the_loop_written_out(seed, monkeypatch):
    run_terms(monkeypatch, "interpret")
    formula = random_formula(seed)
    ours, plain = (bn.BatchModel(build(lambda _, x, p, n=n: formula(n, x, p), 6, 2)) for n in (bn, PLAIN))
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(-1, 1, (6, 3)), rng.normal(size=(ours.ncon, 3))
    for found, wanted in zip(everything(ours, x, y), everything(plain, x, y), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-12)
    for structure in ("jacobian_structure", "hessian_structure"):
        entries, most = ({*zip(*getattr(bm, structure)(), strict=True)} for bm in (ours, plain))
        assert entries <= most or seed % 2  # a branch on the state is never taken as known


def test_a_delay_line_has_a_banded_jacobian_however_long():
    m, length = bn.Model(), 50_000
    u = m.variable("u", length)
    _, ys = bn.scan(lambda s, u: (bn.stack([u**2, s[0]]), s[1]), np.zeros(2), u)
    m.constraint("delayed", ys, upper=1)
    rows, columns = bn.BatchModel(m).jacobian_structure()
    assert (rows.tolist(), columns.tolist()) == (list(range(2, length)), list(range(length - 2)))


@pytest.mark.parametrize(
    "step",
    [
        lambda s, u: (s + u - 0.1 * bn.sqrt(s), s),  # an empty tank, whose level is a constant at first
        lambda s, u: (bn.maximum(bn.sqrt(s) - u, 0), s),  # and one that stays empty
    ],
)
def test_a_slope_that_is_zero_by_structure_survives_an_infinite_partial(step):
    def formula(n, x, p):
        last, levels = n.scan(step, 0.0, x)
        return last**2, [levels]

    ours, plain = (bn.BatchModel(build(lambda _, x, p, n=n: formula(n, x, p), 4, 1)) for n in (bn, PLAIN))
    x, y = np.linspace(0.5, 1, 4)[:, None], np.ones((4, 1))
    for found, wanted in zip(everything(ours, x, y), everything(plain, x, y), strict=True):
        np.testing.assert_allclose(found, wanted, equal_nan=False)


def test_steps_that_do_not_count_may_be_nan():
    m = bn.Model()
    x, count = m.variable("x"), m.parameter("count", 2)
    _, ys = bn.scan(lambda s, _: (bn.log(s), s), x, length=6)
    m.minimize(bn.where(np.arange(6) < count, ys, 0).sum())
    bm = bn.BatchModel(m)
    assert bm.objective_gradient([2.0]) == pytest.approx([1.5])
    assert bm.lagrangian_hessian([2.0], y=np.zeros(0)) == pytest.approx([-0.25])


def test_the_code_does_not_depend_on_the_number_of_steps():
    def source(length):
        m = bn.Model()
        k = m.variable("k", 2)
        m.minimize(bn.scan(lambda s, _: (s + k[0] * bn.sin(s * k[1]), None), 1.0, length=length)[0])
        return [line for line in bn.BatchModel(m).source("objective_gradient").splitlines() if "sin" in line]

    assert len(source(20)) == len(source(20_000)) == 2


class Pair(NamedTuple):
    total: object
    unused: None


@pytest.mark.parametrize("width, length", [(2, 4), (2000, 4), (2, 0)])
def test_narrow_wide_and_empty_scans_give_the_trees_of_numpy(width, length):
    def function(a):
        last, ys = bn.scan(lambda c, x: (Pair(c.total + x, None), [c.total > 1]), Pair(a[0], None), a[1:])
        assert isinstance(last, Pair) and last.unused is None and ys[0].shape == (length, width)
        return last.total, ys[0]

    a = np.random.default_rng(0).uniform(size=(length + 1, width))
    last, ys = bn.BatchFunction(function, {"a": a.shape})(a.ravel())
    np.testing.assert_allclose(last, a.sum(0))
    np.testing.assert_array_equal(ys, (a.cumsum(0)[:-1] > 1).ravel())


def test_large_products_and_numbers_alone():
    W = np.random.default_rng(0).normal(size=(46, 46)) / 9
    wanted = np.ones(46)
    for _ in range(700):
        wanted = np.tanh(W @ wanted + 1)

    def last(start):
        return bn.scan(lambda s, _: (bn.tanh(W @ s + 1), None), start, length=700)[0]

    np.testing.assert_allclose(bn.BatchFunction(last, {"start": 46})(np.ones(46)), wanted)
    assert str(bn.scan(lambda s, x: (s * x, None), 1, np.arange(1, 6))[0]) == "120"


def test_a_model_with_a_scan_pickles_hashes_and_explains_a_nan():
    m = build(fit, 3, 2)
    assert model_hash(pickle.loads(pickle.dumps(m))) == model_hash(m) == model_hash(build(fit, 3, 2))
    hashes = {
        model_hash(build(lambda n, x, p, f=f: (n.scan(lambda s, u: (f(s * u), None), 1, x)[0], []), 3, 2))
        for f in (bn.sin, bn.cos)
    }
    assert len(hashes) == 2
    m = bn.Model()
    m.minimize(bn.scan(lambda s, _: (bn.log(s), None), m.variable("x"), length=9)[0])
    origin = trace_nan(m, "objective", "x", 0, "", {"x": np.array([2.0])})
    assert (origin.term[:5], origin.element) == ("scan(", 2)


@pytest.mark.parametrize(
    "arguments, error, words",
    [
        ((0.0, 0.0), TypeError, "a function"),
        ((lambda s, x: s, 0.0, None, 3), TypeError, "a pair"),
        ((lambda s, x: (s, x), 0.0), ValueError, "needs length="),
        ((lambda s, x: (s, x), 0.0, None, -1), ValueError, "length of a scan"),
        ((lambda s, x: (s, x), 0.0, [1.0, 2.0]), ValueError, r"xs\[0\] of a scan is a scalar"),
        ((lambda s, x: (s, x), 0.0, {"u": np.ones(2)}, 3), ValueError, r"3 by length, 2 by xs\['u'\]"),
        ((lambda s, x: (s + x, x), 0.0, np.ones((3, 2))), ValueError, r"has shape \(\) and .* shape \(2,\)"),
        ((lambda s, x: ({"b": 1}, x), {"a": 0}, None, 2), ValueError, r"carry\['a'\] .* returns no array"),
        ((lambda s, x: (s, x), "zero", None, 2), TypeError, "carry of a scan must hold real numbers"),
        ((lambda s, x: (s, x), 0.0, None, 10**9), ValueError, "the limit is"),
    ],
)
def test_mistakes_are_named(arguments, error, words):
    with pytest.raises(error, match=words):
        bn.scan(*arguments)


def test_a_value_that_escapes_from_the_step_is_refused():
    m, seen = bn.Model(), []
    bn.scan(lambda s, _: (seen.append(s) or s, None), m.variable("x"), length=2)
    with pytest.raises(ValueError, match="from within a scan's step"):
        m.minimize(seen[0])


def test_a_step_past_the_limit_is_refused():
    def step(s, _):
        return bn.scan(lambda c, _: (c * c + 1, None), s, length=100_000)

    with pytest.raises(ValueError, match="scalar operations, and the limit"):
        bn.scan(step, bn.Model().variable("x"), length=100_000)
