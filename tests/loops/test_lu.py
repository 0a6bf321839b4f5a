import numpy as np
import pytest
import scipy.sparse

from batchnlp.loops import LU, Method, SingularError, State, repeat, stop_if


def random_matrix(seed, size):
    """Regular, with a diagonal that is mostly zero, and with repeated entries."""
    random = np.random.default_rng(seed)
    rows = np.r_[np.arange(size), random.integers(0, size, 3 * size)]
    cols = np.r_[random.permutation(size), random.integers(0, size, 3 * size)]
    values = np.r_[random.uniform(5, 6, size), random.uniform(-1, 1, 3 * size)]
    return random, rows, cols, values


@pytest.mark.parametrize(("size", "batch"), [(1, 3), (2, 1), (7, 70), (40, 9), (300, 1)])
def test_solves_match_lapack(size, batch):
    random, rows, cols, typical = random_matrix(size, size)
    values = typical[:, None] * random.uniform(0.8, 1.2, (len(rows), batch))
    typical[size::2] = 0  # the other matrices need fill that this one lacks
    lu, b = LU(size, rows, cols, typical), random.normal(size=(size, batch))

    def solves(values, b):
        both = lu.factorise(values), lu.typical
        return tuple(factors.solve(b, transposed=flag) for factors in both for flag in (False, True))

    found = Method(solves, {"values": len(rows), "b": size})(values, b)
    for k in range(batch):
        own, shared = (
            scipy.sparse.coo_array((v, (rows, cols)), (size, size)).toarray() for v in (values[:, k], typical)
        )
        for x, matrix in zip(found, (own, own.T, shared, shared.T), strict=True):
            np.testing.assert_allclose(x[:, k], np.linalg.solve(matrix, b[:, k]), atol=1e-11)


def test_an_instance_keeps_its_factors_while_others_start():
    random, rows, cols, typical = random_matrix(0, 6)
    values, powers = typical[:, None] * random.uniform(0.8, 1.2, (24, 150)), random.integers(1, 6, 150)

    def inverse_power(values, power):
        factors, s = LU(6, rows, cols, typical).factorise(values), State(x=np.ones(6), left=power)

        @repeat
        def _():
            s.x, s.left = factors.solve(s.x), s.left - 1
            stop_if(s.left == 0)

        return s.x

    for x, v, power in zip(
        Method(inverse_power, {"values": 24, "power": ()})(values, powers).T, values.T, powers, strict=True
    ):
        matrix = scipy.sparse.coo_array((v, (rows, cols)), (6, 6)).toarray()
        np.testing.assert_allclose(np.linalg.matrix_power(matrix, power) @ x, 1, atol=1e-10)


@pytest.mark.parametrize("values", [[1, 2, 2, 4], [1, 1, 0, 0], [1, 0, 0, np.nan]])
def test_a_singular_typical_matrix_is_refused(values):
    with pytest.raises(SingularError, match="singular"):
        LU(2, [0, 0, 1, 1], [0, 1, 0, 1], values)


def test_wrong_shapes_are_named():
    with pytest.raises(ValueError, match=r"typical must have shape \(2,\)"):
        LU(2, [0, 1], [0, 1], [1.0])
    with pytest.raises(ValueError, match=r"rhs must have shape \(2,\)"):
        Method(lambda b: LU(2, [0, 1], [0, 1], [1, 1]).typical.solve(b), {"b": 3})
