"""PGLearn's economic dispatch: one balance for the whole grid, reserves, and flows by transfer factors."""

from collections.abc import Iterable
from functools import partial

import numpy as np

import batchnlp as bn
from batchnlp.problems.power import dispatch
from batchnlp.problems.power.fields import Fields, Periods, Term
from batchnlp.problems.power.grid import Grid
from batchnlp.problems.power.grid_model import GridModel
from batchnlp.problems.power.network import Complex
from batchnlp.problems.power.ptdf import transfer_factors

THERMAL_PENALTY = 150_000.0  # $/h for each per unit of overload, as in PGLearn
_FIELDS = ("cost", "pmin", "pmax", "rate")


def economic_dispatch(
    grid: Grid,
    *,
    outages: bool = False,
    parameters: Iterable[str] = (),
    periods: Periods = None,
    soft_thermal_limit: bool = False,
    quadratic_costs: bool = False,
) -> GridModel:
    """The cheapest outputs `pg` and reserves `r` for the loads `pd`, with the flows `pf`.

    θ ends with `reserve_requirement` and each generator's `rmin` and `rmax`, which are zero by default.

    Args:
        outages: Adds `gen_status` to θ. The transfer factors are constant, so branches stay in service.
        parameters, periods: As for `ac_opf`.
        soft_thermal_limit: Adds the overloads `df`, at a penalty, and limits the flows by the rows
            `pf_lower_bound` and `pf_upper_bound` in place of their bounds.
        quadratic_costs: Keeps the costs' terms above degree 1, which PGLearn drops.
    """
    grid = grid if quadratic_costs else grid.with_linear_costs()
    model, units = GridModel(grid, economic_dispatch), len(grid.generators.bus)
    fields = model.declare(outages, parameters, periods, loads=["pd"], usable=_FIELDS, parts=["gen_status"])
    model.options = dict(
        model.options, soft_thermal_limit=soft_thermal_limit, quadratic_costs=quadratic_costs
    )
    requirement = model.parameter("reserve_requirement", np.zeros(fields.periods))
    reserves = [model.parameter(name, np.zeros(units)) for name in ("rmin", "rmax")]
    pmin, pmax, unlimited, rmin, rmax = (
        dispatch.switched_limit(fields.running, limit)
        for limit in (fields["pmin"], fields["pmax"], np.full(units, np.inf), *reserves)
    )

    # The rows `gen_max_output` bound pg from above. A bound of its own would take a part of their multiplier.
    start = dispatch.midway(grid.generators.pmin, grid.generators.pmax)
    pg = model.variable("pg", (*fields.periods, units), lower=pmin, upper=unlimited, start=start)
    r = model.variable("r", pg.shape, lower=rmin, upper=rmax)
    pf = _overloadable_flows(model, fields) if soft_thermal_limit else dispatch.flow(model, fields, "pf")

    injection = dispatch.active_supply(model, fields, pg) - fields["pd"]
    model.balance(Complex(injection, None), partial(_balance_rows, transfer_factors(grid), pf))
    model.constraint("gen_max_output", pg + r, upper=pmax)
    model.constraint("reserve_requirement", bn.sum(r, axis=-1), lower=requirement)
    dispatch.add_generation_cost(model, fields, pg)
    model.name_buses()
    return model


def _balance_rows(factors: np.ndarray, pf: Term, injection: Complex) -> dict[str, Term]:
    return {"power_balance": bn.sum(injection.real, axis=-1), "ptdf_flow": injection.real @ factors.T - pf}


def _overloadable_flows(model: bn.Model, fields: Fields) -> Term:
    rate = fields["rate"]
    pf = model.variable("pf", (*fields.periods, len(rate)))
    df = model.variable("df", pf.shape, lower=0)
    model.constraint("pf_lower_bound", pf + df, lower=-rate)
    model.constraint("pf_upper_bound", pf - df, upper=rate)
    model.minimize(THERMAL_PENALTY * bn.sum(df))
    return pf
