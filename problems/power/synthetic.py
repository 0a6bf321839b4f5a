"""A meshed grid of any size, built around an operating point so that it is feasible by construction."""

import math

import numpy as np

from batchnlp.problems.power.grid import (
    PQ,
    PV,
    REFERENCE,
    Branches,
    Buses,
    Costs,
    Generators,
    Grid,
    SetPoints,
)

# A town is a power station with four loads around it, in this order. Towns lie on a square lattice.
_STATION, _WEST, _NORTH, _EAST, _SOUTH = range(5)
_TOWN = 5


def generate_grid(buses: int, *, seed: int = 0) -> Grid:
    """A connected grid with one generator to five buses and about 1.4 branches to a bus."""
    if buses < 2:
        raise ValueError(f"a grid needs at least 2 buses, got {buses}")
    uniform = np.random.default_rng(seed).uniform
    f, t = _topology(buses)
    is_station = np.arange(buses) % _TOWN == _STATION
    stations, count = np.flatnonzero(is_station), len(f)
    reactance = uniform(0.04, 0.08, count) * np.where(is_station[f], 1, 3)  # ties are longer than feeders
    rate = np.empty(count)
    branches = Branches(
        from_bus=f,
        to_bus=t,
        impedance=reactance * (uniform(0.1, 0.2, count) + 1j),
        charging=reactance * 0.2,
        tap=np.ones(count),
        shift=np.zeros(count),
        rate=rate,
        angle_min=np.full(count, -np.pi / 6),
        angle_max=np.full(count, np.pi / 6),
    )

    # Choose the voltages; then the loads are whatever arrives, and the limits leave room around that.
    sag = uniform(0.006, 0.012, buses) + 1j * uniform(0.015, 0.03, buses)
    voltage = 1.03 * np.exp(np.where(is_station, 0, -sag))
    yff, yft, ytf, ytt = branches.admittances()
    flow_from = voltage[f] * np.conj(yff * voltage[f] + yft * voltage[t])
    flow_to = voltage[t] * np.conj(ytf * voltage[f] + ytt * voltage[t])
    rate[:] = 1.5 * np.maximum(abs(flow_from), abs(flow_to)) + uniform(0.1, 0.3, count)
    injection = np.zeros(buses, complex)
    np.add.at(injection, np.concatenate([f, t]), np.concatenate([flow_from, flow_to]))
    load = np.where(is_station, 0, -injection)
    capacity = (abs(injection[stations]) + 0.2) * uniform(1.3, 2.0, len(stations))

    costs = Costs(uniform([0, 1500, 100], [200, 4000, 600], (len(stations), 3)))
    bus_type = np.where(is_station, PV, PQ)
    bus_type[stations[0]] = REFERENCE
    output = injection[stations]
    return Grid(
        name=f"generated{buses}",
        base_mva=100.0,
        buses=Buses(
            id=np.arange(1, buses + 1),
            pd=load.real,
            qd=load.imag,
            gs=np.zeros(buses),
            bs=np.zeros(buses),
            vmin=np.full(buses, 0.94),
            vmax=np.full(buses, 1.06),
            base_kv=np.full(buses, 230.0),
            reference=stations[:1],
            reference_angle=np.zeros(1),
        ),
        generators=Generators(stations, np.zeros(len(stations)), capacity, -capacity, capacity, costs),
        branches=branches,
        set_points=SetPoints(
            bus_type, abs(voltage), np.angle(voltage), output.real, output.imag, abs(voltage[stations])
        ),
    )


def _topology(buses: int) -> tuple[np.ndarray, np.ndarray]:
    """The two ends of every branch."""
    loads = np.flatnonzero(np.arange(buses) % _TOWN != _STATION)
    towns = np.arange(0, buses, _TOWN)  # each by its first bus
    row = _TOWN * math.isqrt(len(towns))
    with_west, with_north, with_ring = (
        towns[towns % row > 0],
        towns[towns >= row],
        towns[towns + _NORTH < buses],
    )
    links = [
        (loads - loads % _TOWN, loads),
        (with_ring + _WEST, with_ring + _NORTH),
        (with_west - _TOWN + _EAST, with_west + _WEST),
        (with_north - row + _SOUTH, with_north + _NORTH),
    ]
    f, t = np.concatenate(links, axis=1)
    return f, np.minimum(t, buses - 1)  # the last town may be incomplete
