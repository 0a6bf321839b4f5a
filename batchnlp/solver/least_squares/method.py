"""A fit: Gauss-Newton steps to near the minimum, Newton's steps to finish, and the test.

Gauss-Newton converges only linearly if the residuals do not vanish, and the test asks for many digits.
"""

import numpy as np

from batchnlp.loops import Factor, Problem, State, is_late, repeat, stop_if
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.extremes import clip
from batchnlp.solver.instance import Answer, Instance, final_status, trace
from batchnlp.solver.least_squares.damping import (
    FIRST_DAMPING,
    Quadratic,
    QuadraticModel,
    descend,
    diagonal_first,
)
from batchnlp.solver.least_squares.normal_equations import NormalEquations
from batchnlp.solver.optimality import ROUNDING, Point, errors_at
from batchnlp.solver.specialists import Request, Runner, Unfit
from batchnlp.solver.units import Scaled, diagonal, model_bounds, scale

_MOST_ITERATIONS, _MOST_SHARE = 250, 0.8  # or this share of max_iter: then the general method may do better
_NEAR = 1e-3  # the relative size of the last Gauss-Newton step
# Gauss-Newton is slow with large residuals, and Newton in a valley, so they take turns. Each turn of the
# first is twice as long as the last, and both go on to steps that are finer.
_FIRST_STEPS, _NEWTON_STEPS, _FINER = 20, 10, 1e-3
_LEAST_TURNS = 3  # a further one is only for a fit that has used up its steps
_FURTHEST = 1e10  # times the start: at a point that has run away, rounding would excuse any slope
_SLIGHT = 1e-2  # of the sum of squares: a curvature, over a variable's size, that is a plateau's
_DEFINITE = 1e-13  # the share of its diagonal that a positive definite matrix can lose


def prepare_least_squares(request: Request) -> Runner:
    if request.has_log:
        raise Unfit("it keeps no log")
    equations = NormalEquations(request.bm)
    return trace(request.bm, lambda instance: levenberg_marquardt(instance, equations))


def levenberg_marquardt(instance: Instance, equations: NormalEquations) -> Answer:
    problem, guess, (tol, max_iter), _ = instance
    start = clip(guess.x, *model_bounds(problem)[0])
    fit = State(x=start, value=np.inf, damping=FIRST_DAMPING, iterations=0)
    turn = State(precision=1.0, steps=_FIRST_STEPS, number=1)
    most = fn.minimum(max_iter, fn.maximum(_MOST_ITERATIONS, _MOST_SHARE * max_iter))

    def after(steps: Expr | int) -> Expr:
        return fn.minimum(fit.iterations + steps, most)

    @repeat(ends_when_late=False)
    def answer() -> Answer:
        limit = after(turn.steps)
        descend(instance, equations.model(problem.theta), fit, turn.precision * _NEAR, limit)
        is_last = (turn.number >= _LEAST_TURNS) & (fit.iterations < limit)
        exact = _exact_model(problem, equations)
        has_settled = descend(instance, exact, fit, turn.precision * tol, after(_NEWTON_STEPS))
        scaled = scale(problem, start)
        point = _with_multipliers(scaled, fit.x / scaled.units.x)
        errors = errors_at(scaled, point, tol)
        # A sum of squares that vanishes is least, whatever its curvature.
        squares = fit.value / scaled.units.objective
        is_zero = squares <= fn.minimum(tol * errors.objective_size, _vanishing(scaled, point, tol))
        is_solved = (errors.worst <= tol) & (abs(point.objective) < np.inf)
        # In a narrow valley the slope passes the test long before the steps end.
        is_solved &= _is_convex(scaled, point, squares) & has_settled | is_zero
        is_solved &= fn.max(abs(fit.x) / fn.maximum(abs(start), 1)) < _FURTHEST
        status = final_status(instance, is_solved, fit.iterations)
        found = Answer.at(scaled, point, errors, status, fit.iterations)
        stop_if(is_solved | is_last | (fit.iterations >= most) | is_late())
        turn.precision = fn.maximum(turn.precision * _FINER, _FINER ** (_LEAST_TURNS - 1))
        turn.steps, turn.number = 2 * turn.steps, turn.number + 1
        return found

    return answer


def _exact_model(problem: Problem, equations: NormalEquations) -> QuadraticModel:
    rows, columns, places = diagonal_first(*problem.hessian_structure(), problem.nvar)

    def at(x: Expr) -> Quadratic:
        half, y = problem.sense / 2, np.zeros(0)
        gradient = problem.lagrangian_gradient(x, y=y, obj_weight=half)
        hessian = fn.segment_sum(problem.lagrangian_hessian(x, y=y, obj_weight=half), places, len(rows))
        return Quadratic(equations.at(x, problem.theta).value, gradient, hessian)

    return QuadraticModel(rows, columns, at)


def _with_multipliers(problem: Scaled, x: Expr) -> Point:
    """A bound that x is on takes the slope that pushes against it."""
    (lower, upper), none = problem.x_bounds, fn.stack([0.0])[:0]
    point = Point.of(problem, x, none, none, none)
    return point._replace(
        z_lower=fn.where(x <= lower, fn.relu(point.gradient), 0),
        z_upper=fn.where(x >= upper, fn.relu(-point.gradient), 0),
    )


def _vanishing(problem: Scaled, point: Point, tol: Expr) -> Expr:
    """The scaled sum of squares of residuals that are `tol` in the model's units, or else rounding.

    The objective's size will not do alone: it comes from the start, and is huge if that was far off.
    """
    curvatures = abs(diagonal(point.hessian, problem.hessian_structure, problem.nvar))
    return fn.maximum(tol**2 / problem.units.objective, ROUNDING**2 * fn.sum(curvatures * point.x**2))


def _is_convex(problem: Scaled, point: Point, squares: Expr) -> Expr:
    """Whether the true Hessian is positive definite in the variables that no bound holds.

    Near an inflection or on a plateau it is so only just, beside the sum of `squares`.
    """
    (rows, columns), n = problem.hessian_structure, problem.nvar
    curvatures = abs(diagonal(point.hessian, problem.hessian_structure, n))
    # A multiplier of the size of rounding holds nothing.
    is_held = point.z_lower + point.z_upper > np.sqrt(ROUNDING) * curvatures * fn.maximum(abs(point.x), 1)
    is_free = ~is_held & (problem.x_bounds.lower != problem.x_bounds.upper)
    inertia = Factor(n, rows, columns).factorise(
        fn.where(is_free[rows] & is_free[columns], point.hessian, 0),
        fn.where(is_free, -_DEFINITE * curvatures, 1),
    )
    is_slight = is_free & (curvatures * fn.maximum(point.x**2, 1) < _SLIGHT * squares)
    return (inertia.positive == n) & (fn.sum(is_slight) == 0)
