"""What `x0` takes. With no time to start, a solution holds the start as it was read."""

from dataclasses import replace

import numpy as np
import pytest

import batchnlp as bn
from batchnlp.problems import load
from tests.solver.models import assert_optimal, hs071

FIELDS = ("x", "y", "z_lower", "z_upper")


@pytest.fixture(scope="module")
def bm():
    m = bn.Model()
    u, t = m.variable("u", (2, 3), lower=0, start=0.5), m.variable("t", (), upper=9, start=2.0)
    target = m.parameter("target", default=np.ones(1))
    m.minimize(bn.sum((u - target[0]) ** 2) + t**2)
    m.constraint("caps", u - t, upper=0)
    m.constraint("total", bn.sum(u), lower=3, upper=3)
    return bn.BatchModel(m)


def as_read(bm, x0, theta=None):
    return bn.solve(bm, theta, x0, time_limit=0)


def assert_same(found, expected, **tolerances):
    for name in FIELDS:
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), **tolerances)


def test_a_start_with_all_four_equals_the_solution_as_a_start(bm):
    theta = np.array([[0.1, 1, 4]])
    first = bn.solve(bm, theta)
    start = bn.Start(**{name: getattr(first, name) for name in FIELDS})
    assert_optimal(bm, again := bn.solve(bm, 1.01 * theta, start))
    assert_same(again, bn.solve(bm, 1.01 * theta, first), rtol=0)
    np.testing.assert_allclose(bn.solve(bm, theta, start, max_iter=0).y[-1], first.y[-1], rtol=0.1)
    assert_optimal(bm, bn.solve(bm, theta, bn.Start(y=first.y[:, 0])))


def test_blocks_have_their_own_shape_and_the_rest_is_the_default(bm):
    u, caps = np.arange(24.0).reshape(2, 3, 4), np.arange(6.0).reshape(2, 3)
    start = bn.Start({"u": u}, {"caps": caps, "total": [1, 2, 3, 4]}, z_upper={"t": 7})
    found = as_read(bm, start)
    assert found.x.tolist() == [*u.reshape(6, 4).tolist(), [2] * 4]
    assert found.y.tolist() == [*([i] * 4 for i in range(6)), [1, 2, 3, 4]]
    assert not found.z_lower.any() and found.z_upper.tolist() == [[0] * 4] * 6 + [[7] * 4]
    assert np.array_equal(as_read(bm, {"u": u.reshape(6, 4)}).x, found.x)
    assert as_read(bm, bn.Start()).x.tolist() == bm.start.tolist()
    assert as_read(bm, bn.Start(y=np.ones((7, 3)))).theta.shape == (1, 3)


def test_a_solution_resumes_where_it_is_not_finite(bm):
    first = bn.solve(bm, np.array([[0.1, 1, 4]]))
    first.x[2, 0], first.z_lower[0, 1] = np.inf, np.nan
    found = as_read(bm, first)
    assert found.x[:, 0].tolist() == bm.start.tolist() and np.array_equal(found.x[:, 1:], first.x[:, 1:])
    assert not found.y[:, :2].any() and np.array_equal(found.y[:, 2], first.y[:, 2])
    assert_optimal(bm, bn.solve(bm, first.theta, first))
    assert bn.solve(bm, x0=first.select(0)).status is bn.Status.SOLVED


@pytest.mark.parametrize(
    ("x0", "words"),
    [
        (bn.Start(y=np.ones(3)), r"x0.y must have shape \(7, B\)"),
        (bn.Start(z_lower=np.ones((2, 7))), "x0.z_lower .* transpose"),
        (bn.Start(np.ones((7, 2)), np.ones((7, 3))), "x0.y has 3 columns, but x0 has 2"),
        (
            bn.Start({"u": np.ones((3, 2))}),
            r"x0\['u'\] must have shape \(2, 3, B\) or \(2, 3\), got \(3, 2\)",
        ),
        (bn.Start({"u": np.ones((5, 2, 3))}), "the batch axis goes last"),
        (
            bn.Start({"u": np.ones((2, 3, 4)), "t": np.ones(5)}),
            r"x0\['t'\] has 5 columns, but x0\['u'\] has 4",
        ),
        (bn.Start(y={"cap": 0}), "x0.y has 'cap', which is no constraint: did you mean 'caps'"),
        (bn.Start(z_upper={"caps": 0}), "no variable: the model has 'u', 't'"),
    ],
)
def test_a_wrong_start_is_named(bm, x0, words):
    with pytest.raises(ValueError, match=words):
        bn.solve(bm, x0=x0)


def test_the_solution_of_another_model_is_named(bm):
    own = as_read(bm, None)
    with pytest.raises(ValueError, match=r"another model, with 7 variables and 7 .* has 4 and 2"):
        bn.solve(bn.BatchModel(hs071()), x0=own)
    with pytest.raises(ValueError, match="give its x"):
        bn.solve(bm, x0=replace(own, y=own.y[1:]))


def test_ipopt_starts_from_the_point(bm):
    pytest.importorskip("ipyopt")
    found = bn.solve(bm, x0=bn.Start({"t": [1, 3]}), max_iter=0, fallback="ipopt", method="interior-point")
    assert found.used_fallback.tolist() == [True, True]


@pytest.fixture(scope="module")
def grid():
    return bn.BatchModel(load("ac-opf:5"))


@pytest.mark.parametrize("layout", ["blocks", "pglearn"])
def test_a_split_is_a_start(grid, tmp_path, layout):
    bn.generate_dataset(grid, tmp_path, 4, layout=layout, dtype=np.float64, test_share=0)
    split = bn.load_dataset(tmp_path)
    assert_same(as_read(grid, split, split.theta), bn.solve(grid, split.theta), atol=1e-3)
    with pytest.raises(ValueError, match=r"made for another problem .* variables include"):
        bn.solve(bn.BatchModel(hs071()), x0=split)


def test_an_unsolved_split_gives_only_its_points(bm, tmp_path):
    bn.generate_dataset(bm, tmp_path, 3, solve=False, test_share=0)
    found = as_read(bm, split := bn.load_dataset(tmp_path))
    assert np.array_equal(found.x, split.x) and not found.y.any()


def test_a_start_may_be_on_the_card(bm, cupy):
    card, u = bn.BatchModel(bm.model, "cuda"), np.arange(12.0).reshape(2, 3, 2)
    u[0, 0, 1] = np.nan
    found = as_read(card, bn.Start({"u": cupy.asarray(u)}, y=np.ones(7)))
    assert isinstance(found.x, cupy.ndarray) and np.array_equal(found.x.get()[:6, 0], u[..., 0].ravel())
    resumed = as_read(card, found)
    assert resumed.x.get()[:, 1].tolist() == bm.start.tolist() and resumed.y.get()[0].tolist() == [1, 0]
    assert as_read(card, resumed.select(0)).x.get().tolist() == found.x.get()[:, 0].tolist()
