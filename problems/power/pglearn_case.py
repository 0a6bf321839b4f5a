"""The `case.json` of a PGLearn dataset. Buses are in the order of their ids, and indices count from 1."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from batchnlp.problems.power.grid import Grid

UNLIMITED = 1e9  # JSON has no infinity, and a null stops ML4OPF
_WIDEST_ANGLE = 1.57  # ML4OPF's relaxation takes the tangent of each limit, and refuses one beyond π/2


def bus_order(grid: Grid) -> np.ndarray:
    """The model's position of each of PGLearn's buses."""
    return np.argsort(grid.buses.id)


def load_buses(grid: Grid) -> np.ndarray:
    """The model's position of each bus that has a load, in the file's order."""
    return np.flatnonzero((grid.buses.pd != 0) | (grid.buses.qd != 0))


def beyond_pglearn(grid: Grid) -> list[str]:
    """The parts of a grid that PGLearn's data cannot describe."""
    generators = grid.generators
    p_cost, q_cost = generators.p_cost, generators.q_cost
    present = {
        "piecewise-linear costs": p_cost.segment_owner.size,
        "costs above degree 2": p_cost.polynomial.size and p_cost.polynomial[:, 3:].any(),
        "reactive costs": q_cost.segment_owner.size or q_cost.polynomial.any(),
        "capability curves": generators.capability.generator.size,
        "dispatchable loads": generators.power_factor.generator.size,
        "DC lines": grid.dc_lines,
        "several reference buses": len(grid.buses.reference) > 1,
    }
    return [name for name, found in present.items() if found]


def case_documents(
    grid: Grid, folder: str, nominal: Mapping[str, np.ndarray], recipe: Mapping[str, Any]
) -> dict[str, Any]:
    """The file, with the solution at the nominal loads."""
    solution: dict[str, dict[str, Any]] = {"meta": {}, "primal": {}, "dual": {}}
    for name, values in nominal.items():
        group, _, key = name.partition("/")
        if group in solution and key not in ("seed", "solve_time"):
            solution[group][key] = _listed(values)
    data = _data(grid)
    if folder == "SOCOPF":
        for name, widest in (("dvamin", -_WIDEST_ANGLE), ("dvamax", _WIDEST_ANGLE)):
            data[name] = np.where(grid.branches.has_narrow_angles(), data[name], widest).tolist()
    return {"case.json": {"data": data, "config": recipe, folder: solution}}


def _listed(values: Any) -> Any:
    array = np.asarray(values)
    if array.dtype.kind != "f":
        return array.tolist()
    if array.ndim == 0 and np.isnan(array):
        return None
    return np.nan_to_num(array, posinf=UNLIMITED, neginf=-UNLIMITED).tolist()


def _data(grid: Grid) -> dict[str, Any]:
    buses, generators, branches = grid.buses, grid.generators, grid.branches
    order, loads = bus_order(grid), load_buses(grid)
    number = np.argsort(order) + 1
    count, lines, units = len(order), len(branches.rate), len(generators.bus)
    bus_fr, bus_to, gen_bus = number[branches.from_bus], number[branches.to_bus], number[generators.bus]

    costs = np.zeros((units, 3))
    if (polynomial := generators.p_cost.polynomial).size:
        costs[:, : polynomial.shape[1]] = polynomial[:, :3]
    arrays = {
        "vnom": buses.base_kv[order],
        **{name: getattr(buses, name)[order] for name in ("vmin", "vmax", "gs", "bs")},
        "pd": buses.pd[loads],
        "qd": buses.qd[loads],
        "pgmin": generators.pmin,
        "pgmax": generators.pmax,
        "qgmin": generators.qmin,
        "qgmax": generators.qmax,
        **{f"c{degree}": costs[:, degree] for degree in range(3)},
        "gen_status": np.ones(units, bool),
        "rmin": np.zeros(units),
        "rmax": np.zeros(units),
        "bus_fr": bus_fr,
        "bus_to": bus_to,
        "smax": branches.rate,
        "dvamin": branches.angle_min,
        "dvamax": branches.angle_max,
        "branch_status": np.ones(lines, bool),
    }
    admittances = (1 / branches.impedance, *branches.admittances())
    for suffix, admittance in zip(("", "ff", "ft", "tf", "tt"), admittances, strict=True):
        arrays |= {f"g{suffix}": admittance.real, f"b{suffix}": admittance.imag}
    attached = {"bus_gens": gen_bus, "bus_loads": number[loads], "bus_arcs_fr": bus_fr, "bus_arcs_to": bus_to}
    # The incidence matrices A and Ag are left out: ML4OPF builds its own, and misreads those in the file.
    return {
        "case": grid.name,
        "N": count,
        "E": lines,
        "G": units,
        "L": len(loads),
        "base_mva": float(grid.base_mva),
        "ref_bus": int(number[buses.reference[0]]),
        "reserve_requirement": 0.0,
        **{name: _listed(values) for name, values in arrays.items()},
        **{name: _by_bus(bus, count) for name, bus in attached.items()},
    }


def _by_bus(bus_of_part: np.ndarray, count: int) -> list[list[int]]:
    parts: list[list[int]] = [[] for _ in range(count)]
    for part, bus in enumerate(bus_of_part.tolist(), 1):
        parts[bus - 1].append(part)
    return parts
