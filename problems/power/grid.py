"""A power grid as arrays: only what is in service, in per unit and radians, with buses numbered from 0."""

from dataclasses import dataclass, field, replace

import numpy as np

PQ, PV, REFERENCE, ISOLATED = 1, 2, 3, 4  # MATPOWER's types of bus


def _empty() -> np.ndarray:
    return np.zeros(0)


@dataclass(frozen=True)
class Buses:
    """One entry per bus, but for the reference buses and their angles."""

    id: np.ndarray  # the number in the case file
    pd: np.ndarray
    qd: np.ndarray
    gs: np.ndarray
    bs: np.ndarray
    vmin: np.ndarray
    vmax: np.ndarray
    base_kv: np.ndarray
    reference: np.ndarray
    reference_angle: np.ndarray


@dataclass(frozen=True)
class Branches:
    """Lines and transformers. A limit that does not apply is infinite."""

    from_bus: np.ndarray
    to_bus: np.ndarray
    impedance: np.ndarray  # r + jx
    charging: np.ndarray
    tap: np.ndarray
    shift: np.ndarray
    rate: np.ndarray
    angle_min: np.ndarray
    angle_max: np.ndarray
    row: np.ndarray | None = None  # in the source's table, from 0
    conductance: np.ndarray | float = 0.0  # to ground, half at each end like the charging

    def admittances(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The complex yff, yft, ytf and ytt, which give the currents into both ends from their voltages."""
        series = 1 / self.impedance
        ratio = self.tap * np.exp(1j * self.shift)
        ytt = series + 0.5j * self.charging + self.conductance / 2
        return ytt / self.tap**2, -series / ratio.conj(), -series / ratio, ytt

    def has_narrow_angles(self) -> np.ndarray:
        """Which have both angle limits within ±90°. The conic relaxation leaves wider ones out."""
        return (self.angle_min > -np.pi / 2) & (self.angle_max < np.pi / 2)


@dataclass(frozen=True)
class Costs:
    """The cost in $/h of each power in a block: a polynomial, plus the largest of its segments, if any."""

    polynomial: np.ndarray = field(default_factory=_empty)  # column k holds the coefficients of degree k
    segment_owner: np.ndarray = field(default_factory=_empty)
    segment_slope: np.ndarray = field(default_factory=_empty)
    segment_intercept: np.ndarray = field(default_factory=_empty)
    was_misread: bool = False  # by the first release, whose segments passed well above a curve


@dataclass(frozen=True)
class Couplings:
    """Lines `p·pg + q·qg = limit` in the plane of a generator's two outputs."""

    generator: np.ndarray = field(default_factory=_empty)
    p: np.ndarray = field(default_factory=_empty)
    q: np.ndarray = field(default_factory=_empty)
    limit: np.ndarray = field(default_factory=_empty)


@dataclass(frozen=True)
class Generators:
    """Generators and dispatchable loads."""

    bus: np.ndarray
    pmin: np.ndarray
    pmax: np.ndarray
    qmin: np.ndarray
    qmax: np.ndarray
    p_cost: Costs = field(default_factory=Costs)
    q_cost: Costs = field(default_factory=Costs)
    capability: Couplings = field(default_factory=Couplings)  # the output stays at or below these lines
    power_factor: Couplings = field(default_factory=Couplings)  # the output stays on these lines
    row: np.ndarray | None = None  # in the source's table, from 0


@dataclass(frozen=True)
class DcLines:
    """Each takes p in [pmin, pmax] at one end and delivers `p - loss0 - loss1·p` at the other."""

    from_bus: np.ndarray
    to_bus: np.ndarray
    pmin: np.ndarray
    pmax: np.ndarray
    qmin_from: np.ndarray
    qmax_from: np.ndarray
    qmin_to: np.ndarray
    qmax_to: np.ndarray
    loss0: np.ndarray
    loss1: np.ndarray
    cost: Costs
    row: np.ndarray | None = None  # in the source's table, from 0


@dataclass(frozen=True)
class SetPoints:
    """What a power flow is given: three fields for each bus, then three for each generator."""

    bus_type: np.ndarray
    vm: np.ndarray  # the start
    va: np.ndarray  # the start, which a slack bus keeps
    pg: np.ndarray
    qg: np.ndarray  # holds only at a PQ bus
    vg: np.ndarray  # the voltage magnitude that it holds at any other


@dataclass(frozen=True)
class Grid:
    """All that the formulations need. Make variants of it with `dataclasses.replace`."""

    name: str
    base_mva: float
    buses: Buses
    generators: Generators
    branches: Branches
    dc_lines: DcLines | None = None
    set_points: SetPoints | None = None

    def with_linear_costs(self) -> "Grid":
        """Without the terms above degree 1 in the cost of active power."""
        costs = replace(self.generators.p_cost, polynomial=self.generators.p_cost.polynomial[..., :2])
        return replace(self, generators=replace(self.generators, p_cost=costs))
