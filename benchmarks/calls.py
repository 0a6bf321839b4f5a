"""The calls under test, their inputs, and the shape in which every tool enters the contest."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.workloads import Workload


class Call(NamedTuple):
    """A method of `BatchModel`, and its arguments after x and θ as {keyword: input}.

    The input `dx` has the size of x, `dtheta` that of θ, and `y` that of c.
    """

    method: str
    arguments: dict[str, str | tuple[str, ...]]
    wrt: str | tuple[str, str] = "x"

    @property
    def pair(self) -> tuple[str, str]:
        """What the first derivative is by, and what a second one is."""
        return (self.wrt, self.wrt) if isinstance(self.wrt, str) else self.wrt


CALLS = {
    "objective": Call("objective", {}),
    "objective_gradient": Call("objective_gradient", {}),
    "constraints": Call("constraints", {}),
    "constraints_jacobian": Call("constraints_jacobian", {}),
    "lagrangian_hessian": Call("lagrangian_hessian", {"y": "y"}),
    "constraints_jprod": Call("constraints_jprod", {"v": "dx"}),
    "constraints_jtprod": Call("constraints_jtprod", {"v": "y"}),
    "lagrangian_hprod": Call("lagrangian_hprod", {"y": "y", "v": "dx"}),
    "lagrangian_gradient": Call("lagrangian_gradient", {"y": "y"}),
    "constraint_violations": Call("constraint_violations", {}),
    "bound_violations": Call("bound_violations", {}),
    "evaluate": Call("evaluate", {}),
    "objective_gradient_theta": Call("objective_gradient", {}, "theta"),
    "constraints_jacobian_theta": Call("constraints_jacobian", {}, "theta"),
    "constraints_jprod_theta": Call("constraints_jprod", {"v": "dtheta"}, "theta"),
    "constraints_jtprod_theta": Call("constraints_jtprod", {"v": "y"}, "theta"),
    "lagrangian_gradient_theta": Call("lagrangian_gradient", {"y": "y"}, "theta"),
    "lagrangian_hessian_mixed": Call("lagrangian_hessian", {"y": "y"}, ("x", "theta")),
    "lagrangian_hprod_mixed": Call("lagrangian_hprod", {"y": "y", "v": "dtheta"}, ("x", "theta")),
    "bounds": Call("bounds", {}),
    "bounds_jprod": Call("bounds_jprod", {"v": "dtheta"}),
    "bounds_jtprod": Call("bounds_jtprod", {"v": ("dx", "dx", "y", "y")}),
}
USUAL_CALLS = tuple(CALLS)[:8]
SYMBOLS = dict(zip(CALLS, ("f", "∇f", "c", "Jacobian", "Hessian", "J v", "Jᵀ v", "H v"), strict=False))
FIRST_ORDER = USUAL_CALLS[:4]
FUSED = ("objective", "objective_gradient", "constraints", "constraint_violations")  # outputs of `evaluate`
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
    return list(dict.fromkeys(["x", "theta", *np.ravel([*CALLS[call].arguments.values()]).tolist()]))


def is_matrix(call: str) -> bool:
    """Whether the result is the nonzeros of a sparse matrix."""
    return CALLS[call].method in STRUCTURES


def draw_inputs(workload: Workload, ncon: int, batch: int, dtype: str = "float64") -> Inputs:
    """Seeded inputs around the start point and the default θ; every column of each is different."""
    rng = np.random.default_rng(0)
    start, theta = workload.start[:, None], workload.theta[:, None]
    inputs = {
        "x": start + rng.uniform(-0.1, 0.1, (start.size, batch)),
        "theta": theta * rng.uniform(0.9, 1.1, (theta.size, batch)),
        "y": rng.uniform(-1, 1, (ncon, batch)),
        "dx": rng.uniform(-1, 1, (start.size, batch)),
        "dtheta": rng.uniform(-1, 1, (theta.size, batch)),
    }
    return {name: values.astype(dtype, copy=False) for name, values in inputs.items()}


def bind(model: Any, call: str, inputs: Inputs, **options: Any) -> Callable[[], Any]:
    """A call of a `BatchModel` with all its arguments filled in."""
    method, arguments, wrt = CALLS[call]
    for keyword, name in arguments.items():
        options[keyword] = inputs[name] if isinstance(name, str) else tuple(inputs[each] for each in name)
    if wrt != "x":
        options["wrt"] = wrt
    if method == "evaluate":
        options["outputs"] = FUSED
    point = [inputs["theta"]] if method.startswith("bounds") else [inputs["x"], inputs["theta"]]
    return partial(getattr(model, method), *point, **options)


def map_result(function: Callable[[Any], Any], result: Any) -> Any:
    """The function of each array of a result, which is one array, a tuple or a dict."""
    if isinstance(result, dict):
        return {key: function(array) for key, array in result.items()}
    return tuple(map(function, result)) if isinstance(result, tuple) else function(result)


def as_rows(result: Any, to_host: Callable[[Any], np.ndarray] = np.asarray) -> np.ndarray:
    """The arrays of a result, one above the other, as (entries, B) on the host."""
    parts: list[np.ndarray] = []
    map_result(lambda array: parts.append(to_host(array)), result)
    return np.vstack(parts) if len(parts) > 1 else np.atleast_2d(parts[0])


def pattern_of(model: Any, call: str) -> Pattern | None:
    """The structure of a `BatchModel`'s result, if that is a sparse matrix."""
    return getattr(model, STRUCTURES[CALLS[call].method])(CALLS[call].wrt) if is_matrix(call) else None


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
    count = max(our_places.max(initial=0), their_places.max(initial=0)) + 1
    worst = []
    for begin in range(0, ours.shape[1], 32):  # few columns at once: a peer's result is often transposed
        block = ours[:, begin : begin + 32]
        difference = np.zeros((count, block.shape[1]))
        difference[our_places] = block
        difference[their_places] -= theirs[:, begin : begin + 32]
        worst.append(np.abs(difference).max())
    return float(np.max(worst) / (max(ours.max(initial=0), -ours.min(initial=0)) or 1))
