"""AC power flow on meshed grids and on radial feeders, beside lightsim2grid and power-grid-model."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

import batchnlp as bn
from batchnlp.problems import load_grid
from batchnlp.problems.power.grid import Branches, Buses, Generators, Grid
from benchmarks.rivals.grids import draw_loads, powers
from benchmarks.rivals.race import TOL, Outcome, Peer, Race, Solver, batched
from benchmarks.timing import CORES

VOLTAGE = 1.02  # that generators hold, per unit
_FEEDER_KV = 10.0


class _Flow(NamedTuple):
    """A grid with its generators' active power. θ is the active and then the reactive load at each bus."""

    grid: Grid
    pg: np.ndarray

    @property
    def is_slack(self) -> np.ndarray:
        return np.isin(np.arange(len(self.grid.buses.id)), self.grid.buses.reference)

    @property
    def is_held(self) -> np.ndarray:
        return np.isin(np.arange(len(self.grid.buses.id)), self.grid.generators.bus)

    def unknowns(self, va: np.ndarray, vm: np.ndarray) -> np.ndarray:
        return np.hstack([va[:, ~self.is_slack], vm[:, ~self.is_held]])


def meshed(case: str, count: int) -> Race:
    """A PGLib case whose generators share the load in proportion to their capacity."""
    grid = load_grid(f"pglib:{case}")
    capacity = grid.generators.pmax
    flow = _Flow(grid, capacity * grid.buses.pd.sum() / capacity.sum())
    return _race(flow, count, {"lightsim2grid": _lightsim2grid})


def feeder(size: int, count: int) -> Race:
    """A random tree at 10 kV, whose lines shorten as it grows so that the voltage drops alike."""
    random, buses, zero = np.random.default_rng(0), np.arange(size), np.zeros(size)
    pd = np.r_[0, random.uniform(0.01, 0.04, size - 1)]  # in MW, or per unit of 1 MVA
    parent = np.maximum(0, buses[1:] - random.integers(1, 12, size - 1))
    impedance = random.uniform(0.5, 1.5, size - 1) * (1e-3 + 7e-4j) * (200 / size) ** 2
    none, unlimited, source = zero[1:], np.full(size - 1, np.inf), buses[:1]
    grid = Grid(
        "feeder",
        1.0,
        Buses(buses, pd, 0.3 * pd, zero, zero, zero, zero + np.inf, zero + _FEEDER_KV, source, zero[:1]),
        Generators(source, -unlimited[:1], unlimited[:1], -unlimited[:1], unlimited[:1]),
        Branches(parent, buses[1:], impedance, none, none + 1, none, unlimited, -unlimited, unlimited),
    )
    peers = {"lightsim2grid": _lightsim2grid, "power-grid-model": _power_grid_model}
    return _race(_Flow(grid, np.zeros(1)), count, peers)


def _race(flow: _Flow, count: int, peers: dict[str, Any]) -> Race:
    """batchnlp and lightsim2grid start from the voltages for the nominal loads."""
    grid, n = flow.grid, len(flow.grid.buses.id)
    angles, magnitudes = np.flatnonzero(~flow.is_slack), np.flatnonzero(~flow.is_held)
    m = bn.Model()
    va = bn.segment_sum(m.variable("va", len(angles)), angles, n)
    vm = bn.segment_sum(m.variable("vm", len(magnitudes), start=1.0), magnitudes, n) + VOLTAGE * flow.is_held
    demand = m.parameter("load", default=np.r_[grid.buses.pd, grid.buses.qd])
    p, q, *_ = powers(bn, grid, va, vm)
    m.constraint(
        "p", (p + demand[:n] - np.bincount(grid.generators.bus, flow.pg, n))[angles], lower=0, upper=0
    )
    m.constraint("q", (q + demand[n:])[magnitudes], lower=0, upper=0)
    bm = bn.BatchModel(m)
    theta = draw_loads(bm, count)
    entries = [Peer(name, partial(prepare, flow, theta)) for name, prepare in peers.items()]
    return Race(partial(bn.solve, bm, theta, bn.solve(bm).x), lambda found: (found, found.x.T), 1e-5, entries)


