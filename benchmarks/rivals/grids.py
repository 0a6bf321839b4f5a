"""What the workloads on power grids share: the loads, and the AC equations for batchnlp or for CasADi."""

from typing import Any, NamedTuple

import casadi as ca
import numpy as np
import scipy.sparse

import batchnlp as bn
from batchnlp.problems.power.grid import Grid


class Powers(NamedTuple):
    """What leaves each bus, and the squared apparent power at each end of each branch."""

    p: Any
    q: Any
    from_squared: Any
    to_squared: Any


def draw_loads(bm: bn.BatchModel, count: int) -> np.ndarray:
    """Columns of θ with each entry within 10 % of its default."""
    return bm.theta[:, None] * np.random.default_rng(0).uniform(0.9, 1.1, (count, bm.npar)).T


def powers(lib: Any, grid: Grid, va: Any, vm: Any) -> Powers:
    """`lib` is batchnlp or CasADi."""
    f, t, (yff, yft, ytf, ytt) = grid.branches.from_bus, grid.branches.to_bus, grid.branches.admittances()
    wr, wi = vm[f] * vm[t] * lib.cos(va[f] - va[t]), vm[f] * vm[t] * lib.sin(va[f] - va[t])
    pf = vm[f] ** 2 * yff.real + wr * yft.real + wi * yft.imag
    qf = wi * yft.real - vm[f] ** 2 * yff.imag - wr * yft.imag
    pt = vm[t] ** 2 * ytt.real + wr * ytf.real - wi * ytf.imag
    qt = -wi * ytf.real - vm[t] ** 2 * ytt.imag - wr * ytf.imag
    p = at_buses(lib, grid, f, pf) + at_buses(lib, grid, t, pt) + vm**2 * grid.buses.gs
    q = at_buses(lib, grid, f, qf) + at_buses(lib, grid, t, qt) - vm**2 * grid.buses.bs
    return Powers(p, q, pf**2 + qf**2, pt**2 + qt**2)


def at_buses(lib: Any, grid: Grid, bus: np.ndarray, values: Any) -> Any:
    """The sum of the values at each bus."""
    count = len(grid.buses.id)
    if lib is bn:
        return bn.segment_sum(values, bus, count)
    incidence = scipy.sparse.csc_matrix((np.ones(len(bus)), (bus, np.arange(len(bus)))), (count, len(bus)))
    return ca.DM(incidence) @ values
