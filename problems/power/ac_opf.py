"""AC optimal power flow, in the polar form of PGLib."""

import numpy as np

import batchnlp as bn
from batchnlp.problems.power import dispatch
from batchnlp.problems.power.dispatch import Term, switched
from batchnlp.problems.power.grid import Generators, Grid
from batchnlp.problems.power.grid_model import GridModel


def ac_opf(grid: Grid, *, outages: bool = False) -> GridModel:
    """The cheapest dispatch for the loads `pd` and `qd`; `outages` adds `branch_status` and `gen_status`."""
    buses, generators, branches = grid.buses, grid.generators, grid.branches
    count, f, t, rate = len(buses.id), branches.from_bus, branches.to_bus, branches.rate
    model = GridModel(grid, ac_opf)
    pd = model.parameter("pd", default=buses.pd)
    qd = model.parameter("qd", default=buses.qd)
    closed, running = dispatch.statuses(model, grid, outages)

    va = dispatch.angles(model, grid, has_shifts=bool(branches.shift.any()))
    vm = model.variable(
        "vm", count, lower=buses.vmin, upper=buses.vmax, start=np.clip(1, buses.vmin, buses.vmax)
    )
    pg = dispatch.power(model, "pg", generators.pmin, generators.pmax, running)
    qg = dispatch.power(model, "qg", generators.qmin, generators.qmax, running)
    pf, qf, pt, qt = (dispatch.power(model, name, -rate, rate) for name in ("pf", "qf", "pt", "qt"))

    p_net = (
        dispatch.active_supply(model, grid, pg) - bn.segment_sum(pf, f, count) - bn.segment_sum(pt, t, count)
    )
    q_net = _reactive_supply(model, grid, qg) - bn.segment_sum(qf, f, count) - bn.segment_sum(qt, t, count)
    model.constraint("kcl_p", p_net - buses.gs * vm**2 - pd, lower=0, upper=0)
    model.constraint("kcl_q", q_net + buses.bs * vm**2 - qd, lower=0, upper=0)

    yff, yft, ytf, ytt = branches.admittances()
    difference, wf, wt = va[f] - va[t], vm[f] ** 2, vm[t] ** 2
    wr, wi = vm[f] * vm[t] * bn.cos(difference), vm[f] * vm[t] * bn.sin(difference)
    for name, flow, value in [
        ("ohm_pf", pf, yff.real * wf + yft.real * wr + yft.imag * wi),
        ("ohm_qf", qf, -yff.imag * wf - yft.imag * wr + yft.real * wi),
        ("ohm_pt", pt, ytt.real * wt + ytf.real * wr - ytf.imag * wi),
        ("ohm_qt", qt, -ytt.imag * wt - ytf.imag * wr - ytf.real * wi),
    ]:
        model.constraint(name, switched(closed, value) - flow, lower=0, upper=0)

    rated = np.flatnonzero(np.isfinite(rate))
    if rated.size:
        model.constraint("sm_fr", pf[rated] ** 2 + qf[rated] ** 2, upper=rate[rated] ** 2)
        model.constraint("sm_to", pt[rated] ** 2 + qt[rated] ** 2, upper=rate[rated] ** 2)
    dispatch.limit_angle_differences(model, grid, difference, closed)
    _couple_outputs(model, generators, pg, qg, running)

    dispatch.add_cost(model, "pg", pg, generators.p_cost, running)
    dispatch.add_cost(model, "qg", qg, generators.q_cost, running)
    dispatch.name_buses(model, grid)
    return model


def _reactive_supply(model: bn.Model, grid: Grid, qg: Term) -> Term:
    count = len(grid.buses.id)
    supply = bn.segment_sum(qg, grid.generators.bus, count)
    if lines := grid.dc_lines:
        at_from = dispatch.power(model, "dc_qf", lines.qmin_from, lines.qmax_from)
        at_to = dispatch.power(model, "dc_qt", lines.qmin_to, lines.qmax_to)
        supply += bn.segment_sum(at_from, lines.from_bus, count) + bn.segment_sum(at_to, lines.to_bus, count)
    return supply


def _couple_outputs(model: bn.Model, generators: Generators, pg: Term, qg: Term, running: Term) -> None:
    curves, loads = generators.capability, generators.power_factor
    if (which := curves.generator).size:
        excess = curves.p * pg[which] + curves.q * qg[which] - curves.limit
        model.constraint("capability", switched(running[which], excess), upper=0)
    if (which := loads.generator).size:
        model.constraint("power_factor", loads.p * pg[which] + loads.q * qg[which], lower=0, upper=0)
