"""Newton's method with backtracking, projected on the bounds."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from batchnlp.loops import LU, Problem, State, choose, repeat, stop_if
from batchnlp.loops.inputs import vector
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr, as_expr
from batchnlp.solver.extremes import clip, largest
from batchnlp.solver.instance import Answer, Instance, Stopping, final_status
from batchnlp.solver.newton.chord import Chord
from batchnlp.solver.newton.system import Square
from batchnlp.solver.optimality import Point, errors_at, primal_error
from batchnlp.solver.presolve.rewriting import select_rows
from batchnlp.solver.units import model_bounds, scale

_MOST_STEPS, _MOST_REJECTIONS = 40, 12  # after which the general method has the better chance
_DECREASE = 1e-4  # Armijo's constant
_FOR_MULTIPLIERS = 1e-4  # of the tolerance, as the test also weighs each violation by its multiplier
_VANISHING = 1e-8  # the size of a variable that is zero
_SMALLEST_ROW = 1e-18  # the size of a row whose terms vanish
_FURTHEST = 1e6  # times the start: rounding at a point that has run away excuses no violation
_SINGULAR = 1e10  # a condition number


class _Rows(NamedTuple):
    """The constraints at a point, and whether they hold."""

    residual: Expr
    jacobian: Expr
    violation: Expr
    is_root: Expr


class _Outcome(NamedTuple):
    x: Expr
    iterations: Expr
    violation: Expr
    is_root: Expr


def newton(instance: Instance, square: Square, lu: LU, chord: Chord | None) -> Answer:
    problem, guess, (tol, max_iter), _ = instance
    goal = tol * _FOR_MULTIPLIERS if square.has_objective else tol
    start = clip(chord.improved(problem, guess.x, max_iter) if chord else guess.x, *model_bounds(problem)[0])
    rows_at = functools.partial(_rows_at, problem, square, start, goal)
    iterate = functools.partial(_iterate, instance, square, lu, rows_at)
    if chord is None:
        found = iterate(start, 0)
    else:
        core, rows = chord.core.square, chord.core.rows

        def test(x: Expr) -> tuple[Expr, Expr]:
            along = core.spread(chord.probe * clip(x[core.free], -_FURTHEST, _FURTHEST), problem.nvar)
            terms = vector(select_rows(problem.constraints_jprod(x, v=along).node, rows))
            return _test(problem, goal, x, abs(terms), rows)

        x, steps, violation, is_root, is_slow = chord.approach(problem, start, Stopping(goal, max_iter), test)
        found = choose(
            ~is_root,
            lambda: iterate(fn.where(is_slow, start, x), fn.where(is_slow, 0, steps)),
            lambda: _Outcome(x, steps, violation, is_root),
            rarely=True,
        )
    if square.has_objective:
        return _with_multipliers(instance, square, lu, found)
    # With no objective the multipliers are zero, and the test of optimality is that of the rows alone.
    objective, zeros = problem.objective(found.x), as_expr(np.zeros(problem.nvar))
    status = final_status(instance, found.is_root & (abs(objective) < np.inf), found.iterations)
    figures = fn.stack([objective, status, found.iterations, found.violation, 0, 0])
    return Answer(found.x, zeros[: square.size], zeros, zeros, figures)


def _rows_at(problem: Problem, square: Square, start: Expr, tol: Expr, x: Expr) -> _Rows:
    """The sizes are at most those of `units.scale`, which is too dear here. So the test is no looser."""
    beside_others = _VANISHING * fn.minimum(1, largest(abs(x)))
    least = fn.where(start == 0, beside_others, fn.minimum(abs(start), _VANISHING))
    sizes = clip(abs(x), least, _FURTHEST * fn.maximum(abs(start), 1))
    residual, jacobian = (
        problem.constraints(x) - model_bounds(problem)[1].lower,
        problem.constraints_jacobian(x),
    )
    return _Rows(
        residual, jacobian, *_test(problem, tol, x, square.row_terms(jacobian, sizes), np.arange(square.size))
    )


def _test(problem: Problem, tol: Expr, x: Expr, terms: Expr, rows: np.ndarray) -> tuple[Expr, Expr]:
    """The largest violation, and whether these rows hold. Smaller `terms` only make that stricter."""
    values = vector(select_rows(problem.constraints(x).node, rows))
    lower, upper = (bound[rows] for bound in model_bounds(problem)[1])
    violations = fn.maximum(lower - values, values - upper)
    return largest(violations), primal_error(violations, abs(values) + terms, tol, 1.0, _SMALLEST_ROW) <= tol


def _iterate(
    instance: Instance, square: Square, lu: LU, rows_at: Callable[[Expr], _Rows], first: Expr, steps: Any
) -> _Outcome:
    """Each pass judges the trial point `s.x`, which lies `s.length` along the step from `base.x`."""
    problem, most = instance.problem, fn.minimum(instance.stopping.max_iter, steps + _MOST_STEPS)
    s = State(x=first, iterations=steps, length=0.0, rejections=0)
    base = State(x=first, residual=np.zeros(square.size), step=np.zeros(problem.nvar))

    @repeat
    def last() -> _Outcome:
        x, iterations, is_first = s.x, s.iterations, s.length == 0
        residual, jacobian, violation, is_root = rows_at(x)
        stop_if(is_root)

        step = square.spread(lu.factorise(jacobian[square.entries]).solve(residual), problem.nvar)
        weights: Any = 1.0
        if square.size > 1:  # so that the rows' units do not matter
            terms = abs(residual) + abs(base.residual) + square.row_terms(jacobian, abs(x) + abs(base.step))
            weights = fn.where(terms > 0, 1 / terms, 0)
        now, before = (fn.sum((weights * r) ** 2) for r in (residual, base.residual))
        is_nearer = now < (1 - _DECREASE * s.length) * before
        if square.size > 1:
            is_nearer = is_nearer | _contracts(x, step, base.step, s.length)
        is_accepted = (is_first | is_nearer) & (fn.sum(abs(step)) < np.inf)
        base.set_where(is_accepted, x=x, residual=residual, step=step)
        s.length = fn.where(is_accepted, fn.minimum(4 * s.length + is_first, 1), s.length / 2)
        s.iterations, s.rejections = iterations + is_accepted, s.rejections + ~is_accepted
        s.x = clip(base.x - s.length * base.step, *model_bounds(problem)[0])
        stop_if(fn.where(is_accepted, iterations >= most, is_first | (s.rejections > _MOST_REJECTIONS)))
        return _Outcome(x, iterations, violation, is_root)

    return last


def _contracts(x: Expr, step: Expr, previous: Expr, length: Expr) -> Expr:
    """Whether Newton's step has shrunk, as in Deuflhard's test.

    In an ill-conditioned system, such as a long grid, a step can near the root and still raise the residual.
    """
    sizes = abs(x) + abs(previous)
    now, before = (fn.sum(fn.where(sizes > 0, each / sizes, 0) ** 2) for each in (step, previous))
    return now < (1 - length / 2) ** 2 * before


def _with_multipliers(instance: Instance, square: Square, lu: LU, found: _Outcome) -> Answer:
    """They solve Jᵀy = −∇f. The point is a minimum because no other is feasible nearby, if J is regular."""
    problem, tol, (x, iterations, _, is_root) = instance.problem, instance.stopping.tol, found
    jacobian = problem.constraints_jacobian(x)[square.entries]
    factors, scaled = lu.factorise(jacobian), scale(problem, x)
    y = factors.solve(-problem.sense * problem.objective_gradient(x)[square.free], transposed=True)
    units, zeros = scaled.units, as_expr(np.zeros(problem.nvar))
    point = Point.of(scaled, x / units.x, y * units.rows / units.objective, zeros, zeros)
    errors = errors_at(scaled, point, tol)

    # One solve with a random right-hand side estimates the scaled Jacobian's condition number.
    sizes = fn.maximum(abs(x), units.x)[square.free]
    terms = fn.segment_sum(abs(jacobian) * sizes[square.columns], square.rows, square.size)
    probe = factors.solve(terms * np.random.default_rng(0).uniform(-1, 1, square.size))
    is_isolated = (largest(abs(probe) / sizes) < _SINGULAR) & square.holds(problem)
    is_solved = is_root & (errors.worst <= tol) & (abs(point.objective) < np.inf) & is_isolated
    return Answer.at(scaled, point, errors, final_status(instance, is_solved, iterations), iterations)
