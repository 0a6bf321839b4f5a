"""What optimal power flows share besides the network: their variables, generators, DC lines and costs."""

from functools import partial
from typing import NamedTuple

import numpy as np

import batchnlp as bn
from batchnlp.modelling.model import Former
from batchnlp.problems.power.fields import Fields, Term, is_constant, switched
from batchnlp.problems.power.grid import Costs
from batchnlp.problems.power.network import Complex, Flows, at_buses
from batchnlp.problems.power.start import shifted_angles


class Limits(NamedTuple):
    lower: Term
    upper: Term


def midway(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    bounded = np.isfinite(lower) & np.isfinite(upper)
    return np.clip(np.where(bounded, lower, 0) / 2 + np.where(bounded, upper, 0) / 2, lower, upper)


def switched_limit(status: Term, limit: Term) -> Term:
    """The limit, or 0 where `status` is 0."""
    if is_constant(status) or (is_constant(limit) and np.isfinite(limit).all()):
        return switched(status, limit)
    finite = abs(limit) < np.inf  # 0·∞ would be NaN
    return status * np.where(finite, limit, 0) + bn.where(status > 0, np.where(finite, 0, limit), 0.0)


def _power(model: bn.Model, fields: Fields, name: str, nominal: Limits, limits: Limits | None = None) -> Term:
    """A block of powers that starts midway between its nominal limits."""
    (lower, upper), start = limits or nominal, midway(*nominal)
    return model.variable(name, (*fields.periods, len(start)), lower=lower, upper=upper, start=start)


def output(model: bn.Model, fields: Fields, name: str, lower: str, upper: str) -> Term:
    """The variables `pg` or `qg`, between two fields. A generator that is out is held at 0."""
    limits = Limits(*(switched_limit(fields.running, fields[side]) for side in (lower, upper)))
    return _power(model, fields, name, Limits(fields.nominal(lower), fields.nominal(upper)), limits)


def flow(model: bn.Model, fields: Fields, name: str) -> Term:
    """A variable for each branch, within ± its rating."""
    nominal, rate = fields.nominal("rate"), fields["rate"]
    return _power(model, fields, name, Limits(-nominal, nominal), Limits(-rate, rate))


def flows(model: bn.Model, fields: Fields) -> Flows:
    return Flows(*(flow(model, fields, name) for name in Flows._fields))


def angles(model: bn.Model, fields: Fields, has_shifts: bool = False) -> Term:
    """The voltage angles, with those of the reference buses fixed. They start flat but for phase shifts."""
    buses = fields.grid.buses
    start = buses.reference_angle[0]
    if has_shifts:
        model.recall_former, start = partial(_with_flat_start, start), shifted_angles(fields.grid)
    va = model.variable("va", (*fields.periods, len(buses.id)), start=start)
    model.constraint(
        "slack_bus", va[..., buses.reference], lower=buses.reference_angle, upper=buses.reference_angle
    )
    return va


def _with_flat_start(angle: float, model: bn.Model) -> Former:
    return Former(model.with_start("va", angle))


def active_supply(model: bn.Model, fields: Fields, pg: Term) -> Term:
    """The active power that generators and DC lines put into each bus."""
    supply = at_buses(fields.grid, pg, fields.grid.generators.bus)
    if lines := fields.grid.dc_lines:
        sent = _power(model, fields, "dc_pf", Limits(lines.pmin, lines.pmax))
        _add_cost(model, "dc_pf", sent, lines.cost, lines.cost.polynomial, np.ones(len(lines.pmin)))
        received = (1 - lines.loss1) * sent - lines.loss0
        supply += at_buses(fields.grid, received, lines.to_bus) - at_buses(fields.grid, sent, lines.from_bus)
    return supply


def supply(model: bn.Model, fields: Fields, pg: Term, qg: Term) -> Complex:
    """The active and the reactive power that generators and DC lines put into each bus."""
    p, q = active_supply(model, fields, pg), at_buses(fields.grid, qg, fields.grid.generators.bus)
    if lines := fields.grid.dc_lines:
        at_from = _power(model, fields, "dc_qf", Limits(lines.qmin_from, lines.qmax_from))
        at_to = _power(model, fields, "dc_qt", Limits(lines.qmin_to, lines.qmax_to))
        q += at_buses(fields.grid, at_from, lines.from_bus) + at_buses(fields.grid, at_to, lines.to_bus)
    return Complex(p, q)


def couple_outputs(model: bn.Model, fields: Fields, pg: Term, qg: Term) -> None:
    """The rows `capability` and `power_factor`."""
    curves, loads = fields.grid.generators.capability, fields.grid.generators.power_factor
    if (which := curves.generator).size:
        excess = curves.p * pg[..., which] + curves.q * qg[..., which] - curves.limit
        model.constraint("capability", switched(fields.running[which], excess), upper=0)
    if (which := loads.generator).size:
        deviation = loads.p * pg[..., which] + loads.q * qg[..., which]
        model.constraint("power_factor", deviation, lower=0, upper=0)


def add_generation_cost(model: bn.Model, fields: Fields, pg: Term, qg: Term = None) -> None:
    generators = fields.grid.generators
    _add_cost(model, "pg", pg, generators.p_cost, fields["cost"], fields.running)
    if qg is not None:
        _add_cost(model, "qg", qg, generators.q_cost, generators.q_cost.polynomial, fields.running)


def _add_cost(model: bn.Model, name: str, power: Term, costs: Costs, polynomial: Term, status: Term) -> None:
    """Add a block's costs to the objective. Piecewise-linear ones get variables `{name}_cost`."""
    if not is_constant(polynomial) or polynomial.any():
        constant, *higher = polynomial.T
        total = switched(status, constant)
        for degree, coefficient in enumerate(higher, 1):
            if not is_constant(coefficient) or coefficient.any():
                total = total + coefficient * (power**degree if degree > 1 else power)
        model.minimize(bn.sum(np.broadcast_to(total, power.shape)))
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
        cost = model.variable(f"{name}_cost", (*power.shape[:-1], len(owners)))
        segment = slope * power[..., owner] + switched(status[owner], intercept)
        model.constraint(f"{name}_cost_segments", cost[..., position] - segment, lower=0)
        model.minimize(unit * bn.sum(cost))
