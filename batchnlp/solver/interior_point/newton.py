"""The search direction, with the regularisation that makes it one of descent (Algorithm IC)."""

from typing import Any, NamedTuple

import numpy as np

from batchnlp.loops import State, choose, repeat, stop_if, when
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.extremes import clip, largest
from batchnlp.solver.interior_point.formulation import Aim, Position
from batchnlp.solver.interior_point.iterate import Iterate, Path
from batchnlp.solver.interior_point.probing import is_probing, probe
from batchnlp.solver.interior_point.progress import Measures
from batchnlp.solver.kkt.fixed_order import STATIC_SHIFT
from batchnlp.solver.kkt.system import Either, KktMatrix, KktSystem

WEAK_ROWS = 4  # so many cuts of the rows' shift show rows that are all but dependent
LIMP = 1e-20  # the least curvature of a slack, which has none if its row is free
_RIGID = 1e40  # the curvature that holds a fixed variable still
_LARGE_MULTIPLIER, _LARGE_ROW_MULTIPLIER = 1e4, 30.0
_FIRST_DELTA, _LEAST_DELTA, _LARGEST_DELTA = 1e-4, 1e-20, 1e20
_DUAL_DELTA = 1e-8
# Near a solution, a smaller shift lets rounding decide the signs of a large system's pivots.
_ENDING_MU, _ENDING_SHIFT = 1e-5, 10 * STATIC_SHIFT
_LARGEST_ERROR, _LARGEST_GROWTH = 1e-6, 1e6
_CHEAP_TO_PIVOT = 5000  # rows


class Condensed:
    """The system for (dw, dy) with `curvature` on w's diagonal and `force` on its right, less the slacks."""

    def __init__(self, at: Position, curvature: Expr, force: Any) -> None:
        self.form, self.at, self.curvature = at.form, at, curvature
        self.force = fn.where(at.is_free, force, 0)
        self.compliance = fn.where(at.is_free, 1 / fn.maximum(curvature, LIMP), 0)[at.form.nvar :]

    @classmethod
    def regularised(cls, path: Path, delta: Expr, force: Any = 0.0) -> "Condensed":
        """At the iterate, with the barrier's curvature and δ_w."""
        at = path.position()
        return cls(at, barrier_curvature(at, path.iterate) + delta * at.metric, force)

    def rhs(self, residual: Any) -> Expr:
        form, n = self.form, self.form.nvar
        carried = form.row_sums(form.signs * self.compliance * self.force[n:])
        return fn.concatenate([self.force[:n], carried - residual])

    def matrix(
        self,
        hessian: Any,
        jacobian: Expr,
        dual_delta: Any = 0.0,
        shift: Any = STATIC_SHIFT,
        row_shift: Any = STATIC_SHIFT,
    ) -> KktMatrix:
        at, n = self.at, self.form.nvar
        rows = self.form.row_sums(self.compliance) + dual_delta
        diagonal = fn.concatenate([fn.where(at.is_free[:n], self.curvature[:n], _RIGID), -rows])
        shifts = fn.concatenate([shift * at.metric[:n], -row_shift * np.ones(self.form.ncon)])
        return KktMatrix(hessian, jacobian, diagonal, shifts)

    def step(self, solution: Expr) -> Expr:
        form, n = self.form, self.form.nvar
        slacks = self.compliance * (self.force[n:] + form.signs * solution[n:][form.rows])
        return fn.concatenate([fn.where(self.at.is_free[:n], solution[:n], 0), slacks])


class Regularisation(State):
    """Each iteration first tries the system as it is."""

    delta: Expr  # δ_w, on the Hessian's diagonal
    dual_delta: Expr  # δ_c, on that of the rows
    is_pivoting: Expr


class Direction(NamedTuple):
    dw: Expr
    dy: Expr
    primal_reach: Expr  # the largest share that it goes of the way to a bound
    dual_reach: Expr  # the same for the bounds' multipliers


