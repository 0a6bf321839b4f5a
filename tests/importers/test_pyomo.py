"""Pyomo models, against Pyomo's own values and derivatives and against HiGHS."""

import operator
import random

import numpy as np
import pytest

import batchnlp as bn
from batchnlp.problems import load
from tests.importers.owners import check_pyomo, close

pyo = pytest.importorskip("pyomo.environ")


def transport(sense=pyo.minimize):
    m = pyo.ConcreteModel()
    m.plants, m.towns = pyo.Set(initialize=["z", "a"]), pyo.Set(initialize=[30, 10, 20])
    m.need = pyo.Param(m.towns, initialize={30: 3, 10: 1.5, 20: 2}, mutable=True)
    m.most = pyo.Param(initialize=2.5, mutable=True)
    m.toll = pyo.Param(m.plants, m.towns, initialize=lambda m, p, t: ord(p) % 7 + t * ord(p) % 11 / 4)
    m.ship = pyo.Var(m.plants, m.towns, within=pyo.NonNegativeReals, bounds=(-1, m.most), initialize=0.5)
    m.served = pyo.Constraint(m.towns, rule=lambda m, t: m.need[t] <= sum(m.ship[:, t]))
    m.balance = pyo.Constraint(expr=sum(m.ship["z", :]) == sum(m.ship["a", :]) + 0.25)
    m.cost = pyo.Objective(expr=int(sense) * pyo.sum_product(m.toll, m.ship), sense=sense)
    return m


def test_blocks_have_the_names_shapes_and_order_of_the_sets():
    model = load(transport())
    assert model.shapes("x") == {"ship": (2, 3)}
    assert model.shapes("theta") == {"need": (3,), "most": ()}
    assert model.subscripts("x")["ship"][:4] == [("z", 30), ("z", 10), ("z", 20), ("a", 30)]
    bm = bn.BatchModel(model)
    close(bm.theta, [3, 1.5, 2, 2.5])
    close(bm.start, [0.5] * 6)
    lower, upper, needs, _ = bm.bounds(np.array([1.0, 2, 3, 4]))
    close(np.concatenate([lower, upper, needs]), [0] * 6 + [4] * 6 + [1, 2, 3, 0])


@pytest.mark.parametrize("sense", [pyo.minimize, pyo.maximize])
def test_optima_and_duals_are_those_of_highs(sense):
    pytest.importorskip("highspy")
    m, needs = transport(sense), np.array([[3, 1.5, 2], [1.1, 2.7, 3.2]]).T
    sol = bn.solve(bn.BatchModel(load(m)), {"need": needs})
    assert sol.method == "active-set"
    m.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    for column, need in enumerate(needs.T):
        m.need.store_values(dict(zip(m.towns, need, strict=True)))
        pyo.SolverFactory("appsi_highs").solve(m)
        close(sol.objective[column], m.cost(), 1e-7)
        close(-int(sense) * sol.y[:, column], [m.dual[row] for row in (*m.served.values(), m.balance)], 1e-6)


def test_indexed_blocks_and_sparse_members():
    m = pyo.ConcreteModel()
    m.unit, m.ragged = pyo.Block(["b", "a"]), pyo.Block([1, 2])
    for name, unit in m.unit.items():
        unit.flow = pyo.Var(range(3), initialize=ord(name))
        unit.ramp = pyo.Constraint(
            range(3), rule=lambda u, t: u.flow[t] ** 2 <= u.flow[t - 1] if t else pyo.Constraint.Skip
        )
    m.ragged[1].v, m.ragged[2].v = pyo.Var([0, 1], initialize=1), pyo.Var([1, 0], initialize=2)
    m.edge, m.alias = pyo.Var([(0, 0), (0, 1)], initialize=3), pyo.Reference(m.unit[:].flow[0])
    m.cost = pyo.Objective(expr=m.edge[0, 1] * m.ragged[2].v[0] * m.alias["a"])
    m.last = pyo.Reference(m.unit[:].ramp[2])
    m.off = pyo.Constraint(expr=m.edge[0, 0] == 1)
    m.off.deactivate()
    model = load(m)
    assert model.shapes("x") == {"edge": (2,), "unit.flow": (2, 3), "ragged.v": (4,)}
    assert model.subscripts("constraints") == {"unit.ramp": [("b", 1), ("b", 2), ("a", 1), ("a", 2)]}
    m.del_component(m.alias)
    m.del_component(m.last)
    check_pyomo(model, m)


def test_fixed_and_unused_variables_stay_and_can_be_parameters():
    m = pyo.ConcreteModel()
    m.x, m.k = pyo.Var(range(3), initialize=1), pyo.Var(initialize=2)
    m.spare = pyo.Var(within=pyo.Integers, bounds=(4, 9))
    m.x[0].fix(3)
    m.k.fix()
    m.grow = pyo.Constraint([1, 2], rule=lambda m, t: m.x[t] == m.k * m.x[t - 1])
    close(bn.solve(bn.BatchModel(load(m))).x, [3, 6, 12, 2, 4])
    model = load(m, parameters="k, x[0]")
    assert (list(model.parameters), list(model.variables)) == (["k", "x[0]"], ["x", "spare"])
    sol = bn.solve(bn.BatchModel(model), {"k": 0.5, "x[0]": 8.0})
    assert sol.method == "newton"
    close(sol["x"], [8, 4, 2])
    for name, message in (
        ("x", r"x\[1\] cannot become a parameter"),
        ("grow", "names no Var"),
        ("k,k", "twice"),
    ):
        with pytest.raises(ValueError, match=message):
            load(m, parameters=[name])


