"""AC power flow, with the bus types and the sharing among generators of MATPOWER's `runpf`."""

import warnings
from collections.abc import Iterable
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

import batchnlp as bn
from batchnlp.problems.power import network
from batchnlp.problems.power.fields import Term, is_constant, switched
from batchnlp.problems.power.grid import PV, REFERENCE, Grid, SetPoints
from batchnlp.problems.power.grid_model import GridModel
from batchnlp.problems.power.network import Complex
from batchnlp.problems.power.start import shifted_angles

_FIELDS = ("gs", "bs", "impedance", "charging", "tap", "shift")
_SPARE_SLACKS = 3  # PV buses that take over in turn when outages leave no reference bus a generator
_ROWS = ("kcl_p", "kcl_q", "slack_pg", "shared_qg")


class _State(NamedTuple):
    va: Term
    vm: Term
    pg: Term
    qg: Term


class _Roles(NamedTuple):
    """Who does what, as 0 or 1. With outages these are expressions of `gen_status`."""

    is_slack: Term  # a bus whose angle is given
    is_held: Term  # a bus whose voltage magnitude is given
    regulates: Term  # a running generator at a held bus
    sets_voltage: Term  # the last of these at its bus
    balances: Term  # the first of these at a slack bus


def power_flow(grid: Grid, *, outages: bool = False, parameters: Iterable[str] = ()) -> GridModel:
    """The voltages `va vm` and the outputs `pg qg` that follow from the loads `pd qd` and the set-points.

    θ ends with each generator's `pg_set` and `vm_set`, and with `qg_set` if any stands at a PQ bus.
    No limit is enforced. The options are those of `ac_opf`.
    """
    given, bus, count = _set_points(grid), grid.generators.bus, len(grid.buses.id)
    model = GridModel(grid, power_flow)
    fields = model.declare(outages, parameters, None, usable=_FIELDS)
    can_regulate = np.isin(given.bus_type[bus], (PV, REFERENCE))
    pg_set, vm_set = model.parameter("pg_set", given.pg), model.parameter("vm_set", given.vg)
    qg_set = np.zeros(len(bus)) if can_regulate.all() else model.parameter("qg_set", given.qg) * ~can_regulate

    references, others = (np.unique(bus[given.bus_type[bus] == kind]) for kind in (REFERENCE, PV))
    spares = others[:_SPARE_SLACKS]
    if not references.size + spares.size:
        raise ValueError(f"a power flow needs a generator at a reference or PV bus, but {grid.name} has none")
    roles = _roles(fields.running * can_regulate, bus, count, references, spares)
    scheduled = _State(
        va=given.va,
        vm=_total(roles.sets_voltage * vm_set, bus, count),
        pg=switched(fields.running, pg_set),
        qg=switched(fields.running, qg_set),
    )

    # What every instance is given is a fixed variable. Where outages decide that, a row does the choosing.
    if outages:
        everywhere, can_balance = np.ones(count, bool), np.isin(bus, np.r_[references, spares])
        is_free = _State(everywhere, everywhere, can_balance, can_regulate)
    else:
        is_free = _State(roles.is_slack == 0, roles.is_held == 0, roles.balances == 1, can_regulate)
    start = _State(_start_angles(grid, given), given.vm.copy(), given.pg, given.qg)
    start.vm[bus[can_regulate]] = given.vg[can_regulate]
    variables = []
    for name, free, value, first in zip(_State._fields, is_free, scheduled, start, strict=True):
        least = 0 if name == "vm" else -np.inf  # or each root would have a twin with −vm
        lower, upper = np.where(free, least, value), np.where(free, np.inf, value)
        variables.append(model.variable(name, len(first), lower=lower, upper=upper, start=first))
    state = _State(*variables)

    supply = Complex(_total(scheduled.pg, bus, count), _total(scheduled.qg, bus, count))
    flows = network.branch_flows(fields, network.polar_products(fields, state.va, state.vm))
    rows = partial(_rows, grid, roles, state, scheduled, is_free)
    model.balance(network.surplus(fields, supply, flows, state.vm**2), rows)
    model.name_buses()
    return model


