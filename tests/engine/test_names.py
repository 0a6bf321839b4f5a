"""Dicts of blocks give what the stacked arrays do, and comparisons what their bounds do."""

import operator
import pickle

import numpy as np
import pytest
import scipy.optimize

import batchnlp as bn
from batchnlp.datasets.fingerprints import model_hash
from tests.modes import run_terms

SHAPES = {"x": {"u": (2, 3), "t": ()}, "theta": {"target": (2, 3), "cap": (), "scale": (1,)}}
SHAPES["constraints"] = {"caps": (2, 3), "t": ()}  # a constraint may share a variable's name


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    run_terms(monkeypatch, "interpret")


def capped():
    m = bn.Model()
    target, cap = m.parameter("target", np.arange(6.0).reshape(2, 3)), m.parameter("cap", 9.0)
    u, t = m.variable("u", (2, 3), start=0.5), m.variable("t", upper=cap, start=cap / 3)
    m.minimize(m.parameter("scale", [2.0])[0] * bn.sum((u - target) ** 2) + bn.cosh(t - 1))
    m.constraint("caps", u <= t)
    m.constraint("t", t**2 <= cap)
    return m


@pytest.fixture(scope="module")
def bm():
    return bn.BatchModel(capped())


def draw(rng, kind, default=None, batch=4):
    """Random blocks in any order, each batched or not, and their stack."""
    given, rows, first = {}, [], 0
    for name, shape in SHAPES[kind].items():
        size = int(np.prod(shape))
        if default is not None and rng.random() < 0.4:
            block = default[first : first + size]
        else:
            block = given[name] = rng.uniform(1, 2, (*shape, *[batch] * rng.integers(2)))
        rows.append(np.broadcast_to(block.reshape(size, -1), (size, batch)))
        first += size
    return {str(name): given[name] for name in rng.permutation(list(given))}, np.concatenate(rows)


@pytest.mark.parametrize("seed", range(20))
def test_any_mix_of_blocks_equals_its_stack(bm, seed):
    rng = np.random.default_rng(seed)
    arguments = {
        "x": draw(rng, "x"),
        "theta": draw(rng, "theta", bm.theta),
        "y": draw(rng, "constraints", np.zeros(bm.ncon)),
        "v": draw(rng, "theta", np.zeros(bm.npar)),
    }
    by_name, stacked = ({key: pair[i] for key, pair in arguments.items()} for i in (0, 1))
    outputs = {"f": "objective", "c": "constraints", "h": ("lagrangian_hprod", {"wrt": ("x", "theta")})}
    found, expected = bm.evaluate(**by_name, outputs=outputs), bm.evaluate(**stacked, outputs=outputs)
    for key, values in expected.items():
        np.testing.assert_allclose(np.broadcast_to(found[key].T, values.T.shape), values.T, rtol=1e-13)
    np.testing.assert_array_equal(bm.stack("x", bm.model.split("x", stacked["x"])), stacked["x"])


def test_blocks_are_cast_to_the_models_dtype():
    upper = bn.BatchModel(capped(), dtype=np.float32).bounds({"cap": [4, 5]})[1]
    assert upper.dtype == np.float32 and upper[-1].tolist() == [4, 5]


def test_results_stay_on_the_card_of_a_block(cupy):
    card = bn.BatchModel(capped(), "cuda")
    start = card.start_at({"cap": cupy.asarray([3.0, 6.0]), "scale": [1]})
    assert isinstance(start, cupy.ndarray) and start.get()[-1].tolist() == [1, 2]
    assert card.start_at({"cap": [3, 6]})[-1].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda bm: bm.objective({"t": 1}), "x lacks 'u'; it needs every variable"),
        (lambda bm: bm.bounds({"targets": 1}), "theta has 'targets', .* did you mean 'target'"),
        (lambda bm: bm.bounds({"target": np.ones((5, 2, 3))}), "the batch axis goes last"),
        (lambda bm: bm.objective(np.ones((7, 3)), {"cap": [1, 2]}), "theta has 2 columns, but x has 3"),
        (lambda bm: bn.solve(bm, {"u": 1}), "theta has 'u', which is no parameter"),
        (lambda bm: bn.score(bm, {"t": [1, 2]}), "x also needs 'u'"),
        (lambda bm: bn.score(bm, theta={"cap": []}), "no instances"),
        (lambda bm: bm.model.split("x", np.ones((5, 7))), "7 entries, but axis 0 .* has 5"),
        (lambda bm: bm.stack("y", {}), "kind must be one of"),
    ],
)
def test_wrong_blocks_are_named(bm, call, words):
    with pytest.raises(ValueError, match=words):
        call(bm)


@pytest.fixture(scope="module")
def solution(bm):
    return bn.solve(bm, {"cap": [1, 4, 9]}, tol=1e-9)


def test_a_solution_by_name(bm, solution):
    t, target = np.array([1, 2, 3]), np.arange(6.0).reshape(2, 3, 1)
    np.testing.assert_allclose(solution["t"], t, atol=1e-6)
    np.testing.assert_allclose(solution["u"], np.minimum(target, t), atol=1e-3)
    np.testing.assert_allclose(solution.dual("caps"), 4 * np.maximum(target - t, 0), atol=1e-3)
    assert solution["cap"].tolist() == [1, 4, 9] and np.array_equal(solution.dual("t"), solution.y[-1])
    one = pickle.loads(pickle.dumps(solution)).select(1)
    assert one["u"].shape == (2, 3) and isinstance(one["t"], float)
    start = bn.Start(*map(solution.blocks, ("x", "y", "z_lower", "z_upper")))
    read = bn.solve(bm, solution.blocks("theta"), start, time_limit=0)
    assert np.array_equal(read.x, solution.x) and np.array_equal(read.z_upper, solution.z_upper)