def test_a_weighted_fit_is_least_squares():
    m, times = pyo.ConcreteModel(), np.linspace(0, 2, 12)
    m.k, m.weight = pyo.Var([0, 1], bounds=(0, 5), initialize=1), pyo.Param(initialize=0.5, mutable=True)
    m.seen = pyo.Param(range(12), initialize=dict(enumerate(3 * np.exp(-times / 4))), mutable=True)
    m.error = pyo.Expression(range(12), rule=lambda m, i: m.k[0] * pyo.exp(-m.k[1] * times[i]) - m.seen[i])
    m.cost = pyo.Objective(expr=m.weight * sum(error * error for error in m.error.values()) / 12)
    sol = bn.solve(bn.BatchModel(load(m)))
    assert sol.method == "least-squares"
    close(sol.x, [3, 0.25], 1e-6)


def test_a_collocated_model():
    dae, m = pytest.importorskip("pyomo.dae"), pyo.ConcreteModel()
    m.t, m.rate = dae.ContinuousSet(bounds=(0, 1)), pyo.Param(initialize=1, mutable=True)
    m.x = pyo.Var(m.t, initialize=1)
    m.slope = dae.DerivativeVar(m.x)
    m.ode = pyo.Constraint(m.t, rule=lambda m, t: m.slope[t] == -m.rate * m.x[t] ** 2)
    m.x[0].fix()
    with pytest.raises(ValueError, match=r"DerivativeVar slope.*discretize"):
        load(m)
    pyo.TransformationFactory("dae.collocation").apply_to(m, nfe=8, ncp=3)
    sol = bn.solve(bn.BatchModel(load(m)), {"rate": np.array([1.0, 2.0])})
    close(sol["x"], 1 / (1 + np.outer(list(m.t), [1, 2])), 1e-3)


def test_conditions_and_kinks():
    m = pyo.ConcreteModel()
    m.x = pyo.Var()
    tests = [m.x < 1, m.x >= 1, m.x == 1, pyo.inequality(0, m.x, 1, strict=True), pyo.inequality(0, m.x, 1)]
    bodies = [*(pyo.Expr_if(test, m.x**2, -m.x) for test in tests), abs(m.x), pyo.floor(m.x), pyo.ceil(m.x)]
    m.c = pyo.Constraint(range(len(bodies)), rule=lambda m, i: bodies[i] <= 0)
    bm = bn.BatchModel(load(m))
    for m.x.value in (-0.5, 0, 0.5, 1, 2):
        close(bm.constraints(np.array([m.x.value], float)), [body() for body in bodies])


@pytest.mark.parametrize(("seed", "size"), [(0, 8), (1, 8), (2, 25), (3, 400)])
def test_random_expressions_that_share_parts(seed, size):
    draw, m = random.Random(seed), pyo.ConcreteModel()
    m.x = pyo.Var(range(4), initialize=lambda m, i: draw.uniform(0.2, 0.8))
    m.p = pyo.Param(range(2), initialize=0.6, mutable=True)
    unary = [pyo.sin, pyo.atan, operator.neg, lambda a: 2 ** pyo.cos(a), lambda a: pyo.log(1 + a**2) / 3]
    binary = [operator.add, operator.sub, operator.mul, lambda a, b: a / (2 + b * b)]
    made = [*m.x.values(), *m.p.values()]
    for _ in range(size):
        a, b = draw.choices(made[: 6 + size // 2], k=2)
        made.append(draw.choice(binary)(draw.choice(unary)(a), b))
    m.c = pyo.Constraint(range(size // 2), rule=lambda m, i: (-m.p[0], made[-i - 1] + m.x[i % 4], 3 * m.p[1]))
    m.cost = pyo.Objective(expr=sum(made[::3]))
    check_pyomo(load(m), m, seed)


def test_a_deep_chain_of_shared_parts_is_read_once():
    m, expected = pyo.ConcreteModel(), 0.3
    m.x = value = pyo.Var(initialize=expected)
    for _ in range(600):
        value, expected = pyo.sin(value) + 0.01 * value, np.sin(expected) + 0.01 * expected
    m.cost = pyo.Objective(expr=m.x)
    m.cost.expr = value
    bm = bn.BatchModel(load(m))
    close(bm.objective(bm.start), expected)


def external(m):
    m.extra = pyo.ExternalFunction(lambda value: value)
    m.balance = m.extra(m.ship["a", 10]) <= 1


def unset(m):
    m.extra = pyo.Param(mutable=True)
    m.ship["a", 10].setub(m.extra)


def foreign(m):
    other = transport()
    m.balance = other.ship["a", 10] <= 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: setattr(m.ship["a", 10], "domain", pyo.Binary), r"Var ship\[a,10\]: binary"),
        (lambda m: setattr(m.ship["a", 10], "domain", pyo.Set(initialize=[1, 2, 7])), "not an interval"),
        (lambda m: m.add_component("extra", pyo.SOSConstraint(var=m.ship, sos=1)), "SOSConstraint extra"),
        (lambda m: m.add_component("extra", pyo.Objective(expr=1)), "cost and extra are both active"),
        (external, "Constraint balance: the external function extra"),
        (unset, "extra has no value"),
        (foreign, "not a Var of this model"),
    ],
)
def test_what_cannot_be_expressed_is_named(change, message):
    change(m := transport())
    with pytest.raises(ValueError, match=message):
        load(m)


def test_integers_can_be_relaxed_and_abstract_models_are_refused():
    m = transport()
    m.ship["z", 30].domain = pyo.Binary
    close(bn.BatchModel(load(m, relax_integers=True)).bounds()[1], [1] + [2.5] * 5)
    with pytest.raises(ValueError, match="create_instance"):
        load(pyo.AbstractModel())
