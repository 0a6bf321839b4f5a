"""NumPy's functions give on expressions what they give on numbers, with the right derivatives."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.special
from hypothesis import given, settings, strategies as st

import batchnlp as bn
from batchnlp.graph.nodes import ordered

MATRIX = np.random.default_rng(1).normal(size=(5, 3))


def assert_like_numpy(formula, *shapes):
    rng, model = np.random.default_rng(0), bn.Model()
    values = [rng.normal(size=shape) for shape in shapes]
    result = formula(*(model.variable(f"v{i}", v.shape, start=v) for i, v in enumerate(values)))
    model.constraint("c", result, lower=0)
    bm, expected = bn.BatchModel(model), formula(*values)
    assert result.shape == expected.shape
    np.testing.assert_allclose(bm.constraints(bm.start), expected.ravel(), rtol=1e-11, atol=1e-12)
    return bm


FORMULAS = [
    lambda a: np.cumsum(a) + a.cumprod(),
    lambda a: a.cumsum(0) * np.cumprod(a, axis=-1),
    lambda a: np.prod(a) + a.prod(0) + a.prod(1, keepdims=True) + a[:0].prod(0),
    lambda a: a.reshape(2, 3, 2).prod((2, 0)),
    lambda a: a.max() + a.min(0) + np.amax(a, 1, keepdims=True) + np.amin(a),
    lambda a: a.var() + np.var(a, 0, ddof=1) + a.std(axis=1, keepdims=True) + np.std(a, ddof=2),
    lambda a: np.average(a, 0, [1, 2, 3]) + np.average(a, weights=a**2) + np.average(a, axis=0),
    lambda a: np.average(MATRIX, axis=-1, weights=np.exp(a[:, 0]), keepdims=True),
    lambda a: np.linalg.norm(a, np.inf, 0) + np.linalg.norm(a[0], 3) + np.linalg.norm(a, 1, np.int64(0)),
    lambda a: np.linalg.norm(a, "fro") + np.trace(a, 1) + a.reshape(2, 3, 2).trace(0, 0, 2),
    lambda a: a.clip(-0.5, 0.5) + a.clip(max=0.1) + np.clip(MATRIX[0, 0], a, None),
    lambda a: np.diff(a, 2, prepend=0, append=a[:, :1]) + np.diff(a, axis=0, prepend=a[0, 0])[:, :4],
    lambda a: np.trapezoid(a, dx=0.1) + np.trapezoid(a, a[0]) + np.trapezoid(a, a**2),
    lambda a: np.trapezoid(a.reshape(2, 3, 2), [0, 1, 3], axis=1),
    lambda a: np.polyval(a[0], MATRIX) + np.polyval([1, 2, 3], a[:, 0]),
    lambda a: np.linspace(0, a[0], 5) + np.linspace(a[1, 1], 2, 4, endpoint=False),
    lambda a: np.append(np.delete(a, 1, axis=0), a[:1], axis=0) + np.append(a[0, 1:], 7),
    lambda a: np.diag(a[:, 0], 1) + np.diag(a).sum() + np.triu(a.T @ a, 1) + np.tril(a[0] * a[1, :, None]),
    lambda a: np.pad(a, 1) + np.pad(a, (0, 2), "wrap") + np.pad(a, 1, constant_values=(2, 3)),
    lambda a: np.split(a, 2, axis=1)[1] * np.hsplit(a, [2])[0] + np.rot90(np.fliplr(a))[:3, :2],
    lambda a: a.ravel("F") + a.reshape(4, 3, order="F").flatten() + a.flat[5],
    lambda a: a.mT.swapaxes(0, 1).copy()[None].squeeze().take([0, 2], 1).repeat(2, axis=1),
    lambda a: np.zeros_like(a) + np.ones_like(a) * a + np.full_like(a, a[0, 0]) * np.size(a, 1),
    lambda a: a.dot(a[0]) + np.inner(a, a[1]) + np.vdot(a, a) + np.vecdot(a, a[2]) + np.dot(2, a[:, 0]),
    lambda a: np.dot(a, a.reshape(1, 4, 3)),
    lambda a: np.tensordot(a, a) + np.tensordot(MATRIX, a, 1) + np.tensordot(a, a, ([0], [0]))[0],
    lambda a: np.kron(a[:2, :2], a[0]) + np.kron(np.eye(2), a[1]),
    lambda a: np.cross(a.T, a[:, 0] ** 2) + np.cross([0, 0, 1], a.T),
    lambda a: np.subtract.outer(a, MATRIX[0]),
    lambda a: np.degrees(a) + np.deg2rad(a) + scipy.special.logit(np.sin(a) / 3 + 0.5),
    lambda a: np.block([[a, np.ones((3, 1))], [a[0] ** 2, 7]]) + np.block([a[0], a[1, 1]]),
    lambda a: a % 0.7 + 5 % a + np.mod(a, a[0, 0] * np.pi) + np.fmod(a, -0.7) + np.sinc(a),
    lambda a: np.fmax(a, 0.1) + np.fmin(a, a[0] ** 2) + scipy.special.xlogy(a, a[0] ** 2),
    # NumPy hands none of these over, and works on an array of the elements.
    lambda a: np.sum([a[0], a[1] ** 2]) + np.mean([a, a]),
    lambda a: np.sqrt(np.sum([a[0] ** 2, a[1] ** 2], axis=0)),
    lambda a: np.asarray(a).sum() + np.array(a)[1],
    lambda a: np.array([[np.cos(a[0, 0]), 1], [0, a[0, 1]]]) @ a[:2],
    lambda a: np.r_[0, a[0], 1] * np.exp([a[1, 1]]) + np.std([a[0, 0], a[1, 1], a[2, 2]]),
    lambda a: MATRIX.dot(a),
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_functions_and_their_derivatives(formula):
    assert bn.check_derivatives(assert_like_numpy(formula, (3, 4)))


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ij,jk", [(2, 3), (3, 4)]),
        ("i, ij, j ->", [(2,), (2, 3), (3,)]),
        ("ii", [(3, 3)]),
        ("ba", [(2, 3)]),
        ("aB", [(2, 3)]),
        (",i", [(), (2,)]),
        ("...ij,...j", [(4, 1, 2, 3), (5, 3)]),
        ("i...,i->...", [(2, 3, 4), (2,)]),
        ("ij,jk->ki", [(2, 1), (3, 4)]),
        ("ij,jk", [(2, 0), (0, 4)]),
    ],
)
def test_einsum(subscripts, shapes):
    assert_like_numpy(lambda *operands: np.einsum(subscripts, *operands), *shapes)


@settings(derandomize=True, deadline=None, max_examples=80)
@given(st.data(), st.lists(st.text("ijkl", max_size=3), min_size=1, max_size=3))
def test_any_einsum(data, terms):
    letters = data.draw(st.permutations(sorted(set("".join(terms)))))
    subscripts = ",".join(terms) + "->" + "".join(letters[: data.draw(st.integers(0, len(letters)))])
    shapes = [[{"i": 2, "j": 3, "k": 1, "l": 3}[letter] for letter in term] for term in terms]
    assert_like_numpy(lambda *operands: np.einsum(subscripts, *operands), *shapes)


@pytest.mark.parametrize("length", [*range(10), 37])
def test_running_results_of_any_length(length):
    bm = assert_like_numpy(lambda a: a.cumsum() + a.cumprod() + a.prod() + a[:1].sum(), length)
    assert length == 0 or bn.check_derivatives(bm)


def test_a_long_product_has_a_short_hessian_program():
    m = bn.Model()
    m.minimize(m.variable("x", 200).prod())
    assert len(bn.BatchModel(m).source("lagrangian_hessian").splitlines()) < 3000


@pytest.mark.parametrize("order", [1, 2, 3, np.inf])
def test_norms_are_flat_at_zero(order):
    m = bn.Model()
    m.minimize(np.linalg.norm(m.variable("x", 2), order))
    assert bn.BatchModel(m).objective_gradient([0, 0]).tolist() == [0, 0]


def test_running_results_take_linear_work():
    x = bn.Model().variable("x", 10_000)
    assert sum(node.size for node in ordered([x.cumsum().node])) < 20 * x.size


def test_a_product_has_its_derivatives_at_zero():
    m = bn.Model()
    m.minimize(m.variable("x", 3).prod())
    bm = bn.BatchModel(m)
    assert bm.objective_gradient([0, 2, 3]).tolist() == [6, 0, 0]
    assert bm.lagrangian_hessian([0, 2, 3], y=[]).tolist() == [3, 2, 0]


def test_zeros_make_no_entries():
    m = bn.Model()
    x = m.variable("x", 4)
    m.constraint("c", np.pad(np.diag(x), 1).sum(0)[1:-1] + np.einsum("ij,j", np.eye(4), x), lower=0)
    assert np.array_equal(bn.BatchModel(m).jacobian_structure(), [range(4), range(4)])


def test_a_sparse_product_builds_no_elements(monkeypatch):
    x = bn.Model().variable("x", 3)
    monkeypatch.setattr(type(np.asarray(x)[0]), "node", property(lambda _: pytest.fail("it built one")))
    assert (sp.eye_array(2, 3) @ x).shape == (2,)


def test_a_large_expression_is_not_taken_apart():
    x = bn.Model().variable("x", 10_001)
    assert (sp.eye_array(2, x.size) @ x).shape == (2,)
    with pytest.raises(ValueError, match=r"`x` has more than 10,000 elements.*sum\(\)"):
        np.sum([x, x], axis=0)


def test_elements_can_be_pickled():
    assert str(pickle.loads(pickle.dumps(np.asarray(bn.Model().variable("x", 3))[1]))) == "x[1]"


MISTAKES = [
    (lambda x: np.linalg.svd(x), TypeError, r"numpy\.linalg\.svd\(\) is not supported"),
    (lambda x: np.trace(x, dtype=int), TypeError, r"numpy\.trace\(\).*'dtype'"),
    (lambda x: np.einsum("ij,jk", x, x), ValueError, r"\(2, 3\), \(2, 3\).*'ij,jk'"),
    (lambda x: np.einsum("ii", x[:1]), ValueError, r"\(1, 3\).*'ii'"),
    (lambda x: np.einsum("i", x), ValueError, "subscripts"),
    (lambda x: np.einsum(x, [0, 1]), TypeError, "string"),
    (lambda x: np.dot(x, x), ValueError, r"\(2, 3\) and \(2, 3\)"),
    (lambda x: np.cross(x.T, x.T), ValueError, "length 3"),
    (lambda x: np.average(x, 0, [1, 2, 3]), ValueError, "weights"),
    (lambda x: np.linalg.norm(x, 2), ValueError, "ord=2"),
    (lambda x: np.pad(x, 1, "mean"), ValueError, "'mean'"),
    (lambda x: np.std(x, ddof=6), ValueError, "ddof=6"),
    (lambda x: x ^ 2, TypeError, r"\*\*"),
    (lambda x: bn.Model().variable("y", start=x[0, 0]), ValueError, "start of variable 'y'.*another model"),
]


@pytest.mark.parametrize(("mistake", "error", "message"), MISTAKES)
def test_mistakes_name_their_cause(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(bn.Model().variable("x", (2, 3)))
