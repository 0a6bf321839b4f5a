"""The table of formulations, by the names that `load` takes."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from batchnlp.problems.power.ac_opf import ac_opf, compact_ac_opf
from batchnlp.problems.power.dc_opf import dc_opf
from batchnlp.problems.power.economic_dispatch import economic_dispatch
from batchnlp.problems.power.fields import Periods
from batchnlp.problems.power.grid import Grid
from batchnlp.problems.power.grid_model import GridModel
from batchnlp.problems.power.pglearn_opf import pglearn_opf
from batchnlp.problems.power.power_flow import power_flow
from batchnlp.problems.power.soc_opf import soc_opf

FORMULATIONS: dict[str, Callable[..., GridModel]] = {
    "ac": ac_opf,
    "ac-compact": compact_ac_opf,
    "dc": dc_opf,
    "soc": soc_opf,
    "ed": economic_dispatch,
    "pf": power_flow,
    "pglearn": pglearn_opf,
}


def formulate(
    grid: Grid,
    *,
    formulation: str = "ac",
    outages: bool = False,
    parameters: Iterable[str] = (),
    periods: Periods = None,
    soft_thermal_limit: bool = False,
    quadratic_costs: bool = False,
) -> GridModel:
    """The model of a grid. The options are those of all formulations, and each refuses the others'."""
    build = FORMULATIONS.get(str(formulation).lower())
    if build is None:
        raise ValueError(f"formulation must be one of {', '.join(FORMULATIONS)}, got {formulation!r}")
    options: dict[str, Any] = {} if periods is None else {"periods": periods}
    switches = {"soft_thermal_limit": soft_thermal_limit, "quadratic_costs": quadratic_costs}
    options |= {name: True for name, is_on in switches.items() if is_on}
    if foreign := options.keys() - inspect.signature(build).parameters:
        raise TypeError(f"the {formulation} formulation has no option {min(foreign)!r}")
    return build(grid, outages=outages, parameters=parameters, **options)
