"""`Factor` against NumPy."""

import numpy as np
import pytest

from batchnlp.loops import Factor, Method, State, repeat, when

SIZE, COUNT = 5, 90
ROWS, COLS = np.array([0, 1, 2, 3, 4, 4, 3, 2, 4]), np.array([0, 1, 2, 3, 4, 0, 1, 1, 0])  # one comes twice


def systems():
    """The values of the pattern, the same as whole matrices of mixed inertia, and right-hand sides."""
    rng = np.random.default_rng(0)
    values, lower = rng.uniform(-0.2, 0.2, (len(ROWS), COUNT)), np.zeros((SIZE, SIZE, COUNT))
    values[:SIZE] += rng.choice([-1, 1], (SIZE, COUNT))
    np.add.at(lower, (ROWS, COLS), values)
    return values, lower.transpose(2, 0, 1) + np.triu(lower.T, 1), rng.normal(size=(SIZE, COUNT))


@pytest.mark.parametrize("shift", [0.0, 1e-5, np.arange(SIZE) * 1e-6], ids=["none", "scalar", "vector"])
@pytest.mark.parametrize("is_dense", [True, False], ids=["dense", "sparse"])
def test_a_factor_gives_the_inertia_and_solves(is_dense, shift):
    def function(values, rhs):
        factor = Factor(SIZE) if is_dense else Factor(SIZE, ROWS, COLS)
        return *factor.factorise(values, shift), *factor.solve(rhs, refine=5)

    values, matrices, rhs = systems()
    method = Method(function, {"values": (SIZE, SIZE) if is_dense else len(ROWS), "rhs": SIZE})
    positive, negative, x, error = method(np.tril(matrices).reshape(COUNT, -1).T if is_dense else values, rhs)
    np.testing.assert_array_equal(positive, (np.linalg.eigvalsh(matrices) > 0).sum(1))
    np.testing.assert_array_equal(negative, SIZE - positive)
    np.testing.assert_allclose(x.T, np.linalg.solve(matrices, rhs.T[..., None])[..., 0], atol=1e-12)
    assert error.max() < 1e-13


def test_without_refinement_the_error_is_there_if_it_is_used():
    def function(values, rhs):
        factor = Factor(SIZE, ROWS, COLS)
        factor.factorise(values, 1e-3)
        return factor.solve(rhs)[0], *factor.solve(rhs)

    values, matrices, rhs = systems()
    alone, x, error = Method(function, {"values": len(ROWS), "rhs": SIZE})(values, rhs)
    np.testing.assert_array_equal(alone, x)
    terms = matrices * x.T[:, None]
    expected = abs(rhs.T - terms.sum(2)).max(1) / (abs(terms).sum(2) + abs(rhs.T)).max(1)
    np.testing.assert_allclose(error, expected, rtol=1e-9)


def test_a_singular_matrix_spoils_only_its_own_instance():
    def function(diagonal):
        factor = Factor(2, [0, 1], [0, 1])
        return sum(factor.factorise(diagonal)), factor.solve(np.ones(2))[0]

    rank, x = Method(function, {"diagonal": 2})(np.array([[2, 1, np.nan, 4], [-2, 0, 1, 1]]))
    assert rank[[0, 3]].tolist() == [2, 2] and (rank[1:3] < 2).all()
    assert x[:, [0, 3]].tolist() == [[0.5, 0.25], [-0.5, 1]]


@pytest.mark.parametrize("lanes", [1, 11, 40])
def test_a_factor_lasts_across_passes_while_other_lanes_move(lanes):
    def function(values, rhs, delay, passes):
        s, factor = State(x=rhs, done=0), Factor(SIZE, ROWS, COLS)

        @when(delay > 0, rarely=True)
        def _():
            repeat(lambda: setattr(s, "x", -s.x), most=delay)

        factor.factorise(values)

        @repeat(most=passes)
        def _():
            s.x, s.done = factor.solve(s.x)[0], s.done + 1

            @when(s.done == 4, rarely=True)
            def _():
                factor.factorise(2 * values)

        return s.x

    values, matrices, rhs = systems()
    delay, passes = np.random.default_rng(1).integers([[-9], [0]], 9, (2, COUNT))
    method = Method(function, {"values": len(ROWS), "rhs": SIZE, "delay": (), "passes": ()})
    powers = [np.linalg.matrix_power(a, -n) @ b for a, n, b in zip(matrices, passes, rhs.T, strict=True)]
    expected = np.transpose(powers) * (-1) ** delay.clip(0) / 2 ** (passes - 4).clip(0)
    np.testing.assert_allclose(method(values, rhs, delay, passes, lanes=lanes), expected, atol=1e-9)
