"""AC optimal power flow, beside Ipopt on a formulation without flow variables, which halves its systems."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import casadi as ca
import numpy as np

import batchnlp as bn
from batchnlp.problems import load, load_grid
from benchmarks.peers.casadi_solvers import compiled_solvers
from benchmarks.rivals.grids import at_buses, draw_loads, powers
from benchmarks.rivals.nlp_peers import one_by_one
from benchmarks.rivals.race import TOL, Peer, Race, Solver

_COLD = {
    "print_level": 0,
    "sb": "yes",
    "tol": TOL,
    "constr_viol_tol": TOL,
    "fast_step_computation": "yes",
    "mumps_pivot_order": 0,
    "mumps_scaling": 0,
    "mumps_permuting_scaling": 0,
    "mumps_mem_percent": 50,
}
_WARM = {
    "warm_start_init_point": "yes",
    "mu_init": 1e-5,
    **{f"warm_start_{kind}_push": 1e-5 for kind in ("bound", "mult_bound", "slack_bound")},
}


def ac_opf(case: str, count: int, is_warm: bool) -> Race:
    """From a flat start, or from the optimum for the nominal loads. The costs are compared."""
    bm = bn.BatchModel(load(f"pglib:{case}"))
    theta, start = draw_loads(bm, count), bn.solve(bm) if is_warm else None
    ipopt = Peer("Ipopt", partial(_ipopt, case, theta.T[: count // 32], bm.theta if is_warm else None))
    return Race(partial(bn.solve, bm, theta, start), lambda found: (found, found.objective), 1e-5, [ipopt])


def _ipopt(case: str, loads: np.ndarray, nominal: np.ndarray | None) -> Solver:
    make, arguments = _compact(case)
    solver = make(**_COLD)
    if nominal is not None:
        found = solver(p=nominal, **arguments)
        arguments = arguments | {"x0": found["x"], "lam_x0": found["lam_x"], "lam_g0": found["lam_g"]}
        solver = make(**_COLD, **_WARM)
    return one_by_one(solver, ({"p": row, **arguments} for row in loads), lambda found: float(found["f"]))


@lru_cache(maxsize=1)
def _compact(case: str) -> tuple[Callable[..., ca.Function], dict[str, Any]]:
    """A maker of solvers for (va, vm, pg, qg), and the bounds and the flat start."""
    grid = load_grid(f"pglib:{case}")
    buses, generators, branches, n = grid.buses, grid.generators, grid.branches, len(grid.buses.id)
    swing = np.where(np.isin(np.arange(n), buses.reference), 0, np.inf)
    lower = np.r_[-swing, buses.vmin, generators.pmin, generators.qmin]
    upper = np.r_[swing, buses.vmax, generators.pmax, generators.qmax]
    arguments = {
        "lbx": lower,
        "ubx": upper,
        "lbg": np.r_[np.zeros(2 * n), np.full(2 * len(branches.rate), -np.inf), branches.angle_min],
        "ubg": np.r_[np.zeros(2 * n), branches.rate**2, branches.rate**2, branches.angle_max],
        "x0": np.r_[np.zeros(n), np.ones(n), (lower[2 * n :] + upper[2 * n :]) / 2],
    }

    x, demand = ca.SX.sym("x", len(lower)), ca.SX.sym("demand", 2 * n)
    va, vm, pg, qg = ca.vertsplit(x, [0, n, 2 * n, 2 * n + len(generators.bus), len(lower)])
    p, q, *flows = powers(ca, grid, va, vm)
    supply = ca.vertcat(at_buses(ca, grid, generators.bus, pg), at_buses(ca, grid, generators.bus, qg))
    rows = ca.vertcat(supply - ca.vertcat(p, q) - demand, *flows, va[branches.from_bus] - va[branches.to_bus])
    cost = sum(ca.sum1(pg**degree * column) for degree, column in enumerate(generators.p_cost.polynomial.T))
    return compiled_solvers("ipopt", {"x": x, "p": demand, "f": cost, "g": rows}), arguments
