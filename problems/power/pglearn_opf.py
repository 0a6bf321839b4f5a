"""PGLearn's simplified AC optimal power flow."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from batchnlp.problems.power.ac_opf import ac_opf
from batchnlp.problems.power.fields import Periods
from batchnlp.problems.power.grid import Grid
from batchnlp.problems.power.grid_model import GridModel
from batchnlp.problems.power.pglearn_case import beyond_pglearn


def pglearn_opf(
    grid: Grid, *, outages: bool = False, parameters: Iterable[str] = (), periods: Periods = None
) -> GridModel:
    """`ac_opf` without quadratic costs, phase shifts and shunt conductances, and with reference angle 0."""
    if beyond := beyond_pglearn(grid):
        raise ValueError(f"the pglearn formulation has no {', '.join(beyond)}, but {grid.name} does; use ac")
    buses, branches = grid.buses, grid.branches
    simple = replace(
        grid,
        buses=replace(buses, gs=np.zeros_like(buses.gs), reference_angle=np.zeros(1)),
        branches=replace(branches, shift=np.zeros_like(branches.shift)),
    )
    model = ac_opf(simple.with_linear_costs(), outages=outages, parameters=parameters, periods=periods)
    model.grid = simple  # PGLearn's data keeps the quadratic coefficients that its objective ignores
    model.formulation = pglearn_opf
    return model
