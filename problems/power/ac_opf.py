"""AC optimal power flow in polar form: as in PGLib, and without its flow variables."""

from collections.abc import Iterable

import numpy as np

from batchnlp.problems.power import dispatch, network
from batchnlp.problems.power.fields import Fields, Periods
from batchnlp.problems.power.grid import Grid
from batchnlp.problems.power.grid_model import GridModel


def ac_opf(
    grid: Grid, *, outages: bool = False, parameters: Iterable[str] = (), periods: Periods = None
) -> GridModel:
    """The cheapest dispatch for the loads `pd` and `qd`, in the variables `va vm pg qg pf qf pt qt`.

    Args:
        outages: Adds `branch_status` and `gen_status` to θ.
        parameters: Fields of the grid that become further blocks of θ, such as "rate" and "cost".
        periods: A count, or a factor on the loads for each period. Loads, variables and constraints
            then have a leading axis of periods, and the costs add up.
    """
    model = GridModel(grid, ac_opf)
    return _polar(model, model.declare(outages, parameters, periods), has_flow_variables=True)


def compact_ac_opf(
    grid: Grid, *, outages: bool = False, parameters: Iterable[str] = (), periods: Periods = None
) -> GridModel:
    """`ac_opf` in the variables `va vm pg qg`. The flows are expressions of the voltages."""
    model = GridModel(grid, compact_ac_opf)
    return _polar(model, model.declare(outages, parameters, periods), has_flow_variables=False)


def _polar(model: GridModel, fields: Fields, has_flow_variables: bool) -> GridModel:
    buses = fields.grid.buses
    va = dispatch.angles(model, fields, has_shifts=bool(fields.nominal("shift").any()))
    flat = np.clip(1, buses.vmin, buses.vmax)
    vm = model.variable("vm", va.shape, lower=fields["vmin"], upper=fields["vmax"], start=flat)
    pg = dispatch.output(model, fields, "pg", "pmin", "pmax")
    qg = dispatch.output(model, fields, "qg", "qmin", "qmax")
    ohm = network.branch_flows(fields, network.polar_products(fields, va, vm))
    flows = dispatch.flows(model, fields) if has_flow_variables else ohm

    model.balance(network.surplus(fields, dispatch.supply(model, fields, pg, qg), flows, vm**2))
    if has_flow_variables:
        network.define_flows(model, flows, ohm)
    network.limit_apparent_power(model, fields, flows)
    network.limit_angle_differences(model, fields, va)
    dispatch.couple_outputs(model, fields, pg, qg)
    dispatch.add_generation_cost(model, fields, pg, qg)
    model.name_buses()
    return model
