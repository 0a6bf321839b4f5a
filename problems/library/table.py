"""The table of built-in problems."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import batchnlp as bn
from batchnlp.problems.graph_classifier import graph_classifier
from batchnlp.problems.library.dc3 import dc3
from batchnlp.problems.library.luksan_vlcek import luksan_vlcek
from batchnlp.problems.library.optimal_control import optimal_control
from batchnlp.problems.library.portfolio import portfolio
from batchnlp.problems.power.formulations import formulate
from batchnlp.problems.power.synthetic import generate_grid


@dataclass(frozen=True)
class Problem:
    """A built-in problem. `build` takes the size, if the user gives one, and the options of `load`."""

    usage: str
    summary: str
    build: Callable[..., bn.Model]
    smallest: int
    largest: int


def _on_generated_grid(usual: str) -> Callable[..., bn.Model]:
    def build(buses: int = 100, *, seed: int = 0, **options: Any) -> bn.Model:
        options.setdefault("formulation", usual)
        return formulate(generate_grid(buses, seed=seed), **options)

    own, passed = (list(inspect.signature(f).parameters.values()) for f in (build, formulate))
    build.__signature__ = inspect.Signature([*own[:-1], *passed[1:]])  # type: ignore[attr-defined]
    return build


_PROBLEMS = [
    Problem(
        "ac-opf[:BUSES]",
        "AC optimal power flow on a generated grid; θ is the loads",
        _on_generated_grid("ac"),
        2,
        1_000_000,
    ),
    Problem(
        "dc-opf[:BUSES]",
        "DC optimal power flow on the same grid; θ is the loads",
        _on_generated_grid("dc"),
        2,
        1_000_000,
    ),
    Problem(
        "luksan-vlcek[:N]",
        "Constrained chained Rosenbrock function; θ is its coefficients",
        luksan_vlcek,
        3,
        10_000_000,
    ),
    Problem("dc3[:N]", "The convex QP of the DC3 benchmark; θ is the right-hand side", dc3, 2, 2000),
    Problem(
        "dc3-nonconvex[:N]", "The same with a sine in the objective", partial(dc3, convex=False), 2, 2000
    ),
    Problem(
        "optimal-control[:STEPS]",
        "Flight of a planar quadrotor; θ is the initial state and the target",
        optimal_control,
        1,
        1_000_000,
    ),
    Problem(
        "portfolio[:ASSETS]",
        "Rebalancing under factor risk; θ is returns, holdings and risk aversion",
        portfolio,
        2,
        1_000_000,
    ),
    Problem(
        "graph-classifier[:NODES]",
        "Two GCN layers with a margin loss; θ is the nodes' weights and β",
        graph_classifier,
        8,
        100_000,
    ),
]

LIBRARY: Mapping[str, Problem] = {problem.usage.partition("[")[0]: problem for problem in _PROBLEMS}
