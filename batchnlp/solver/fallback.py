"""Handing the unsolved instances to Ipopt, whose answers must pass the same test of optimality."""

import importlib.util
import time

import numpy as np

from batchnlp.adapters.ipopt import IpoptResult, solve_with_ipopt
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.kernels.runtime.device import Array, Device
from batchnlp.solver.interior_point.optimality import TYPICAL_SIZE
from batchnlp.solver.interior_point.start import INFINITE_BOUND
from batchnlp.solver.options import Options
from batchnlp.solver.solution import Solution, Status

_MARGIN = 0.1  # Ipopt measures its errors on the scaled problem


def check_fallback(fallback: str | None) -> None:
    """Refuse before solving what would otherwise fail at the end."""
    if fallback not in (None, "ipopt"):
        raise ValueError(f"fallback must be 'ipopt' or None, got {fallback!r}")
    if fallback and importlib.util.find_spec("ipyopt") is None:
        raise ImportError("fallback='ipopt' needs Ipopt; install batchnlp with its `ipopt` extra")


def retry_with_ipopt(
    bm: BatchModel, starts: Array, solution: Solution, home: Device, options: Options
) -> None:
    """Overwrite the columns that Ipopt solves from the same start, within its own iteration limit."""
    tol = _MARGIN * options.tol
    for column in np.flatnonzero(~solution.solved):
        if (seconds := options.deadline - time.monotonic()) <= 0:
            return
        theta, x0 = home.to_host(solution.theta[:, column]), home.to_host(starts[:, column])
        tolerances = dict.fromkeys(("tol", "constr_viol_tol", "compl_inf_tol"), tol)
        found = solve_with_ipopt(bm, theta, x0, max_wall_time=seconds, **tolerances)
        with np.errstate(all="ignore"):
            residuals = _residuals(bm, theta, found)
        if found.status in (0, 1) and all(residual <= options.tol for residual in residuals):
            for name in ("x", "y", "z_lower", "z_upper", "objective"):
                getattr(solution, name)[..., column] = home.xp.asarray(getattr(found, name))
            (
                solution.primal_residual[column],
                solution.dual_residual[column],
                solution.complementarity[column],
            ) = residuals
            solution.status[column], solution.used_fallback[column] = Status.SOLVED, True
            solution.iterations[column] += found.iterations


def _residuals(bm: BatchModel, theta: np.ndarray, found: IpoptResult) -> tuple[float, float, float]:
    x, y, (x_lower, x_upper, c_lower, c_upper) = found.x, found.y, bm.bounds(theta)
    values = np.concatenate([x, bm.constraints(x, theta)])
    lower, upper = np.concatenate([x_lower, c_lower]), np.concatenate([x_upper, c_upper])
    pushes = np.concatenate([found.z_lower, np.maximum(-y, 0), found.z_upper, np.maximum(y, 0)])
    gaps = np.concatenate([values - lower, upper - values])
    is_bound = gaps < INFINITE_BOUND / 2
    steepness = abs(bm.objective_gradient(x, theta)[x_lower != x_upper]).max(initial=0)
    size = max(1, max(steepness, pushes.sum() / max(1, is_bound.sum())) / TYPICAL_SIZE)
    slope = bm.lagrangian_gradient(x, theta, y=y, obj_weight=bm.sense) - found.z_lower + found.z_upper
    dual = abs(np.concatenate([slope, pushes[~is_bound]])).max()
    products = (pushes * gaps)[is_bound & np.tile(lower != upper, 2)]
    return -gaps.min(initial=0), dual / size, products.max(initial=0) / size
