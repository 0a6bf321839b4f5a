"""Three models that the engine was not tuned to, a tiny one, and two of ten times the usual size."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks import workloads
from benchmarks.workloads import Blocks, Limits, Terms, Workload, ac_opf, luksan_vlcek


def fair_fit(samples: int, features: int) -> Workload:
    """Logistic regression on dense data. θ is the samples' weights, the ridge, the box and the fairness."""
    rng = np.random.default_rng(0)
    data = rng.normal(size=(samples, features)) / features**0.5
    labels, group = rng.choice([-1.0, 1.0], samples), rng.integers(0, 5, samples)
    share = 1 / np.maximum(1, np.bincount(group, minlength=5))

    def formula(xp: Any, x: Blocks, p: Blocks) -> Terms:
        weights = x["weights"][:]
        odds = xp.exp(-(xp.constant(data) @ weights + x["bias"][:]) * xp.constant(labels))
        cost = xp.sum(p["importance"] * xp.log(1 + odds)) + p["ridge"][0] * xp.sum(weights**2)
        accuracy = xp.segment_sum(1 / (1 + odds), xp.constant(group), 5) * xp.constant(share)
        return cost, [accuracy - p["parity"]]

    def limits(xp: Any, p: Blocks) -> Limits:
        box = p["radius"] * xp.exp(-p["ridge"][0])
        return [(-box, box), (-1.0, 1.0)], [(-p["slack"] * p["parity"], p["slack"] ** 2)]

    variables = {"weights": rng.normal(size=features), "bias": np.zeros(1)}
    parameters = {
        "importance": rng.uniform(0.5, 1.5, samples),
        "ridge": np.array([0.1]),
        "radius": rng.uniform(0.5, 1.5, features),
        "parity": np.full(5, 0.5),
        "slack": np.array([0.02]),
    }
    return Workload(variables, parameters, formula, limits=limits)


def gas_network(nodes: int) -> Workload:
    """Weymouth's |q|·q law on a random tree with hubs and loops; a compressor sits on every tenth pipe."""
    rng = np.random.default_rng(0)
    parents = (np.arange(1, nodes) * rng.random(nodes - 1) ** 2).astype(int)
    loops = rng.integers(0, nodes, nodes // 3)
    source = np.concatenate([parents, loops])
    target = np.concatenate([np.arange(1, nodes), (loops + rng.integers(1, nodes, len(loops))) % nodes])
    boosted, wells = np.arange(0, len(source), 10), np.arange(0, nodes, 8)

    def formula(xp: Any, x: Blocks, p: Blocks) -> Terms:
        start, end, stations, sites = map(xp.constant, (source, target, boosted, wells))
        flow, ratio, supply = x["flow"][:], x["ratio"][:], x["supply"][:]
        gain = 1 + xp.segment_sum(ratio**2 - 1, stations, len(source))
        drop = gain * x["pressure"][start] ** 2 - x["pressure"][end] ** 2
        arriving = xp.segment_sum(flow, end, nodes) - xp.segment_sum(flow, start, nodes)
        power = xp.sum(xp.abs(x["flow"][stations]) * (ratio**0.29 - 1))
        balance = arriving + xp.segment_sum(supply, sites, nodes) - p["demand"]
        return power + xp.sum(p["price"] * supply), [drop - p["friction"] * xp.abs(flow) * flow, balance]

    def limits(xp: Any, p: Blocks) -> Limits:
        return [(0.95, 1.05), (-2.0, 2.0), (1.0, 1.25), (0.0, 3 * p["price"])], [(0.0, 0.0)] * 2

    variables = {
        "pressure": np.ones(nodes),
        "flow": rng.normal(size=len(source)),
        "ratio": np.full(len(boosted), 1.2),
        "supply": np.ones(len(wells)),
    }
    sizes = {"demand": nodes, "friction": len(source), "price": len(wells)}
    parameters = {name: rng.uniform(0.1, 0.5, size) for name, size in sizes.items()}
    return Workload(variables, parameters, formula, limits=limits)


def equilibrium(species: int) -> Workload:
    """Gibbs energy of a mixture of phases, in log amounts; each element's balance is a log-sum-exp."""
    rng = np.random.default_rng(0)
    elements, phases = max(3, species // 10), max(2, species // 12)
    phase = rng.permutation(species) % phases
    member = np.repeat(np.arange(species), 3)
    element = rng.permutation(len(member)) % elements
    log_atoms = np.log(rng.integers(1, 5, len(member)))

    def formula(xp: Any, x: Blocks, p: Blocks) -> Terms:
        def log_sum_exp(values: Any, ids: np.ndarray, count: int) -> Any:
            return xp.log(xp.segment_sum(xp.exp(values), xp.constant(ids), count))

        amount = x["amount"][:]
        fraction = amount - log_sum_exp(amount, phase, phases)[xp.constant(phase)]
        energy = xp.sum(xp.exp(amount) * (p["potential"] / p["temperature"][0] + fraction))
        atoms = x["amount"][xp.constant(member)] + xp.constant(log_atoms)
        return energy, [log_sum_exp(atoms, element, elements) - xp.log(p["abundance"])]

    parameters = {
        "potential": rng.normal(size=species),
        "temperature": np.array([1.5]),
        "abundance": rng.uniform(10, 50, elements),
    }
    return Workload({"amount": rng.normal(size=species)}, parameters, formula)


def tiny() -> Workload:
    """Hock and Schittkowski's problem 71, with its right-hand sides as θ."""

    def formula(xp: Any, x: Blocks, p: Blocks) -> Terms:
        a, b, c, d = (x["x"][k : k + 1] for k in range(4))
        rows = [a * b * c * d - p["sides"][0], a**2 + b**2 + c**2 + d**2 - p["sides"][1]]
        return xp.sum(a * d * (a + b + c) + c), rows

    def limits(xp: Any, p: Blocks) -> Limits:
        return [(1.0, 5.0)], [(0.0, np.inf), (0.0, 0.0)]

    return Workload({"x": np.array([1.0, 5, 5, 1])}, {"sides": np.array([25.0, 40])}, formula, limits=limits)


WORKLOADS: dict[str, Callable[[], Workload]] = workloads.WORKLOADS | {
    "fair-fit": partial(fair_fit, 150, 16),
    "gas-network": partial(gas_network, 200),
    "equilibrium": partial(equilibrium, 150),
    "tiny": tiny,
    "luksan-vlcek-1e6": partial(luksan_vlcek, 1_000_000),
    "ac-opf-200": partial(ac_opf, "case200_activ"),
    "grid-200": partial(ac_opf, 200),
    "ac-opf-78484": partial(ac_opf, "case78484_epigrids"),
    "grid-78484": partial(ac_opf, 78_484),
}
SMALL_WORKLOADS: dict[str, Callable[[], Workload]] = workloads.SMALL_WORKLOADS | {
    "fair-fit": partial(fair_fit, 20, 3),
    "gas-network": partial(gas_network, 12),
    "equilibrium": partial(equilibrium, 12),
    "tiny": tiny,
    "luksan-vlcek-1e6": partial(luksan_vlcek, 12),
    "ac-opf-200": partial(ac_opf, "case14_ieee"),
    "grid-200": partial(ac_opf, 14),
    "ac-opf-78484": partial(ac_opf, "case14_ieee"),
    "grid-78484": partial(ac_opf, 14),
}