def _matpower(flow: _Flow) -> dict[str, Any]:
    buses, lines, at, base = flow.grid.buses, flow.grid.branches, flow.grid.generators.bus, flow.grid.base_mva
    bus, gen, branch = np.ones((len(buses.id), 13)), np.zeros((len(at), 21)), np.zeros((len(lines.tap), 13))
    bus[:, :2] = np.c_[np.arange(len(bus)) + 1, 1 + flow.is_held + flow.is_slack]
    bus[:, 2:6], bus[:, 8:10] = base * np.c_[buses.pd, buses.qd, buses.gs, buses.bs], (0, _FEEDER_KV)
    gen[:, :2], gen[:, 3:9] = np.c_[at + 1, base * flow.pg], (1e4, -1e4, VOLTAGE, base, 1, 1e4)
    branch[:, :2] = np.c_[lines.from_bus, lines.to_bus] + 1
    branch[:, 2:5] = np.c_[lines.impedance.real, lines.impedance.imag, lines.charging]
    branch[:, 8:11] = np.c_[
        np.where(lines.tap == 1, 0, lines.tap), np.degrees(lines.shift), np.ones(len(branch))
    ]
    return {"bus": bus, "gen": gen, "branch": branch, "baseMVA": base}


def _lightsim2grid(flow: _Flow, theta: np.ndarray) -> Solver:
    """Chord steps with KLU on fixed pivots."""
    from lightsim2grid import lightsim2grid_cpp
    from lightsim2grid.network import init_from_matpower

    grid, n, base = init_from_matpower(_matpower(flow)), len(flow.grid.buses.id), flow.grid.base_mva
    nominal = grid.ac_pf(np.ones(n, complex), 20, 1e-8)
    loaded = np.array([load.bus_id for load in grid.get_loads()])
    pd, qd = (np.ascontiguousarray(base * theta[rows].T) for rows in (loaded, n + loaded))
    sweep = lightsim2grid_cpp.InjectionSweepCPP(grid)
    sweep.change_algorithm("NRSing_KLUStaticPivot")
    sweep.nb_thread, config = CORES, sweep.get_algo_config()
    scaling, _, *others = config.int_params
    config.int_params = [scaling, int(lightsim2grid_cpp.RefactorPolicyType.Chord), *others]
    sweep.set_algo_config(config)

    def run() -> None:
        sweep.modify_load_p(pd)
        sweep.modify_load_q(qd)
        sweep.compute(nominal, 50, TOL * base)

    def read(_: None) -> Outcome:
        v = sweep.get_voltages()[:, :n]
        return Outcome(
            flow.unknowns(np.angle(v), abs(v)),
            np.array(sweep.converged_mask(), bool),
            sweep.get_row_nb_iter(),
        )

    return batched(run, read)


def _power_grid_model(flow: _Flow, theta: np.ndarray) -> Solver:
    """Iterations on the currents, for a feeder: a source at bus 0, and lines without shunts."""
    import power_grid_model

    lines, n = flow.grid.branches, len(flow.grid.buses.id)
    loaded, ohms = np.arange(1, n), lines.impedance * _FEEDER_KV**2
    ends = {"from_node": lines.from_bus, "to_node": lines.to_bus, "from_status": 1, "to_status": 1}
    components = {
        "node": {"id": np.arange(n), "u_rated": 1e3 * _FEEDER_KV},
        "line": {"id": n + loaded, **ends, "r1": ohms.real, "x1": ohms.imag, "c1": 0, "tan1": 0},
        "sym_load": {"id": 2 * n + loaded, "node": loaded, "status": 1, "type": 0},
        "source": {"id": [3 * n], "node": 0, "status": 1, "u_ref": VOLTAGE, "sk": 1e16},
    }
    tables = {}
    for kind, columns in components.items():
        tables[kind] = power_grid_model.initialize_array("input", kind, len(columns["id"]))
        for name, values in columns.items():
            tables[kind][name] = values
    watts, vars_ = (np.ascontiguousarray(1e6 * theta[rows].T) for rows in (loaded, n + loaded))
    run = partial(
        power_grid_model.PowerGridModel(tables).calculate_power_flow,
        update_data={"sym_load": {"p_specified": watts, "q_specified": vars_}},
        output_component_types={"node": ["u_pu", "u_angle"]},
        calculation_method="iterative_current",
        error_tolerance=TOL,
        threading=CORES,
    )
    solved = np.ones(len(watts), bool)  # a failure raises
    return batched(run, lambda r: (flow.unknowns(r["node"]["u_angle"], r["node"]["u_pu"]), solved, np.nan))
