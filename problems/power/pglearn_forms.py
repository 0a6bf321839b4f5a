"""What PGLearn stores for each formulation beyond the blocks of our model, and how it follows from those.

A dual of PGLearn's is the optimal cost's derivative by a right-hand side or bound. That is −y for a row, and
z_lower − z_upper for a variable.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

import batchnlp as bn
from batchnlp.problems.power import network
from batchnlp.problems.power.fields import FIELDS, Fields
from batchnlp.problems.power.network import Flows

Blocks = Mapping[
    str, np.ndarray
]  # such as "primal/pg", in the dataset's signs and with a row for each sample

_BOTH_ENDS = ("sm_fr", "sm_to")


@dataclass(frozen=True)
class Form:
    """One of PGLearn's formulations. Its blocks over buses are in the model's order here.

    Attributes:
        folder: That of the solutions in each split, where ML4OPF looks by default.
        name: PGLearn's own.
        limits: The rows that have a dual for each branch, also for one without that limit.
        renamed: Blocks of ours whose name PGLearn gives to something else, or spells differently.
        shapes: The further arrays, with the shape of a sample. Those that `derive` leaves out are zero.
        is_linear: Whether it has linear constraints, and in ML4OPF only linear costs.
    """

    folder: str
    name: str
    limits: tuple[str, ...] = ()
    renamed: Mapping[str, str] = field(default_factory=dict)
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    derive: Callable[[Blocks], Blocks] | None = None
    is_linear: bool = False


def _polar(model: Any) -> Form:
    return Form("ACOPF", "ACOPF", (*_BOTH_ENDS, "va_diff"))


def _direct_current(model: Any) -> Form:
    return Form("DCOPF", "DCOPF", ("va_diff",), is_linear=True)


def _compact(model: Any) -> Form:
    """The whole polar form. The flows' bounds never bind before their ratings, so their duals stay zero."""
    names = [f"{prefix}{flow}" for prefix in ("primal/", "dual/ohm_", "dual/") for flow in Flows._fields]
    shapes = dict.fromkeys(names, model.grid.branches.rate.shape)
    derive = partial(_with_flows, _flow_model(model), model.grid.branches)
    return Form("ACOPF", "ACOPF", _polar(model).limits, shapes=shapes, derive=derive)


def _flow_model(model: Any) -> bn.BatchModel:
    """Its constraints are the four flows, for the voltages and those parts of θ that describe branches."""
    flows, known = bn.Model(), model.parameters
    names = [name for name in model.options["parameters"] if name in FIELDS]
    fields = Fields(flows, model.grid, (), known.keys() & {"branch_status"}, names, np.ones(()))
    va, vm = (flows.variable(name, model[name].shape) for name in ("va", "vm"))
    values = network.branch_flows(fields, network.polar_products(fields, va, vm))
    for name, value in values._asdict().items():
        flows.constraint(name, value, lower=0)
    return bn.BatchModel(flows)


def _with_flows(bm: bn.BatchModel, branches: Any, blocks: Blocks) -> Blocks:
    """The dual of a flow's definition makes the Lagrangian stationary in that flow."""

    def columns(group: str, names: Mapping[str, slice]) -> np.ndarray | None:
        return np.hstack([blocks[f"{group}/{name}"] for name in names]).T.astype(float) if names else None

    values = bm.constraints(columns("primal", bm.model.variables), columns("input", bm.model.parameters)).T
    derived: dict[str, np.ndarray] = {}
    for name, rows in bm.model.constraints.items():
        bus, limit = (branches.from_bus, "sm_fr") if name[1] == "f" else (branches.to_bus, "sm_to")
        flow, price = values[:, rows], blocks[f"dual/kcl_{name[0]}"][:, bus]
        derived |= {f"primal/{name}": flow, f"dual/ohm_{name}": 2 * flow * blocks[f"dual/{limit}"] - price}
    return derived


def _conic(model: Any) -> Form:
    lines = len(model.grid.branches.rate)
    cones = {"dual/sm_fr": (3, lines), "dual/sm_to": (3, lines), "dual/jabr": (4, lines)}
    return Form(
        "SOCOPF",
        "SOCOPF",
        (*_BOTH_ENDS, "va_diff_lb", "va_diff_ub"),
        renamed={name: f"{name}_quadratic" for name in cones},
        shapes={**cones, "dual/va_diff": (lines,)},
        derive=partial(_with_cones, model.grid.branches),
    )


def _with_cones(branches: Any, blocks: Blocks) -> Blocks:
    """The vectors in the dual cones that have the same gradient as our quadratic rows with their duals.

    PGLearn's cones hold (rate, p, q) and, rotated, (w_from/√2, w_to/√2, wr, wi).
    """
    w, wr, wi, pf, qf, pt, qt = (blocks[f"primal/{name}"] for name in ("w", "wr", "wi", *Flows._fields))
    reflected = {
        "dual/sm_fr": (-np.hypot(pf, qf), pf, qf),
        "dual/sm_to": (-np.hypot(pt, qt), pt, qt),
        "dual/jabr": (-w[:, branches.to_bus] / np.sqrt(2), -w[:, branches.from_bus] / np.sqrt(2), wr, wi),
    }
    cones = {name: 2 * blocks[name][:, None] * np.stack(parts, axis=1) for name, parts in reflected.items()}
    return cones | {"dual/va_diff": blocks["dual/va_diff_lb"] + blocks["dual/va_diff_ub"]}


def _dispatch(model: Any) -> Form:
    lines, renamed = model.grid.branches.rate.shape, {"dual/pg": "dual/pg_lower_bound"}
    sums = {"dual/pg": ["dual/pg", "dual/gen_max_output"]}
    shapes = {"dual/pg": model["pg"].shape}
    if model.options["soft_thermal_limit"]:
        renamed |= {"primal/df": "primal/δf", "dual/df": "dual/δf", "dual/pf": "dual/pf_unbounded"}
        sums["dual/pf"], shapes["dual/pf"] = ["dual/pf_lower_bound", "dual/pf_upper_bound"], lines
    else:
        shapes |= {"primal/δf": lines, "dual/δf": lines}
    return Form("ED", "EconomicDispatch", (), renamed, shapes, partial(_summed, sums), is_linear=True)


def _summed(sums: Mapping[str, list[str]], blocks: Blocks) -> Blocks:
    """PGLearn has one dual for both sides of a limit."""
    return {name: blocks[first] + blocks[second] for name, (first, second) in sums.items()}


# By the name of the function that built the model.
_FORMS = {
    "compact_ac_opf": _compact,
    "dc_opf": _direct_current,
    "soc_opf": _conic,
    "economic_dispatch": _dispatch,
}


def form_maker(model: Any) -> Callable[[Any], Form] | None:
    """What gives the model's `Form`, or None if PGLearn has none for it."""
    if "periods" in model.options:
        return None
    is_polar = "vm" in model.variables and "ohm_qf" in model.constraints
    return _FORMS.get(getattr(model.formulation, "__name__", ""), _polar if is_polar else None)
