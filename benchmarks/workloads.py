"""Unlike problems, each written once against a small array namespace.

A formula is `formula(xp, x, p) -> (objective, constraint blocks)`. `x` and `p` map block names to arrays of
one instance, and `xp` offers the `FUNCTIONS` and `constant`, which turns NumPy data or indices into the
tool's own. Formulas read variables only by indexing a block, so that `peers.lifting` can see each read.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import repeat
from types import SimpleNamespace
from typing import Any

import numpy as np

import batchnlp as bn
from batchnlp.problems import generate_grid, load, load_grid

FUNCTIONS = (
    "sin",
    "cos",
    "exp",
    "log",
    "abs",
    "maximum",
    "relu",
    "sum",
    "stack",
    "concatenate",
    "segment_sum",
)

Blocks = Mapping[str, Any]
Terms = tuple[Any, list[Any]]
Limits = tuple[
    list[tuple[Any, Any]], list[tuple[Any, Any]]
]  # (lower, upper) by variable and constraint block


@dataclass(frozen=True, eq=False)
class Workload:
    """A formula with its blocks of variables (at their start) and of parameters (at their defaults)."""

    variables: dict[str, np.ndarray]
    parameters: dict[str, np.ndarray]
    formula: Callable[[Any, Blocks, Blocks], Terms]
    built_in: str | None = None  # the name under which `batchnlp.problems.load` has the same problem
    limits: Callable[[Any, Blocks], Limits] | None = None  # of θ; otherwise x is free and every row is 0

    @property
    def start(self) -> np.ndarray:
        """The stacked variables."""
        return np.concatenate([block.ravel() for block in self.variables.values()])

    @property
    def theta(self) -> np.ndarray:
        """The stacked parameters."""
        return np.concatenate([block.ravel() for block in self.parameters.values()])

    def stacked(self, xp: Any, x: Any, theta: Any) -> tuple[Any, Any]:
        """The objective and the vector of constraints, from stacked variables and parameters."""
        objective, rows = self.formula(xp, unstack(x, self.variables), unstack(theta, self.parameters))
        return objective, xp.concatenate([block.reshape(-1) for block in rows])

    def bounds(self, xp: Any, theta: Any) -> list[Any]:
        """The lower and upper bounds of the variables, and then of the constraints."""
        if self.limits is None:
            return [xp.constant(bound) for bound in self.batched.bounds()]
        model, stacks = self.batched.model, []
        limits = self.limits(xp, unstack(theta, self.parameters))
        for blocks, pairs in zip((model.variables, model.constraints), limits, strict=True):
            zeros = [xp.constant(np.zeros(rows.stop - rows.start)) for rows in blocks.values()]
            for side in zip(*pairs, strict=True):
                stacks.append(xp.concatenate([zero + bound for zero, bound in zip(zeros, side, strict=True)]))
        return stacks

    @cached_property
    def batched(self) -> bn.BatchModel:
        """The model on the CPU, for its sizes, patterns and constant bounds."""
        return bn.BatchModel(self.model())

    def model(self) -> bn.Model:
        """The batchnlp model: the one that users load, where there is one."""
        if self.built_in:
            return load(self.built_in)
        model = bn.Model()
        xp = SimpleNamespace(**{name: getattr(bn, name) for name in FUNCTIONS}, constant=np.asarray)
        p = {name: model.parameter(name, default=value) for name, value in self.parameters.items()}
        boxes, ranges = self.limits(xp, p) if self.limits else (repeat((-np.inf, np.inf)), repeat((0, 0)))
        x = {
            name: model.variable(name, start.shape, lower=lower, upper=upper, start=start)
            for (name, start), (lower, upper) in zip(self.variables.items(), boxes, strict=False)
        }
        objective, rows = self.formula(xp, x, p)
        model.minimize(objective)
        for number, (block, (lower, upper)) in enumerate(zip(rows, ranges, strict=False)):
            model.constraint(f"block{number}", block, lower=lower, upper=upper)
        return model


def violation(xp: Any, value: Any, lower: Any, upper: Any) -> Any:
    """The distance of each value to its bounds."""
    return xp.relu(xp.maximum(lower - value, value - upper))


def unstack(vector: Any, blocks: dict[str, np.ndarray]) -> dict[str, Any]:
    """Cut a vector into arrays with the names and shapes of `blocks`."""
    pieces, end = {}, 0
    for name, block in blocks.items():
        begin, end = end, end + block.size
        pieces[name] = vector[begin:end].reshape(block.shape)
    return pieces


def ac_opf(case: str | int) -> Workload:
    """AC-OPF on a PGLib case whose branches all have limits, or on a generated grid of so many buses."""
    name = f"pglib:{case}" if isinstance(case, str) else f"ac-opf:{case}"
    grid = load_grid(name) if isinstance(case, str) else generate_grid(case)
    buses, generators, branches = grid.buses, grid.generators, grid.branches
    count, admittance, tap = len(buses.id), 1 / branches.impedance, branches.tap
    shunted = admittance + 0.5j * branches.charging
    across_from = -admittance * np.exp(1j * branches.shift) / tap
    across_to = -admittance * np.exp(-1j * branches.shift) / tap
    costs = generators.p_cost.polynomial.T

    def formula(xp: Any, x: Blocks, p: Blocks) -> Terms:
        f, t, site = map(xp.constant, (branches.from_bus, branches.to_bus, generators.bus))
        pg, qg, pf, qf, pt, qt = (x[name][:] for name in ("pg", "qg", "pf", "qf", "pt", "qt"))
        squares, vf, vt, angle = x["vm"][:] ** 2, x["vm"][f], x["vm"][t], x["va"][f] - x["va"][t]
        product = vf * vt
        real, imaginary = product * xp.cos(angle), product * xp.sin(angle)

        def net(supply: Any, leaving_from: Any, leaving_to: Any) -> Any:
            leaving = xp.segment_sum(leaving_from, f, count) + xp.segment_sum(leaving_to, t, count)
            return xp.segment_sum(supply, site, count) - leaving

        def flows(own: np.ndarray, across: np.ndarray, square: Any, sign: int) -> tuple[Any, Any]:
            def combined(*weights: np.ndarray) -> Any:
                a, b, c = map(xp.constant, weights)
                return a * square + b * real + c * imaginary

            active = combined(own.real, across.real, sign * across.imag)
            return active, combined(-own.imag, -across.imag, sign * across.real)

        ohm = *flows(shunted / tap**2, across_from, vf**2, 1), *flows(shunted, across_to, vt**2, -1)
        rows = [
            x["va"][xp.constant(buses.reference)],
            net(pg, pf, pt) - xp.constant(buses.gs) * squares - p["pd"],
            net(qg, qf, qt) + xp.constant(buses.bs) * squares - p["qd"],
            *(value - flow for value, flow in zip(ohm, (pf, qf, pt, qt), strict=True)),
            pf**2 + qf**2,
            pt**2 + qt**2,
            angle,
        ]
        cost = xp.constant(costs[-1])
        for coefficient in costs[-2::-1]:
            cost = cost * pg + xp.constant(coefficient)
        return xp.sum(cost), rows

    variables = {
        "va": np.zeros(count),
        "vm": np.ones(count),
        **dict.fromkeys(("pg", "qg"), np.ones(len(generators.bus))),
        **dict.fromkeys(("pf", "qf", "pt", "qt"), np.ones(len(tap))),
    }
    return Workload(variables, {"pd": buses.pd, "qd": buses.qd}, formula, name)


def luksan_vlcek(size: int) -> Workload:
    """Lukšan and Vlček's chained Rosenbrock function with trigonometric-exponential constraints."""

    def formula(xp: Any, x: Blocks, p: Blocks) -> Terms:
        a, b, chain = p["a"], p["b"], x["x"]
        left, u, v, w = chain[:-1], chain[:-2], chain[1:-1], chain[2:]
        cost = xp.sum(a[0] * (left**2 - chain[1:]) ** 2 + (left - a[1]) ** 2)
        waves = xp.sin(v - w) * xp.sin(v + w) - u * xp.exp(u - v)
        return cost, [b[0] * v**3 + b[1] * w + b[3] * v + waves - (b[2] + b[4])]

    parameters = {"a": np.array([100.0, 1.0]), "b": np.array([3.0, 2.0, 5.0, 4.0, 3.0])}
    return Workload({"x": np.resize([-1.2, 1.0], size)}, parameters, formula, f"luksan-vlcek:{size}")


