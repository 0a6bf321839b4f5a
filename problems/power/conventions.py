"""How the datasets of a grid's model are sampled, stored and scored."""

from functools import partial
from typing import Any

import numpy as np

from batchnlp.datasets import Conventions
from batchnlp.problems.power.grid import Grid
from batchnlp.problems.power.outages import OneOutage
from batchnlp.problems.power.pglearn_case import load_buses
from batchnlp.problems.power.pglearn_layout import pglearn_layout

_IMPLIED = {flow: f"ohm_{flow}" for flow in ("pf", "qf", "pt", "qt")}


def grid_conventions(model: Any) -> Conventions:
    """Scale the loads, take one part out if the model has outages, and store solutions as PGLearn does."""
    theta, grid, formulation = model.parameters, model.grid, model.formulation
    is_ac = "vm" in model.variables and "ohm_qf" in model.constraints and "periods" not in model.options
    loads = [name for name in ("pd", "qd") if name in theta]
    sizes = {"branch_status": len(grid.branches.rate), "gen_status": len(grid.generators.bus)}
    switches = {"branch_status": partial(_branch, grid), "gen_status": partial(_generator, grid)}
    return Conventions(
        scaled=tuple(loads),
        samplers=(OneOutage(),) if "gen_status" in theta else (),
        layouts={"pglearn": partial(pglearn_layout, model, grid, formulation)} if is_ac else {},
        implied={
            name: row
            for name, row in _IMPLIED.items()
            if name in model.variables and row in model.constraints
        },
        short_forms={name: np.r_[theta[name]][load_buses(grid)] for name in loads if model[name].ndim == 1},
        switches={name: describe for name, describe in switches.items() if name in theta},
        always_on={name: size for name, size in sizes.items() if name not in theta},
    )


def _branch(grid: Grid, number: int) -> str:
    first, second = grid.buses.id[[grid.branches.from_bus[number], grid.branches.to_bus[number]]]
    return f"branch {number} from bus {first} to {second}"


def _generator(grid: Grid, number: int) -> str:
    return f"generator {number} at bus {grid.buses.id[grid.generators.bus[number]]}"
