"""What `solve` returns."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np

from batchnlp.kernels.runtime.device import Array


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
    iterate. The fields from `status` on are always NumPy's.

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

    def __repr__(self) -> str:
        return f"Solution({', '.join(f'{n:,} {status.label}' for status, n in self.counts().items())})"
