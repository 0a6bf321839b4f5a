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
            if node in used and not (relax_integers or variable.is_continuous()):
                _refuse_discrete(variable)
            if node in used and not variable.is_continuous() and not variable.is_integer():
                _refuse_discrete(variable)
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
        if (
            any(member.active for member in component.values())
            if isinstance(component, ActiveComponent)
            else len(component)
        ):
            advice = f"; {_ADVICE[kind]}" if kind in _ADVICE else ""
            raise ValueError(
                f"cannot import {kind} {component.name}: this kind of component is not supported{advice}"
            )


def _members(model: Any, kind: type) -> Iterator[Any]:
    """Of `Var`s or mutable `Param`s, in any block: an active constraint may use those of an inactive one."""
    blocks = {id(pyo.Block): pyo.Block} | {
        id(found): found for found in model.collect_ctypes() if issubclass(found, pyo.Block)
    }
    for component in model.component_objects(kind, descend_into=tuple(blocks.values())):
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
    found = families(model.component_data_objects(pyo.Constraint, active=True))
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


def _refuse_discrete(variable: Any) -> None:
    if variable.is_integer():
        raise ValueError(
            f"{'binary' if variable.is_binary() else 'integer'} variables are not supported; {_RELAX}"
        )
    raise ValueError(f"its domain {variable.domain.name} is not an interval")


def _add_variable(columns: Entries, variable: Any, translator: Translator, is_used: bool) -> None:
    start = variable.value or 0.0
    if variable.fixed:
        lower = upper = variable
    elif is_used:
        lower, upper = _plain(variable.lower), _plain(variable.upper)
    else:  # Pyomo's solvers never see it, and its value stays
        low, high = variable.bounds
        lower = upper = start = min(
            max(start, -math.inf if low is None else low), math.inf if high is None else high
        )
    columns.values.append(start)
    _add_bounds(columns, lower, upper, translator)


def _plain(bound: Any) -> Any:
    """The tighter of a domain's bound and a given one is an expression even if both are numbers."""
    are_numbers = hasattr(bound, "args") and all(isinstance(arg, Real) for arg in bound.args)
    return bound() if are_numbers else bound
