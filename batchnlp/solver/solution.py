"""What `solve` returns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np

from batchnlp.kernels.runtime.device import Array
from batchnlp.modelling.blocks import Blocks, choices

VECTORS = ("x", "y", "z_lower", "z_upper")
# Whose rows each vector of a solution has.
KIND_OF = {"x": "x", "y": "constraints", "z_lower": "x", "z_upper": "x", "theta": "theta"}


class Status(IntEnum):
    """How an instance ended. `message` says what to try."""

    SOLVED = 0
    NEARLY_SOLVED = 1
    INFEASIBLE = 2
    UNBOUNDED = 3
    ITERATION_LIMIT = 4
    TIME_LIMIT = 5
    STALLED = 6
    INVALID_NUMBER = 7

    @property
    def label(self) -> str:
        """The name in plain words, such as "iteration limit"."""
        return self.name.lower().replace("_", " ")

    @property
    def message(self) -> str:
        return _MESSAGES[self]


_MESSAGES = {
    Status.SOLVED: "The optimality conditions hold to the tolerance.",
    Status.NEARLY_SOLVED: "Progress ended within 100 times the tolerance, as it does where the optimum has "
    "no multipliers or the model is not smooth. Use x if that is close enough, or try another x0.",
    Status.INFEASIBLE: "No point nearby meets the constraints. Check θ and the bounds; if the constraints "
    "are not convex, try another x0.",
    Status.UNBOUNDED: "The iterates grow without limit. Bound the variables, or check the objective's sign.",
    Status.ITERATION_LIMIT: "The iteration limit was reached. Raise max_iter, or pass this solution as x0.",
    Status.TIME_LIMIT: "The time limit was reached. Raise time_limit, or continue from this solution.",
    Status.STALLED: "No step makes progress. Look for a kink (abs, maximum, where) or an infinite slope "
    "at x, or try another x0 or fallback='ipopt'.",
    Status.INVALID_NUMBER: "A bound, a value or a derivative is not a number at x. Check θ, and keep x "
    "inside the functions' domains with bounds or another x0.",
}


@dataclass(frozen=True, repr=False)
class Solution:
    """One column for each instance, or no batch axis if no input had one.

    The duals satisfy sense·∇f + Jᵀy − z_lower + z_upper = 0 with z ≥ 0. An unsolved instance holds its last
    iterate. The fields from `status` on are always NumPy's. `solution[name]` is a variable or a parameter, in
    its own shape and then the batch axis.

    Attributes:
        theta: The parameters that were solved for.
        objective: As written, also when maximising.
        status: Codes that compare equal to the members of `Status`; without a batch axis, a member itself.
        primal_residual: The largest violation of a constraint, in the model's own units.
        dual_residual: The largest entry of the Lagrangian's gradient, times its variable's size, relative to
            the objective's slopes and size.
        complementarity: The sum of the multipliers times their distances to the bounds, relative to the
            objective. It estimates the objective's relative error.
        used_fallback: Whether the answer is the fallback solver's.
        handed_over: Whether `method` could not finish the instance, so that the general method ran.
        method: The name of the method that was chosen for the batch.
        layouts: The model's blocks of "x", "theta" and "constraints".
    """

    x: Array
    y: Array
    z_lower: Array
    z_upper: Array
    theta: Array
    objective: Array
    status: Any
    iterations: Any
    primal_residual: Any
    dual_residual: Any
    complementarity: Any
    used_fallback: Any
    handed_over: Any = False
    method: str = "interior-point"
    layouts: Mapping[str, Blocks] | None = None

    __iter__ = None  # Python would otherwise iterate by `self[0]`, `self[1]` and so on

    def __getitem__(self, name: str) -> Array:
        if not isinstance(name, str):
            raise TypeError(f"a Solution is indexed by a name, got {name!r}; select() picks instances")
        variables, parameters = self._layout("x"), self._layout("theta")
        if name in variables.spans:
            return variables.pick(name, self.x)
        if name in parameters.spans:
            return parameters.pick(name, self.theta)
        if name in self._layout("y").spans:
            raise KeyError(f"{name!r} is a constraint; its multipliers are dual({name!r})")
        names = [*variables.spans, *parameters.spans]
        raise KeyError(f"{name!r} is no variable or parameter: {choices(name, names)}")

    def dual(self, name: str) -> Array:
        """The multipliers `y` of one constraint, in its own shape and then the batch axis."""
        constraints = self._layout("y")
        if name in constraints.spans:
            return constraints.pick(name, self.y)
        if name in self._layout("x").spans:
            raise KeyError(f"{name!r} is a variable; see blocks('z_lower') and blocks('z_upper')")
        raise KeyError(f"{name!r} is no constraint: {choices(name, constraints.spans)}")

    def blocks(self, field: str = "x") -> dict[str, Array]:
        """The field "x", "y", "z_lower", "z_upper" or "theta" as a dict of blocks."""
        if field not in KIND_OF:
            raise ValueError(f"field must be one of {', '.join(map(repr, KIND_OF))}, got {field!r}")
        return self._layout(field).split(getattr(self, field))

    @property
    def solved(self) -> Any:
        """Where the test of optimality is passed."""
        return np.equal(self.status, Status.SOLVED)

    @property
    def message(self) -> str:
        """A line for each status that occurs, with its count and what to try."""
        total = np.size(self.status)
        return "\n".join(f"{n:,} of {total:,} {s.label}: {s.message}" for s, n in self.counts().items())

    def counts(self) -> dict[Status, int]:
        """The number of instances with each status that occurs."""
        codes, counts = np.unique(self.status, return_counts=True)
        return {Status(code): int(count) for code, count in zip(codes, counts, strict=True)}

    def select(self, columns: Any) -> "Solution":
        """The instances that a slice, a mask or an array of indices picks. An integer drops the axis."""
        if not np.ndim(self.status):
            raise IndexError("this Solution has no batch axis to select from")
        picked = {name: array[..., columns][()] for name, array in vars(self).items() if np.ndim(array)}
        if not np.ndim(picked["status"]):
            picked["status"] = Status(picked["status"])
        return replace(self, **picked)

    def _layout(self, field: str) -> Blocks:
        if self.layouts is None:
            raise ValueError("this Solution did not come from solve, and has no names; use Model.split")
        return self.layouts[KIND_OF[field]]

    def __repr__(self) -> str:
        return f"Solution({', '.join(f'{n:,} {status.label}' for status, n in self.counts().items())})"
