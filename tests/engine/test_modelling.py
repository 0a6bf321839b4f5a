import copy
import math
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings, strategies as st
from hypothesis.extra import numpy as arrays

import batchnlp as bn

RNG = np.random.default_rng(0)


def value_of(formula, *values):
    """`formula` on variables, evaluated at `values`."""
    model = bn.Model()
    result = formula(*(model.variable(f"v{i}", np.shape(v)) for i, v in enumerate(values)))
    model.constraint("c", result, lower=0)
    return (
        bn.BatchModel(model).constraints(np.concatenate([np.ravel(v) for v in values])).reshape(result.shape)
    )


def assert_like_numpy(formula, *shapes):
    values = [RNG.normal(size=shape) for shape in shapes]
    np.testing.assert_allclose(
        value_of(formula, *values), formula(*values), rtol=1e-12, atol=1e-12, strict=True
    )


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.data(), arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4))
def test_basic_indexing(data, shape):
    key = data.draw(arrays.basic_indices(shape, allow_newaxis=True))
    assert_like_numpy(lambda a: a[key], shape)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(arrays.mutually_broadcastable_shapes(num_shapes=3, max_dims=3, max_side=3))
def test_broadcasting(shapes):
    assert_like_numpy(lambda a, b, c: np.where(a > 0, a * b, np.sin(c)), *shapes.input_shapes)