def _set_points(grid: Grid) -> SetPoints:
    if (given := grid.set_points) is None:
        raise ValueError(f"a power flow needs the grid's set_points, but {grid.name} has none")
    for name, values in vars(given).items():
        size = len(grid.generators.bus if name in ("pg", "qg", "vg") else grid.buses.id)
        if np.shape(values) != (size,) or not np.isfinite(values).all():
            raise ValueError(f"a power flow needs {size} finite numbers in set_points.{name} of {grid.name}")
    if grid.dc_lines:
        warnings.warn(f"as in MATPOWER's runpf, the DC lines of {grid.name} carry nothing", stacklevel=3)
    return given


def _start_angles(grid: Grid, given: SetPoints) -> np.ndarray:
    """Those of the case, unless they are flat and so ignore the phase shifts and the reference angle."""
    is_flat = not np.delete(given.va, grid.buses.reference).any()
    return shifted_angles(grid) if is_flat and (given.va.any() or grid.branches.shift.any()) else given.va


def _total(values: Term, ids: np.ndarray, count: int) -> Term:
    """`segment_sum`, which leaves plain numbers plain."""
    return np.bincount(ids, values, count) if is_constant(values) else bn.segment_sum(values, ids, count)


def _roles(
    regulates: Term, bus: np.ndarray, count: int, references: np.ndarray, spares: np.ndarray
) -> _Roles:
    is_held = np.minimum(_total(regulates, bus, count), 1)
    is_slack = is_held * np.isin(np.arange(count), references)
    is_vacant = 1 - np.minimum(is_held[references].sum(), 1)
    for spare in spares:
        is_slack = is_slack + is_vacant * is_held[spare] * (np.arange(count) == spare)
        is_vacant = is_vacant * (1 - is_held[spare])

    neighbours = [np.flatnonzero(bus == shared) for shared in np.flatnonzero(np.bincount(bus) > 1)]
    pairs = [pair for units in neighbours for pair in combinations(units, 2)]
    earlier, later = np.array(pairs, np.int64).reshape(-1, 2).T
    is_first = 1 - np.minimum(_total(regulates[earlier], later, len(bus)), 1)
    is_last = 1 - np.minimum(_total(regulates[later], earlier, len(bus)), 1)
    return _Roles(is_slack, is_held, regulates, regulates * is_last, regulates * is_first * is_slack[bus])


def _reactive_shares(grid: Grid, regulates: Term, needed: Term) -> Term:
    """Each generator's part of what its bus needs, such that all are equally far through their ranges.

    Where a range is infinite or all are empty, the parts are equal.
    """
    generators, bus, count = grid.generators, grid.generators.bus, len(grid.buses.id)
    if len(np.unique(bus)) == len(bus):
        return regulates * needed[bus]
    qmin, span = generators.qmin, generators.qmax - generators.qmin
    is_bounded = ~np.isin(bus, bus[np.isinf(span)])
    least, span = regulates * np.where(is_bounded, qmin, 0), regulates * np.where(is_bounded, span, 0)
    weight = np.where(_total(span, bus, count)[bus] > 0, span, regulates)
    total = _total(weight, bus, count)[bus]
    return least + weight / np.where(total > 0, total, 1) * (needed - _total(least, bus, count))[bus]


def _rows(
    grid: Grid, roles: _Roles, state: _State, scheduled: _State, is_free: _State, surplus: Complex
) -> dict[str, Term]:
    """One row for each free variable. `surplus` is that of the scheduled outputs."""
    # A set-point's row gets about the slope of the balance that it replaces, so that the solver's nominal
    # Jacobian suits an instance whose outages swap the two.
    ends, admittance = np.r_[grid.branches.from_bus, grid.branches.to_bus], 1 / abs(grid.branches.impedance)
    slope = np.maximum(np.bincount(ends, np.tile(admittance, 2), len(grid.buses.id)), 1)
    rows = _State(
        va=np.where(roles.is_slack > 0, slope * (scheduled.va - state.va), surplus.real),
        vm=np.where(roles.is_held > 0, slope * (scheduled.vm - state.vm), surplus.imag),
        pg=state.pg - scheduled.pg + roles.balances * surplus.real[grid.generators.bus],
        qg=state.qg - _reactive_shares(grid, roles.regulates, -surplus.imag),
    )
    return {
        name: row[np.flatnonzero(free)]
        for name, row, free in zip(_ROWS, rows, is_free, strict=True)
        if free.any()
    }
