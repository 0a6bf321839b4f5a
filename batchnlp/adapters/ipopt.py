"""Real Ipopt on a model's derivatives, through the `ipopt` extra."""

import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchnlp.adapters.instance import Vector, one_point, require_float64
from batchnlp.evaluation.batch_model import BatchModel

# Ipopt's ApplicationReturnStatus.
_STOPPED, _WALL_TIME_LIMIT = 5, -5
_STATUS_NAMES = {
    0: "solved",
    1: "solved to an acceptable level",
    2: "infeasible",
    3: "search direction too small",
    4: "diverging iterates",
    6: "feasible point found",
    -1: "iteration limit",
    -2: "restoration failed",
    -3: "error in the step computation",
    -4: "CPU time limit",
    _WALL_TIME_LIMIT: "wall time limit",
    -10: "too few degrees of freedom",
    -11: "invalid problem definition",
    -12: "invalid option",
    -13: "invalid number",
}


@dataclass(frozen=True)
class IpoptResult:
    """The duals satisfy sense·∇f + Jᵀy − z_lower + z_upper = 0. `status` is Ipopt's own return code."""

    x: NDArray[np.float64]
    y: NDArray[np.float64]
    z_lower: NDArray[np.float64]
    z_upper: NDArray[np.float64]
    objective: float
    iterations: int
    status: int

    @property
    def solved(self) -> bool:
        return self.status == 0

    @property
    def message(self) -> str:
        return _STATUS_NAMES.get(self.status, f"Ipopt's return code {self.status}")


def solve_with_ipopt(
    bm: BatchModel,
    theta: Vector | None = None,
    x0: Vector | None = None,
    *,
    max_wall_time: float = math.inf,
    **options: int | float | str,
) -> IpoptResult:
    """Solve one instance. `options` are Ipopt's own, such as `tol=1e-6` or `print_level=5`."""
    # `max_wall_time` is kept here, since ipyopt's wheels hold Ipopt 3.12 and the option came with 3.14.
    deadline = time.monotonic() + max_wall_time
    try:
        import ipyopt
    except ImportError:
        raise ImportError("Ipopt is not installed; install batchnlp with its `ipopt` extra") from None
    require_float64(bm, "Ipopt")
    x, theta = one_point(bm, x0, theta, "x0")
    x_lower, x_upper, c_lower, c_upper = bm.bounds(theta)
    sense, iterations = bm.sense, 0

    def goes_on(mode: int, iteration: int, *_: Any) -> bool:
        nonlocal iterations
        iterations = iteration
        return time.monotonic() < deadline

    problem = ipyopt.Problem(
        bm.nvar,
        x_lower,
        x_upper,
        bm.ncon,
        c_lower,
        c_upper,
        bm.jacobian_structure(),
        bm.hessian_structure(),
        lambda x: float(sense * bm.objective(x, theta)),
        lambda x, out: np.multiply(sense, bm.objective_gradient(x, theta), out=out),
        lambda x, out: bm.constraints(x, theta, out=out),
        lambda x, out: bm.constraints_jacobian(x, theta, out=out),
        lambda x, y, weight, out: bm.lagrangian_hessian(x, theta, y=y, obj_weight=sense * weight, out=out),
        intermediate_callback=goes_on,
        ipopt_options={"print_level": 0, "sb": "yes"} | options,
    )
    y, z_lower, z_upper = np.zeros(bm.ncon), np.zeros(bm.nvar), np.zeros(bm.nvar)
    x, _, status = problem.solve(x, mult_g=y, mult_x_L=z_lower, mult_x_U=z_upper)
    status = _WALL_TIME_LIMIT if status == _STOPPED else status
    # Ipopt takes fixed variables out of the problem; their multipliers follow from stationarity.
    fixed = x_lower == x_upper
    slope = bm.lagrangian_gradient(x, theta, y=y, obj_weight=sense)[fixed]
    z_lower[fixed], z_upper[fixed] = np.maximum(slope, 0), np.maximum(-slope, 0)
    return IpoptResult(x, y, z_lower, z_upper, float(bm.objective(x, theta)), iterations, int(status))
