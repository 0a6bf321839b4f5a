from pathlib import Path

import numpy as np
import pytest
import scipy.optimize

import batchnlp as bn
from batchnlp import Status
from batchnlp.solver.least_squares.normal_equations import NormalEquations
from benchmarks.nist import Regression, digits
from tests.solver.models import check_limits_warm_starts_and_nan

NIST = Path(__file__).parents[3] / "shared" / "data" / "nist"
TIMES, WEIGHTS = np.linspace(0, 4, 15), np.linspace(1, 3, 15)


def decay(t, *b):
    return b[0] * np.exp(-b[1] * t) + b[2]


def samples(count):
    random = np.random.default_rng(0)
    return decay(TIMES[:, None], *random.uniform(0.5, 2, (3, count))) + random.normal(0, 0.03, (15, count))


def fit(objective=lambda r: bn.sum(r**2), units=1.0, **bounds):
    m = bn.Model()
    b = m.variable("b", 3, start=units, **bounds) / units
    m.minimize(objective(decay(TIMES, *b) - m.parameter("data", default=np.ones(15))))
    return bn.BatchModel(m)


@pytest.mark.parametrize(
    "objective",
    [
        lambda r: r @ r,
        lambda r: 0.5 * bn.sum(r * r) + 7,
        lambda r: bn.mean(WEIGHTS * r**2),
        lambda r: bn.sum(WEIGHTS * r * r) / 3,
        lambda r: r @ (WEIGHTS * r),
        lambda r: r @ np.diag(WEIGHTS) @ r,
        lambda r: WEIGHTS @ np.square(r),
        lambda r: bn.norm(r) ** 2,
        lambda r: bn.sum((r[1:] * r[:-1]) ** 2) + bn.sum((r**2) ** 2) + (r[0] * r) @ (r[0] * r),
        lambda r: bn.sum(abs(r) ** 2),
        lambda r: bn.sum(r[:4] ** 2) - (1 - 2 * bn.sum(r[4:] ** 2)),
        lambda r: sum(entry**2 for entry in r),
        lambda r: bn.sum((r**2)[WEIGHTS > 2]),
        lambda r: bn.sum(bn.where(WEIGHTS > 2, r**2, 0)),
        lambda r: (r.reshape(3, 5) ** 2).sum(0).mean(),
    ],
)
def test_each_spelling_is_read_as_the_same_function(objective):
    bm, x, data = fit(objective), np.random.default_rng(0).uniform(0.5, 2, (3, 4)), samples(1)[:, 0]
    value, gradient, _ = bn.BatchFunction(NormalEquations(bm).at, {"x": 3, "theta": 15})(x, data)
    np.testing.assert_allclose(np.diff(value), np.diff(bm.objective(x, data)))
    np.testing.assert_allclose(2 * gradient, bm.objective_gradient(x, data))


@pytest.mark.parametrize(
    "objective",
    [
        lambda r: bn.sum(r**2) + r[0],
        lambda r: bn.sum((WEIGHTS - 2) * r**2),
        lambda r: bn.sum(r[1:] * r[:-1]),
        lambda r: bn.sum(r**2 * r),
        lambda r: bn.sum(bn.where(r > 0, r**2, 0)),
    ],
)
def test_other_objectives_are_declined(objective):
    with pytest.raises(ValueError, match="not a sum of squares"):
        bn.solve(fit(objective), method="least-squares")


