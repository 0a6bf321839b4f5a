"""Piecewise-linear costs as real cases have them, for a generator that runs from 10 to 150 MW."""

import numpy as np
import pytest

import batchnlp as bn
from batchnlp.problems import load, load_grid

POWERS = np.array([10.0, 50, 100, 150])


@pytest.fixture
def curve_file(case_file):
    def write(points, limits="150 10"):
        numbers = np.ravel(points).tolist()
        rows = [[2, 0, 0, 2, 100, 0], [1, 0, 0, len(numbers) // 2, *numbers]]
        text = "\n".join(" ".join(map(str, row + [0] * (len(rows[1]) - len(row)))) for row in rows)
        return case_file({"2 0 0 3 0.01 10 5;\n2 0 0 3 0.02 30 7;": text, "150 10": limits})

    return write


def costs_at(path, powers):
    cost = load_grid(path).generators.p_cost
    return (np.outer(powers / 100, cost.segment_slope) + cost.segment_intercept).max(axis=1)


@pytest.mark.parametrize(
    ("points", "expected"),
    [
        ([0, 0, 33.33, 333.33, 66.67, 666.67, 100, 1000], 10 * POWERS),
        ([0, 0, 50, 500, 50, 500, 150, 2500], [100, 500, 1500, 2500]),
        ([0, 0, 50, 500, 150, 2500, 150, 2500], [100, 500, 1500, 2500]),
        ([0, 0, 50, 500, 50, 500.01, 150, 2500], [100, 500, 1500, 2500]),
        ([0, 10, 0, 10, 0, 10], [10] * 4),
        ([40, 7], [7] * 4),
        ([0, 841, 20, 841, 100, 841], [841] * 4),
        ([0, 0, 10, 900, 50, 1300, 150, 3300], [900, 1300, 2300, 3300]),
        ([0, 0, 0, 400, 150, 1900], 400 + 10 * POWERS),
        ([0, 0, 150, 1500, 200, 1600], 10 * POWERS),
        ([0, 0, 5, 50, 5, 50], 10 * POWERS),
        ([200, 2000, 200, 2000, 300, 3000], 10 * POWERS),
        ([0, 0, 50, 500, 50.01, 500.11, 50.02, 500.21, 150, 1500], 10 * POWERS),
    ],
    ids=str,
)
def test_a_rounded_or_degenerate_curve_has_its_costs(curve_file, points, expected):
    np.testing.assert_allclose(costs_at(curve_file(points), POWERS), expected, rtol=3e-4)


def test_a_unit_with_one_output_costs_what_its_curve_says_there(curve_file):
    path = curve_file([0, 0, 50, 900, 50, 900, 100, 1000], limits="50 50")
    assert costs_at(path, np.array([50.0])) == pytest.approx(900)
    assert bn.solve(bn.BatchModel(load(path))).solved


def test_convex_curves_load_however_they_are_rounded(curve_file):
    rng = np.random.default_rng(0)
    for _ in range(100):
        power = np.sort([10, 150, *rng.uniform(10, 150, rng.integers(1, 9))])
        slopes = np.sort(rng.choice([20, 21.3, 27.9], len(power) - 1))
        cost = rng.uniform(0, 500) + np.cumsum([0, *(slopes * np.diff(power))])
        points = np.column_stack([power.round(rng.integers(1, 4)), cost.round(rng.integers(0, 3))])
        np.testing.assert_allclose(costs_at(curve_file(points), power), cost, atol=0.006 * cost.max())
