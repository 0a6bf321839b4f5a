"""What every `KktSystem` promises."""

import numpy as np
import pytest

from batchnlp.loops import Method
from batchnlp.solver.kkt.fixed_order import STATIC_SHIFT, FixedOrder
from batchnlp.solver.kkt.pivoted import Pivoted
from batchnlp.solver.kkt.system import Either, KktMatrix, KktPattern

NVAR, SIZE, COUNT = 3, 5, 40
HESSIAN, JACOBIAN = [(0, 0), (1, 1), (2, 2), (2, 0)], [(3, 0), (3, 1), (4, 1), (4, 2)]
ROWS, COLS = np.array([*HESSIAN, *JACOBIAN, *((i, i) for i in range(SIZE))]).T
PATTERN = KktPattern(ROWS, COLS, NVAR, is_equality=np.array([True, False]))
SYSTEMS = {
    "fixed order": lambda _: FixedOrder(PATTERN),
    "pivoted": lambda _: Pivoted(PATTERN),
    "either": lambda is_rare: Either(is_rare, Pivoted(PATTERN), FixedOrder(PATTERN)),
}


@pytest.mark.parametrize("name", SYSTEMS)
def test_a_system_tells_the_curvature_and_solves_without_its_shift(name):
    def function(values, rhs, is_rare):
        shift = STATIC_SHIFT * np.array([1, 1, 1, -1, -1])
        system = SYSTEMS[name](is_rare)
        matrix = KktMatrix(values[:4], values[4:8], values[8:], shift, lambda: rhs)
        curvature = system.factorise(matrix)
        return *curvature, *system.solve(matrix, rhs), system.solve(matrix, 2 * rhs, refine=False)[0]

    rng = np.random.default_rng(0)
    values, rhs = rng.uniform(0.5, 2, (len(ROWS), COUNT)), rng.normal(size=(SIZE, COUNT))
    values[:3] *= rng.choice([-4, 2], (3, COUNT))
    values[-2], values[-1] = 0, -values[-1]
    values[0, 0] = np.nan
    lower = np.zeros((SIZE, SIZE, COUNT))
    np.add.at(lower, (ROWS, COLS), values)
    matrices = (lower.transpose(2, 0, 1) + np.triu(lower.T, 1))[1:]

    method = Method(function, {"values": len(ROWS), "rhs": SIZE, "is_rare": ()})
    found = method(values, rhs, np.arange(COUNT) % 3 == 0, lanes=16)
    assert not found[0][0] and not found[3][0] < 1, "the matrix with a NaN is not trusted"
    is_convex, is_singular, x, error, rough = (result[..., 1:] for result in found)
    np.testing.assert_array_equal(is_convex, (np.linalg.eigvalsh(matrices) > 0).sum(1) == NVAR)
    assert 0 < is_convex.sum() < len(matrices) and not is_singular.any() and error.max() < 1e-10
    expected = np.linalg.solve(matrices, rhs.T[1:, :, None])[..., 0].T
    np.testing.assert_allclose(x, expected, atol=1e-8)
    np.testing.assert_allclose(rough, 2 * expected, rtol=1e-4, atol=1e-4)