MATRIX = RNG.normal(size=(5, 3))
SPARSE = sp.coo_array(([4.0, 1, 2, 5], ([1, 0, 0, 0], [0, 1, 1, 0])), shape=(2, 3))
FORMULAS = [
    lambda a: a[[2, 0, 2], :][:, [-1, 1]],
    lambda a: a[np.eye(3, 4, dtype=bool)],
    lambda a: a[np.array([[0], [1]]), np.array([1, 3])],
    lambda a: a.T.reshape(2, -1).sum(axis=0) + a.mean(),
    lambda a: a.reshape(3, 2, 2).transpose(2, 0, 1).sum((0, -1), keepdims=True),
    lambda a: np.concatenate([a, np.ones((3, 1)), a[:, :2] ** 2], axis=1),
    lambda a: np.stack([a[0], np.arange(4), np.exp(a[1])], axis=-1),
    lambda a: np.vstack([np.hstack([a[0], a[1]]), np.roll(a, 3)[:2].ravel()]),
    lambda a: MATRIX @ a,
    lambda a: a.T @ MATRIX.T,
    lambda a: MATRIX[0] @ a @ a[0],
    lambda a: a @ a.T,
    lambda a: a.reshape(2, 2, 3) @ a.reshape(2, 3, 2),
    lambda a: a[:, 0] @ a.reshape(2, 3, 2),
    lambda a: a.reshape(2, 2, 3) @ MATRIX.T,
    lambda a: SPARSE @ a,
    lambda a: sp.csc_matrix(SPARSE) @ a[:, 1],
    lambda a: a.T @ SPARSE.T.tocsr(),
    lambda a: a[0, :2] @ SPARSE,
    lambda a: np.linalg.norm(a, axis=1) + np.linalg.norm(a[0], 1),
    lambda a: np.clip(np.diff(a, axis=1), -0.5, 0.5) + np.trace(a) + np.outer(a[0, 1:], a[1, 1:]),
    lambda a: np.where((a > 0) & ~(a >= 1) | (MATRIX[0, 0] > a), 2**a, np.float64(2) * -a),
    lambda a: sum(row * row for row in a) / len(a),
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_formulas_mean_what_they_do_in_numpy(formula):
    assert_like_numpy(formula, (3, 4))


def test_segment_sum_adds_rows_and_leaves_empty_segments_zero():
    values = RNG.normal(size=(4, 2))
    result = value_of(lambda a: bn.segment_sum(a, [2, 0, 2, 2], 4), values)
    np.testing.assert_allclose(result, [values[1], [0, 0], values[[0, 2, 3]].sum(0), [0, 0]])


def test_blocks_are_stacked_in_order():
    m = bn.Model()
    a, b = m.variable("a", (2, 2), start=[[1, 2], [3, 4]]), m.variable("b", start=5)
    p = m.parameter("p", [7.0, 8.0])
    m.constraint("first", a.T * p, upper=p)
    m.constraint("second", [b, b * b], lower=1)
    m.maximize(b)
    m.maximize(a[0, 1])
    assert dict(m.variables) == {"a": slice(0, 4), "b": slice(4, 5)}
    assert dict(m.constraints) == {"first": slice(0, 4), "second": slice(4, 6)}
    bm = bn.BatchModel(m)
    assert (bm.sense, bm.objective(bm.start)) == (-1, 7)
    assert bm.constraints(bm.start).tolist() == [7, 24, 14, 32, 5, 25]
    assert bm.bounds()[3].tolist() == [7, 8, 7, 8, np.inf, np.inf]


def test_a_batch_model_keeps_the_model_as_it_was():
    m, weights = bn.Model(), np.ones(2)
    x = m.variable("x", 2)
    m.minimize(weights @ x)
    bm = bn.BatchModel(m)
    weights[:] = 5
    m.minimize(x[0])
    bm.model.minimize(x[1])
    assert bm.objective([1, 2]) == 3
    assert bn.BatchModel(m).objective([1, 2]) == 4


def test_deep_models_need_no_recursion():
    m = bn.Model()
    x = y = m.variable("x")
    expected, slope = 0.3, 1.0
    for _ in range(3000):
        y = bn.sin(y) + 0.001 * y
        expected, slope = math.sin(expected) + 0.001 * expected, slope * (math.cos(expected) + 0.001)
    m.minimize(y)
    assert len(str(y)) < 2000
    twin, twin_x = pickle.loads(pickle.dumps((m, x)))
    twin.constraint("c", twin_x, lower=0)
    bm = copy.deepcopy(bn.BatchModel(twin))
    np.testing.assert_allclose(
        [bm.objective([0.3]), bm.objective_gradient([0.3])[0]], [expected, slope], 1e-9
    )


def test_printing_uses_the_model_s_names():
    m = bn.Model()
    x, a = m.variable("x", 5, lower=-1), m.parameter("a", 2.0)
    m.minimize(bn.sum(a * (x[1:] - x[:-1]) ** 2))
    m.constraint("wave", x[::2] / (1 - bn.sin(x[0])), upper=a)
    assert "minimize sum(a * (x[1:5] - x[0:4]) ** 2)" in str(m)
    assert "wave (3,): -inf <= x[0:5:2] / (1 - sin(x[0])) <= a" in str(m)
    assert repr(-x) == "Expr(-x, shape=(5,))"
    assert str(bn.max(x)) == "max(x)"


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min"])
def test_reductions_take_generators_and_a_dict_s_values(name):
    values, reduce = RNG.normal(size=4), getattr(bn, name)
    result = value_of(lambda a: reduce(v for v in a) + reduce(dict(enumerate(a)).values()), values)
    assert result == pytest.approx(2 * getattr(np, name)(values))


def other_variable():
    return bn.Model().variable("stranger", 3)


MISTAKES = [
    (lambda m, x: x[3], IndexError, r"`x`.*index 3"),
    (lambda m, x: x[np.arange(4)], IndexError, r"`x`.*index 3"),
    (lambda m, x: x[x > 0], TypeError, "where"),
    (lambda m, x: x + np.ones(4), ValueError, r"\(3,\).*\(4,\)"),
    (lambda m, x: np.ones((2, 4)) @ x, ValueError, r"\(2, 4\).*\(3,\)"),
    (lambda m, x: x.reshape(2, 2), ValueError, "`x`"),
    (lambda m, x: x * 1j, TypeError, "real"),
    (lambda m, x: x * sp.eye(3), TypeError, "@"),
    (lambda m, x: m.variable("x", 2), ValueError, "'x' is already used"),
    (lambda m, x: m.parameter("x", 2), ValueError, "'x' is already used"),
    (lambda m, x: [m.constraint("c", x, lower=0) for _ in "ab"], ValueError, "'c' is already used"),
    (lambda m, x: m.variable("y", -1), ValueError, "'y'"),
    (lambda m, x: m.variable("y", 10**12), ValueError, "'y'"),
    (lambda m, x: m.variable("y", 2, lower=[1, 2, 3]), ValueError, r"lower bound of variable 'y'.*\(3,\)"),
    (lambda m, x: m.variable("y", 2, lower=1, upper=0), ValueError, "'y'.*above"),
    (lambda m, x: m.variable("y", 3, upper=x), ValueError, "depends on variables"),
    (lambda m, x: m.variable("y", upper=np.nan), ValueError, "NaN"),
    (lambda m, x: m.constraint("c", x), ValueError, "needs a bound"),
    (lambda m, x: m.constraint("c", x < 1), TypeError, "strict comparison"),
    (lambda m, x: m.constraint("c", [x[0] == 1, x[1] > 0]), TypeError, "strict comparison"),
    (lambda m, x: m.constraint("c", x != 1), TypeError, "choose a side"),
    (lambda m, x: m.constraint("c", (x >= 0) & (x <= 1)), TypeError, "not one comparison"),
    (lambda m, x: m.constraint("c", (x >= 0) <= 1), TypeError, "not one comparison"),
    (lambda m, x: m.constraint("c", ~(x <= 1)), TypeError, "not one comparison"),
    (lambda m, x: m.constraint("c", (x <= 1)[1:]), TypeError, "not one comparison"),
    (lambda m, x: m.constraint("c", [x[0] <= 1, x[1]]), TypeError, "mixes"),
    (lambda m, x: m.constraint("c", other_variable() <= 1), ValueError, "another model"),
    (lambda m, x: m.variable("y", 3, start=x), ValueError, "start of variable 'y' depends on variables"),
    (lambda m, x: m.variable("y", start=np.inf), ValueError, "must be finite"),
    (lambda m, x: m.constraint("c", [x[0] <= 1, x[1] >= 0], upper=0), TypeError, "comparison"),
    (lambda m, x: bn.max(x, 0.5), TypeError, r"axis of the shape.*maximum\(\)"),
    (lambda m, x: bn.norm(x, 2), ValueError, r"axis of the shape.*linalg.norm"),
    (lambda m, x: m.minimize(x), ValueError, r"scalar.*\(3,\)"),
    (lambda m, x: (m.minimize(x[0]), m.maximize(x[1])), ValueError, "either"),
    (lambda m, x: x + other_variable(), ValueError, "another model"),
    (lambda m, x: m.minimize(other_variable().sum()), ValueError, "'stranger'.*another model"),
    (lambda m, x: m.copy().variable("y") + m.variable("z"), ValueError, "another model"),
    (lambda m, x: 1 if x[0] else 2, TypeError, "where"),
    (lambda m, x: 0 <= x <= 1, TypeError, "two bounds separately"),
    (lambda m, x: math.sin(x[0]), TypeError, "symbolic"),
    (lambda m, x: np.sort(x), TypeError, "sort"),
    (lambda m, x: bn.segment_sum(x, [0, 1, 2], 2), IndexError, "id 2"),
    (lambda m, x: bn.segment_sum(x, [0, 1], 2), ValueError, "one id per row"),
    (lambda m, x: bn.stack([x, x[:2]]), ValueError, r"\(3,\), \(2,\)"),
]


@pytest.mark.parametrize(("mistake", "error", "message"), MISTAKES)
def test_mistakes_name_their_cause(mistake, error, message):
    m = bn.Model()
    x = m.variable("x", 3)
    m.variable("neighbour", 2)
    with pytest.raises(error, match=message):
        mistake(m, x)
