"""From a MATPOWER case to a `Grid`, following the conventions of MATPOWER's `caseformat`."""

import warnings

import numpy as np

from batchnlp.problems.power.costs import read_costs
from batchnlp.problems.power.grid import (
    ISOLATED,
    REFERENCE,
    Branches,
    Buses,
    Costs,
    Couplings,
    DcLines,
    Generators,
    Grid,
    SetPoints,
)
from batchnlp.problems.power.tables import Case, Table


def build_grid(case: Case, is_for_power_flow: bool) -> Grid:
    """A fault raises `ValueError` with its place. For a power flow, the costs are not read."""
    tables, base, gen = case.tables, case.base_mva, case.tables["gen"]
    costs = {} if is_for_power_flow else tables
    numbering = _Numbering(tables["bus"])
    has_loads = case.has_dispatchable_loads and not is_for_power_flow
    generators = _generators(gen, costs.get("gencost"), numbering, base, has_loads)
    bus = tables["bus"].rows(numbering.live)
    grid = Grid(
        case.name,
        base,
        _buses(bus, generators.bus[0], base),
        generators,
        _branches(tables["branch"], tables.get("branch_g"), numbering, base),
        _dc_lines(tables.get("dcline"), costs.get("dclinecost"), numbering, base),
        _set_points(bus, gen.rows(numbering.in_service(gen, "GEN_STATUS", "GEN_BUS")), base),
    )
    if "gencost" not in tables and not is_for_power_flow:
        # Nothing else tells a file without costs from one that was cut off just before them.
        warnings.warn(f"{case.source} has no gencost table, so generation costs nothing", stacklevel=2)
    return grid


class _Numbering:
    """Maps the file's bus numbers to positions among the buses that are in service."""

    def __init__(self, bus: Table) -> None:
        ids, kind = bus["BUS_I"], bus["BUS_TYPE"]
        whole = (ids == np.floor(ids)) & (ids >= 0) & (ids < 2**53)
        bus.require(whole, "{} is not a valid bus number", ids)
        bus.require(np.isin(kind, range(5)), "the bus type is {}, but must be 1, 2, 3 or 4", kind)
        self._ids, first = np.unique(ids, return_index=True)
        bus.require(np.isin(np.arange(len(bus)), first), "bus {} appears a second time", ids)
        self.live = kind != ISOLATED
        self._positions = np.where(self.live, np.cumsum(self.live) - 1, -1)[first]

    def positions(self, table: Table, column: str) -> np.ndarray:
        """The position of the bus that each row names, or -1 if it is isolated."""
        ids = table[column]
        found = np.minimum(np.searchsorted(self._ids, ids), len(self._ids) - 1)
        table.require(self._ids[found] == ids, "bus {} does not exist", ids)
        return self._positions[found]

    def in_service(self, table: Table, status: str, *ends: str) -> np.ndarray:
        """Which rows are switched on and touch no isolated bus."""
        return np.all([table[status] > 0, *(self.positions(table, end) >= 0 for end in ends)], axis=0)


def _buses(bus: Table, default_reference: int, base: float) -> Buses:
    reference = np.flatnonzero(bus["BUS_TYPE"] == REFERENCE)
    if not reference.size:
        reference = np.array([default_reference])
    vmin, vmax = bus.interval("VMIN", "VMAX")
    return Buses(
        id=bus["BUS_I"].astype(np.int64),
        pd=bus["PD"] / base,
        qd=bus["QD"] / base,
        gs=bus["GS"] / base,
        bs=bus["BS"] / base,
        vmin=vmin,
        vmax=vmax,
        base_kv=bus["BASE_KV"],
        reference=reference,
        reference_angle=np.radians(bus.rows(reference)["VA"]),
    )


def _set_points(bus: Table, gen: Table, base: float) -> SetPoints:
    """Only a power flow needs these to be finite."""
    return SetPoints(
        bus_type=bus["BUS_TYPE"].astype(np.int64),
        vm=bus.unchecked("VM"),
        va=np.radians(bus.unchecked("VA")),
        pg=gen.unchecked("PG") / base,
        qg=gen.unchecked("QG") / base,
        vg=gen.unchecked("VG"),
    )


def _branches(branch: Table, conductance: Table | None, numbering: _Numbering, base: float) -> Branches:
    if conductance is not None and len(conductance) != len(branch):
        raise conductance.error(f"has {len(conductance)} entries for {len(branch)} branches")
    branch = branch.rows(numbering.in_service(branch, "BR_STATUS", "F_BUS", "T_BUS"))
    if not len(branch):
        raise branch.error("has no branch in service")
    impedance = branch["BR_R"] + 1j * branch["BR_X"]
    branch.require(impedance != 0, "the impedance is zero; merge the two buses or give it a reactance")
    rate = branch.limit("RATE_A")
    branch.require(rate >= 0, "RATE_A is {}, but must be positive, or 0 for no limit", rate)
    low, high = branch.interval("ANGMIN", "ANGMAX")
    free = (low == 0) & (high == 0)
    return Branches(
        from_bus=numbering.positions(branch, "F_BUS"),
        to_bus=numbering.positions(branch, "T_BUS"),
        impedance=impedance,
        charging=branch["BR_B"],
        tap=np.where(branch["TAP"] == 0, 1.0, branch["TAP"]),
        shift=np.radians(branch["SHIFT"]),
        rate=np.where(rate == 0, np.inf, rate / base),
        angle_min=np.where(free | (abs(low) >= 360), -np.inf, np.radians(low)),
        angle_max=np.where(free | (abs(high) >= 360), np.inf, np.radians(high)),
        row=branch.row,
        conductance=0.0 if conductance is None else conductance.rows(branch.row)["BR_G"],
    )


