"""Start values that depend on θ. Each model has several local optima, and the start decides among them."""

import numpy as np
import pytest

import batchnlp as bn
from batchnlp.solver import methods
from batchnlp.solver.presolve import reduction

PI = np.pi
NEAR = np.array([[-2.0, 0.0, 1.0, 5.0]])  # the multiple of 2π that each instance starts beside


def periodic(kind, size=2):
    m = bn.Model()
    turns = m.parameter("turns", 0.0)
    x = m.variable("x", size, start=2 * PI * turns + 0.3)
    if kind == "newton":
        m.constraint("roots", bn.sin(x) == 0)
    elif kind == "least-squares":
        m.minimize(bn.sum(bn.sin(x) ** 2))
    else:
        m.minimize(-bn.sum(bn.cos(x)))
    return m


def assert_beside_the_start(x, turns=NEAR):
    np.testing.assert_allclose(x, np.broadcast_to(2 * PI * turns, x.shape), atol=1e-4)


def test_the_start_is_evaluated_for_each_instance():
    bm = bn.BatchModel(periodic("newton").with_start("x", 7.0))
    assert not bm.start_varies and bm.start_at(NEAR).tolist() == [[7] * 4] * 2
    bm = bn.BatchModel(periodic("newton"))
    assert bm.start_varies and bm.start.tolist() == [0.3, 0.3]
    assert_beside_the_start(bm.start_at(NEAR) - 0.3)


@pytest.mark.parametrize(
    ("method", "size"), [("newton", 2), ("newton", 12), ("least-squares", 2), ("interior-point", 2)]
)
def test_each_method_starts_there(method, size):
    found = bn.solve(bn.BatchModel(periodic(method, size)), NEAR)
    assert found.method == method and found.solved.all() and not found.handed_over.any()
    assert_beside_the_start(found.x)


def test_presolve_starts_there(monkeypatch):
    monkeypatch.setattr(methods, "METHODS", [methods.PRESOLVED])
    monkeypatch.setattr(reduction, "_LEAST_GAIN", 0)
    monkeypatch.setattr(reduction, "_MOST_ENTRIES_LEFT", 1)
    m = periodic("interior-point")
    m.constraint("copy", m.variable("twice", 2, start=m["turns"]) == 2 * m["x"])
    found = bn.solve(bn.BatchModel(m), NEAR)
    assert found.solved.all()
    assert_beside_the_start(found["twice"] / 2)


def test_a_quadratic_program_may_have_one():
    m = bn.Model()
    target = m.parameter("target", np.zeros(2))
    x = m.variable("x", 2, lower=0, start=1 / target)  # infinite at the default
    m.minimize(bn.sum((x - target) ** 2))
    m.constraint("total", x.sum() <= 3)
    found = bn.solve(bn.BatchModel(m), {"target": [[1, 4], [-1, 3]]}, method="active-set")
    np.testing.assert_allclose(found.x, [[1, 2], [0, 1]], atol=1e-7)


def test_it_fills_what_x0_leaves_out():
    m = periodic("newton")
    m.variable("other", start=m["turns"])
    bm = bn.BatchModel(m)
    read = bn.solve(bm, NEAR, {"x": [8, 9]}, time_limit=0)
    assert read.x.tolist() == [[8] * 4, [9] * 4, NEAR[0].tolist()]
    read.x[0, 2] = np.nan
    resumed = bn.solve(bm, NEAR + 1, read, time_limit=0)
    assert resumed["other"].tolist() == [-2, 0, 2, 5]
    assert bn.solve(bm, NEAR, read.select(2), time_limit=0)["other"].tolist() == NEAR[0].tolist()
    with pytest.raises(ValueError, match=r"x0\['x'\] has 3 columns, but theta has 4"):
        bn.solve(bm, NEAR, {"x": np.ones((2, 3))})


def test_a_traced_method_sees_it():
    m = periodic("newton")
    method = bn.loops.Method(lambda theta: bn.loops.Problem(m, theta).start, {"theta": 1})
    assert_beside_the_start(method(NEAR) - 0.3)


@pytest.mark.parametrize("adapter", ["solve_with_scipy", "solve_with_ipopt"])
def test_the_adapters_start_there(adapter):
    if adapter == "solve_with_ipopt":
        pytest.importorskip("ipyopt")
    found = getattr(bn.adapters, adapter)(bn.BatchModel(periodic("interior-point")), {"turns": 3})
    assert_beside_the_start(found.x, 3)


def test_datasets_start_there(tmp_path):
    m = periodic("newton")
    bn.generate_dataset(m, tmp_path, theta={"turns": NEAR[0]}, test_share=0)
    split = bn.load_dataset(tmp_path)
    assert_beside_the_start(np.asarray(split.x))
