"""What `solve` returns."""

from dataclasses import dataclass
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
    Status.NEARLY_SOLVED: "Progress ended within 100 times the tolerance. Raise tol, or rescale the model.",
    Status.INFEASIBLE: "No point nearby violates the constraints less than x does. Check θ and the bounds; "
    "if the constraints are not convex, try another x0.",
    Status.UNBOUNDED: "The iterates grow without limit. Bound the variables, or check the objective's sign.",
    Status.ITERATION_LIMIT: "The iteration limit was reached. Raise max_iter, or give a better x0.",
    Status.TIME_LIMIT: "The time limit was reached. Raise time_limit, or continue from this solution.",
    Status.STALLED: "No step makes progress. Check that the model is smooth and well scaled, or try "
    "another x0 or fallback='ipopt'.",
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
        primal_residual: The largest violation of a constraint or a bound, unscaled.
        dual_residual: The largest entry of the Lagrangian's gradient, relative to the larger of 1 and a
            hundredth of the objective's gradient and of the mean multiplier.
        complementarity: The largest product of a multiplier and its distance to the bound, relative likewise.
        used_fallback: Whether the answer is the fallback solver's.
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

    @property
    def solved(self) -> Any:
        """Where all three residuals are within the tolerance."""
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
        picked = {name: array[..., columns][()] for name, array in vars(self).items()}
        if not np.ndim(picked["status"]):
            picked["status"] = Status(picked["status"])
        return Solution(**picked)

    def __repr__(self) -> str:
        return f"Solution({', '.join(f'{n:,} {status.label}' for status, n in self.counts().items())})"
