"""What AC and DC optimal power flow share: outages, costs, angle limits and DC lines."""

from functools import partial
from typing import Any

import numpy as np

import batchnlp as bn
from batchnlp.modelling.model import Former
from batchnlp.problems.power.grid import Costs, Grid
from batchnlp.problems.power.start import shifted_angles

Term = Any  # an expression of the model, or plain numbers


def statuses(model: bn.Model, grid: Grid, outages: bool) -> tuple[Term, Term]:
    """1 for each branch and each generator in service: parameters if there can be outages, else constants."""
    branches, generators = np.ones(len(grid.branches.rate)), np.ones(len(grid.generators.bus))
    if not outages:
        return branches, generators
    return model.parameter("branch_status", branches), model.parameter("gen_status", generators)


def switched(status: Term, value: Term) -> Term:
    """`status * value`, at no cost in a model without outages."""
    return value if isinstance(status, np.ndarray) else status * value


def power(model: bn.Model, name: str, lower: np.ndarray, upper: np.ndarray, status: Term = None) -> Term:
    """A block of powers that starts midway between its limits, and is held at 0 where `status` is 0."""
    bounded = np.isfinite(lower) & np.isfinite(upper)
    start = np.clip(np.where(bounded, lower, 0) / 2 + np.where(bounded, upper, 0) / 2, lower, upper)
    if status is not None:
        lower, upper = _switched_limit(status, lower), _switched_limit(status, upper)
    return model.variable(name, len(start), lower=lower, upper=upper, start=start)


def _switched_limit(status: Term, limit: np.ndarray) -> Term:
    finite = np.isfinite(limit)
    if finite.all() or isinstance(status, np.ndarray):
        return switched(status, limit)
    # 0·∞ would be NaN.
    return status * np.where(finite, limit, 0) + bn.where(status > 0, np.where(finite, 0, limit), 0.0)


def add_cost(model: bn.Model, name: str, output: Term, costs: Costs, status: Term) -> None:
    """Add a block's costs to the objective. Piecewise-linear ones get variables `{name}_cost`."""
    if costs.polynomial.any():
        constant, *higher = costs.polynomial.T
        total = switched(status, constant)
        for degree, coefficient in enumerate(higher, 1):
            if coefficient.any():
                total = total + coefficient * (output**degree if degree > 1 else output)
        model.minimize(bn.sum(total))
    if costs.was_misread:
        model.departure = (
            f"batchnlp 0.1.0 overstated a piecewise-linear cost of {name} that is not quite convex, "
            "which no option restores, so its data for this case must be made again"
        )
    if costs.segment_owner.size:
        owner = costs.segment_owner
        owners, position = np.unique(owner, return_inverse=True)
        # In units of the steepest slope the costs are as large as the powers, which saves solvers many steps.
        unit = np.abs(costs.segment_slope).max() or 1.0
        slope, intercept = costs.segment_slope / unit, costs.segment_intercept / unit
        cost = model.variable(f"{name}_cost", len(owners))
        segment = slope * output[owner] + switched(status[owner], intercept)
        model.constraint(f"{name}_cost_segments", cost[position] - segment, lower=0)
        model.minimize(unit * bn.sum(cost))


def angles(model: bn.Model, grid: Grid, has_shifts: bool = False) -> Term:
    """The voltage angles, with those of the reference buses fixed. They start flat but for phase shifts."""
    buses = grid.buses
    start = buses.reference_angle[0]
    if has_shifts:
        model.recall_former, start = partial(_with_flat_start, start), shifted_angles(grid)
    va = model.variable("va", len(buses.id), start=start)
    model.constraint(
        "slack_bus", va[buses.reference], lower=buses.reference_angle, upper=buses.reference_angle
    )
    return va


def _with_flat_start(angle: float, model: bn.Model) -> Former:
    return Former(model.with_start("va", angle))


def name_buses(model: bn.Model, grid: Grid) -> None:
    """Let a table's header call the entries of each block over the buses by their numbers."""
    ids = grid.buses.id.tolist()
    model.name_entries("x", {name: ids for name in ("va", "vm") if name in model.variables})
    model.name_entries("theta", {name: ids for name in ("pd", "qd") if name in model.parameters})


def limit_angle_differences(model: bn.Model, grid: Grid, difference: Term, status: Term) -> None:
    """One row for each branch that has a limit."""
    branches = grid.branches
    limited = np.flatnonzero(np.isfinite(branches.angle_min) | np.isfinite(branches.angle_max))
    if limited.size:
        lower, upper = branches.angle_min[limited], branches.angle_max[limited]
        value = switched(status[limited], difference[limited])
        if (allowed := np.clip(0, lower, upper)).any():  # an open branch meets even limits that exclude 0
            value = value + (1 - status[limited]) * allowed
        model.constraint("va_diff", value, lower=lower, upper=upper)


def active_supply(model: bn.Model, grid: Grid, pg: Term) -> Term:
    """The active power that generators and DC lines put into each bus."""
    count = len(grid.buses.id)
    supply = bn.segment_sum(pg, grid.generators.bus, count)
    if lines := grid.dc_lines:
        sent = power(model, "dc_pf", lines.pmin, lines.pmax)
        add_cost(model, "dc_pf", sent, lines.cost, np.ones(len(lines.pmin)))
        received = (1 - lines.loss1) * sent - lines.loss0
        supply += bn.segment_sum(received, lines.to_bus, count) - bn.segment_sum(sent, lines.from_bus, count)
    return supply
