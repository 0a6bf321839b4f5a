"""AC-OPF datasets in the files, keys and dual signs of PGLearn, which ML4OPF reads."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import batchnlp as bn
from batchnlp.datasets import ABSENT, TEXT, Array, FileLayout, block_key, describe_changes
from batchnlp.problems.power.grid import Grid
from batchnlp.problems.power.pglearn_case import beyond_pglearn, bus_order, case_documents, load_buses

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


def _array(group: str, key: str, source: str | None, **settings: Any) -> Array:
    folder = "{split}" if group == "input" else "{split}/ACOPF"
    return Array(f"{group}/{key}", f"{folder}/{group}.h5", block_key(key), source, **settings)


def _block(
    group: str, key: str, source: str, span: slice, order: np.ndarray | None, **settings: Any
) -> Array:
    """A block of a vector, with its entries in `order` if that is given."""
    size = span.stop - span.start
    if order is None or np.array_equal(order, np.arange(size)):
        return _array(group, key, source, shape=(size,), entries=span, **settings)
    entries = np.where(order == ABSENT, ABSENT, span.start + order)
    return _array(group, key, source, shape=(len(order),), entries=entries, **settings)


def _inputs(model: bn.Model, grid: Grid) -> list[Array]:
    lines, units = (len(grid.branches.rate),), (len(grid.generators.bus),)
    orders = dict.fromkeys(("pd", "qd"), load_buses(grid))
    statuses = {"branch_status": lines, "gen_status": units}
    arrays = [
        _block("input", name, "theta", span, orders.get(name), dtype="uint8" if name in statuses else None)
        for name, span in model.parameters.items()
    ]
    arrays += [
        _array("input", name, None, shape=shape, dtype="uint8", fill=1)
        for name, shape in statuses.items()
        if name not in model.parameters
    ]
    reserves = {"reserve_requirement": (), "rmin": units, "rmax": units}
    arrays += [_array("input", name, None, shape=shape) for name, shape in reserves.items()]
    return [*arrays, _array("input", "seed", "seed")]


def _solution(model: bn.Model, grid: Grid) -> list[Array]:
    """A dual is the optimal cost's derivative by the right-hand side or bound: −y, and z_lower − z_upper."""
    branches = grid.branches
    orders = dict.fromkeys(("va", "vm", "kcl_p", "kcl_q"), bus_order(grid))
    # The model has rows only for the limits that exist, and PGLearn a dual for every branch.
    rated = np.isfinite(branches.rate)
    limited = np.isfinite(branches.angle_min) | np.isfinite(branches.angle_max)
    limits = {"sm_fr": rated, "sm_to": rated, "va_diff": limited}
    orders |= {name: np.where(exists, np.cumsum(exists) - 1, ABSENT) for name, exists in limits.items()}

    arrays = [_block("primal", name, "x", span, orders.get(name)) for name, span in model.variables.items()]
    for name, span in (dict.fromkeys(limits, slice(0, 0)) | dict(model.constraints)).items():
        dual = _block("dual", name, "y", span, orders.get(name), sign=-1)
        arrays.append(replace(dual, shape=()) if name == "slack_bus" and dual.shape == (1,) else dual)
    return arrays + [
        _block("dual", name, "z", span, orders.get(name))
        for name, span in model.variables.items()
        if name != "va"
    ]


def _meta() -> list[Array]:
    point = partial(_array, "meta", source="status", dtype=TEXT, words=_POINTS, fill="UNKNOWN_RESULT_STATUS")
    return [
        _array("meta", "formulation", None, dtype=TEXT, fill="PGLearn.ACOPF"),
        _array("meta", "termination_status", "status", dtype=TEXT, words=_TERMINATIONS, fill="OTHER_ERROR"),
        point("primal_status"),
        point("dual_status"),
        _array("meta", "primal_objective_value", "objective"),
        _array("meta", "dual_objective_value", None, fill=np.nan),
        _array("meta", "solve_time", "seconds"),
        _array("meta", "build_time", None),
        _array("meta", "extract_time", None),
        _array("meta", "seed", "seed"),
    ]


def _beyond_case_json(model: bn.Model, grid: Grid, formulation: Callable[..., bn.Model] | None) -> str:
    """What the problem has that a case.json of this grid would misstate."""
    if beyond := beyond_pglearn(grid):
        return f"the grid's {', '.join(beyond)}"
    if formulation is None:
        return "a model that an earlier release pickled; load its grid again"
    changes = describe_changes(model, formulation(grid, outages="branch_status" in model.parameters))
    return f"what was changed in the grid's model ({changes})" if changes else ""


def pglearn_layout(model: bn.Model, grid: Grid, formulation: Callable[..., bn.Model] | None) -> FileLayout:
    """The layout for an AC model of this grid, which began as `formulation(grid)`.

    Blocks that PGLearn lacks are added under their own names.
    """
    arrays = [*_inputs(model, grid), *_solution(model, grid), *_meta()]
    if len({array.name for array in arrays}) < len(arrays):
        raise ValueError("a block added to the model has a name that PGLearn's layout uses; rename it")
    beyond = _beyond_case_json(model, grid, formulation)
    notes = [f"There is no case.json, which ML4OPF needs: it cannot describe {beyond}."] if beyond else []
    return FileLayout(
        "pglearn",
        arrays,
        extra=Array("extra/", "{split}/ACOPF/extra.h5", "", None),
        precision="float32",
        documents=None if beyond else partial(case_documents, grid),
        notes=notes,
    )
