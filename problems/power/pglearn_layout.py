"""A grid's datasets in the files, keys and dual signs of PGLearn, which ML4OPF reads."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from batchnlp.datasets import ABSENT, TEXT, Array, FileLayout, block_key, describe_changes
from batchnlp.problems.power.pglearn_case import beyond_pglearn, bus_order, case_documents, load_buses
from batchnlp.problems.power.pglearn_forms import Blocks, Form
from batchnlp.problems.power.ptdf import transfer_factors

BY_BUS = ("va", "vm", "w", "kcl_p", "kcl_q", "vmin", "vmax", "gs", "bs")
_TERMINATIONS = {  # MathOptInterface's names
    "solved": "LOCALLY_SOLVED",
    "infeasible": "LOCALLY_INFEASIBLE",
    "nearly_solved": "ALMOST_LOCALLY_SOLVED",
    "unbounded": "NORM_LIMIT",
    "iteration_limit": "ITERATION_LIMIT",
    "time_limit": "TIME_LIMIT",
    "stalled": "NUMERICAL_ERROR",
    "invalid_number": "INVALID_MODEL",
}
_POINTS = {
    "solved": "FEASIBLE_POINT",
    "nearly_solved": "NEARLY_FEASIBLE_POINT",
    "infeasible": "INFEASIBLE_POINT",
}
_SCALARS = ("dual/slack_bus", "dual/power_balance", "dual/reserve_requirement")


def _array(form: Form, name: str, source: str | None, **settings: Any) -> Array:
    group, _, key = name.partition("/")
    folder = "{split}" if group == "input" else f"{{split}}/{form.folder}"
    return Array(name, f"{folder}/{group}.h5", block_key(key), source, **settings)


def _block(
    form: Form, name: str, source: str, span: slice, order: np.ndarray | None, **settings: Any
) -> Array:
    """A block of a vector, with its entries in `order` if that is given."""
    size = span.stop - span.start
    if order is None or np.array_equal(order, np.arange(size)):
        shape = () if name in _SCALARS and size == 1 else (size,)
        return _array(form, name, source, shape=shape, entries=span, **settings)
    entries = np.where(order == ABSENT, ABSENT, span.start + order)
    return _array(form, name, source, shape=(len(order),), entries=entries, **settings)


def _inputs(model: Any, form: Form) -> list[Array]:
    grid = model.grid
    lines, units = grid.branches.rate.shape, grid.generators.bus.shape
    statuses = {"branch_status": lines, "gen_status": units}
    arrays = []
    for name, span in model.parameters.items():
        order = load_buses(grid) if name in ("pd", "qd") else bus_order(grid) if name in BY_BUS else None
        array = _block(
            form, f"input/{name}", "theta", span, order, dtype="uint8" if name in statuses else None
        )
        arrays.append(array if order is not None else replace(array, shape=model[name].shape))
    constants: dict[str, dict[str, Any]] = {
        **{name: {"shape": shape, "dtype": "uint8", "fill": 1} for name, shape in statuses.items()},
        "reserve_requirement": {},
        **{name: {"shape": units} for name in ("rmin", "rmax")},
    }
    arrays += [
        _array(form, f"input/{name}", None, **settings)
        for name, settings in constants.items()
        if name not in model.parameters
    ]
    return [*arrays, _array(form, "input/seed", "seed")]


def _solution(model: Any, form: Form, buses: np.ndarray | None) -> list[Array]:
    """The blocks of x and of the duals, with buses in this order."""
    branches, varied = model.grid.branches, set(model.options.get("parameters", ()))
    # The model has rows only for the limits that exist or can vary, and PGLearn a dual for every branch.
    rated = np.isfinite(branches.rate) | ("rate" in varied)
    limited = np.isfinite([branches.angle_min, branches.angle_max]).any(axis=0)
    limited |= not varied.isdisjoint({"angle_min", "angle_max"})
    has_row = {"sm_fr": rated, "sm_to": rated, "va_diff": limited}
    has_row |= dict.fromkeys(("va_diff_lb", "va_diff_ub"), branches.has_narrow_angles())
    orders = dict.fromkeys(BY_BUS, buses)
    orders |= {name: np.where(has_row[name], np.cumsum(has_row[name]) - 1, ABSENT) for name in form.limits}

    rows = dict.fromkeys(form.limits, slice(0, 0)) | dict(model.constraints)
    bounded = {name: span for name, span in model.variables.items() if name != "va"}
    groups = ("primal", "x", model.variables, 1), ("dual", "y", rows, -1), ("dual", "z", bounded, 1)
    return [
        _block(form, f"{group}/{name}", source, span, orders.get(name), sign=sign)
        for group, source, blocks, sign in groups
        for name, span in blocks.items()
    ]


def _meta(form: Form) -> list[Array]:
    text = partial(_array, form, dtype=TEXT)
    point = partial(text, source="status", words=_POINTS, fill="UNKNOWN_RESULT_STATUS")
    endings = _TERMINATIONS | ({"solved": "OPTIMAL", "infeasible": "INFEASIBLE"} if form.is_linear else {})
    return [
        text("meta/formulation", None, fill=f"PGLearn.{form.name}"),
        text("meta/termination_status", "status", words=endings, fill="OTHER_ERROR"),
        point("meta/primal_status"),
        point("meta/dual_status"),
        _array(form, "meta/primal_objective_value", "objective"),
        _array(form, "meta/dual_objective_value", None, fill=np.nan),
        _array(form, "meta/solve_time", "seconds"),
        _array(form, "meta/build_time", None),
        _array(form, "meta/extract_time", None),
        _array(form, "meta/seed", "seed"),
    ]


def _derived(model: Any, form: Form, records: np.ndarray) -> Blocks:
    blocks = {f"input/{name}": records["theta"][:, span] for name, span in model.parameters.items()}
    blocks |= {array.name: array.take(records[array.source]) for array in _solution(model, form, None)}
    with np.errstate(over="ignore", invalid="ignore"):  # a failed sample may have diverged
        return form.derive(blocks) if form.derive else {}


def _beyond_case_json(model: Any) -> str:
    """What the problem has that a case.json of its grid would misstate."""
    if beyond := beyond_pglearn(model.grid):
        return f"the grid's {', '.join(beyond)}"
    if model.formulation is None:
        return "a model that an earlier release pickled; load its grid again"
    if varied := model.options.get("parameters"):
        return f"a grid with a {' and '.join(varied)} for each sample"
    options = {"outages": "gen_status" in model.parameters, **model.options}
    changes = describe_changes(model, model.formulation(model.grid, **options))
    return f"what was changed in the grid's model ({changes})" if changes else ""


def pglearn_layout(model: Any, make_form: Callable[[Any], Form]) -> FileLayout:
    """The layout for a `GridModel`. Blocks that PGLearn lacks are added under their own names."""
    grid, form = model.grid, make_form(model)
    arrays = _inputs(model, form)
    for array in _solution(model, form, bus_order(grid)):
        name = form.renamed.get(array.name)
        arrays.append(replace(array, name=name, key=name.partition("/")[2]) if name else array)
    arrays += [*(_array(form, name, None, shape=shape) for name, shape in form.shapes.items()), *_meta(form)]
    if len({array.name for array in arrays}) < len(arrays):
        raise ValueError("a block added to the model has a name that PGLearn's layout uses; rename it")

    beyond, notes, constants = _beyond_case_json(model), [], {}
    if beyond:
        notes.append(f"There is no case.json, which ML4OPF needs: it cannot describe {beyond}.")
    elif form.is_linear and grid.generators.p_cost.polynomial[..., 2:].any():
        notes.append(
            "This dataset has quadratic costs, which ML4OPF's objective leaves out for this formulation. "
            "For the two to agree, build the model from grid.with_linear_costs()."
        )
    if form.folder == "ED":  # ML4OPF narrows all else to float32, and multiplies it by these
        constants["ptdf.h5"] = {"PTDF": transfer_factors(grid).T[bus_order(grid)].astype(np.float32)}
    return FileLayout(
        "pglearn",
        arrays,
        extra=Array("extra/", f"{{split}}/{form.folder}/extra.h5", "", None),
        precision="float32",
        documents=None if beyond else partial(case_documents, grid, form.folder),
        notes=notes,
        derived=partial(_derived, model, form) if form.derive else None,
        constants=constants,
    )
