"""DC optimal power flow, as in PGLib's baseline: lossless, at unit voltage, without taps or phase shifts."""

import batchnlp as bn
from batchnlp.problems.power import dispatch
from batchnlp.problems.power.grid import Grid
from batchnlp.problems.power.grid_model import GridModel


def dc_opf(grid: Grid, *, outages: bool = False) -> bn.Model:
    """The cheapest dispatch for the loads `pd`; `outages` adds `branch_status` and `gen_status`."""
    buses, generators, branches = grid.buses, grid.generators, grid.branches
    count, f, t = len(buses.id), branches.from_bus, branches.to_bus
    model = GridModel(grid, dc_opf)
    pd = model.parameter("pd", default=buses.pd)
    closed, running = dispatch.statuses(model, grid, outages)

    va = dispatch.angles(model, grid)
    pg = dispatch.power(model, "pg", generators.pmin, generators.pmax, running)
    pf = dispatch.power(model, "pf", -branches.rate, branches.rate)

    net = (
        dispatch.active_supply(model, grid, pg) - bn.segment_sum(pf, f, count) + bn.segment_sum(pf, t, count)
    )
    model.constraint("kcl_p", net - buses.gs - pd, lower=0, upper=0)
    difference = va[f] - va[t]
    flow = -(1 / branches.impedance).imag * difference
    model.constraint("ohm_pf", dispatch.switched(closed, flow) - pf, lower=0, upper=0)
    dispatch.limit_angle_differences(model, grid, difference, closed)
    dispatch.add_cost(model, "pg", pg, generators.p_cost, running)
    dispatch.name_buses(model, grid)
    return model
