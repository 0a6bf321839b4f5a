"""From a Pyomo model to ours."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

import pyomo.core as pyo
from pyomo.core.base.component import ActiveComponent

import batchnlp as bn
from batchnlp.problems.importers.assembly import Entries, assemble
from batchnlp.problems.importers.dag import Dag
from batchnlp.problems.importers.nl.names import listed_names
from batchnlp.problems.importers.pyomo.expressions import Translator
from batchnlp.problems.importers.pyomo.families import Family, as_blocks, families

_RELAX = "pass relax_integers=True to solve the continuous relaxation"
_DISCRETIZE = "discretize the model first, with TransformationFactory('dae.collocation') for example"
_ADVICE = {
    "DerivativeVar": _DISCRETIZE,
    "Integral": _DISCRETIZE,
    "Arc": "apply TransformationFactory('network.expand_arcs') first",
    "Complementarity": "apply TransformationFactory('mpec.simple_nonlinear') first",
    "SOSConstraint": _RELAX,
}


def read_pyomo(model: Any, *, parameters: str | Iterable[str] = (), relax_integers: bool = False) -> bn.Model:
    """The active part of a concrete Pyomo model. Its mutable `Param`s are θ.

    Args:
        model: The model, which is left as it is.
        parameters: The names of fixed `Var`s, or of members of them, whose values are further blocks of θ.
        relax_integers: Treat integer variables as continuous and drop SOS constraints, instead of refusing.

    Raises:
        ValueError: The model has something that ours cannot express; the message names it.
    """
    _check_components(model, relax_integers)
    named = [_fixed_family(model, name) for name in listed_names(parameters)]
    theta = [*families(filter(_is_number, _members(model, pyo.Param))), *named]
    x = [f for f in families(_members(model, pyo.Var)) if f.name not in {n.name for n in named}]
    variables, values = ([member for family in found for member in family.members] for found in (x, theta))
    if len(set(map(id, values))) < len(values):
        raise ValueError(f"parameters={parameters!r} names a variable twice")

    translator = Translator(dag := Dag(len(variables), len(values)))
    for node, variable in enumerate(variables):
        if not variable.fixed:  # a fixed one is a number, so that a product with it stays linear
            translator.known[id(variable)] = node
    translator.known.update({id(member): dag.variables + row for row, member in enumerate(values)})
    rows = _rows(model, translator)
    objective, maximize = _objective(model, translator)

    used = {node for operands in (*dag.operands, rows.values, [objective]) for node in operands}
    columns = Entries(as_blocks(x))
    for node, variable in enumerate(variables):
        with _reading(variable):
            if node in used and not variable.is_continuous():
                _check_discrete(variable, relax_integers)
            _add_variable(columns, variable, translator, node in used)
    defaults = Entries(as_blocks(theta), [member.value for member in values])
    return assemble(dag, columns, defaults, rows, objective, maximize)


@contextmanager
def _reading(member: Any) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"cannot import {member.ctype.__name__} {member.name}: {error}") from None


def _check_components(model: Any, relax_integers: bool) -> None:
    if not model.is_constructed():
        raise ValueError("an AbstractModel has no data; load the result of its create_instance()")
    known = {"Block", "Objective", "Constraint", "Suffix", *["SOSConstraint"] * relax_integers}
    for component in model.component_objects(active=True):
        kind = component.ctype.__name__
        if kind in known or not (isinstance(component, ActiveComponent) or kind in _ADVICE):
            continue
        if any(getattr(member, "active", True) for member in component.values()):
            advice = f"; {_ADVICE[kind]}" if kind in _ADVICE else ""
            raise ValueError(
                f"cannot import {kind} {component.name}: this kind of component is not supported{advice}"
            )


def _members(model: Any, kind: type) -> Iterator[Any]:
    """In any block, since an active constraint may use the variables of an inactive one."""
    blocks = (pyo.Block, *(found for found in model.collect_ctypes() if issubclass(found, pyo.Block)))
    for component in model.component_objects(kind, descend_into=tuple(dict.fromkeys(blocks))):
        if not component.is_reference() and getattr(component, "mutable", True):
            yield from component.values()


def _is_number(parameter: Any) -> bool:
    return isinstance(parameter(exception=False), Real)


def _fixed_family(model: Any, name: str) -> Family:
    found = model.find_component(name)
    if found is None:
        everything = families(_members(model, pyo.Var))
        family = next((family for family in everything if family.name == name), None)
    elif found.ctype is not pyo.Var:
        family = None
    elif found.is_indexed():
        family = families(found.values())[0]._replace(name=name)
    else:
        family = Family(name, [found], (), None)
    if family is None:
        raise ValueError(
            f"parameter {name!r} names no Var of the model; mutable Params are θ without being named"
        )
    for member in family.members:
        if not member.fixed or member.value is None:
            raise ValueError(f"{member.name} cannot become a parameter, as it is not fixed at a value")
    return family


def _rows(model: Any, translator: Translator) -> Entries:
    active = {id(row): row for row in model.component_data_objects(pyo.Constraint, active=True)}
    # A `Reference` can list constraints in another order, or bring in those of another model.
    own = [active.pop(id(row)) for row in _members(model, pyo.Constraint) if id(row) in active]
    found = families([*own, *active.values()])
    rows = Entries(as_blocks(found))
    for family in found:
        for constraint in family.members:
            with _reading(constraint):
                lower, body, upper = constraint.to_bounded_expression()
                rows.values.append(translator.node(body))
                _add_bounds(rows, lower, upper, translator)
    return rows


def _add_bounds(entries: Entries, lower: Any, upper: Any, translator: Translator) -> None:
    entries.lower.append(translator.node(-math.inf if lower is None else lower))
    entries.upper.append(translator.node(math.inf if upper is None else upper))


def _objective(model: Any, translator: Translator) -> tuple[int | None, bool]:
    """Its node, and whether it is maximised."""
    objectives = list(model.component_data_objects(pyo.Objective, active=True))
    if len(objectives) > 1:
        first, second, *_ = objectives
        raise ValueError(
            f"the Objectives {first.name} and {second.name} are both active; deactivate all but one"
        )
    if not objectives:
        return None, False
    with _reading(objectives[0]):
        return translator.node(objectives[0]), not objectives[0].is_minimizing()


def _check_discrete(variable: Any, relax_integers: bool) -> None:
    if not variable.is_integer():
        raise ValueError(f"its domain {variable.domain.name} is not an interval")
    if not relax_integers:
        kind = "binary" if variable.is_binary() else "integer"
        raise ValueError(f"{kind} variables are not supported; {_RELAX}")


def _add_variable(columns: Entries, variable: Any, translator: Translator, is_used: bool) -> None:
    start = variable.value or 0.0
    if variable.fixed:
        lower = upper = variable
    elif is_used:
        lower, upper = _plain(variable.lower), _plain(variable.upper)
    else:  # Pyomo's solvers never see it, and its value stays
        low, high = variable.bounds
        start = start if low is None else max(start, low)
        lower = upper = start = start if high is None else min(start, high)
    columns.values.append(start)
    _add_bounds(columns, lower, upper, translator)


def _plain(bound: Any) -> Any:
    """The tighter of a domain's bound and a given one is an expression even if both are numbers."""
    are_numbers = hasattr(bound, "args") and all(isinstance(arg, Real) for arg in bound.args)
    return bound() if are_numbers else bound
