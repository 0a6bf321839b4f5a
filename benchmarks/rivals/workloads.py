"""The table of workloads and their sizes."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from benchmarks.rivals import control, layer, optimal_power_flow, power_flow, quadratic, tiny
from benchmarks.rivals.race import Race

SIZES = ("usual", "smaller", "larger")


class Workload(NamedTuple):
    """`build` takes the arguments of one of `sizes`, and `label` formats them. The last is the batch size."""

    build: Callable[..., Race]
    label: str
    sizes: list[tuple[Any, ...]]  # in the order of `SIZES`


_STEPS = [(30, 2048), (10, 2048), (60, 1024)]
# Not case30 and case300, where some of the loads are infeasible: that cost is measured apart.
_CASES = [("case118_ieee", 512), ("case57_ieee", 1024), ("case588_sdet", 128)]
_FLOWS = [("case118_ieee", 4096), ("case57_ieee", 4096), ("case588_sdet", 1024)]

WORKLOADS = {
    "nmpc_cold": Workload(partial(control.nmpc, is_warm=False), "{} steps", _STEPS),
    "nmpc_warm": Workload(partial(control.nmpc, is_warm=True), "{} steps", _STEPS),
    "linear_mpc": Workload(quadratic.linear_mpc, "{} steps", [(20, 2048), (10, 2048), (40, 1024)]),
    "portfolio": Workload(quadratic.portfolio, "{} assets", [(100, 4096), (30, 4096), (300, 1024)]),
    "dc_opf": Workload(
        quadratic.dc_opf, "{}", [("case118_ieee", 2048), ("case57_ieee", 2048), ("case588_sdet", 512)]
    ),
    "qp_layer": Workload(layer.qp_layer, "{} variables", [(100, 2048), (50, 2048), (200, 512)]),
    "ac_opf_cold": Workload(partial(optimal_power_flow.ac_opf, is_warm=False), "{}", _CASES),
    "ac_opf_warm": Workload(partial(optimal_power_flow.ac_opf, is_warm=True), "{}", _CASES),
    "power_flow": Workload(power_flow.meshed, "{}", _FLOWS),
    "power_flow_n1": Workload(partial(power_flow.meshed, has_outages=True), "{}", _FLOWS),
    "feeder": Workload(power_flow.feeder, "{} buses", [(200, 4096), (50, 4096), (800, 1024)]),
    "spot_fit": Workload(tiny.spot_fit, "{0} × {0} pixels", [(5, 16384), (4, 16384), (9, 8192)]),
    "kepler": Workload(tiny.kepler, "{:,} roots", [(1 << 17,), (1 << 14,), (1 << 20,)]),
}
