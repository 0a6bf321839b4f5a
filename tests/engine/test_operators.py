"""Every function, with two derivatives, against mpmath."""

import mpmath
import numpy as np
import pytest
import scipy.special

import batchnlp as bn

REFERENCES = {
    name: getattr(mpmath, name)
    for name in [
        "sin",
        "cos",
        "tan",
        "asin",
        "acos",
        "atan",
        "sinh",
        "cosh",
        "tanh",
        "asinh",
        "atanh",
        "exp",
        "expm1",
        "log",
        "log1p",
        "log10",
        "sqrt",
        "erf",
    ]
} | {
    "acosh": mpmath.acosh,
    "abs": abs,
    "relu": lambda a: max(a, 0),
    "sigmoid": lambda a: 1 / (1 + mpmath.exp(-a)),
    "softplus": lambda a: mpmath.log(1 + mpmath.exp(a)),
    "floor": mpmath.floor,
    "ceil": mpmath.ceil,
    "sign": mpmath.sign,
    "sinc": mpmath.sincpi,
}
PAIRS = {
    "atan2": mpmath.atan2,
    "minimum": min,
    "maximum": max,
    "fmin": min,
    "fmax": max,
    "logaddexp": lambda a, b: mpmath.log(mpmath.exp(a) + mpmath.exp(b)),
}
POWERS = [-6, -2.5, -1, -0.5, 0.3, 0.5, 1.5, 2, 3, 7, 20]


def cases(x):
    """(expression, reference) pairs, valid on 0 < x < 1."""
    for name, reference in REFERENCES.items():
        shift = {"acosh": 1.0, "log": 0, "log10": 0, "sqrt": 0}.get(name, -0.5)
        yield getattr(bn, name)(x + shift), lambda a, f=reference, s=shift: f(a + s)
    for name, reference in PAIRS.items():
        yield getattr(bn, name)(x * x, 0.6 - x), lambda a, f=reference: f(a * a, 0.6 - a)
    for p in POWERS:
        yield x**p, lambda a, p=p: a**p
    yield bn.xlogy(x * x, 1 - x), lambda a: a * a * mpmath.log(1 - a)
    yield (7 * x * x + 3) % (0.5 - x), lambda a: (7 * a * a + 3) % (0.5 - a)
    yield x ** (1 - x) + 2**x / x, lambda a: a ** (1 - a) + 2**a / a


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_values_and_two_derivatives(device, dtype):
    m = bn.Model()
    count = len(list(cases(bn.Model().variable("x"))))
    x = m.variable("x", count)
    references = []
    for i in range(count):
        expression, reference = list(cases(x[i]))[i]
        m.constraint(f"c{i}", expression, lower=0)
        references.append(reference)
    bm = bn.BatchModel(m, device, dtype)
    points, ones = np.array([0.125, 0.75]), np.ones(count)
    wanted = {"v": ones, "y": ones, "outputs": ["constraints", "constraints_jprod", "lagrangian_hprod"]}
    results = bm.evaluate(np.tile(points, (count, 1)), **wanted).values()
    tolerance = 1e-13 if dtype == np.float64 else 2e-5
    for order, result in enumerate(results):
        with mpmath.workdps(40):
            expected = [[float(mpmath.diff(f, mpmath.mpf(a), order)) for a in points] for f in references]
        assert result.dtype == dtype
        np.testing.assert_allclose(result, expected, rtol=tolerance, atol=1e-20)


def test_constant_powers_keep_numpy_s_special_values(device):
    m = bn.Model()
    x = m.variable("x")
    exponents = [0, 1, *POWERS, -1.5, 2.5]
    m.constraint("c", [x**p for p in exponents], lower=0)
    points = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -2.0, 5e-324, 1e300])
    with np.errstate(all="ignore"):
        expected = np.array([np.power(points, np.full(len(points), float(p))) for p in exponents])
    np.testing.assert_allclose(bn.BatchModel(m, device).constraints(points[None]), expected, rtol=1e-14)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_remainders_are_exact_and_special_values_are_numpy_s(device, dtype):
    functions = (np.remainder, np.fmod, np.fmax, np.fmin, scipy.special.xlogy)
    ours = bn.BatchFunction(lambda a, b: tuple(f(a, b) for f in functions), {"a": (), "b": ()}, device, dtype)
    special = [0, 1, -1, 0.1, -0.3, 6, 1e-20, -1e22, np.inf, -np.inf, np.nan]
    pairs = np.reshape(np.meshgrid(special, special), (2, -1))
    a, b = np.hstack([pairs, np.random.default_rng(0).normal(size=(2, 64)) * [[1000], [1]]]).astype(dtype)
    for function, result in zip(functions, ours(a, b), strict=True):
        with np.errstate(all="ignore"):
            expected = function(a, b)
        np.testing.assert_allclose(result, expected, rtol=1e-6 if function is scipy.special.xlogy else 0)


def derivatives(formula, point):
    m = bn.Model()
    m.minimize(formula(*m.variable("x", len(point))))
    bm = bn.BatchModel(m)
    return bm.objective_gradient(point).tolist(), bm.lagrangian_hessian(point, y=[]).tolist()


def test_slopes_at_ties_zeros_and_nan():
    assert derivatives(bn.fmax, [1, 1])[0] == [0.5, 0.5]
    assert derivatives(lambda a, b: bn.fmin(bn.sqrt(a), b**2), [-1, 3])[0] == [0, 6]
    assert derivatives(lambda a, b: bn.fmax(a**2, bn.log(b)), [3, -1])[0] == [6, 0]
    assert derivatives(bn.xlogy, [0, 4]) == ([pytest.approx(np.log(4)), 0], [0.25, 0])
    assert derivatives(lambda b: bn.xlogy(0, b), [0]) in (([0], [0]), ([0], []))
    assert derivatives(lambda a, b: a % b, [1, 0.1])[0] == [1, -9]  # although 1 / 0.1 rounds to 10


@pytest.mark.parametrize("point", [0, 1e-200, -1e-9, 1e-4, 0.03, 0.318, -0.319, 1e30])
def test_sinc_has_accurate_derivatives_near_zero(point):
    (first,), (second,) = derivatives(bn.sinc, [point])
    with mpmath.workdps(60):
        expected = [float(mpmath.diff(mpmath.sincpi, mpmath.mpf(point), order)) for order in (1, 2)]
    np.testing.assert_allclose([first, second], expected, rtol=1e-14, atol=1e-28)
