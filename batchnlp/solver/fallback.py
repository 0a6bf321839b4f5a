"""Handing the unsolved instances to Ipopt, whose answers must pass the same test of optimality."""

import importlib.util
import time

import numpy as np

from batchnlp.adapters.ipopt import solve_with_ipopt
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.kernels.runtime.device import Array, Device
from batchnlp.solver.instance import judge_guess, trace
from batchnlp.solver.options import Options
from batchnlp.solver.solution import Solution, Status
from batchnlp.solver.tracing import traced_for

_MARGIN = 1e-3  # Ipopt's errors are absolute, and of each bound alone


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
    tolerances = dict.fromkeys(("tol", "constr_viol_tol", "compl_inf_tol"), _MARGIN * options.tol)
    for column in np.flatnonzero(~solution.solved):
        if (seconds := options.deadline - time.monotonic()) <= 0:
            return
        theta, x0 = home.to_host(solution.theta[:, column]), home.to_host(starts[:, column])
        found = solve_with_ipopt(bm, theta, x0, max_wall_time=seconds, bound_relax_factor=0.0, **tolerances)
        if found.status not in (0, 1):
            continue
        judge = traced_for(bm).method("judge", lambda: trace(bm, judge_guess))
        *vectors, figures = judge(theta, found.x, found.y, found.z_lower, found.z_upper, [options.tol, 0], 0)
        objective, status, _, *residuals = figures
        if status == Status.SOLVED:
            for name, vector in zip(("x", "y", "z_lower", "z_upper"), vectors, strict=True):
                getattr(solution, name)[:, column] = home.xp.asarray(vector)
            for name, value in zip(
                ("primal_residual", "dual_residual", "complementarity"), residuals, strict=True
            ):
                getattr(solution, name)[column] = value
            solution.objective[column], solution.status[column] = objective, Status.SOLVED
            solution.used_fallback[column] = True
            solution.iterations[column] += found.iterations
