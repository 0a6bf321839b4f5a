"""AC power flow on meshed grids and on radial feeders, beside lightsim2grid and power-grid-model."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import batchnlp as bn
from batchnlp.problems import load_grid, power_flow
from batchnlp.problems.power.grid import PQ, PV, REFERENCE, Branches, Buses, Generators, Grid, SetPoints
from batchnlp.problems.power.outages import bridges
from benchmarks.rivals.race import TOL, Outcome, Peer, Race, Solver, batched
from benchmarks.timing import CORES

VOLTAGE = 1.02  # that generators hold, per unit
_FEEDER_KV = 10.0

Blocks = dict[str, np.ndarray]  # of θ, with a column for each instance


def meshed(case: str, count: int, has_outages: bool = False) -> Race:
    """A PGLib case whose generators share the load in proportion to their capacity."""
    grid = load_grid(f"pglib:{case}")
    capacity = grid.generators.pmax
    grid = _with_set_points(grid, capacity * grid.buses.pd.sum() / capacity.sum())
    return _race(grid, count, {"lightsim2grid": _lightsim2grid}, has_outages)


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
    return _race(_with_set_points(grid, np.zeros(1)), count, peers)


def _with_set_points(grid: Grid, pg: np.ndarray) -> Grid:
    bus_type, flat = np.full(len(grid.buses.id), PQ), np.ones(len(grid.buses.id))
    bus_type[grid.generators.bus], bus_type[grid.buses.reference] = PV, REFERENCE
    return replace(grid, set_points=SetPoints(bus_type, flat, 0 * flat, pg, 0 * pg, VOLTAGE + 0 * pg))


def _race(grid: Grid, count: int, peers: dict[str, Any], has_outages: bool = False) -> Race:
    """Each load is within 10 % of nominal. batchnlp and lightsim2grid start from the nominal voltages."""
    bm = bn.BatchModel(power_flow(grid, outages=has_outages))
    nominal, random = bn.solve(bm).x, np.random.default_rng(0)
    blocks = {
        name: loads[:, None] * random.uniform(0.9, 1.1, (len(loads), count))
        for name, loads in (("pd", grid.buses.pd), ("qd", grid.buses.qd))
    }
    if has_outages:
        # Each instance loses one branch, of those without which the nominal loads still have a solution.
        statuses = 1 - np.eye(len(grid.branches.rate))[:, ~bridges(grid)]
        survived = bn.solve(bm, {"branch_status": statuses}, nominal).solved
        blocks["branch_status"] = random.choice(statuses[:, survived], count, axis=1)
    theta = np.tile(bm.theta[:, None], count)
    for name, values in blocks.items():
        theta[bm.model.parameters[name]] = values

    def read(found: bn.Solution) -> tuple[bn.Solution, np.ndarray]:
        return found, np.vstack([found["va"], found["vm"]]).T

    entries = [Peer(name, partial(prepare, grid, blocks)) for name, prepare in peers.items()]
    return Race(partial(bn.solve, bm, theta, nominal), read, 1e-5, entries)


def _matpower(grid: Grid) -> dict[str, Any]:
    buses, lines, at, base = grid.buses, grid.branches, grid.generators.bus, grid.base_mva
    bus, gen, branch = np.ones((len(buses.id), 13)), np.zeros((len(at), 21)), np.zeros((len(lines.tap), 13))
    bus[:, :2] = np.c_[np.arange(len(bus)) + 1, grid.set_points.bus_type]
    bus[:, 2:6], bus[:, 8:10] = base * np.c_[buses.pd, buses.qd, buses.gs, buses.bs], (0, _FEEDER_KV)
    gen[:, :2], gen[:, 3:9] = np.c_[at + 1, base * grid.set_points.pg], (1e4, -1e4, VOLTAGE, base, 1, 1e4)
    branch[:, :2] = np.c_[lines.from_bus, lines.to_bus] + 1
    branch[:, 2:5] = np.c_[lines.impedance.real, lines.impedance.imag, lines.charging]
    branch[:, 8:11] = np.c_[
        np.where(lines.tap == 1, 0, lines.tap), np.degrees(lines.shift), np.ones(len(branch))
    ]
    return {"bus": bus, "gen": gen, "branch": branch, "baseMVA": base}


def _lightsim2grid(grid: Grid, blocks: Blocks) -> Solver:
    """KLU on fixed pivots: chord steps, or with outages Newton's."""
    from lightsim2grid import lightsim2grid_cpp
    from lightsim2grid.network import init_from_matpower

    network, n, base = init_from_matpower(_matpower(grid)), len(grid.buses.id), grid.base_mva
    nominal = network.ac_pf(np.ones(n, complex), 20, 1e-8)
    loaded = np.array([load.bus_id for load in network.get_loads()])
    pd, qd = (np.ascontiguousarray(base * blocks[name][loaded].T) for name in ("pd", "qd"))
    has_outages = "branch_status" in blocks
    sweep = (lightsim2grid_cpp.ScenarioSweepCPP if has_outages else lightsim2grid_cpp.InjectionSweepCPP)(
        network
    )
    sweep.change_algorithm("NRSing_KLUStaticPivot")
    sweep.nb_thread, config = CORES, sweep.get_algo_config()
    if has_outages:
        is_open, is_line = (
            blocks["branch_status"].T == 0,
            (grid.branches.tap == 1) & (grid.branches.shift == 0),
        )
        sweep.set_contingency_lines(np.ascontiguousarray(is_open[:, is_line]))
        sweep.set_contingency_trafos(np.ascontiguousarray(is_open[:, ~is_line]))
    else:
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
            np.hstack([np.angle(v), abs(v)]),
            np.array(sweep.converged_mask(), bool),
            sweep.get_row_nb_iter(),
        )

    return batched(run, read)


def _power_grid_model(grid: Grid, blocks: Blocks) -> Solver:
    """Iterations on the currents, for a feeder: a source at bus 0, and lines without shunts."""
    import power_grid_model

    lines, n = grid.branches, len(grid.buses.id)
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
    watts, vars_ = (np.ascontiguousarray(1e6 * blocks[name][loaded].T) for name in ("pd", "qd"))
    run = partial(
        power_grid_model.PowerGridModel(tables).calculate_power_flow,
        update_data={"sym_load": {"p_specified": watts, "q_specified": vars_}},
        output_component_types={"node": ["u_pu", "u_angle"]},
        calculation_method="iterative_current",
        error_tolerance=TOL,
        threading=CORES,
    )
    solved = np.ones(len(watts), bool)  # a failure raises
    return batched(run, lambda r: (np.hstack([r["node"]["u_angle"], r["node"]["u_pu"]]), solved, np.nan))
