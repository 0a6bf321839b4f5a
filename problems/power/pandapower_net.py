"""A pandapower net, through pandapower's own converter to PYPOWER."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from batchnlp.problems.power.grid import Grid
from batchnlp.problems.power.matpower import build_grid
from batchnlp.problems.power.structs import read_struct

_SOURCE = "the pandapower net"
_NO_LIMIT = 1e9  # what the converter writes for a power without one
_SHARED_COLUMNS = {"bus": 13, "gen": 10, "branch": 13}  # it has columns of its own after MATPOWER's


def read_pandapower(net: Any, is_for_power_flow: bool) -> Grid:
    """The converter gives limits, costs and controllable loads only for an optimal power flow."""
    from pandapower.converter.pypower import to_ppc

    _refuse_what_is_dropped(net)
    net = copy.deepcopy(net)  # the converter writes to it
    try:
        ppc = to_ppc(net, init="flat", mode="pf" if is_for_power_flow else "opf")
    except (KeyError, UserWarning) as error:
        hint = "" if is_for_power_flow else '; formulation="pf" and load_grid(costs=False) need no limits'
        raise ValueError(f"pandapower cannot convert the net: {error}{hint}") from error
    ppc |= {name: ppc[name][:, :width] for name, width in _SHARED_COLUMNS.items()}
    ppc["gen"] = np.where(abs(ppc["gen"]) >= _NO_LIMIT, np.copysign(np.inf, ppc["gen"]), ppc["gen"])
    case = read_struct(ppc, net.name or "net", _SOURCE)
    grid = build_grid(case._replace(has_dispatchable_loads=False), is_for_power_flow)

    given, rows = grid.set_points, np.flatnonzero(ppc["internal"]["branch_is"])
    assert given is not None
    return replace(
        grid,
        buses=replace(grid.buses, id=_bus_ids(net, len(grid.buses.id))),
        branches=replace(grid.branches, row=rows),
        # A controllable load or static generator comes with 1 p.u., which must not displace a set-point.
        set_points=replace(given, vg=given.vm[grid.generators.bus]),
    )


def _refuse_what_is_dropped(net: Any) -> None:
    if net.dcline.in_service.any():
        raise ValueError(f"{_SOURCE} has DC lines, which pandapower's converter leaves out")
    if net.load[net.load.in_service].filter(regex="^const_[zi]_").fillna(0).to_numpy().any():
        raise ValueError(f"{_SOURCE} has loads that depend on the voltage, which are not supported")


def _bus_ids(net: Any, count: int) -> np.ndarray:
    """The index in `net.bus`: the least of those that switches fuse, or a new one for an auxiliary bus."""
    index = net.bus.index.to_numpy()
    position = net._pd2ppc_lookups["bus"][index]
    is_kept = (position >= 0) & (position < count)
    ids = index.max() + 1 + np.arange(count)
    np.minimum.at(ids, position[is_kept], index[is_kept])
    return ids
