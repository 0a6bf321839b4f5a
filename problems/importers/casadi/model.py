"""From an `Opti`, or the dict that `nlpsol` takes, to a model."""

import re
from collections.abc import Mapping
from typing import Any

import casadi as ca
import numpy as np

import batchnlp as bn
from batchnlp.problems.importers.assembly import Block, Entries, assemble
from batchnlp.problems.importers.casadi.instructions import Translator
from batchnlp.problems.importers.dag import Dag
from batchnlp.problems.importers.naming import unique

_PROBLEM = ("x", "p", "f", "g")
_DEFAULTS = {"x0": 0, "p0": 0, "lbx": -np.inf, "ubx": np.inf, "lbg": -np.inf, "ubg": np.inf}
_NUMBERED = re.compile(r"opti\d+_([xp]_\d+)")


def read_opti(
    opti: Any,
    *,
    names: Mapping[str, Any] | None = None,
    detect_simple_bounds: bool = False,
    relax_integers: bool = False,
) -> bn.Model:
    """The problem of an `Opti`: a block for each variable and parameter that it uses, and the rows `g`.

    Args:
        opti: The problem, which is left as it is.
        names: Names for the symbols that `Opti` only numbered, such as `{"u": u}` or `locals()`.
        detect_simple_bounds: Make each row that is just a variable a bound of that variable.
        relax_integers: Treat integer variables as continuous, instead of refusing them.

    Raises:
        ValueError: The problem has something that ours cannot express; the message names it.
    """
    opti = opti.advanced  # a copy
    if opti.objective().is_empty() and not opti.constraints():
        raise ValueError("the Opti has neither an objective nor a constraint")
    opti.bake()
    x, p = opti.active_symvar(ca.OPTI_VAR), opti.active_symvar(ca.OPTI_PAR)
    labels = _labels([*x, *p], names)
    variables, parameters = Entries(_blocks(x, labels)), Entries(_blocks(p, labels[len(x) :]))
    for entries, kind in ((variables, ca.OPTI_VAR), (parameters, ca.OPTI_PAR)):
        entries.values = [number for value in opti.active_values(kind) for number in value.nonzeros()]

    is_unset = np.isnan(parameters.values)
    if unset := [block.name for block in parameters.blocks if is_unset[block.places].any()]:
        raise ValueError(f"the parameter {unset[0]} has no value; give it one with opti.set_value()")
    for symbol, label in zip(x, labels, strict=False):
        if not relax_integers and opti.get_meta(symbol).domain == ca.OPTI_DOMAIN_INTEGER:
            raise ValueError(
                f"the variable {label} is integer; pass relax_integers=True to solve the relaxation"
            )
    for number, constraint in enumerate(opti.constraints()):
        kind = opti.get_meta_con(constraint).type
        if kind == ca.OPTI_PSD:
            raise ValueError(
                f"constraint {number} is a semidefinite or second-order cone, which is not supported; "
                "for an inequality of a matrix's elements, apply vec() to it"
            )
        if kind == ca.OPTI_UNKNOWN:
            raise ValueError(f"constraint {number} is no equality or inequality")
    problem = {"x": opti.x, "p": opti.p, "f": opti.f, "g": opti.g, "lbg": opti.lbg, "ubg": opti.ubg}
    return _model(_DEFAULTS | problem, variables, parameters, detect_simple_bounds)


def read_nlp(
    nlp: Mapping[str, Any],
    *,
    x0: Any = None,
    p: Any = None,
    lbx: Any = None,
    ubx: Any = None,
    lbg: Any = None,
    ubg: Any = None,
    names: Mapping[str, Any] | None = None,
    detect_simple_bounds: bool = False,
) -> bn.Model:
    """The problem `{"x": x, "p": p, "f": f, "g": g}` of SX or MX, with the blocks `x`, `p` and `g`.

    The options are the arguments of a call of `nlpsol`'s solver, and have its defaults: zeros, and no bounds.
    The dict may hold them instead, with `p0` for the value of `p`. Bounds may be expressions of `p`.
    `names` are the variables of the file that defines the dict, if one does.
    """
    if unknown := [key for key in nlp if key not in (*_PROBLEM, *_DEFAULTS)]:
        raise ValueError(
            f"the dict has a key {unknown[0]!r}; it may have {', '.join([*_PROBLEM, *_DEFAULTS])}"
        )
    given = {"x0": x0, "p0": p, "lbx": lbx, "ubx": ubx, "lbg": lbg, "ubg": ubg}
    problem = dict(nlp) | {key: value for key, value in given.items() if value is not None}
    solvers = [
        name
        for name, value in (names or {}).items()
        if isinstance(value, ca.Function) and "lbg" in value.name_in()
    ]
    if solvers and problem.keys() <= set(_PROBLEM):
        raise ValueError(
            f"the bounds and the start that the file passes to `{solvers[0]}` are not in the dict; "
            'add them, as in model = {**nlp, "x0": x0, "lbg": lbg, "ubg": ubg}'
        )
    problem = _DEFAULTS | problem
    problem = {key: getattr(value, "cat", value) for key, value in problem.items()}  # a struct's vector
    kind = type(problem["x"])
    problem = {key: kind(0, 1) for key in _PROBLEM} | problem
    entries = []
    for key in ("x", "p"):
        symbol = problem[key] = _converted(problem[key], kind, key)
        if not symbol.is_valid_input():
            raise ValueError(f"{key} must be symbols or a concatenation of them, and no other expression")
        values = _fitted(problem[key + "0"], ca.DM, symbol, f"the value of {key}").nonzeros()
        entries.append(Entries(_blocks([symbol], [key]), values))
    return _model(problem, entries[0], entries[1], detect_simple_bounds)