def _generators(
    gen: Table, gencost: Table | None, numbering: _Numbering, base: float, has_loads: bool
) -> Generators:
    count = len(gen)
    live = np.flatnonzero(numbering.in_service(gen, "GEN_STATUS", "GEN_BUS"))
    if not live.size:
        raise gen.error("has no generator in service")
    gen = gen.rows(live)
    pmin, pmax = gen.interval("PMIN", "PMAX")
    qmin, qmax = gen.interval("QMIN", "QMAX")
    p_cost = q_cost = Costs()
    if gencost is not None:
        if len(gencost) not in (count, 2 * count):
            raise gencost.error(
                f"has {len(gencost)} rows for {count} generator(s); it needs {count}, "
                f"or {2 * count} with reactive costs"
            )
        p_cost = read_costs(gencost.rows(live), pmin, pmax, base)
        if len(gencost) > count:
            q_cost = read_costs(gencost.rows(count + live), qmin, qmax, base)
    return Generators(
        bus=numbering.positions(gen, "GEN_BUS"),
        pmin=pmin / base,
        pmax=pmax / base,
        qmin=qmin / base,
        qmax=qmax / base,
        p_cost=p_cost,
        q_cost=q_cost,
        capability=_capability_curves(gen, base),
        power_factor=_load_power_factors(gen) if has_loads else Couplings(),
        row=gen.row,
    )


def _capability_curves(gen: Table, base: float) -> Couplings:
    """The output lies between the line through the two QCMAX points and that through the QCMIN points."""
    curved = np.flatnonzero(gen["PC1"] != gen["PC2"])
    gen = gen.rows(curved)
    p1, p2 = np.tile(gen["PC1"], 2), np.tile(gen["PC2"], 2)
    q1, q2 = (np.concatenate([gen[f"QC{point}MAX"], gen[f"QC{point}MIN"]]) for point in (1, 2))
    slope = (q2 - q1) / (p2 - p1)
    scale = np.repeat([1.0, -1.0], len(gen)) / np.hypot(1, slope)
    return Couplings(np.tile(curved, 2), -slope * scale, scale, (q1 - slope * p1) * scale / base)


def _load_power_factors(gen: Table) -> Couplings:
    """A generator that can only consume is a dispatchable load, whose limits fix its power factor."""
    reactive = (gen.limit("QMIN") != 0) | (gen.limit("QMAX") != 0)
    loads = np.flatnonzero((gen.limit("PMIN") < 0) & (gen.limit("PMAX") == 0) & reactive)
    gen = gen.rows(loads)
    gen.require(
        (gen.limit("QMIN") == 0) | (gen.limit("QMAX") == 0),
        "PMIN < 0 and PMAX = 0 make this a dispatchable load, whose QMIN or QMAX must be 0",
    )
    p, q = gen["PMIN"], gen["QMIN"] + gen["QMAX"]
    return Couplings(loads, q / np.hypot(p, q), -p / np.hypot(p, q), np.zeros(len(gen)))


def _dc_lines(line: Table | None, cost: Table | None, numbering: _Numbering, base: float) -> DcLines | None:
    if line is None:
        return None
    if cost is not None and len(cost) != len(line):
        raise cost.error(f"has {len(cost)} rows for {len(line)} DC line(s)")
    live = numbering.in_service(line, "BR_STATUS", "F_BUS", "T_BUS")
    if not live.any():
        return None
    line = line.rows(live)
    loss0, loss1 = line["LOSS0"], line["LOSS1"]
    line.require(loss1 < 1, "LOSS1 is {}, but must be below 1", loss1)
    # A limit applies at the sending end, which for a negative flow is the "to" end.
    pmin, pmax = (np.where(p < 0, (p + loss0) / (1 - loss1), p) for p in line.interval("PMIN", "PMAX"))
    line.require(pmin <= pmax, "the losses leave no flow between PMIN and PMAX")
    qmin_from, qmax_from = line.interval("QMINF", "QMAXF")
    qmin_to, qmax_to = line.interval("QMINT", "QMAXT")
    return DcLines(
        from_bus=numbering.positions(line, "F_BUS"),
        to_bus=numbering.positions(line, "T_BUS"),
        pmin=pmin / base,
        pmax=pmax / base,
        qmin_from=qmin_from / base,
        qmax_from=qmax_from / base,
        qmin_to=qmin_to / base,
        qmax_to=qmax_to / base,
        loss0=loss0 / base,
        loss1=loss1,
        cost=Costs() if cost is None else read_costs(cost.rows(live), pmin, pmax, base),
        row=line.row,
    )
