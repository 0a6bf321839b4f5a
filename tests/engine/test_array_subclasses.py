"""Masked arrays and `numpy.matrix` act as in NumPy, or are refused."""

import operator

import numpy as np
import pytest

import batchnlp as bn
from batchnlp.adapters import solve_with_scipy

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
MASKED = np.ma.masked_array([1.0, 2, 99], [0, 0, 1])
IDS = np.ma.masked_array([0, 1, 1], [0, 0, 1])
POINT = np.array([1.0, 2, 3])
OPERATORS = [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow, operator.matmul]


@pytest.mark.parametrize(
    "write",
    [
        lambda m, x: x * MASKED,
        lambda m, x: x @ MASKED,
        lambda m, x: x + [MASKED, MASKED],  # noqa: RUF005
        lambda m, x: x * list(MASKED),
        lambda m, x: x[0] * MASKED[2],
        lambda m, x: x[IDS],
        lambda m, x: np.dot(MASKED, x),
        lambda m, x: np.take(x, IDS),
        lambda m, x: np.average(x, weights=MASKED),
        lambda m, x: bn.sum(MASKED * x),
        lambda m, x: bn.concatenate([x, MASKED]),
        lambda m, x: bn.where(MASKED > 1, x, 0),
        lambda m, x: bn.segment_sum(x, IDS, 2),
        lambda m, x: bn.cross_entropy(bn.stack([x, x, x]), IDS),
        lambda m, x: m.parameter("p", MASKED),
        lambda m, x: m.variable("y", 3, start=MASKED),
        lambda m, x: m.variable("y", 3, upper=MASKED),
        lambda m, x: m.constraint("c", x, lower=MASKED),
    ],
)
def test_a_model_refuses_masked_entries(write):
    m = bn.Model()
    with pytest.raises(TypeError, match="masked entries"):
        write(m, m.variable("x", 3))


@pytest.mark.parametrize("combine", OPERATORS[:3])
@pytest.mark.parametrize("weights", [MASKED, np.ma.masked_array(MASKED.data)], ids=["masked", "unmasked"])
def test_a_masked_array_on_the_left_acts_as_in_numpy(combine, weights):
    m = bn.Model()
    m.minimize(np.sum(combine(weights, m.variable("x", 3))))
    assert bn.BatchModel(m).objective(POINT) == pytest.approx(np.sum(combine(weights, POINT)))


@pytest.mark.parametrize(
    "call",
    [
        lambda bm, out: bn.score(bm, MASKED),
        lambda bm, out: bn.score(bm, POINT, MASKED),
        lambda bm, out: bn.score(bm, np.eye(3), reference=MASKED),
        lambda bm, out: bn.solve(bm, MASKED),
        lambda bm, out: bn.solve(bm, x0=MASKED),
        lambda bm, out: bn.train(bm, [MASKED] * 3),
        lambda bm, out: bn.check_derivatives(bm, MASKED),
        lambda bm, out: solve_with_scipy(bm, MASKED),
        lambda bm, out: bn.generate_dataset(bm, out, theta=MASKED),
        lambda bm, out: bn.generate_dataset(bm, out, 2, sampler=lambda rng: MASKED),
        lambda bm, out: bn.generate_dataset(bm, out, 2, sampler=lambda rng: {"goal": MASKED}),
        lambda bm, out: bn.generate_dataset(bm, out, 2, sampler=bn.datasets.Box({"goal": (0, MASKED)})),
    ],
)
def test_calls_refuse_masked_entries(call, tmp_path):
    m = bn.Model()
    m.minimize(bn.sum((m.variable("x", 3) - m.parameter("goal", POINT)) ** 2))
    with pytest.raises(TypeError, match="masked entries"):
        call(bn.BatchModel(m), tmp_path / "data")


@pytest.mark.parametrize("combine", [*OPERATORS, np.dot, np.multiply, np.kron, lambda *both: np.vstack(both)])
def test_a_matrix_is_no_operand(combine):
    x, matrix = bn.Model().variable("x", (2, 2)), np.matrix([[1.0, 2], [3, 4]])
    with pytest.raises(TypeError, match=r"numpy\.asarray"):
        combine(x, matrix)
    with pytest.raises(TypeError):  # NumPy itself refuses `matrix ** x`
        combine(matrix, x)


def test_as_plain_data_a_matrix_and_an_array_with_nothing_masked_are_arrays():
    m, matrix = bn.Model(), np.matrix([[1.0, 2], [3, 4]])
    x = m.variable("x", (2, 2), start=matrix, upper=matrix)
    m.minimize(bn.sum(x * m.parameter("p", matrix) * np.ma.masked_array([1.0, 10])))
    bm = bn.BatchModel(m)
    assert bm.objective(bm.start) == 1 + 40 + 9 + 160
    assert bn.score(bm, np.matrix(bm.start).T).objective.mean == 210
