"""PGLearn's simplified AC optimal power flow."""

from dataclasses import replace

import numpy as np

import batchnlp as bn
from batchnlp.problems.power.ac_opf import ac_opf
from batchnlp.problems.power.grid import Costs, Grid
from batchnlp.problems.power.pglearn_case import beyond_pglearn


def pglearn_opf(grid: Grid, *, outages: bool = False) -> bn.Model:
    """`ac_opf` without quadratic costs, phase shifts and shunt conductances, and with reference angle 0."""
    if beyond := beyond_pglearn(grid):
        raise ValueError(f"the pglearn formulation has no {', '.join(beyond)}, but {grid.name} does; use ac")
    buses, branches, generators = grid.buses, grid.branches, grid.generators
    simple = replace(
        grid,
        buses=replace(buses, gs=np.zeros_like(buses.gs), reference_angle=np.zeros(1)),
        branches=replace(branches, shift=np.zeros_like(branches.shift)),
    )
    linear = Costs(generators.p_cost.polynomial[..., :2])
    model = ac_opf(replace(simple, generators=replace(generators, p_cost=linear)), outages=outages)
    model.grid = simple  # PGLearn's data keeps the quadratic coefficients that its objective ignores
    model.formulation = pglearn_opf
    return model