def cart_pole(steps: int) -> Workload:
    """Swing a pole up on a cart: multiple shooting with one Runge–Kutta step of order 4 per interval."""
    h, gravity = 2.0 / steps, 9.81

    def formula(xp: Any, x: Blocks, p: Blocks) -> Terms:
        cart, pole, length = (p["plant"][k] for k in range(3))
        force = x["force"][:]

        def rates(state: list[Any]) -> list[Any]:
            _, angle, speed, spin = state
            sin, cos = xp.sin(angle), xp.cos(angle)
            push = (force + pole * sin * (length * spin**2 + gravity * cos)) / (cart + pole * sin**2)
            return [speed, spin, push, -(push * cos + gravity * sin) / length]

        def ahead(slopes: list[Any], time: float) -> list[Any]:
            return [value + time * slope for value, slope in zip(now, slopes, strict=True)]

        now = [x["state"][:-1, k] for k in range(4)]
        k1 = rates(now)
        k2 = rates(ahead(k1, h / 2))
        k3 = rates(ahead(k2, h / 2))
        k4 = rates(ahead(k3, h))
        after = ahead([a + 2 * (b + c) + d for a, b, c, d in zip(k1, k2, k3, k4, strict=True)], h / 6)
        cost = h * xp.sum(now[0] ** 2 + 10 * (1 + xp.cos(now[1])) + 0.1 * force**2)
        return cost, [x["state"][0] - p["initial"], x["state"][1:] - xp.stack(after, axis=1)]

    state = np.outer(np.linspace(0, 1, steps + 1), [1.0, np.pi, 0.5, 1.5])
    parameters = {"plant": np.array([1.0, 0.3, 0.5]), "initial": np.array([0.1, 0.1, 0.0, 0.0])}
    return Workload({"state": state, "force": np.ones(steps)}, parameters, formula)


