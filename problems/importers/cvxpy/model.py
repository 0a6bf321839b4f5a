"""From a CVXPY problem to a model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from string import digits
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality, NonNeg, NonPos, Zero

import batchnlp as bn
from batchnlp.problems.importers.cvxpy.atoms import dense
from batchnlp.problems.importers.cvxpy.expressions import Translator
from batchnlp.problems.importers.naming import unique
from batchnlp.problems.importers.stages import joined

_CONES = {"PSD": "semidefinite", "SOC": "second-order", "RSOC": "second-order", "ExpCone": "exponential"}


def read_cvxpy(
    problem: Any, *, names: Mapping[str, Any] | None = None, relax_integers: bool = False
) -> bn.Model:
    """A DCP problem of affine, piecewise-linear and quadratic atoms. Its `Parameter`s are θ.

    Args:
        problem: The problem, which is left as it is.
        names: Names for the variables and parameters that have none, such as `{"u": u}` or `locals()`.
        relax_integers: Treat integer and boolean variables as continuous, instead of refusing them.

    Raises:
        ValueError: The problem has something that ours cannot express; the message names it.
    """
    if not problem.is_dcp():
        raise ValueError("the problem does not follow the DCP rules; problem.solve() says where")
    model = bn.Model()
    translate = Translator(model)
    parameters, variables = (_in_order(leaves) for leaves in (problem.parameters(), problem.variables()))
    labels = _labels([*parameters, *variables], names)
    for parameter, label in zip(parameters, labels, strict=False):
        with _reading(f"the parameter {label}"):
            if isinstance(parameter, cp.CallbackParam):
                raise ValueError("a CallbackParam is not supported; write it as an expression of parameters")
            if (value := _value(parameter)) is None:
                raise ValueError("it has no value; give it one")
            translate.leaves[parameter.id] = model.parameter(label, value)
    asymmetries = []
    for variable, label in zip(variables, labels[len(parameters) :], strict=True):
        with _reading(f"the variable {label}"):
            bounds, start = _bounds(variable, translate, relax_integers), _value(variable)
            x = model.variable(label, variable.shape, start=0.0 if start is None else start, **bounds)
        translate.leaves[variable.id] = x
        if variable.attributes["symmetric"]:
            asymmetries.append((x - x.mT)[..., *np.triu_indices(x.shape[-1], 1)])

    with _reading("the objective"):
        objective = translate(problem.objective.expr)
    (model.maximize if isinstance(problem.objective, cp.Maximize) else model.minimize)(objective)
    labels = unique(getattr(c, "label", None) or f"c{number}" for number, c in enumerate(problem.constraints))
    for constraint, label in zip(problem.constraints, labels, strict=True):
        with _reading(f"the constraint {label}"):
            _add_constraint(model, label, constraint, translate)
    if translate.epigraphs.rows:
        model.constraint("_epigraphs", joined(translate.epigraphs.rows), upper=0)
    if asymmetries:
        model.constraint("_symmetry", joined(asymmetries), lower=0, upper=0)
    return model


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"cannot import {what}: {error}") from None


def _in_order(leaves: list[Any]) -> list[Any]:
    """As they were made. To CVXPY, those with the same `id` are one."""
    by_id = {leaf.id: leaf for leaf in leaves}
    return [by_id[key] for key in sorted(by_id)]


def _labels(leaves: list[Any], names: Mapping[str, Any] | None) -> list[str]:
    labels = [leaf.name() for leaf in leaves]
    if names is not None:
        given = {id(value): name for name, value in reversed(dict(names).items())}
        for place, leaf in enumerate(leaves):
            if labels[place] in (f"var{leaf.id}", f"param{leaf.id}"):
                labels[place] = given.get(id(leaf), labels[place].rstrip(digits))
    return unique(labels)


def _value(leaf: Any) -> Any:
    if leaf.is_complex():
        raise ValueError("complex numbers are not supported")
    return dense(leaf.value if leaf.sparse_idx is None else leaf.value_sparse)


def _bounds(variable: Any, translate: Translator, relax_integers: bool) -> dict[str, Any]:
    """What the variable's attributes ask of its entries."""
    has, shape = variable.attributes, variable.shape
    if has["PSD"] or has["NSD"]:
        raise ValueError("the semidefinite cone is not supported")
    for kind in ("integer", "boolean"):
        if has[kind] and not relax_integers:
            raise ValueError(
                f"{kind} variables are not supported; pass relax_integers=True to solve the relaxation"
            )
    lower = np.full(shape, 0.0 if has["nonneg"] or has["pos"] else -np.inf)
    upper = np.full(shape, 0.0 if has["nonpos"] or has["neg"] else np.inf)
    if at := has["boolean"]:  # True, a list of coordinates, or an index
        at = () if at is True else tuple(np.transpose(at)) if isinstance(at, list) else at
        lower[at], upper[at] = np.maximum(lower[at], 0), np.minimum(upper[at], 1)
    if variable.bounds is not None:
        low, high = (translate(b) if isinstance(b, cp.Expression) else dense(b) for b in variable.bounds)
        lower, upper = np.maximum(lower, low), np.minimum(upper, high)
    if has["diag"] or variable.sparse_idx is not None:
        is_free = np.zeros(shape, bool)
        is_free[..., *(np.diag_indices(shape[-1]) if has["diag"] else variable.sparse_idx)] = True
        lower, upper = np.where(is_free, lower, 0), np.where(is_free, upper, 0)
    return {"lower": lower, "upper": upper}


def _is_box(left: Any, right: Any) -> bool:
    """Whether it is |x| ≤ a or ‖x‖∞ ≤ a, which rows with two bounds express with no further variables."""
    is_norm = isinstance(left, cp.norm_inf) and left.axis is None and right.size == 1
    is_size = is_norm or isinstance(left, cp.abs)
    return is_size and left.args[0].is_affine() and right.is_constant()


def _add_constraint(model: bn.Model, name: str, constraint: Any, translate: Translator) -> None:
    """As left − right ≤ 0 or = 0, which has CVXPY's multiplier. A side with no variable becomes the bound."""
    kind = type(constraint)
    if kind not in (Equality, Inequality, Zero, NonPos, NonNeg):
        cone = f"the {_CONES[kind.__name__]} cone" if kind.__name__ in _CONES else "this kind of constraint"
        raise ValueError(f"{cone} ({kind.__name__}) is not supported")
    if kind is Inequality and _is_box(*constraint.args):
        atom, limit = constraint.args
        body, bound = translate(atom.args[0]), translate(limit)
        body = np.broadcast_to(body, np.broadcast_shapes(body.shape, bound.shape))
        model.constraint(name, body, lower=-bound, upper=bound)
        return
    sides = [(translate(side), side.is_constant()) for side in constraint.args] + [(0.0, True)]
    (left, is_left_known), (right, is_right_known) = sides[1::-1] if kind is NonNeg else sides[:2]
    if is_right_known:
        body, bound = left, right
    elif is_left_known:
        body, bound = -right, -left
    else:
        body, bound = left - right, 0.0
    body = np.broadcast_to(body, constraint.shape) if np.shape(body) != constraint.shape else body
    model.constraint(name, body, lower=bound if kind in (Equality, Zero) else None, upper=bound)
