"""The network equations of all formulations: branch flows, the balance at each bus, and branch limits.

The last axis of every term runs over buses, branches or generators. An axis of periods may precede it.
"""

import math
from typing import NamedTuple

import numpy as np

import batchnlp as bn
from batchnlp.problems.power.fields import Fields, Term, is_constant, switched
from batchnlp.problems.power.grid import Grid


class Complex(NamedTuple):
    """Expressions are real, so a complex one is a pair."""

    real: Term
    imag: Term


class Products(NamedTuple):
    """|V|² at both ends of each branch, and wr + j·wi = V_from·conj(V_to). The flows are linear in them."""

    wf: Term
    wt: Term
    wr: Term
    wi: Term


class Flows(NamedTuple):
    """The active and reactive power that enters each branch at its from end and at its to end."""

    pf: Term
    qf: Term
    pt: Term
    qt: Term


def at_buses(grid: Grid, values: Term, bus: np.ndarray) -> Term:
    """For each bus, the sum of the `values` that are at it."""
    count, periods = len(grid.buses.id), np.shape(values)[:-1]
    first = count * np.arange(math.prod(periods)).reshape(*periods, 1)
    return bn.segment_sum(values, first + bus, count * first.size).reshape(*periods, count)


def across(fields: Fields, values: Term) -> Term:
    """For each branch, the value at its from bus less that at its to bus."""
    branches = fields.grid.branches
    return values[..., branches.from_bus] - values[..., branches.to_bus]


def series_admittance(fields: Fields) -> Complex:
    """1/(r + jx)."""
    if is_constant(impedance := fields["impedance"]):
        series = 1 / fields.grid.branches.impedance
        return Complex(series.real, series.imag)
    r, x = impedance[:, 0], impedance[:, 1]
    return Complex(r / (r**2 + x**2), -x / (r**2 + x**2))


def _admittances(fields: Fields) -> list[Complex]:
    """`Branches.admittances`, also where θ holds some of their data."""
    branches = fields.grid.branches
    charging, tap, shift = fields["charging"], fields["tap"], fields["shift"]
    if is_constant(fields["impedance"], charging, tap, shift):
        return [Complex(y.real, y.imag) for y in branches.admittances()]
    (g, b), cos, sin = series_admittance(fields), np.cos(shift) / tap, np.sin(shift) / tap
    ytt = Complex(g + branches.conductance / 2, b + charging / 2)
    return [
        Complex(ytt.real / tap**2, ytt.imag / tap**2),
        Complex(b * sin - g * cos, -g * sin - b * cos),
        Complex(-b * sin - g * cos, g * sin - b * cos),
        ytt,
    ]


def polar_products(fields: Fields, va: Term, vm: Term) -> Products:
    branches, difference = fields.grid.branches, across(fields, va)
    vf, vt = vm[..., branches.from_bus], vm[..., branches.to_bus]
    return Products(vf**2, vt**2, vf * vt * bn.cos(difference), vf * vt * bn.sin(difference))


def branch_flows(fields: Fields, products: Products) -> Flows:
    """Ohm's law, S = V·conj(I), on the π model. An open branch carries nothing."""
    (yff, yft, ytf, ytt), (wf, wt, wr, wi) = _admittances(fields), products
    flows = Flows(
        pf=yff.real * wf + yft.real * wr + yft.imag * wi,
        qf=-yff.imag * wf - yft.imag * wr + yft.real * wi,
        pt=ytt.real * wt + ytf.real * wr - ytf.imag * wi,
        qt=-ytt.imag * wt - ytf.imag * wr - ytf.real * wi,
    )
    return Flows(*(switched(fields.closed, flow) for flow in flows))


def surplus(fields: Fields, supply: Complex, flows: Flows, w: Term) -> Complex:
    """Supply − outflow − shunt − load at each bus, with w = |V|². Kirchhoff's current law makes it zero."""
    f, t = fields.grid.branches.from_bus, fields.grid.branches.to_bus
    p = supply.real - at_buses(fields.grid, flows.pf, f) - at_buses(fields.grid, flows.pt, t)
    q = supply.imag - at_buses(fields.grid, flows.qf, f) - at_buses(fields.grid, flows.qt, t)
    return Complex(p - fields["gs"] * w - fields["pd"], q + fields["bs"] * w - fields["qd"])


def define_flows(model: bn.Model, variables: Flows, values: Flows) -> None:
    """The rows `ohm_pf` to `ohm_qt`, which tie the flow variables to the voltages."""
    for name, variable, value in zip(Flows._fields, variables, values, strict=True):
        model.constraint(f"ohm_{name}", value - variable, lower=0, upper=0)


def _limited(*limits: Term) -> np.ndarray:
    """The branches that have one of these limits, which is all of them if θ holds it."""
    if not is_constant(*limits):
        return np.arange(len(limits[0]))
    return np.flatnonzero(np.isfinite(limits).any(axis=0))


def limit_apparent_power(model: bn.Model, fields: Fields, flows: Flows) -> None:
    """The rows `sm_fr` and `sm_to`: p² + q² ≤ rate² at each end."""
    if (rated := _limited(fields["rate"])).size:
        rate, (pf, qf, pt, qt) = fields["rate"][rated], (flow[..., rated] for flow in flows)
        # Without the guard, the slope of an infinite rating would be 0·∞. A negative one stays infeasible.
        squared = np.where(rate < np.inf, rate * abs(rate), np.inf)
        model.constraint("sm_fr", pf**2 + qf**2, upper=squared)
        model.constraint("sm_to", pt**2 + qt**2, upper=squared)


def limit_angle_differences(model: bn.Model, fields: Fields, va: Term) -> None:
    """The rows `va_diff`."""
    if (limited := _limited(fields["angle_min"], fields["angle_max"])).size:
        lower, upper, closed = (
            fields["angle_min"][limited],
            fields["angle_max"][limited],
            fields.closed[limited],
        )
        value = switched(closed, across(fields, va)[..., limited])
        allowed = np.minimum(np.maximum(0, lower), upper)
        if not is_constant(allowed) or allowed.any():  # an open branch meets even limits that exclude 0
            value = value + (1 - closed) * allowed
        model.constraint("va_diff", value, lower=lower, upper=upper)
