"""The calls under test, their inputs, and the shape in which every tool enters the contest."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from benchmarks.workloads import Workload

# Each call's arguments after x and θ, as {keyword: input}. `dx` has the size of x, and `y` that of c.
CALLS: dict[str, dict[str, str]] = {
    "objective": {},
    "objective_gradient": {},
    "constraints": {},
    "constraints_jacobian": {},
    "lagrangian_hessian": {"y": "y"},
    "constraints_jprod": {"v": "dx"},
    "constraints_jtprod": {"v": "y"},
    "lagrangian_hprod": {"y": "y", "v": "dx"},
}
FIRST_ORDER = tuple(CALLS)[:4]
STRUCTURES = {"constraints_jacobian": "jacobian_structure", "lagrangian_hessian": "hessian_structure"}

Inputs = dict[str, Any]
Pattern = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Contestant:
    """One way to make one call on inputs that are already in place."""

    name: str
    run: Callable[[], object]
    result: Callable[[], np.ndarray]  # of the latest run, as (entries, B) on the host
    pattern: Pattern | None = None  # the row and column of each entry of a sparse matrix


@dataclass(frozen=True)
class Withdrawn:
    """A variant of a peer that is not run, and why."""

    name: str
    reason: str


def input_names(call: str) -> list[str]:
    """The inputs of a call, in the order in which the peers take them."""
    return ["x", "theta", *CALLS[call].values()]


def draw_inputs(workload: Workload, ncon: int, batch: int, dtype: str = "float64") -> Inputs:
    """Seeded inputs around the start point and the default θ; every column of each is different."""
    rng = np.random.default_rng(0)
    start, theta = workload.start[:, None], workload.theta[:, None]
    inputs = {
        "x": start + rng.uniform(-0.1, 0.1, (start.size, batch)),
        "theta": theta * rng.uniform(0.9, 1.1, (theta.size, batch)),
        "y": rng.uniform(-1, 1, (ncon, batch)),
        "dx": rng.uniform(-1, 1, (start.size, batch)),
    }
    return {name: values.astype(dtype, copy=False) for name, values in inputs.items()}


def bind(model: Any, call: str, inputs: Inputs, **options: Any) -> Callable[[], Any]:
    """A call of a `BatchModel` with all its arguments filled in."""
    keywords = {keyword: inputs[name] for keyword, name in CALLS[call].items()}
    return partial(getattr(model, call), inputs["x"], inputs["theta"], **keywords, **options)


def pattern_of(model: Any, call: str) -> Pattern | None:
    """The structure of a `BatchModel`'s result, if that is a sparse matrix."""
    return getattr(model, STRUCTURES[call])() if call in STRUCTURES else None


def relative_difference(
    ours: np.ndarray, our_pattern: Pattern | None, theirs: np.ndarray, their_pattern: Pattern | None
) -> float:
    """The largest difference of two (entries, B) results, relative to the largest entry; NaN if any is.

    Sparse matrices are matched entry by entry, and an entry that only one side stores must be zero.
    """
    if our_pattern is None or their_pattern is None:
        if ours.shape != theirs.shape:
            raise ValueError(f"results have different shapes: {ours.shape} and {theirs.shape}")
        our_places = their_places = np.arange(len(ours))
    else:
        entries = np.concatenate([our_pattern, their_pattern], axis=1).astype(np.int64)
        places = np.unique((entries[0] << 32) + entries[1], return_inverse=True)[1]
        our_places, their_places = np.split(places, [len(ours)])
    count = max(our_places.max(), their_places.max()) + 1
    worst = []
    for begin in range(0, ours.shape[1], 32):  # few columns at once: a peer's result is often transposed
        block = ours[:, begin : begin + 32]
        difference = np.zeros((count, block.shape[1]))
        difference[our_places] = block
        difference[their_places] -= theirs[:, begin : begin + 32]
        worst.append(np.abs(difference).max())
    return float(np.max(worst) / max(ours.max(), -ours.min()))
