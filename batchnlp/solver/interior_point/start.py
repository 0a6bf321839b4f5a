"""The first iterate: inside the bounds, and with least-squares or given multipliers (section 3.6)."""

from typing import Any

import numpy as np

from batchnlp.loops import when
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.extremes import clip, largest
from batchnlp.solver.instance import Guess
from batchnlp.solver.interior_point.formulation import Formulation, Position, Region
from batchnlp.solver.interior_point.iterate import RUNNING, Filter, History, Iterate, Path, Setup
from batchnlp.solver.interior_point.multipliers import estimate_multipliers
from batchnlp.solver.solution import Status
from batchnlp.solver.units import Bounds, Scaled

COLD_MU = 0.1
_LEAST_MU, _LARGEST_MU = 1e-13, 10.0  # of a warm start
_WIDEST = 0.1  # share of a variable's size or range by which centring may move it
_COLD_PUSH, _WARM_PUSH = 1e-2, 1e-14
_LEAST_SHARE, _MU_BY_DUAL = 0.03, 1e-4


def start(setup: Setup, form: Formulation, guess: Guess) -> Path:
    problem, rows = setup.problem, form.slack_rows
    c_lower, c_upper = problem.c_bounds
    is_equality = c_lower == c_upper
    s_bounds = Bounds(*(fn.where(is_equality, 0, bound)[rows] for bound in problem.c_bounds))
    lower, upper = map(fn.concatenate, zip(problem.x_bounds, s_bounds, strict=True))
    region = Region(lower=lower, upper=upper, target=fn.where(is_equality, c_lower, 0), caution=0.0)
    w, z_lower, z_upper, mu = cold_iterate(form, region, problem, guess.x / problem.units.x, push_for(guess))
    iterate = Iterate(
        w=w,
        y=np.zeros(form.ncon),
        z_lower=z_lower,
        z_upper=z_upper,
        mu=mu,
        iterations=0,
        verdict=_verdict(*map(fn.concatenate, zip(problem.x_bounds, problem.c_bounds, strict=True))),
    )
    path = Path(setup, form, region, iterate, History(), Filter())
    is_running, is_warm = iterate.verdict == RUNNING, guess.is_warm()
    when(is_running & is_warm)(lambda: _take_multipliers(path, guess))
    if form.ncon:
        when(is_running & ~is_warm)(lambda: estimate_multipliers(path))
    return path


def cold_iterate(
    form: Formulation, region: Region, problem: Scaled, guess: Expr, push: Any
) -> tuple[Expr, Expr, Expr, float]:
    """w, z_lower, z_upper and μ."""
    x, slack_bounds = (
        problem.x_bounds.inside(guess, push),
        Bounds(region.lower[form.nvar :], region.upper[form.nvar :]),
    )
    at = Position(
        form, region, fn.concatenate([x, slack_bounds.inside(problem.constraints(x)[form.slack_rows], push)])
    )
    return at.w, at.has_lower, at.has_upper, COLD_MU


def centre(path: Path, mu: Expr, furthest: Any = np.inf) -> None:
    """Go on with this μ, with no product of a multiplier and its distance below it.

    Of the two, the smaller is raised, so that an active bound stays active and an inactive one inactive.
    No entry of w moves by more than `furthest`.
    """
    it, at = path.iterate, path.position()
    widest = fn.minimum(fn.minimum(fn.sqrt(mu), furthest), _WIDEST * fn.minimum(1, at.upper - at.lower))
    low, high = (fn.minimum(mu / z, widest) for z in (it.z_lower, it.z_upper))
    there = path.position(clip(it.w, at.lower + low, at.upper - high))
    it.w, it.mu = there.w, mu
    it.z_lower = fn.maximum(it.z_lower, mu * there.per_below)
    it.z_upper = fn.maximum(it.z_upper, mu * there.per_above)


def push_for(guess: Guess) -> Expr:
    return fn.where(guess.is_warm(), _WARM_PUSH, _COLD_PUSH)


def _verdict(lower: Expr, upper: Expr) -> Expr:
    is_crossed = largest((lower > upper) | (lower == np.inf) | (upper == -np.inf))
    is_invalid = largest(~((lower == lower) & (upper == upper)))
    return fn.where(
        is_invalid, int(Status.INVALID_NUMBER), fn.where(is_crossed, int(Status.INFEASIBLE), RUNNING)
    )


def _take_multipliers(path: Path, guess: Guess) -> None:
    """μ is what the guess's products imply, or more if it is far from feasible or from stationary."""
    it, at, problem, n = path.iterate, path.position(), path.setup.problem, path.form.nvar
    units, x = problem.units, it.w[:n]
    y = guess.y * units.rows / units.objective
    slope = problem.lagrangian_gradient(x, y, 1.0)
    has_z = largest(guess.z_lower, guess.z_upper) > 0

    def multipliers(has: Expr, given: Expr, sign: float) -> Expr:
        of_x = fn.where(has_z, given * units.x / units.objective, sign * slope)
        return fn.where(has, fn.relu(fn.concatenate([of_x, -sign * y[path.form.slack_rows]])), 0)

    z_lower, z_upper = (
        multipliers(at.has_lower, guess.z_lower, 1),
        multipliers(at.has_upper, guess.z_upper, -1),
    )
    products = fn.where(at.has_lower, z_lower * at.below, 0) + fn.where(at.has_upper, z_upper * at.above, 0)
    count = fn.sum(fn.where(z_lower > 0, 1, 0) + fn.where(z_upper > 0, 1, 0))
    primal = largest(abs(at.residual(problem.constraints(x))))
    dual = largest(fn.where(at.is_free, abs(at.lagrangian_slope(y, slope) - z_lower + z_upper), 0))
    mu = fn.maximum(
        fn.sum(products) / fn.maximum(count, 1), primal * clip(primal, _LEAST_SHARE, 1) + _MU_BY_DUAL * dual
    )
    it.y, it.z_lower, it.z_upper = y, z_lower, z_upper
    mu = fn.where(mu < _LARGEST_MU, fn.maximum(mu, _LEAST_MU), _LARGEST_MU)
    # A variable in steep rows, such as a voltage, must not add much to their violation.
    steepness = fn.segment_sum(
        abs(problem.constraints_jacobian(x)), problem.jacobian_structure[1], path.form.size
    )
    centre(path, mu, fn.maximum(primal, fn.sqrt(mu)) / steepness)