def lennard_jones(side: int) -> Workload:
    """A chain of side³ atoms with a potential between all pairs, fixed bond lengths and a fixed centre."""
    lattice = 1.2 * np.indices((side, side, side)).reshape(3, -1)
    first, second = np.triu_indices(side**3, 1)

    def formula(xp: Any, x: Blocks, p: Blocks) -> Terms:
        def squared_distance(i: Any, j: Any) -> Any:
            dx, dy, dz = (x[axis][i] - x[axis][j] for axis in "xyz")
            return dx**2 + dy**2 + dz**2

        depth, radius, bond = (p["material"][k] for k in range(3))
        attraction = (radius**2 / squared_distance(xp.constant(first), xp.constant(second))) ** 3
        bonds = squared_distance(slice(1, None), slice(None, -1)) - bond**2
        centre = [xp.sum(x[axis][:]) - p["centre"][k : k + 1] for k, axis in enumerate("xyz")]
        return 4 * depth * xp.sum(attraction**2 - attraction), [bonds, *centre]

    parameters = {"material": np.array([1.0, 1.0, 1.2]), "centre": lattice.sum(axis=1)}
    return Workload(dict(zip("xyz", lattice, strict=True)), parameters, formula)


def bratu(side: int) -> Workload:
    """Steer −κΔu − λ·exp(u) = source towards a target on a square grid, with the five-point stencil."""
    h = 1.0 / (side - 1)
    wave = np.sin(np.pi * np.linspace(0, 1, side))
    target = np.outer(wave, wave)

    def formula(xp: Any, x: Blocks, p: Blocks) -> Terms:
        diffusion, reaction, effort, height = (p["coefficients"][k] for k in range(4))
        u, source = x["u"], x["source"][:, :]
        inner = u[1:-1, 1:-1]
        laplacian = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * inner
        residual = diffusion * laplacian + h**2 * (reaction * xp.exp(inner) + source)
        miss = inner - height * xp.constant(target[1:-1, 1:-1])
        edges = [u[0, :], u[-1, :], u[1:-1, 0], u[1:-1, -1]]
        return h**2 * xp.sum(miss**2 + effort * source**2), [residual, *edges]

    variables = {"u": 0.5 * target, "source": np.ones((side - 2, side - 2))}
    return Workload(variables, {"coefficients": np.array([1.0, 3.0, 0.01, 1.0])}, formula)


# Cheapest to prepare first.
WORKLOADS: dict[str, Callable[[], Workload]] = {
    "ac-opf-118": partial(ac_opf, "case118_ieee"),
    "bratu": partial(bratu, 48),
    "luksan-vlcek": partial(luksan_vlcek, 1000),
    "cart-pole": partial(cart_pole, 200),
    "lennard-jones": partial(lennard_jones, 4),
    "ac-opf-1354": partial(ac_opf, "case1354_pegase"),
    "grid-118": partial(ac_opf, 118),
    "grid-1354": partial(ac_opf, 1354),
}
# On a GPU, generated grids stand in for PGLib's, which such a host may have no way to install.
USUAL_WORKLOADS = {
    "cpu": [name for name in WORKLOADS if not name.startswith("grid")],
    "cuda": [name.replace("ac-opf", "grid") for name in WORKLOADS if not name.startswith("grid")],
}
# The same formulas at sizes for tests.
SMALL_WORKLOADS: dict[str, Callable[[], Workload]] = {
    "ac-opf-118": partial(ac_opf, "case14_ieee"),
    "bratu": partial(bratu, 5),
    "luksan-vlcek": partial(luksan_vlcek, 10),
    "cart-pole": partial(cart_pole, 5),
    "lennard-jones": partial(lennard_jones, 2),
    "ac-opf-1354": partial(ac_opf, "case89_pegase"),  # it too has phase shifters
    "grid-118": partial(ac_opf, 12),
    "grid-1354": partial(ac_opf, 31),
}
