"""N-1 outages, and the model that tells datasets how to sample and store a grid."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import batchnlp as bn
from batchnlp.datasets import Conventions, Sampler
from batchnlp.problems.power.grid import Grid
from batchnlp.problems.power.pglearn_layout import pglearn_layout


class GridModel(bn.Model):
    """An optimal power flow that remembers its `grid`, and the `formulation` that built it from that."""

    formulation: Callable[..., bn.Model] | None = None  # as in a model that the first release pickled

    def __init__(self, grid: Grid, formulation: Callable[..., bn.Model] | None) -> None:
        super().__init__()
        self.grid, self.formulation = grid, formulation

    def copy(self) -> "GridModel":
        twin = GridModel(self.grid, self.formulation)
        vars(twin).update(vars(super().copy()))
        return twin

    __copy__ = copy

    def dataset_conventions(self) -> Conventions:
        """Scale the loads, take one part out if the model has outages, and store AC solutions as PGLearn."""
        layout = partial(pglearn_layout, self, self.grid, self.formulation)
        return Conventions(
            scaled=tuple(name for name in ("pd", "qd") if name in self.parameters),
            samplers=(OneOutage(),) if "branch_status" in self.parameters else (),
            layouts={"pglearn": layout} if "vm" in self.variables else {},
        )


@dataclass(frozen=True)
class OneOutage(Sampler, is_fully_described=True):
    """N-1: takes out, with equal chances, a generator or a branch whose loss leaves the grid connected."""

    def bind(self, model: bn.Model) -> Any:
        if not isinstance(model, GridModel) or "branch_status" not in model.parameters:
            raise ValueError("N-1 outages need an optimal power flow that was loaded with outages=True")
        branches = np.r_[model.parameters["branch_status"]][~bridges(model.grid)]
        generators = np.r_[model.parameters["gen_status"]]

        def draw(rng: np.random.Generator, theta: np.ndarray) -> None:
            parts = branches if rng.random() < 0.5 and branches.size else generators
            theta[parts[rng.integers(parts.size)]] = 0

        return draw

    def describe(self) -> dict[str, Any]:
        return {"kind": "one outage"}


def bridges(grid: Grid) -> np.ndarray:
    """Which branches lie on no cycle."""
    ends = list(zip(grid.branches.from_bus.tolist(), grid.branches.to_bus.tolist(), strict=True))
    neighbours: list[list[tuple[int, int]]] = [[] for _ in grid.buses.id]
    for branch, (first, second) in enumerate(ends):
        neighbours[first].append((second, branch))
        neighbours[second].append((first, branch))

    found = np.zeros(len(ends), bool)
    depth: dict[int, int] = {}
    highest: dict[int, int] = {}  # the least depth that a bus's subtree reaches without the branch above it
    for root in range(len(neighbours)):
        if root in depth:
            continue
        depth[root] = highest[root] = 0
        path = [(root, -1, iter(neighbours[root]))]
        while path:
            bus, above, remaining = path[-1]
            for other, branch in remaining:
                if other not in depth:
                    depth[other] = highest[other] = len(path)
                    path.append((other, branch, iter(neighbours[other])))
                    break
                if branch != above:
                    highest[bus] = min(highest[bus], depth[other])
            else:
                path.pop()
                if path:
                    found[above] = highest[bus] == depth[bus]
                    highest[path[-1][0]] = min(highest[path[-1][0]], highest[bus])
    return found
