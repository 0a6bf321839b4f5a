"""Newton's method with backtracking, projected on the bounds."""

import numpy as np

from batchnlp.loops import LU, State, repeat, stop_if
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr, as_expr
from batchnlp.solver.extremes import clip, largest
from batchnlp.solver.instance import Answer, Instance, final_status
from batchnlp.solver.newton.chord import Chord
from batchnlp.solver.newton.system import Square
from batchnlp.solver.optimality import Point, errors_at, primal_error
from batchnlp.solver.units import model_bounds, scale

_MOST_STEPS, _MOST_REJECTIONS = 40, 12  # after which the general method has the better chance
_DECREASE = 1e-4
_FOR_MULTIPLIERS = 1e-4  # of the tolerance, as the test also weighs each violation by its multiplier
_VANISHING = 1e-8  # the size of a variable that is zero
_SMALLEST_ROW = 1e-18
_FURTHEST = 1e6  # times the start: rounding at a point that has run away excuses no violation
_SINGULAR = 1e10  # a condition number


def newton(instance: Instance, square: Square, lu: LU, chord: Chord | None) -> Answer:
    problem, guess, (tol, max_iter), _ = instance
    bounds, (target, limit) = model_bounds(problem)
    goal = tol * _FOR_MULTIPLIERS if square.has_objective else tol
    start = clip(guess.x, *bounds)
    x, steps = chord.approach(problem, square, start, goal, max_iter) if chord else (start, 0)
    s = State(x=x, iterations=steps, length=0.0, rejections=0)
    base = State(x=x, residual=np.zeros(square.size), step=np.zeros(problem.nvar))
    most = fn.minimum(max_iter, steps + _MOST_STEPS)

    @repeat
    def last() -> tuple[Expr, ...]:
        x, iterations = s.x, s.iterations
        values, jacobian = problem.constraints(x), problem.constraints_jacobian(x)
        violations = fn.maximum(target - values, values - limit)
        sizes = abs(values) + square.row_terms(jacobian, _sizes(x, start))
        is_root = primal_error(violations, sizes, goal, 1.0, _SMALLEST_ROW) <= goal
        found = x, iterations, is_root, largest(violations), jacobian
        stop_if(is_root)

        residual = values - target
        step = square.spread(lu.factorise(jacobian[square.entries]).solve(residual), problem.nvar)
        terms = abs(residual) + abs(base.residual) + square.row_terms(jacobian, abs(x) + abs(base.step))
        weights = fn.where(terms > 0, 1 / terms, 0)
        now, before = (fn.sum((weights * r) ** 2) for r in (residual, base.residual))
        is_lower = (s.length == 0) | (now < (1 - _DECREASE * s.length) * before)
        is_accepted = is_lower & (fn.sum(abs(step)) < np.inf)
        stop_if(
            fn.where(is_accepted, iterations >= most, (s.length == 0) | (s.rejections >= _MOST_REJECTIONS))
        )
        base.set_where(is_accepted, x=x, residual=residual, step=step)
        s.length = fn.where(
            is_accepted, fn.where(s.length == 0, 1, fn.minimum(4 * s.length, 1)), s.length / 2
        )
        s.iterations, s.rejections = iterations + is_accepted, s.rejections + ~is_accepted
        s.x = clip(base.x - s.length * base.step, *bounds)
        return found

    x, iterations, is_root, violation, jacobian = last
    if square.has_objective:
        return _with_multipliers(instance, square, lu, x, jacobian[square.entries], is_root, iterations)
    # With no objective the multipliers are zero, and the test of optimality is that of the rows alone.
    objective, zeros = problem.objective(x), as_expr(np.zeros(problem.nvar))
    status = final_status(instance, is_root & (abs(objective) < np.inf), iterations)
    return Answer(
        x, zeros[: square.size], zeros, zeros, fn.stack([objective, status, iterations, violation, 0, 0])
    )


def _sizes(x: Expr, start: Expr) -> Expr:
    """At most what `units.scale` would make them, which costs more than solving. So the test is no looser."""
    beside_others = _VANISHING * fn.minimum(1, largest(abs(x)))
    least = fn.where(start == 0, beside_others, fn.minimum(abs(start), _VANISHING))
    return clip(abs(x), least, _FURTHEST * fn.maximum(abs(start), 1))


def _with_multipliers(
    instance: Instance, square: Square, lu: LU, x: Expr, jacobian: Expr, is_root: Expr, iterations: Expr
) -> Answer:
    """They solve Jᵀy = −∇f. The point is a minimum because no other is feasible nearby, if J is regular."""
    problem, tol = instance.problem, instance.stopping.tol
    factors, scaled = lu.factorise(jacobian), scale(problem, x)
    y = factors.solve(-problem.sense * problem.objective_gradient(x)[square.free], transposed=True)
    units, zeros = scaled.units, as_expr(np.zeros(problem.nvar))
    point = Point.of(scaled, x / units.x, y * units.rows / units.objective, zeros, zeros)
    errors = errors_at(scaled, point, tol)

    sizes = fn.maximum(abs(x), units.x)[square.free]
    terms = fn.segment_sum(abs(jacobian) * sizes[square.columns], square.rows, square.size)
    probe = factors.solve(terms * np.random.default_rng(0).uniform(-1, 1, square.size))
    is_isolated = (largest(abs(probe) / sizes) < _SINGULAR) & square.holds(problem)
    is_solved = is_root & (errors.worst <= tol) & (abs(point.objective) < np.inf) & is_isolated
    return Answer.at(scaled, point, errors, final_status(instance, is_solved, iterations), iterations)
