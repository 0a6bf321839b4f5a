"""A kind of node is its class and one record of rules; a rule that is missing is an error."""

import math

import numpy as np
import pytest

import batchnlp as bn
from batchnlp.checking.nan_origin import trace_nan
from batchnlp.datasets.fingerprints import model_hash
from batchnlp.derivatives import sparse
from batchnlp.graph import build, nodes
from batchnlp.graph.entries import Entries
from batchnlp.graph.kinds.record import Contribution, Element, Kind, MissingRuleError, own_fields
from batchnlp.graph.kinds.table import KINDS
from batchnlp.graph.slopes import Slope


class Cube(nodes.Node):
    """y = a³, element by element."""

    __slots__ = ()


def cube(a):
    return build.constant(a.values**3) if isinstance(a, nodes.Constant) else Cube(a.size, (a,))


def partial(node):
    return Slope(build.apply("mul", 3, build.apply("pow", node.args[0], 2)))


RULES = {
    "rebuild": lambda node, args: cube(*args),
    "tangent": lambda node, tangents, wrt: [partial(node).times(tangents[node.args[0]])],
    "adjoint": lambda node, adjoint, wrt: [Contribution(node.args[0], partial(node).times(adjoint))],
    "sparsity": lambda node, blocks, sweep: [
        (node.args[0], Entries(rows, places, partial(node).gather(places).times(slope)))
        for rows, places, slope in blocks
    ],
    "forecast": lambda node, bits, sweep: [(node.args[0], bits)],
    "expand": lambda node, args: build.apply("pow", args[0], 3),
    "spelling": lambda node, printer: printer.call("cube", node),
    "sources": lambda node, position, values: [Element(node.args[0], position)],
    "fingerprint": own_fields,
}
X, Y, V = np.array([0.3, 0.7, 1.1, 2.0]), np.array([1.0, -2.0, 0.5]), np.array([1.0, 2.0, -1.0, 3.0])


def model_with(cubed):
    m = bn.Model()
    x = m.variable("x", 4)
    y = cubed(bn.log(x)[1:] * x[:-1])
    m.constraint("c", bn.sin(y)[::-1] + y, upper=1)
    m.minimize(y.sum())
    return m


def new_model():
    return model_with(lambda a: bn.Expr(cube(a.node), a.shape, a.block))


def test_a_new_kind_needs_only_its_record(monkeypatch):
    monkeypatch.setitem(KINDS, Cube, Kind(Cube, **RULES))
    new, plain = bn.BatchModel(new_model()), bn.BatchModel(model_with(lambda a: a**3))
    for method, args in {
        "constraints": {},
        "objective_gradient": {},
        "constraints_jacobian": {},
        "constraints_jprod": {"v": V},
        "constraints_jtprod": {"v": Y},
        "lagrangian_hessian": {"y": Y},
        "lagrangian_hprod": {"y": Y, "v": V},
    }.items():
        np.testing.assert_allclose(getattr(new, method)(X, **args), getattr(plain, method)(X, **args))
    assert "cube(log(x)[1:4] * x[0:3])" in str(new.model)
    assert trace_nan(new.model, "objective", "x", 0, "", {"x": -X}).term == "log(x)"


USES = {
    "rebuild": lambda m: bn.BatchModel(m).constraints(X),
    "tangent": lambda m: bn.BatchModel(m).constraints_jprod(X, v=V),
    "adjoint": lambda m: bn.BatchModel(m).objective_gradient(X),
    "sparsity": lambda m: bn.BatchModel(m).constraints_jacobian(X),
    "spelling": str,
    "sources": lambda m: trace_nan(m, "objective", "x", 0, "", {"x": -X}),
    "fingerprint": model_hash,
}


def leave_out(rule, monkeypatch):
    monkeypatch.setitem(KINDS, Cube, Kind(Cube, **{name: RULES[name] for name in RULES.keys() - {rule}}))


@pytest.mark.parametrize("rule", USES)
def test_a_missing_rule_is_named_with_its_kind(rule, monkeypatch):
    leave_out(rule, monkeypatch)
    with pytest.raises(MissingRuleError, match=f"kind Cube have no {rule} rule"):
        USES[rule](new_model())


def test_a_kind_that_does_not_expand_needs_a_lowering(monkeypatch):
    leave_out("expand", monkeypatch)
    with pytest.raises(MissingRuleError, match="kind Cube have no lowering rule"):
        bn.BatchModel(new_model()).constraints(X)


def test_a_forecast_needs_its_rule(monkeypatch):
    leave_out("forecast", monkeypatch)
    monkeypatch.setattr(sparse, "_ENTRIES_BEFORE_A_FORECAST", -math.inf)
    with pytest.raises(MissingRuleError, match="kind Cube have no forecast rule"):
        bn.BatchModel(new_model()).constraints_jacobian(X)


def test_a_kind_outside_the_table_has_no_rules_even_from_its_parent():
    class Twisted(nodes.Gather):
        __slots__ = ()

    node = Twisted(2, (build.read("x", 0, 2),), nodes.Data([1, 0]))
    with pytest.raises(MissingRuleError, match="kind Twisted have no sparsity rule"):
        sparse.jacobian(node, "x", 2)


def test_every_class_of_node_is_in_the_table():
    classes = {value for value in vars(nodes).values() if isinstance(value, type)}
    assert {each for each in classes if issubclass(each, nodes.Node)} - {nodes.Node} <= KINDS.keys()
