"""Samplers that take generators and branches out of service, and keep the grid connected."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

import batchnlp as bn
from batchnlp.datasets import Sampler
from batchnlp.problems.power.grid import Grid

STATUSES = {"branches": "branch_status", "generators": "gen_status"}
MOST_OUTAGES = 64
_SIGNATURE_BITS = 192


@dataclass(frozen=True)
class OneOutage(Sampler, is_fully_described=True):
    """N-1: takes out, with equal chances, a generator or a branch whose loss leaves the grid connected."""

    def bind(self, model: bn.Model) -> Any:
        grid, branches, generators = _statuses(model)
        branches = branches[~bridges(grid)] if branches.size else branches

        def draw(rng: np.random.Generator, theta: np.ndarray) -> None:
            parts = branches if rng.random() < 0.5 and branches.size else generators
            theta[parts[rng.integers(parts.size)]] = 0

        return draw

    def describe(self) -> dict[str, Any]:
        return {"kind": "one outage"}


@dataclass(frozen=True)
class Outages(Sampler, is_fully_described=True):
    """N-k: takes out from `fewest` to `most` parts, each count with the same chance.

    They are drawn one after another from the "branches" and "generators" that `of` names. A branch whose
    loss would make an island is passed over, and so is a generator at a reference bus.
    """

    most: int
    fewest: int = 1
    of: Sequence[str] = tuple(STATUSES)

    def __post_init__(self) -> None:
        counts = self.fewest, self.most
        if not (
            all(isinstance(n, Integral) for n in counts) and 0 <= self.fewest <= self.most <= MOST_OUTAGES
        ):
            raise ValueError(
                f"the outages need whole numbers 0 <= fewest <= most <= {MOST_OUTAGES}, "
                f"got {self.fewest!r} and {self.most!r}"
            )
        kinds = [self.of] if isinstance(self.of, str) else list(self.of)
        if not kinds or set(kinds) - set(STATUSES):
            raise ValueError(f"outages can be of {' and '.join(STATUSES)}, got {self.of!r}")
        object.__setattr__(self, "of", tuple(kind for kind in STATUSES if kind in kinds))

    def bind(self, model: bn.Model) -> Any:
        grid, branches, generators = _statuses(model)
        signatures = dict(zip(branches.tolist(), cycle_signatures(grid), strict=False))
        kinds = {
            "branches": [entry for entry, signature in signatures.items() if signature],
            "generators": generators[~np.isin(grid.generators.bus, grid.buses.reference)].tolist(),
        }
        parts = np.array([entry for kind in self.of for entry in kinds[kind]], int)

        def draw(rng: np.random.Generator, theta: np.ndarray) -> None:
            left, opened = rng.integers(self.fewest, self.most + 1), _OpenBranches()
            for entry in branches[theta[branches] == 0].tolist():  # by an earlier sampler or a file
                opened.add(signatures[entry])
            for entry in rng.permutation(parts):
                if not left:
                    break
                if theta[entry] and (entry not in signatures or opened.add(signatures[entry])):
                    theta[entry], left = 0, left - 1
            if left:
                raise ValueError(f"{grid.name} cannot lose {self.most} {' or '.join(self.of)} and stay whole")

        return draw

    def describe(self) -> dict[str, Any]:
        return {"kind": "outages", "most": int(self.most), "fewest": int(self.fewest), "of": list(self.of)}


def _statuses(model: Any) -> tuple[Grid, np.ndarray, np.ndarray]:
    """The grid, and the entries of θ that switch its branches, if any, and its generators."""
    if not hasattr(model, "grid") or "gen_status" not in model.parameters:
        raise ValueError("outages need a grid that was loaded with outages=True")
    branches, generators = (np.r_[model.parameters.get(name, slice(0, 0))] for name in STATUSES.values())
    return model.grid, branches, generators


class _OpenBranches:
    """Their signatures in echelon form over GF(2). They cut the grid exactly if they are dependent."""

    def __init__(self) -> None:
        self._basis: list[int] = []

    def add(self, signature: int) -> bool:
        """Open one more, unless that makes an island."""
        for other in self._basis:
            signature = min(signature, signature ^ other)
        if signature:
            self._basis.append(signature)
        return bool(signature)


def cycle_signatures(grid: Grid) -> list[int]:
    """For each branch, the XOR of a random word for each fundamental cycle through it.

    A cycle crosses a cut an even number of times, so the signatures of a cut cancel. Those of other sets of
    branches all but never do (Pritchard and Thurimella's cycle space sampling).
    """
    ends = list(zip(grid.branches.from_bus.tolist(), grid.branches.to_bus.tolist(), strict=True))
    neighbours: list[list[tuple[int, int]]] = [[] for _ in grid.buses.id]
    for branch, (first, second) in enumerate(ends):
        neighbours[first].append((second, branch))
        neighbours[second].append((first, branch))

    above: dict[int, tuple[int, int] | None] = {}  # a spanning forest: each bus's parent and branch to it
    for root in range(len(neighbours)):
        queue = [] if root in above else [root]
        above.setdefault(root, None)
        for bus in queue:
            for other, branch in neighbours[bus]:
                if other not in above:
                    above[other] = bus, branch
                    queue.append(other)

    words, signatures, leaving = random.Random(0), [0] * len(ends), [0] * len(neighbours)
    in_forest = {link[1] for link in above.values() if link}
    for branch in sorted(set(range(len(ends))) - in_forest):
        signatures[branch] = words.getrandbits(_SIGNATURE_BITS)
        for bus in ends[branch]:
            leaving[bus] ^= signatures[branch]
    for bus, link in reversed(above.items()):  # the cycles that leave a subtree come back by its branch
        if link:
            parent, branch = link
            signatures[branch] = leaving[bus]
            leaving[parent] ^= leaving[bus]
    return signatures


def bridges(grid: Grid) -> np.ndarray:
    """Which branches lie on no cycle."""
    return np.array([not signature for signature in cycle_signatures(grid)], bool)