def _labels(symbols: list[Any], names: Mapping[str, Any] | None) -> list[str]:
    labels = [symbol.name() for symbol in symbols]
    if names is not None:
        given = {
            value.name(): name
            for name, value in reversed(dict(names).items())
            if isinstance(value, ca.MX) and value.is_symbolic()
        }
        for place, label in enumerate(labels):
            if match := _NUMBERED.fullmatch(label):
                labels[place] = given.get(label, match[1])
    return unique(labels)


def _blocks(symbols: list[Any], labels: list[str]) -> list[Block]:
    """Shaped as `opti.value` shapes them. CasADi numbers the entries of a matrix column by column."""
    blocks, first = [], 0
    for symbol, label in zip(symbols, labels, strict=False):
        if size := symbol.nnz():
            shape = tuple(length for length in symbol.shape if length > 1) if symbol.is_dense() else (size,)
            blocks.append(Block(label, np.arange(first, first + size).reshape(shape, order="F")))
            first += size
    return blocks


def _converted(value: Any, kind: Any, what: str) -> Any:
    try:
        if isinstance(value, list | tuple) and any(isinstance(item, ca.SX | ca.MX | ca.DM) for item in value):
            value = ca.veccat(*value)
        return kind(value)
    except (NotImplementedError, TypeError):
        raise ValueError(
            f"{what} must be convertible to {kind.__name__}, got {type(value).__name__}"
        ) from None


def _fitted(value: Any, kind: Any, like: Any, what: str) -> Any:
    """`value` as a dense column, with an entry for each nonzero of `like`."""
    value = ca.densify(_converted(value, kind, what))
    if value.is_scalar():
        return ca.repmat(value, like.nnz(), 1)
    if value.numel() != like.nnz() or not (
        value.is_vector() or value.is_empty() or value.shape == like.shape
    ):
        raise ValueError(f"{what} has shape {value.shape}, which does not fit {like.shape}")
    return ca.vec(value)


def _model(
    problem: dict[str, Any], variables: Entries, parameters: Entries, detect_simple_bounds: bool
) -> bn.Model:
    x, p, kind = problem["x"], problem["p"], type(problem["x"])
    f, g = (ca.densify(_converted(problem[key], kind, key)) for key in ("f", "g"))
    if f.numel() > 1:
        raise ValueError(f"f must be a scalar, got shape {f.shape}")
    likes = {"lbx": x, "ubx": x, "lbg": g, "ubg": g}
    bounds = [_fitted(problem[key], kind, like, key) for key, like in likes.items()]

    dag = Dag(x.nnz(), p.nnz())
    translate = Translator(dag).outputs
    inputs = [range(dag.variables), range(dag.variables, dag.inputs)]
    objective, bodies = translate(_function([x, p], [f, g], "f and g", "x and p"), inputs)
    variables.lower, variables.upper, lower, upper = translate(
        _function([p], bounds, "the bounds", "p"), inputs[1:]
    )
    rows = Entries(_blocks([g], ["g"]), bodies, lower, upper)
    if detect_simple_bounds:
        rows = _without_simple_bounds(rows, variables, dag)
    return assemble(dag, variables, parameters, rows, objective[0] if objective else None, maximize=False)


def _function(inputs: list[Any], outputs: list[Any], what: str, allowed: str) -> Any:
    try:
        function = ca.Function("nlp", inputs, outputs, {"allow_free": True})
    except RuntimeError:
        raise ValueError(f"{allowed} must be distinct symbols") from None
    if function.has_free():
        raise ValueError(
            f"{what} may depend only on {allowed}, but also use {', '.join(function.get_free()[:3])}"
        )
    return function


def _without_simple_bounds(rows: Entries, variables: Entries, dag: Dag) -> Entries:
    """Move the bounds of the rows that are just a variable onto that variable."""

    def tighter(first: int, second: int, name: str, choose: Any, free: float) -> int:
        if first in dag.numbers and second in dag.numbers:
            return choose(first, second, key=dag.numbers.__getitem__)
        binding = [node for node in (first, second) if dag.numbers.get(node) != free]
        return binding[0] if len(binding) == 1 else dag.apply(name, first, second)

    kept = Entries()
    for body, lower, upper in zip(rows.values, rows.lower, rows.upper, strict=True):
        if body < dag.variables:
            variables.lower[body] = tighter(variables.lower[body], lower, "maximum", max, -np.inf)
            variables.upper[body] = tighter(variables.upper[body], upper, "minimum", min, np.inf)
        else:
            kept.values.append(body)
            kept.lower.append(lower)
            kept.upper.append(upper)
    kept.blocks = [Block("g", np.arange(len(kept.values)))] if kept.values else []
    return kept
