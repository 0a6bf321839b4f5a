"""Jabr's second-order cone relaxation of AC optimal power flow, as tight as that of PGLib's baseline."""

from collections.abc import Iterable

import numpy as np

import batchnlp as bn
from batchnlp.problems.power import dispatch, network
from batchnlp.problems.power.dispatch import Limits
from batchnlp.problems.power.fields import FIELDS, Fields, Periods, Term, is_constant
from batchnlp.problems.power.grid import Branches, Grid
from batchnlp.problems.power.grid_model import GridModel
from batchnlp.problems.power.network import Products

# The angle limits decide which rows are valid, so they cannot vary.
_FIELDS = tuple(name for name in FIELDS if not name.startswith("angle_"))


def soc_opf(
    grid: Grid, *, outages: bool = False, parameters: Iterable[str] = (), periods: Periods = None
) -> GridModel:
    """A convex lower bound on `ac_opf`, with its options, in the variables `w wr wi pg qg pf qf pt qt`.

    w stands for |V|² at each bus and wr + j·wi for V_from·conj(V_to) on each branch. The rows `jabr` relax
    wr² + wi² = w_from·w_to to ≤.
    """
    buses, branches = grid.buses, grid.branches
    if not np.isfinite(buses.vmax).all():
        raise ValueError(f"the soc formulation needs a finite vmax at every bus, which {grid.name} lacks")
    model = GridModel(grid, soc_opf)
    fields = model.declare(outages, parameters, periods, usable=_FIELDS)
    vm = Limits(np.maximum(fields["vmin"], 0), fields["vmax"])
    flat = np.clip(1, buses.vmin, buses.vmax) ** 2
    w = model.variable("w", (*fields.periods, len(flat)), lower=vm.lower**2, upper=vm.upper**2, start=flat)
    wr, wi = (
        model.variable(name, (*fields.periods, len(branches.rate)), lower=lower, upper=upper, start=start)
        for name, start, (lower, upper) in zip(("wr", "wi"), (1, 0), _product_limits(fields, vm), strict=True)
    )
    products = Products(w[..., branches.from_bus], w[..., branches.to_bus], wr, wi)
    pg = dispatch.output(model, fields, "pg", "pmin", "pmax")
    qg = dispatch.output(model, fields, "qg", "qmin", "qmax")
    flows = dispatch.flows(model, fields)

    model.balance(network.surplus(fields, dispatch.supply(model, fields, pg, qg), flows, w))
    network.define_flows(model, flows, network.branch_flows(fields, products))
    network.limit_apparent_power(model, fields, flows)
    model.constraint("jabr", wr**2 + wi**2 - products.wf * products.wt, upper=0)
    _limit_angles(model, fields, products, vm)
    _tie_parallel_branches(model, branches, products)
    dispatch.couple_outputs(model, fields, pg, qg)
    dispatch.add_generation_cost(model, fields, pg, qg)
    model.name_buses()
    return model


def _first_parallel(branches: Branches) -> np.ndarray:
    """For each branch, the first one between the same two buses."""
    ends = np.sort(np.column_stack([branches.from_bus, branches.to_bus]), axis=1)
    _, first, pair = np.unique(ends, axis=0, return_index=True, return_inverse=True)
    return first[pair.ravel()]


def _product_limits(fields: Fields, vm: Limits) -> list[Limits]:
    """The ranges of wr = vf·vt·cos δ and of wi = vf·vt·sin δ."""
    branches = fields.grid.branches
    least, most = (side[branches.from_bus] * side[branches.to_bus] for side in vm)
    is_limited = branches.has_narrow_angles()
    low, high = np.where(is_limited, [branches.angle_min, branches.angle_max], [[-np.pi], [np.pi]])
    cos = Limits(np.minimum(np.cos(low), np.cos(high)), np.cos(np.clip(0, low, high)))
    sin = Limits(*np.sin(np.clip([low, high], -np.pi / 2, np.pi / 2)))
    ranges = [
        Limits(lower * np.where(lower < 0, most, least), upper * np.where(upper > 0, most, least))
        for lower, upper in (cos, sin)
    ]
    if is_constant(fields.closed):
        return ranges
    # An open branch has no angle limits. Its products follow a parallel branch's, or else are zero.
    first = _first_parallel(branches)
    free, is_closed = most * (np.bincount(first)[first] > 1), fields.closed > 0
    return [Limits(bn.where(is_closed, low, -free), bn.where(is_closed, high, free)) for low, high in ranges]


def _limit_angles(model: bn.Model, fields: Fields, products: Products, vm: Limits) -> None:
    """The rows `va_diff_lb` and `va_diff_ub`, and the cuts `cut_vmin` and `cut_vmax`.

    These are the lifted nonlinear cuts of Coffrin, Hijazi and Van Hentenryck (arXiv:1512.04644).
    """
    branches = fields.grid.branches
    if not (limited := np.flatnonzero(branches.has_narrow_angles())).size:
        return
    wf, wt, wr, wi = (product[..., limited] for product in products)
    low, high = branches.angle_min[limited], branches.angle_max[limited]
    leeway: Term = np.where(fields.closed[limited] > 0, 0, np.inf)
    model.constraint("va_diff_lb", wi - np.tan(low) * wr, lower=-leeway)
    model.constraint("va_diff_ub", wi - np.tan(high) * wr, upper=leeway)

    vf, vt = (Limits(*(side[end[limited]] for side in vm)) for end in (branches.from_bus, branches.to_bus))
    middle, cos_radius = (high + low) / 2, np.cos((high - low) / 2)
    sum_f, sum_t = vf.lower + vf.upper, vt.lower + vt.upper
    along = sum_f * sum_t * (np.cos(middle) * wr + np.sin(middle) * wi)
    spread = vf.upper * vt.upper - vf.lower * vt.lower
    for name, f, t, gap in (
        ("cut_vmin", vf.lower, vt.lower, spread),
        ("cut_vmax", vf.upper, vt.upper, -spread),
    ):
        model.constraint(
            name, along - cos_radius * (t * sum_t * wf + f * sum_f * wt + f * t * gap), lower=-leeway
        )


def _tie_parallel_branches(model: bn.Model, branches: Branches, products: Products) -> None:
    """The rows `parallel_wr` and `parallel_wi`: branches between the same buses see the same voltages."""
    first = _first_parallel(branches)
    if (later := np.flatnonzero(first != np.arange(len(first)))).size:
        first, wr, wi = first[later], products.wr, products.wi
        direction = np.where(branches.from_bus[later] == branches.from_bus[first], 1, -1)
        model.constraint("parallel_wr", wr[..., later] - wr[..., first], lower=0, upper=0)
        model.constraint("parallel_wi", wi[..., later] - direction * wi[..., first], lower=0, upper=0)