@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), ([0, 0.9, 0], [1.4, 9, 1.5])])
def test_random_fits_match_scipy_in_any_units(bounds):
    data, (lower, upper) = samples(20), map(np.array, bounds)
    tight = {"bounds": bounds, "ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15}
    expected = [scipy.optimize.curve_fit(decay, TIMES, y, np.ones(3), **tight)[0] for y in data.T]
    for weight, units in [(1, 1.0), (1e-6, np.array([1e6, 1e-6, 1])), (1e6, np.array([1e-6, 1e6, 1e-6]))]:
        bm = fit(lambda r: weight * (r @ r), units, lower=lower * units, upper=upper * units)  # noqa: B023
        found = bn.solve(bm, data)
        assert found.method == "least-squares" and found.solved.all() and not found.handed_over.any()
        np.testing.assert_allclose(found.x.T / units, expected, atol=1e-6)
        assert not bm.bound_violations(found.x).any()
        slopes = (bm.objective_gradient(found.x, data) - found.z_lower + found.z_upper).T * units
        np.testing.assert_allclose(slopes / weight, 0, atol=1e-6)
    np.testing.assert_array_equal(bn.solve(bm, data[:, ::-1], lanes=3).x[:, ::-1], found.x)


def test_limits_warm_starts_and_nan():
    bm, data = fit(), samples(3)
    spoilt = check_limits_warm_starts_and_nan(bm, data, atol=1e-6)
    assert np.isnan(bn.covariance(bm, spoilt)).all((0, 1)).tolist() == [False, True, False]


def test_a_saddle_a_negative_weight_and_crossed_bounds_go_to_the_general_method():
    m = bn.Model()
    p = m.parameter("p", default=[1.0, 1.0])
    x = m.variable("x", 2, lower=-2, upper=[2, 2] * p[1])
    m.maximize(-p[0] * (x[0] * x[1] - 1) ** 2 - (x[0] - x[1]) ** 2)
    found = bn.solve(bn.BatchModel(m), np.array([[1, -1, 1.0], [1, 1, -2]]), np.tile([0, 0.1, 0], (2, 1)))
    assert found.method == "least-squares" and found.handed_over.all()
    assert found.status.tolist() == [Status.SOLVED, Status.SOLVED, Status.INFEASIBLE]
    assert found.objective[0] == pytest.approx(0, abs=1e-8)


def test_a_huge_sum_at_the_start_does_not_make_a_later_one_count_as_zero():
    m = bn.Model()
    b = m.variable("b", 2)
    m.minimize(bn.sum((decay(TIMES, *b, 0) - decay(TIMES, 2, 0.7, 0)) ** 2))
    found = bn.solve(bn.BatchModel(m), x0=np.array([[1.0, 1, 1], [-3, -10, -15]]))
    assert found.solved[0] and (found.objective[found.solved] < 1e-12).all()


def test_a_sparse_fit_whose_residuals_vanish():
    m = bn.Model()
    x = m.variable("x", 30, start=np.tile([-1.2, 1], 15))
    m.minimize(100 * bn.sum((x[1::2] - x[::2] ** 2) ** 2) + bn.sum((1 - x[::2]) ** 2))
    found = bn.solve(bn.BatchModel(m))
    assert found.solved and not found.handed_over
    np.testing.assert_allclose(found.x, 1, atol=1e-9)


def test_large_residuals_and_a_singular_minimum_take_few_steps():
    t, starts = np.arange(1, 21) / 5, np.random.default_rng(0).normal(0, 5, (4, 8))

    def brown_and_dennis(x):
        return (x[0] + t * x[1] - np.exp(t)) ** 2 + (x[2] + x[3] * np.sin(t) - np.cos(t)) ** 2

    def powell(x):
        return bn.stack([x[0] + 10 * x[1], x[2] - x[3], (x[1] - 2 * x[2]) ** 2, (x[0] - x[3]) ** 2])

    for residuals, least in [(brown_and_dennis, 85822.2), (powell, 0)]:
        m = bn.Model()
        m.minimize(bn.sum(residuals(m.variable("x", 4)) ** 2))
        found = bn.solve(bn.BatchModel(m), x0=starts, max_iter=100)
        assert found.method == "least-squares" and found.solved.all() and not found.handed_over.any()
        np.testing.assert_allclose(found.objective, least, rtol=1e-6, atol=1e-12)


def test_an_ill_conditioned_fit_with_many_active_bounds():
    random = np.random.default_rng(0)
    matrix = random.normal(size=(30, 20)) * np.geomspace(1, 1e3, 20) @ random.normal(size=(20, 20))
    m, data = bn.Model(), 1e3 * random.normal(size=(30, 10))
    x = m.variable("x", 20, lower=0)
    m.minimize(bn.sum((matrix @ x - m.parameter("data", default=data[:, 0])) ** 2))
    found = bn.solve(bn.BatchModel(m), data, method="least-squares")
    assert found.solved.all() and not found.handed_over.any()
    np.testing.assert_allclose(found.x.T, [scipy.optimize.nnls(matrix, b)[0] for b in data.T], atol=1e-7)


def test_covariance_matches_curve_fit_with_missing_data_and_a_fixed_variable():
    m = bn.Model()
    b = m.variable("b", 4, start=1, lower=[-9, -9, -9, 0], upper=[9, 9, 9, 0])
    y, sigma = m.parameter("y", default=np.ones(15)), m.parameter("sigma", default=np.ones(15))
    m.minimize(bn.sum(bn.where(sigma > 0, (decay(TIMES, *b) + b[3] - y) ** 2 / sigma**2, 0)))
    data, sigmas = samples(3), np.tile(0.02 * WEIGHTS[:, None], 3)
    data[5, 1], sigmas[5, 1] = np.nan, 0
    bm = bn.BatchModel(m)
    found = bn.solve(bm, np.vstack([data, sigmas]))
    assert not found.handed_over.any()
    for is_absolute in (False, True):
        matrices = bn.covariance(bm, found, absolute_sigma=is_absolute)
        for k, kept in enumerate(sigmas.T > 0):
            arguments = TIMES[kept], data[kept, k], found.x[:3, k], sigmas[kept, k], is_absolute
            expected = scipy.optimize.curve_fit(decay, *arguments)[1]
            np.testing.assert_allclose(matrices[..., k], np.pad(expected, (0, 1)), rtol=1e-4)
    np.testing.assert_array_equal(bn.covariance(bm, found.select(2), absolute_sigma=True), matrices[..., 2])


def test_covariance_of_what_the_data_do_not_determine_or_is_no_fit():
    m = bn.Model()
    b = m.variable("b", 2)
    m.minimize(bn.sum((0.3 * b[0] * TIMES + b[1] * TIMES - 2 * TIMES) ** 2))
    bm = bn.BatchModel(m)
    found = bn.solve(bm)
    assert found.solved and np.isinf(bn.covariance(bm, found)).all()
    with pytest.raises(ValueError, match="needs a least-squares fit"):
        bn.covariance(fit(bn.sum), found)


@pytest.mark.skipif(not NIST.is_dir(), reason="NIST's regression files are not in shared/data/nist")
@pytest.mark.parametrize("name", ["Misra1a", "Hahn1", "Bennett5", "Nelson"])
def test_certified_values(name):
    regression = Regression.read(NIST / f"{name}.dat")
    bm = regression.model()
    found = bn.solve(bm, x0=regression.starts)
    assert found.solved.all() and not found.handed_over.any()
    assert digits(found.x.T, regression.certified) > 6
    assert digits(np.sqrt(np.diagonal(bn.covariance(bm, found))), regression.deviations) > 5
