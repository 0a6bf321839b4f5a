"""Nonlinear model-predictive control of a planar quadrotor with bounded thrust, beside acados and Fatrop."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import casadi as ca
import numpy as np

import batchnlp as bn
from benchmarks.peers.casadi_solvers import compiled_solvers
from benchmarks.rivals.acados import Acados, Regulator
from benchmarks.rivals.nlp_peers import one_by_one
from benchmarks.rivals.race import TOL, Peer, Race, Solver, batched

DT, MASS, GRAVITY = 0.05, 0.5, 9.81
HOVER = MASS * GRAVITY / 2  # each rotor's thrust
WEIGHTS = np.array([1, 1, 1, 0.1, 0.1, 0.1, 0.1, 0.1])  # of six states and two thrusts
TERMINAL = 10 * WEIGHTS[:6]


def nmpc(steps: int, count: int, is_warm: bool) -> Race:
    """From hovering, or from the solution for an initial state that differs by about 0.02."""
    random = np.random.default_rng(0)
    before = random.uniform(-1, 1, (count, 6)) * [1, 1, 0.3, 0.5, 0.5, 0.5]
    initial = before + is_warm * random.normal(0, 0.02, before.shape)

    m = bn.Model()
    s, u = m.variable("s", (steps + 1, 6)), m.variable("u", (steps, 2), lower=-HOVER, upper=HOVER)
    m.constraint("initial", s[0] - m.parameter("initial", default=np.zeros(6)), lower=0, upper=0)
    later = _rk4(bn, [s[:-1, i] for i in range(6)], [u[:, 0], u[:, 1]])
    m.constraint("dynamics", s[1:] - bn.stack(later, axis=1), lower=0, upper=0)
    m.minimize(bn.sum(WEIGHTS[:6] * s[:-1] ** 2) + bn.sum(WEIGHTS[6:] * u**2) + bn.sum(TERMINAL * s[-1] ** 2))
    bm = bn.BatchModel(m)
    start = bn.solve(bm, before.T) if is_warm else None

    few = count // 16
    instances = steps, initial[:few], before[:few] if is_warm else None
    peers = [
        Peer("acados", partial(_acados, *instances)),
        Peer("Fatrop", partial(_fatrop, *instances)),
    ]
    ours = partial(bn.solve, bm, initial.T, start)
    return Race(ours, lambda found: (found, found.x[m.variables["u"]].T), 1e-3, peers)


def _rates(lib: Any, s: Sequence[Any], u: Sequence[Any]) -> list[Any]:
    """The rates of (x, z, tilt) and of their speeds. `u` is each rotor's thrust above hovering."""
    lift = (u[0] + u[1] + 2 * HOVER) / MASS
    sideways, upwards = -lift * lib.sin(s[2]) - 0.1 * s[3], lift * lib.cos(s[2]) - 0.1 * s[4] - GRAVITY
    return [*s[3:], sideways, upwards, 15 * (u[1] - u[0])]


def _rk4(lib: Any, s: Sequence[Any], u: Sequence[Any]) -> list[Any]:
    k = [_rates(lib, s, u)]
    for share in (0.5, 0.5, 1):
        k.append(_rates(lib, [a + share * DT * b for a, b in zip(s, k[-1], strict=True)], u))
    return [a + DT / 6 * (b + 2 * c + 2 * d + e) for a, b, c, d, e in zip(s, *k, strict=True)]


def _acados(steps: int, initial: np.ndarray, before: np.ndarray | None) -> Solver:
    """With exact Hessians, and condensed in blocks of five stages."""
    s, u = ca.SX.sym("s", 6), ca.SX.sym("u", 2)
    rates = ca.Function("rates", [s, u], [ca.vertcat(*_rates(ca, ca.vertsplit(s), ca.vertsplit(u)))])
    solver = Acados(
        Regulator(rates, steps, DT, WEIGHTS, TERMINAL, HOVER),
        tol=TOL,
        hessian_approx="EXACT",
        qp_solver_cond_N=steps // 5,
        hpipm_mode="SPEED",
        qp_solver_warm_start=1,
    )
    start = None if before is None else solver.solve(before, None)[0]
    run = partial(solver.solve, initial, start)
    return batched(run, lambda found: (found[0][:, :-1, 6:8], *found[1:]), is_serial=True)


def _fatrop(steps: int, initial: np.ndarray, before: np.ndarray | None) -> Solver:
    w, p = ca.SX.sym("w", 8 * steps + 6), ca.SX.sym("p", 6)  # states and thrusts, stage by stage
    entries = ca.vertsplit(w)
    gaps = [
        w[k + 8 : k + 14] - ca.vertcat(*_rk4(ca, entries[k : k + 6], entries[k + 6 : k + 8]))
        for k in range(0, 8 * steps, 8)
    ]
    g = ca.vertcat(gaps[0], w[:6] - p, *gaps[1:])  # the order in which Fatrop detects the stages
    problem = {"x": w, "p": p, "f": ca.dot(ca.DM(np.r_[np.tile(WEIGHTS, steps), TERMINAL]), w**2), "g": g}
    options = {"structure_detection": "auto", "equality": [True] * g.numel(), "no_nlp_grad": False}
    make = compiled_solvers("fatrop", problem, **options)
    solver = make(print_level=0, tol=TOL, mu_init=1e-2 if before is None else 1e-5)

    is_thrust = np.arange(w.numel()) % 8 >= 6
    upper = np.where(is_thrust, HOVER, np.inf)
    bounds = {"lbx": -upper, "ubx": upper, "lbg": 0, "ubg": 0}
    starts = [0] * len(initial) if before is None else [solver(p=state, **bounds)["x"] for state in before]
    instances = ({"p": state, "x0": start, **bounds} for state, start in zip(initial, starts, strict=True))
    return one_by_one(solver, instances, lambda found: found["x"].full()[is_thrust])
