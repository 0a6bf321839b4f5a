import numpy as np
import pytest

import batchnlp as bn
from batchnlp.problems import load
from batchnlp.solver import methods
from batchnlp.solver.polynomials import degrees, enters_polynomially
from batchnlp.solver.presolve import method, reduction
from batchnlp.solver.presolve.intervals import implied_box
from batchnlp.solver.specialists import Unfit


@pytest.fixture(autouse=True)
def always_presolved(monkeypatch):
    monkeypatch.setattr(methods, "METHODS", [methods.PRESOLVED, methods.GENERAL])
    monkeypatch.setattr(reduction, "_LEAST_GAIN", 0)
    monkeypatch.setattr(reduction, "_MOST_LEFT", 0.7)


def reduced(model):
    bm = bn.BatchModel(model)
    return reduction.Reduction(bm, np.less(*bm.bounds()[2:])).model


def without_presolve(model, *arguments, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(methods, "METHODS", [methods.GENERAL])
        return bn.solve(bn.BatchModel(model), *arguments, **options)


def assert_optimal(bm, found, tol=1e-5):
    """The optimality conditions, from the model's own derivatives."""
    x, theta, (x_lower, x_upper, c_lower, c_upper) = found.x, found.theta, bm.bounds(found.theta)
    assert found.solved.all() and not found.handed_over.any()
    assert (x >= x_lower).all() and (x <= x_upper).all() and bm.constraint_violations(x, theta).max() < tol
    slope = bm.lagrangian_gradient(x, theta, y=found.y, obj_weight=bm.sense)
    size = max(1, abs(bm.objective_gradient(x, theta)).max())
    assert abs(slope - found.z_lower + found.z_upper).max() < tol * size
    c = bm.constraints(x, theta)
    for push, room in [
        (found.z_lower, x - x_lower),
        (found.z_upper, x_upper - x),
        (np.maximum(-found.y, 0), c - c_lower),
        (np.maximum(found.y, 0), c_upper - c),
    ]:
        assert push.min() >= 0 and (push * np.minimum(room, 1)).max() < tol * size


def padded(seed, unit=1.0):
    """A strictly convex problem in u, with all that presolve removes. u = 0 is feasible for θ ≥ 0."""
    random, m, n, k = np.random.default_rng(seed), bn.Model(), 6, 14
    target, room = m.parameter("target", np.zeros(n + k)), m.parameter("room", np.ones(4))
    u = m.variable("u", n, lower=-2, upper=random.choice([0.5, np.inf], n))
    v = m.variable("v", k, lower=unit * np.r_[-0.3, -0.5, np.full(k - 2, -np.inf)]) / unit
    w = m.variable("w", 2, lower=-room[:2], upper=room[:2])
    one, other = random.integers(0, n, (2, k))
    a, b, c = random.normal(size=(3, k))
    m.constraint(
        "v", (np.sign(c) + c) * v + a * u[one] + b * u[other] + room[2], lower=room[2], upper=room[2]
    )
    m.constraint("w", u[:2] + u[2:4] - w, lower=0, upper=0)
    m.constraint("single", a[:5] * u[[0, 0, 1, 2, 2]] - room[3], lower=-2 * room[3] - 0.1, upper=0.1)
    m.constraint("tie", -2 * u[1], lower=-1, upper=4)
    m.constraint("fixed", 3 * u[5] - room[3], lower=-room[3], upper=-room[3])
    m.constraint("copies", b[:3] * (u[3] - 0.7 * u[4]) + room[0], upper=room[0] + 0.2)
    m.constraint("equal", np.array([0.1, -0.3]) * (u[0] + u[4] + 1), lower=[0.1, -0.3], upper=[0.1, -0.3])
    distance = bn.sum((bn.concatenate([u, v]) - target) ** 2) + bn.sum(w**4)
    m.maximize(-distance) if seed % 2 else m.minimize(distance)
    return m, np.vstack([random.normal(0, 2, (n + k, 24)), random.uniform(0.05, 1, (4, 24))])


@pytest.mark.parametrize("seed", range(2))
def test_answers_are_those_of_the_whole_model(seed):
    model, theta = padded(seed)
    assert reduced(model).nvar <= 8
    bm = bn.BatchModel(model)
    found, whole = bn.solve(bm, theta, tol=1e-8), without_presolve(model, theta, tol=1e-8)
    assert_optimal(bm, found)
    assert whole.solved.sum() > 20
    np.testing.assert_allclose(found.x[:, whole.solved], whole.x[:, whole.solved], atol=1e-3)
    again = bn.solve(bm, theta, x0=found)
    assert_optimal(bm, again)
    assert again.iterations.mean() <= 2


def test_units_do_not_matter():
    unit = np.resize([1e-6, 1e6], 14)
    (model, theta), scaled = padded(0), bn.BatchModel(padded(0, unit)[0])
    found = bn.solve(scaled, theta)
    assert found.solved.all() and not found.handed_over.any()
    np.testing.assert_allclose(found.objective, bn.solve(bn.BatchModel(model), theta).objective, rtol=1e-5)


def test_failures_keep_their_status(capsys):
    model, theta = padded(0)
    bm, theta = bn.BatchModel(model), theta[:, :4]
    theta[0, 1] = np.nan
    theta[-4, 2] = -1  # the bounds of a substituted variable cross
    theta[-1, 3] = -1  # those of the singleton rows do
    found = bn.solve(bm, theta, log=0)
    assert [bn.Status(code).label for code in found.status] == [
        "solved",
        "invalid number",
        *["infeasible"] * 2,
    ]
    assert len(capsys.readouterr().out.splitlines()) == found.iterations[0] + 2
    short = bn.solve(bm, theta[:, :1], max_iter=2, log=0)
    assert short.status == bn.Status.ITERATION_LIMIT and short.iterations == 2
    assert_optimal(bm, bn.solve(bm, theta[:, :1], x0=short, log=0))


def test_a_slow_instance_goes_on_to_the_whole_model(monkeypatch):
    monkeypatch.setattr(method, "_MOST_ITERATIONS", 1)
    found = bn.solve(bn.BatchModel(lifted(lambda v: v**2)))
    assert found.solved and found.handed_over


@pytest.mark.parametrize("start", [0, -1.2])
def test_a_start_for_only_the_substituted_variables_picks_the_minimum(start):
    m = bn.Model()
    v, u = m.variable("v", 8, start=start), m.variable("u", 8)
    m.constraint("v", v - u - 0.1 * bn.sin(u), lower=0.5, upper=0.5)
    m.minimize(bn.sum((v * v - 1) ** 2))
    assert reduced(m).nvar == 8
    x0 = {"v": np.tile([-1.2, -1.1], (8, 1)), "u": np.tile([0, -1.6], (8, 1))}
    found = bn.solve(bn.BatchModel(m), x0=x0)
    assert found.solved.all() and found.handed_over.tolist() == [True, False]
    np.testing.assert_allclose(found.x[:8], -1, atol=1e-4)


def test_a_grid_loses_its_flows_and_their_bounds():
    model = load("pglib:case14_ieee__api", outages=True)
    small, bm = reduced(model), bn.BatchModel(model)
    assert (small.nvar, small.ncon) == (2 * 14 + 2 * 5, 2 * 14 + 3 * 20)
    theta = np.repeat(bm.theta[:, None], 3, axis=1)
    theta[:28] *= [1, 0.5, 3]
    theta[model.parameters["branch_status"].start + 6, 1] = 0
    found, whole = bn.solve(bm, theta), without_presolve(model, theta)
    assert list(found.status) == list(whole.status) == [0, 0, bn.Status.INFEASIBLE]
    assert not found.handed_over.any() and bm.bound_violations(found.x, theta).max() == 0
    assert_optimal(bm, found.select(slice(2)))
    np.testing.assert_allclose(found.objective[:2], whole.objective[:2], rtol=1e-5)
    np.testing.assert_allclose(found.y[1:15, :2], whole.y[1:15, :2], rtol=1e-3)


def lifted(objective, **options):
    m = bn.Model()
    u, v = m.variable("u", 2, lower=-1, upper=1), m.variable("v", 8, **options)
    m.constraint("v", v - np.arange(1, 9) * bn.sin(u[np.arange(8) % 2]), lower=1, upper=1)
    m.minimize(bn.sum(objective(v)))
    return m


def test_declines():
    assert reduced(lifted(lambda v: v**2)).ncon == 0
    assert reduced(lifted(lambda v: v**2, lower=-5, upper=9)).ncon == 2  # the sine bounds the other six
    with pytest.raises(Unfit, match="leave most"):
        reduced(lifted(lambda v: v - bn.log(v), lower=0, start=1))
    with pytest.raises(Unfit, match="start"):
        reduced(lifted(lambda v: v**2, lower=1.5, upper=1.55))


def test_polynomials():
    m = bn.Model()
    x, p = m.variable("x", 7), m.parameter("p", 1.0)
    rows = [p * x[0], x[1] ** 3 * x[0], bn.floor(x[2]), x[3] / x[4], bn.where(x[5] > 0, x[6], 0), bn.exp(p)]
    node = bn.stack(rows).node
    assert list(degrees(node, {"x"})) == [1, 4, np.inf, np.inf, np.inf, 0]
    assert list(np.flatnonzero(enters_polynomially([node], 7))) == [0, 1, 3, 6]


def test_an_implied_box_holds_every_feasible_point():
    random, narrowed = np.random.default_rng(0), 0
    operations = [
        np.add,
        np.subtract,
        np.multiply,
        np.divide,
        lambda a, b: a**2 + b * b,
        lambda a, b: -a + np.sin(b),
    ]
    operations.append(lambda a, b: bn.segment_sum(a, random.integers(0, 3, 3), 3) + b)
    for _ in range(40):
        m = bn.Model()
        x, p = m.variable("x", 4), m.parameter("p", np.zeros(4))
        terms = [*(x[random.integers(0, 4, 3)] for _ in range(4)), p[:3], random.normal(size=3) + 0 * x[:3]]
        for _ in range(2):
            a, b = random.choice(len(terms), 2)
            terms.append(operations[random.integers(len(operations))](terms[a], terms[b]))
        m.constraint("c", bn.concatenate(terms[-2:]), lower=0)
        box = np.sort(random.normal(0, 2, (2, 4)), axis=0)
        points = random.uniform(*box, (3, 4)).T
        values = bn.BatchModel(m).constraints(points, random.normal(size=(4, 3)))
        box = np.where(random.random((2, 4)) < 0.3, [[-np.inf], [np.inf]], box)
        low, high = implied_box(m.graph("constraints"), np.array([values.min(1), values.max(1)]), box)
        assert (low[:, None] <= points + 1e-9).all() and (points <= high[:, None] + 1e-9).all()
        narrowed += (low > box[0]).any() or (high < box[1]).any()
    assert narrowed > 20