@pytest.mark.parametrize(
    ("ask", "error", "words"),
    [
        (lambda s: s["targt"], KeyError, "did you mean 'target'"),
        (lambda s: s["caps"], KeyError, r"dual\("),
        (lambda s: s.dual("u"), KeyError, "z_lower"),
        (lambda s: s[0], TypeError, "select"),
        (lambda s: s.blocks("status"), ValueError, "field must be"),
    ],
)
def test_a_wrong_name_of_a_solution(solution, ask, error, words):
    with pytest.raises(error, match=words):
        ask(solution)


def test_sensitivities_by_name(bm, solution):
    moves = bn.Sensitivity(bm, solution.select([1, 2]))
    slope = [1 / 4, 1 / 6]  # of t = √cap
    np.testing.assert_allclose(bm.model.split("x", moves.jprod({"cap": 1}))["t"], slope, atol=1e-6)
    np.testing.assert_allclose(bm.model.split("theta", moves.jtprod({"t": 1}))["cap"], slope, atol=1e-6)


def test_the_covariance_of_one_variable():
    m, t = bn.Model(), np.linspace(0, 2, 12)
    offset, line, data = m.variable("offset"), m.variable("line", 2), m.parameter("data", np.zeros(12))
    m.minimize(bn.sum((offset + line[0] * t + line[1] * t**2 - data) ** 2))
    fit, y = bn.BatchModel(m), np.random.default_rng(0).normal(size=12)
    expected = scipy.optimize.curve_fit(lambda t, a, b, c: a + b * t + c * t**2, t, y)[1]
    found = bn.solve(fit, {"data": y[:, None]})
    np.testing.assert_allclose(bn.covariance(fit, found, of="line")[..., 0], expected[1:, 1:], rtol=1e-4)
    assert bn.covariance(fit, found, of="offset").shape == (1,)


def test_scores_by_name(bm, solution):
    report = bn.score(bm, solution.blocks(), {"cap": [1, 4, 8]}, reference=solution)
    assert report.feasible == 2 and report.constraints["t"].worst_instance == 2
    rounded = {name: block.astype(np.float32) for name, block in solution.blocks().items()}
    assert bn.score(bm, rounded, solution.theta).allows_rounding and not report.allows_rounding
    at_start = bn.score(bm, theta={"cap": [3, 27]}, outputs=["objective"])  # where t is 1 and 9
    assert at_start.feasible == 1 and at_start.constraints["t"].worst_instance == 1


def test_other_calls_take_blocks(bm):
    assert bn.check_derivatives(bm, {"t": 2}, {"cap": 5})
    trained = bn.train(bm, {"cap": [4, 9]}, x0={"t": 0.25}, steps=0)
    assert trained.x.tolist() == [0.5] * 6 + [0.25] and trained.y.shape == (7, 2)


def written(constrain):
    m = bn.Model()
    constrain(m, m.variable("x", 3), m.variable("z"), m.parameter("p", [1.0, 2.0, 3.0]))
    return m


@pytest.mark.parametrize(
    ("comparison", "bounded"),
    [
        (lambda x, z, p: x**2 == p, lambda x, z, p: (x**2, p, p)),
        (lambda x, z, p: 2 * p == x, lambda x, z, p: (x, 2 * p, 2 * p)),
        (lambda x, z, p: x <= 1, lambda x, z, p: (x, None, 1)),
        (lambda x, z, p: p <= x, lambda x, z, p: (x, p, None)),
        (lambda x, z, p: p >= x, lambda x, z, p: (x, None, p)),
        (lambda x, z, p: np.arange(3) >= x, lambda x, z, p: (x, None, np.arange(3))),
        (lambda x, z, p: x == z * p, lambda x, z, p: (x - z * p, 0, 0)),
        (lambda x, z, p: x <= z, lambda x, z, p: (x - z, None, 0)),
        (lambda x, z, p: x >= z, lambda x, z, p: (x - z, 0, None)),
        (lambda x, z, p: np.ones(1) <= z, lambda x, z, p: (z[None], 1, None)),
    ],
)
def test_a_comparison_is_the_model_with_those_bounds(comparison, bounded):
    def with_bounds(m, *symbols):
        body, lower, upper = bounded(*symbols)
        m.constraint("c", body, lower=lower, upper=upper)

    compared = written(lambda m, *symbols: m.constraint("c", comparison(*symbols)))
    assert model_hash(compared) == model_hash(written(with_bounds))


@pytest.mark.parametrize("seed", range(5))
def test_a_list_of_comparisons_is_violated_where_numpy_says(seed):
    rng = np.random.default_rng(seed)
    relations = rng.choice([operator.le, operator.ge, operator.eq], 12)
    pairs = [rng.choice(7, 2, replace=False) for _ in relations]

    def compare(values):
        return (relation(values[i], values[j]) for relation, (i, j) in zip(relations, pairs, strict=True))

    m = written(lambda m, x, z, p: m.constraint("c", compare([*x, z, *p])))
    values = rng.integers(0, 3, (7, 50))
    holds = bn.BatchModel(m).constraint_violations(values[:4], values[4:]) == 0
    assert np.array_equal(holds, list(compare(values)))