class NewtonSystem:
    """The primal-dual equations at the iterate (equation 13), regularised and solved."""

    def __init__(self, path: Path, now: Measures) -> None:
        self._path, self._now = path, now
        has_weak_rows = path.history.row_shift_cuts >= WEAK_ROWS
        is_cheap = path.form.nvar + path.form.ncon <= _CHEAP_TO_PIVOT
        self.regularisation = Regularisation(delta=0.0, dual_delta=0.0, is_pivoting=has_weak_rows & is_cheap)
        everywhere = path.iterate.mu * np.ones(path.form.size)
        self._products = State(lower=everywhere, upper=everywhere)
        self._matrix, self.solution, self.is_solved = repeat(self._attempt, ends_when_late=False)
        self.shift = self._matrix.shift

    def aim(self) -> Aim:
        return Aim(self._path.iterate.mu, self._products.lower, self._products.upper)

    def direction(self, solution: Expr) -> Direction:
        condensed, it = self._condensed(self.aim()), self._path.iterate
        at, dw = condensed.at, condensed.step(solution)
        primal_reach = largest(fn.maximum(-dw * at.per_below, dw * at.per_above))
        primal_reach = fn.maximum(primal_reach, self._path.region.caution * self._growth(solution))
        return Direction(
            dw, solution[at.form.nvar :], primal_reach, dual_reach(at, it.z_lower, it.z_upper, dw, self.aim())
        )

    def direction_for(self, residual: Expr) -> Direction:
        """With another residual of the rows, from the same factorisation."""
        return self.direction(self._kkt().solve(self._matrix, self._condensed(self.aim()).rhs(residual))[0])

    def _growth(self, solution: Expr) -> Expr:
        return largest(abs(solution[: self._path.form.nvar]) / fn.maximum(abs(self._now.point.x), 1))

    def _kkt(self) -> KktSystem:
        return Either(self.regularisation.is_pivoting, self._path.setup.pivoted_kkt, self._path.setup.kkt)

    def _condensed(self, aim: Aim) -> Condensed:
        it, at = self._path.iterate, self._path.position()
        force = -at.lagrangian_slope(it.y, self._now.point.lagrangian_gradient) - at.barrier_gradient(aim)
        return Condensed.regularised(self._path, self.regularisation.delta, force)

    def _rhs(self, aim: Aim) -> Expr:
        return self._condensed(aim).rhs(self._now.residual)

    def _attempt(self) -> tuple[KktMatrix, Expr, Expr]:
        path, now, kkt = self._path, self._now, self._kkt()
        dual_delta = self.regularisation.dual_delta * 0.1**path.history.row_shift_cuts
        matrix = newton_matrix(path, now, self.regularisation.delta, dual_delta, *self._shifts())
        matrix = matrix._replace(probe=lambda: self._rhs(Aim.at(path.iterate.mu)))
        is_convex, is_singular = kkt.factorise(matrix)
        is_sound = is_convex & (self.regularisation.delta <= _FIRST_DELTA)
        when(is_sound & is_probing(path, now))(lambda: self._probe(matrix))
        solution, error = choose(
            is_convex,
            lambda: kkt.solve(matrix, self._rhs(self.aim())),
            lambda: (np.zeros(matrix.shift.size), np.inf),
        )
        is_accurate = error <= _LARGEST_ERROR
        # Along a direction with no curvature, such as an island's angles, rounding alone makes a huge step.
        is_solved = is_accurate & (self._growth(solution) <= _LARGEST_GROWTH)
        stop_if(is_solved)
        # A convex system that is solved badly is as good as singular.
        self._regularise((is_singular | is_convex) & ~is_accurate)
        stop_if(self.regularisation.delta > _LARGEST_DELTA)
        return matrix, solution, is_solved

    def _shifts(self) -> tuple[Expr, Expr]:
        """Of the variables and the rows. With a shift δ, a step adds at most residual / δ to a multiplier."""
        it, history = self._path.iterate, self._path.history
        shift = fn.where(it.mu <= _ENDING_MU, _ENDING_SHIFT, STATIC_SHIFT)
        size = fn.maximum(1, self._now.mean_multiplier / _LARGE_MULTIPLIER)  # of the Hessian
        of_rows = fn.maximum(size, abs(it.y) / _LARGE_ROW_MULTIPLIER)
        return shift * size * 0.1**history.shift_cuts, shift * 0.1**history.row_shift_cuts / of_rows

    def _probe(self, matrix: KktMatrix) -> None:
        path, affine = self._path, self._condensed(Aim.at(0.0))
        solution = path.setup.kkt.solve(matrix, affine.rhs(self._now.residual), refine=False)[0]
        aim = probe(path, self._now, affine.at, affine.step(solution))
        is_number = aim.mu < np.inf
        path.iterate.set_where(is_number, mu=aim.mu)
        self._products.set_where(is_number, lower=aim.lower, upper=aim.upper)

    def _regularise(self, is_singular: Expr) -> None:
        """Against singularity, first regularise the rows, then pivot. Otherwise add curvature."""
        tried, form, last = self.regularisation, self._path.form, self._path.history.last_delta
        rows = is_singular & (tried.dual_delta == 0)
        pivots = is_singular & ~rows & ~tried.is_pivoting
        if (
            form.nvar + form.ncon > _CHEAP_TO_PIVOT
        ):  # it costs as much as many whole solves, so curvature goes first
            pivots &= tried.delta > _FIRST_DELTA
        first = fn.where(
            last == 0,
            _FIRST_DELTA * clip(self._now.errors.variation, 1e-12, 1),
            fn.maximum(last / 3, _LEAST_DELTA),
        )
        larger = tried.delta * fn.where(tried.delta > 1e5 * last, 100, 8)
        tried.set_where(rows, dual_delta=_DUAL_DELTA * self._path.iterate.mu**0.25)
        tried.set_where(pivots, is_pivoting=1)
        tried.set_where(~rows & ~pivots, delta=fn.where(tried.delta == 0, first, larger))


def newton_matrix(path: Path, now: Measures, delta: Expr, *shifts: Any) -> KktMatrix:
    """The matrix at the iterate with δ_w, and with any further `shifts` of `Condensed.matrix`."""
    return Condensed.regularised(path, delta).matrix(now.point.hessian, now.point.jacobian, *shifts)


def barrier_curvature(at: Position, it: Iterate) -> Expr:
    """Σ of equation 13, with the proximity term's."""
    curvature = it.z_lower * at.per_below + it.z_upper * at.per_above
    return curvature + fn.sqrt(it.mu) * at.stiffness if at.form.is_elastic else curvature


def multiplier_steps(at: Position, z_lower: Expr, z_upper: Expr, dw: Expr, aim: Aim) -> tuple[Expr, Expr]:
    """Equation 12."""
    return (aim.lower - z_lower * dw) * at.per_below - z_lower, (
        aim.upper + z_upper * dw
    ) * at.per_above - z_upper


def dual_reach(at: Position, z_lower: Expr, z_upper: Expr, dw: Expr, aim: Aim) -> Expr:
    """The largest share of its value that the step takes from a bound's multiplier."""
    lower, upper = multiplier_steps(at, z_lower, z_upper, dw, aim)
    shares = fn.where(at.has_lower, -lower / z_lower, 0), fn.where(at.has_upper, -upper / z_upper, 0)
    return largest(fn.maximum(*shares))
