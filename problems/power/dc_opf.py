"""DC optimal power flow, as in PGLib's baseline: lossless, at unit voltage, without taps or phase shifts."""

from collections.abc import Iterable

from batchnlp.problems.power import dispatch, network
from batchnlp.problems.power.fields import Periods, switched
from batchnlp.problems.power.grid import Grid
from batchnlp.problems.power.grid_model import GridModel

_FIELDS = ("cost", "pmin", "pmax", "gs", "impedance", "rate", "angle_min", "angle_max")


def dc_opf(
    grid: Grid, *, outages: bool = False, parameters: Iterable[str] = (), periods: Periods = None
) -> GridModel:
    """The cheapest dispatch for the loads `pd`, in the variables `va pg pf`, with `ac_opf`'s options."""
    model, branches = GridModel(grid, dc_opf), grid.branches
    fields = model.declare(outages, parameters, periods, loads=["pd"], usable=_FIELDS)
    va = dispatch.angles(model, fields)
    pg = dispatch.output(model, fields, "pg", "pmin", "pmax")
    pf = dispatch.flow(model, fields, "pf")

    supply = dispatch.active_supply(model, fields, pg)
    leaving, arriving = (network.at_buses(grid, pf, end) for end in (branches.from_bus, branches.to_bus))
    model.balance(network.Complex(supply - leaving + arriving - fields["gs"] - fields["pd"], None))
    flow = -network.series_admittance(fields).imag * network.across(fields, va)
    model.constraint("ohm_pf", switched(fields.closed, flow) - pf, lower=0, upper=0)
    network.limit_angle_differences(model, fields, va)
    dispatch.add_generation_cost(model, fields, pg)
    model.name_buses()
    return model
