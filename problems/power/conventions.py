"""How the datasets of a grid's model are sampled, stored and scored."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import batchnlp as bn
from batchnlp.datasets import Conventions, FileLayout, by_block
from batchnlp.problems.power.fields import FIELDS
from batchnlp.problems.power.grid import Grid
from batchnlp.problems.power.outages import OneOutage
from batchnlp.problems.power.pglearn_case import load_buses
from batchnlp.problems.power.pglearn_forms import form_maker
from batchnlp.problems.power.pglearn_layout import pglearn_layout

_IMPLIED = [*((flow, f"ohm_{flow}") for flow in ("pf", "qf", "pt", "qt")), ("pf", "ptdf_flow")]


def grid_conventions(model: Any) -> Conventions:
    """For a `GridModel`: scale the loads, take one part out if it has outages, and store as PGLearn does."""
    theta, grid = model.parameters, model.grid
    loads = [name for name in ("pd", "qd") if name in theta]
    sizes = {"branch_status": len(grid.branches.rate), "gen_status": len(grid.generators.bus)}
    switches = {"branch_status": partial(_branch, grid), "gen_status": partial(_generator, grid)}
    return Conventions(
        # A power flow's generation follows its loads, or the slack bus would have to make up all the change.
        scaled=(*loads, *theta.keys() & {"pg_set"}),
        samplers=(OneOutage(),) if "gen_status" in theta else (),
        layouts=_layouts(model),
        implied={flow: row for flow, row in _IMPLIED if flow in model.variables and row in model.constraints},
        short_forms={name: np.r_[theta[name]][load_buses(grid)] for name in loads if model[name].ndim == 1},
        switches={name: describe for name, describe in switches.items() if name in theta},
        always_on={name: size for name, size in sizes.items() if name not in theta},
        constants=tuple(name for name in FIELDS if name not in theta),
    )


def _layouts(model: Any) -> dict[str, Callable[[], FileLayout]]:
    if make_form := form_maker(model):
        return {"pglearn": partial(pglearn_layout, model, make_form)}
    return {"primal": partial(_primal_layout, model)} if "pg_set" in model.parameters else {}


def _primal_layout(model: bn.Model) -> FileLayout:
    """A power flow has no objective, so its duals would only be zeros."""
    layout = by_block(model, solved=True, duals=False)
    # Texts of a fixed length are written far sooner, which counts for samples this cheap.
    arrays = [replace(array, dtype=None) for array in layout.arrays]
    return replace(layout, name="primal", arrays=arrays, precision="float32")


def _branch(grid: Grid, number: int) -> str:
    first, second = grid.buses.id[[grid.branches.from_bus[number], grid.branches.to_bus[number]]]
    return f"branch {number} from bus {first} to {second}"


def _generator(grid: Grid, number: int) -> str:
    return f"generator {number} at bus {grid.buses.id[grid.generators.bus[number]]}"
