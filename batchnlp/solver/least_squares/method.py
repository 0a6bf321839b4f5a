"""The Levenberg-Marquardt method, projected on the bounds.

A step solves (JᵀJ + λD)·s = −Jᵀr in the variables that no bound holds. D is the largest diagonal of JᵀJ so
far, as in MINPACK, so the iterates do not depend on units. λ follows the ratio of the actual to the predicted
decrease (Nielsen, 1999).
"""

import numpy as np

from batchnlp.loops import Factor, State, is_late, repeat, stop_if
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.extremes import clip
from batchnlp.solver.instance import Answer, Instance, final_status, trace
from batchnlp.solver.least_squares.normal_equations import NormalEquations, Quadratic
from batchnlp.solver.optimality import ROUNDING, Point, errors_at
from batchnlp.solver.specialists import Request, Runner, Unfit
from batchnlp.solver.units import Scaled, diagonal, model_bounds, scale

_FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING = 1e-3, 1e-15, 1e16
_FASTEST_FALL = 0.1  # of the damping, in one step
_ACCEPTED_RATIO = 1e-4
_MOST_ITERATIONS = 250  # a fit that needs more has large residuals, which call for the Hessian
_PRECISION, _ATTEMPTS = 1e-3, 2  # the last step's relative size is tol times this, once for each attempt
_FURTHEST = 1e10  # times the start: at a point that has run away, rounding would excuse any slope
_DEFINITE = 1e-13  # the share of its diagonal that a positive definite matrix can lose


def prepare_least_squares(request: Request) -> Runner:
    if request.has_log:
        raise Unfit("it keeps no log")
    equations = NormalEquations(request.bm)
    return trace(request.bm, lambda instance: levenberg_marquardt(instance, equations))


def levenberg_marquardt(instance: Instance, equations: NormalEquations) -> Answer:
    problem, guess, (tol, max_iter), _ = instance
    start = clip(guess.x, *model_bounds(problem)[0])
    fit = State(x=start, damping=_FIRST_DAMPING, value=np.inf, iterations=0, precision=_PRECISION * tol)

    @repeat(most=_ATTEMPTS, ends_when_late=False)
    def answer() -> Answer:
        _descend(instance, equations, fit)
        scaled = scale(problem, fit.x)
        point = _with_multipliers(scaled, fit.x / scaled.units.x)
        errors = errors_at(scaled, point, tol)
        # A sum of squares that vanishes is least, whatever its curvature.
        is_zero = fit.value / scaled.units.objective <= tol * errors.objective_size
        is_solved = (errors.worst <= tol) & (abs(point.objective) < np.inf)
        is_solved &= _is_convex(scaled, point) | is_zero
        is_solved &= fn.max(abs(fit.x) / fn.maximum(abs(start), 1)) < _FURTHEST
        status = final_status(instance, is_solved, fit.iterations)
        found = Answer.at(scaled, point, errors, status, fit.iterations)
        stop_if(is_solved | (fit.iterations >= fn.minimum(max_iter, _MOST_ITERATIONS)) | is_late())
        fit.precision *= _PRECISION
        return found

    return answer


def _descend(instance: Instance, equations: NormalEquations, fit: State) -> None:
    """Take steps until they are negligible, or no longer lower the sum."""
    problem, n = instance.problem, equations.nvar
    (lower, upper), most = model_bounds(problem)[0], fn.minimum(instance.stopping.max_iter, _MOST_ITERATIONS)
    factor = Factor(n, equations.rows, equations.columns)
    best = State(value=np.inf, gradient=np.zeros(n), matrix=np.zeros(len(equations.rows)))
    search = State(x=fit.x, metric=np.zeros(n), predicted=0.0, noise=0.0, growth=2.0, zero=0.0)

    @repeat
    def _() -> None:
        trial, is_first = equations.at(search.x, problem.theta), best.value == np.inf
        is_finite = trial.value + fn.sum(trial.matrix[:n]) < np.inf
        ratio = (best.value - trial.value + search.noise) / (search.predicted + search.noise)
        is_better = is_finite & (is_first | (search.predicted > 0) & (ratio > _ACCEPTED_RATIO))
        change = fn.where(is_better, fn.maximum(_FASTEST_FALL, 1 - (2 * ratio - 1) ** 3), search.growth)
        fit.set_where(~is_first, damping=fn.maximum(fit.damping * change, _LEAST_DAMPING))
        fit.iterations += is_better & ~is_first
        search.growth = fn.where(is_better, 2, 2 * search.growth)
        search.set_where(is_first, zero=fit.precision**4 * trial.value)
        fit.set_where(is_better, x=search.x)
        best.set_where(is_better, **trial._asdict())
        search.metric = fn.maximum(search.metric, best.matrix[:n])

        now, x = Quadratic(best.value, best.gradient, best.matrix), fit.x
        is_free = ~((x <= lower) & (now.gradient >= 0) | (x >= upper) & (now.gradient <= 0))
        is_free &= now.matrix[:n] > 0
        shift = fit.damping * search.metric
        factor.factorise(
            fn.where(is_free[equations.rows] & is_free[equations.columns], now.matrix, 0),
            fn.where(is_free, shift, 1),
        )
        target = x - factor.solve(fn.where(is_free, now.gradient, 0))[0]
        target = fn.where(abs(target) < np.inf, target, x)
        step = clip(target, lower, upper) - x

        curvature = equations.curvature(now.matrix, step)
        predicted = -2 * fn.sum(now.gradient * step) - curvature
        size = now.value + fn.sum(now.matrix[:n] * x * x)  # about the square of the data's
        noise = ROUNDING * fn.sqrt(now.value) * fn.sqrt(size)
        is_undamped = fn.sum(shift * step * step) <= curvature
        is_small = fn.sum(now.matrix[:n] * (target - x) ** 2) <= fit.precision**2 * size
        is_noise = is_better & ~is_first & (predicted <= noise) & (abs(predicted) >= search.predicted)
        is_spent = (fit.iterations >= most) | (fit.damping > _MOST_DAMPING) | ~(now.value < np.inf)
        is_last = is_undamped & is_small & ~is_spent
        search.x, search.predicted, search.noise = clip(target, lower, upper), predicted, noise
        fit.set_where(is_last, x=search.x)
        fit.set_where(is_better, value=now.value)
        stop_if(is_last | is_spent | is_undamped & is_noise | (now.value <= search.zero))


def _with_multipliers(problem: Scaled, x: Expr) -> Point:
    """A bound that x is on takes the slope that pushes against it."""
    (lower, upper), none = problem.x_bounds, fn.stack([0.0])[:0]
    point = Point.of(problem, x, none, none, none)
    return point._replace(
        z_lower=fn.where(x <= lower, fn.relu(point.gradient), 0),
        z_upper=fn.where(x >= upper, fn.relu(-point.gradient), 0),
    )


def _is_convex(problem: Scaled, point: Point) -> Expr:
    """Whether the true Hessian is positive definite in the variables that no bound holds."""
    (rows, columns), n = problem.hessian_structure, problem.nvar
    curvatures = abs(diagonal(point.hessian, problem.hessian_structure, n))
    # A multiplier of the size of rounding holds nothing.
    is_held = point.z_lower + point.z_upper > np.sqrt(ROUNDING) * curvatures * fn.maximum(abs(point.x), 1)
    is_free = ~is_held & (problem.x_bounds.lower != problem.x_bounds.upper)
    inertia = Factor(n, rows, columns).factorise(
        fn.where(is_free[rows] & is_free[columns], point.hessian, 0),
        fn.where(is_free, -_DEFINITE * curvatures, 1),
    )
    return inertia.positive == n
