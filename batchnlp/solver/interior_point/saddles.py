"""Leaving a stationary point that is no minimum, along a direction of negative or of no curvature."""

from typing import Any

import numpy as np

from batchnlp.loops import State, repeat, stop_if, when
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.extremes import clip, largest
from batchnlp.solver.interior_point.iterate import Path
from batchnlp.solver.interior_point.newton import Condensed, barrier_curvature, newton_matrix
from batchnlp.solver.interior_point.progress import Measures
from batchnlp.solver.interior_point.start import COLD_MU, centre
from batchnlp.solver.kkt.fixed_order import STATIC_SHIFT
from batchnlp.solver.kkt.system import KktMatrix
from batchnlp.solver.solution import Status
from batchnlp.solver.units import diagonal

_FLAT, _GROWTH, _LARGEST_DELTA = 1e-8, 4.0, 1e20
_INVERSE_ITERATIONS, _TRIALS, _MOST_TRIALS = 15, 12, 60
_LONGEST, _SHORTER = 0.5, -0.5  # the trials alternate between the two ways
_MOST_SADDLES = 100  # a flat valley can hold dozens in a row
_SLIGHT, _FALLEN = 1e-2, 1e-2


def may_be_saddle(path: Path, now: Measures) -> Expr:
    """Otherwise the last step has shown the curvature to be positive."""
    has_fallen = _level(path, now) < _FALLEN  # the static shift may then hide a curvature that matters
    return (path.history.delta > 0) | (path.history.alpha == 0) | has_fallen | _has_flat_variable(path, now)


def leave_saddle(path: Path, now: Measures) -> Expr:
    """Whether a step lowers the Lagrangian by more than the tolerance. If so, it is taken."""
    it, kkt, at = path.iterate, path.setup.kkt, path.position()
    level, tol = _level(path, now), path.setup.stopping.tol
    search = State(delta=_FLAT * level, alpha=0.0, gain=0.0, trials=0)

    @repeat(ends_when_late=False)
    def matrix() -> KktMatrix:
        shifted = newton_matrix(path, now, search.delta, 0.0, STATIC_SHIFT * level)
        stop_if(kkt.factorise(shifted).is_convex | (search.delta > _LARGEST_DELTA))
        search.delta *= _GROWTH
        return shifted

    @when((search.delta > _FLAT * level) | _has_flat_variable(path, now))
    def _() -> None:
        # The shifted matrix is only just convex, so inverse iteration finds the lowest curvature.
        way = State(dw=np.random.default_rng(0).uniform(0.5, 1, path.form.size) * _signs(path.form.size))

        @repeat(most=_INVERSE_ITERATIONS, ends_when_late=False)
        def _() -> None:
            system = Condensed.regularised(path, search.delta, way.dw * at.metric)
            dw = system.step(kkt.solve(matrix, system.rhs(0.0), refine=False)[0])
            way.dw = dw / largest(abs(dw) / fn.maximum(abs(it.w), 1))

        reach = largest(abs(way.dw) * fn.maximum(at.per_below, at.per_above))
        search.alpha = _LONGEST / fn.maximum(reach, 1)
        before = now.merit.value(it.mu) + fn.sum(it.y * now.residual)
        size = fn.maximum(abs(now.merit.objective), 1) if path.form.is_elastic else now.errors.objective_size
        least = tol * fn.where(level < 1, fn.minimum(size, level), size)
        curvature = _curvature_along(path, now, way.dw)

        @repeat(most=_MOST_TRIALS, ends_when_late=False)
        def _() -> None:
            gain = before - _lagrangian(path, it.w + search.alpha * way.dw)
            # A gain that the curvature promises is neither rounding nor the rest of the way to a minimum.
            is_promising = -0.5 * curvature * search.alpha**2 > least
            search.set_where((gain > fn.where(is_promising, least, tol * size)) & (gain < np.inf), gain=gain)
            search.trials += 1
            stop_if((search.gain > 0) | (search.trials >= _TRIALS) & ~is_promising)
            search.alpha *= _SHORTER

        when(search.gain > 0)(lambda: _go_on(path, now, it.w + search.alpha * way.dw, search.gain))

    return search.gain > 0


def _level(path: Path, now: Measures) -> Any:
    """|f|, or 1 in the model's units if more, as a share of the unit that the start gave f. At most 1."""
    if path.form.is_elastic:
        return 1.0
    return fn.minimum(fn.maximum(abs(now.point.objective), 1 / path.setup.problem.units.objective), 1)


def _curvature_along(path: Path, now: Measures, dw: Expr) -> Expr:
    """Of the Lagrangian with the barrier."""
    rows, columns = path.setup.problem.hessian_structure
    own = fn.sum(np.where(rows == columns, 1, 2) * now.point.hessian * dw[rows] * dw[columns])
    return own + fn.sum(barrier_curvature(path.position(), path.iterate) * dw**2)


def _signs(size: int) -> np.ndarray:
    return np.random.default_rng(1).choice([-1.0, 1.0], size)


def _has_flat_variable(path: Path, now: Measures) -> Expr:
    """One that enters nonlinearly, and has neither slope nor curvature, or is nearing that as x³ nears 0."""
    problem, at, n = path.setup.problem, path.position(), path.form.nvar
    curvature = diagonal(now.point.hessian, problem.hessian_structure, n)
    is_flat = (curvature == 0) & (now.point.lagrangian_gradient == 0)
    is_in_no_row = ~np.isin(np.arange(n), problem.jacobian_structure[1])
    is_flat |= is_in_no_row & (curvature + barrier_curvature(at, path.iterate)[:n] < _SLIGHT * at.metric[:n])
    return largest((is_flat & at.is_free[:n])[np.union1d(*problem.hessian_structure)])


def _lagrangian(path: Path, w: Expr) -> Expr:
    there, problem, x = path.position(w), path.setup.problem, w[: path.form.nvar]
    residual = there.residual(problem.constraints(x))
    return there.merit(problem.objective(x), residual).value(path.iterate.mu) + fn.sum(
        path.iterate.y * residual
    )


def _go_on(path: Path, now: Measures, w: Expr, gain: Expr) -> None:
    it, history = path.iterate, path.history
    it.set_where(history.saddles >= _MOST_SADDLES, verdict=int(Status.STALLED))
    it.set_where(it.iterations >= path.setup.stopping.max_iter, verdict=int(Status.ITERATION_LIMIT))
    it.w, it.iterations = w, fn.minimum(it.iterations + 1, path.setup.stopping.max_iter)
    centre(path, clip(0.1 * gain / fn.maximum(now.bound_count, 1), it.mu, COLD_MU))
    path.filter.clear(True)
    history.saddles += 1
    history.set_where(True, tiny_steps=0, near_steps=0, alpha=0)
