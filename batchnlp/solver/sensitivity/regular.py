"""The short ways, for an instance that is clearly not degenerate. Each says whether it applies."""

import numpy as np

from batchnlp.loops import Problem, State, repeat, stop_if
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.sensitivity.rows import Rows, side_of
from batchnlp.solver.sensitivity.system import Pattern, largest
from batchnlp.solver.units import diagonal

_BLUR, _LEAST, _LARGEST_PRESSURE = 3e-6, 1e-8, 1e5
_VARIABLE_SHIFT, _ROW_SHIFT, _CONTRACTION = 1e-7, 1e-9, 0.1
_REFINEMENTS, _ROUNDING = 15, 1e-12
_SWEEPS, _MOST_PASSES, _LAST_STEP = 2, 5, 1e-3


class Estimate:
    """Sizes and sides from the solver's w alone. Poor ones send the instance the long way.

    Attributes:
        sizes: Of each row's terms.
        energy: The mean change in the objective if one variable changes by its size.
        gap, pressure: A row's distance from the bound that its multiplier presses on, and that multiplier,
            in those units.
    """

    def __init__(self, problem: Problem, w: Expr) -> None:
        n, self.w = problem.nvar, w
        self.rows = rows = Rows(problem, w[:n])
        width, (places, columns) = (rows.upper - rows.lower)[:n], problem.jacobian_structure()
        size = fn.maximum(abs(rows.x), fn.where(width > 0, fn.minimum(width, 1), 1))
        self.terms = abs(problem.constraints_jacobian(rows.x)) * size[columns]
        self.sizes = fn.concatenate([size, _or_one(fn.segment_sum(self.terms, places, problem.ncon))])
        hessian = problem.lagrangian_hessian(rows.x, y=np.zeros(problem.ncon))
        curvature = abs(diagonal(hessian, problem.hessian_structure(), n))
        self.energy = _or_one(fn.sum((abs(problem.objective_gradient(rows.x)) + curvature * size) * size) / n)
        self.side = side_of(w[n:])
        self.gap = self.side * rows.to_bound(self.side) / self.sizes
        self.pressure = abs(w[n:]) * self.sizes / self.energy
        self.is_active = rows.is_equality | (self.gap < self.pressure)

    def has_clear_multipliers(self, is_pinned: np.ndarray) -> Expr:
        """Whether the solver's will do for the envelope theorem.

        Each row must be far from a kink, and an active one must have a variable that no bound holds. What is
        dependent beyond that gives a slope between the one-sided ones.
        """
        rows, n = self.rows, self.rows.x.size
        room = fn.minimum(rows.upper - rows.values, rows.values - rows.lower) / self.sizes
        force = fn.maximum(fn.max(self.pressure), 1)
        blur, margin = fn.minimum(room, self.pressure), fn.maximum(room, self.pressure)
        is_clear = (blur <= _BLUR * force) & (margin > _BLUR)
        is_clear &= ~(is_pinned & (self.pressure > _LEAST / 10 * force))
        places, columns = rows.problem.jacobian_structure()
        free = fn.segment_sum(fn.where(self.is_active[columns], 0, self.terms), places, rows.problem.ncon)
        is_held = self.is_active & ~(fn.concatenate([self.sizes[:n], free]) > _LEAST * self.sizes)
        return fn.min((rows.is_equality | is_clear) & ~is_held & (self.pressure < _LARGEST_PRESSURE))

    def pressed_sides(self) -> Expr:
        return fn.where(self.gap < np.inf, self.side, 0)


class Regular:
    """Newton's method on the estimated rows, which normally takes one pass. Its last factors serve `solve`.

    Attributes:
        holds: Whether K is regular, complementarity is strict, and every solve has converged.
    """

    def __init__(self, pattern: Pattern, estimate: Estimate) -> None:
        n, problem, sizes = pattern.nvar, estimate.rows.problem, estimate.sizes
        first = fn.where(estimate.is_active, estimate.side, 0)
        w = fn.concatenate([estimate.w[:n], fn.where(first == 0, 0, estimate.w[n:])])
        root = fn.sqrt(estimate.energy)
        scale = fn.concatenate([sizes[:n] / root, root / sizes])
        magnitudes = abs(pattern.entries(problem, w))
        for _sweep in range(_SWEEPS):  # of Ruiz's equilibration
            kept = pattern.on_active(scale, first != 0)
            scale = scale / fn.sqrt(_or_one(kept * pattern.times(magnitudes, kept)))
        self._factor, self._scale = pattern.factor, scale
        self._state = s = State(w=w, side=first, holds=0.0)

        @repeat(most=_MOST_PASSES)
        def factorised() -> tuple[Expr, Expr]:
            w, is_active = s.w, s.side != 0
            rows, entries = Rows(problem, w[:n]), pattern.entries(problem, w)
            values = pattern.scaled(entries, scale, is_active)
            pattern.factor.factorise(
                values, fn.concatenate([np.full(n, _VARIABLE_SHIFT), -_ROW_SHIFT * is_active])
            )
            residual = fn.concatenate([-rows.stationarity(w[n:]), rows.to_bound(s.side)])
            step, error = pattern.factor.solve(scale * residual, refine=_REFINEMENTS, tol=_LEAST / 10)
            step, is_solved = scale * step, error <= _LEAST
            dx, multipliers = step[:n], (w + step)[n:]

            reached = rows.values + rows.change(dx)
            below, above = (reached - rows.lower) / sizes, (rows.upper - reached) / sizes
            pressure = multipliers * sizes / estimate.energy
            margin = fn.where(is_active, s.side * pressure, fn.minimum(below, above))
            swapped = fn.where(is_active, 0, side_of(below - above))
            side = fn.where(rows.is_equality, side_of(multipliers), fn.where(margin < 0, swapped, s.side))
            # What Newton's method leaves is of the order of the step's square, and nothing in a QP.
            force = estimate.energy * fn.maximum(largest(pressure), 1)
            length = fn.maximum(largest(dx / sizes[:n]), largest(step[n:] * sizes) / force)
            length *= bool(entries.node.reads & w.node.reads)
            is_strict = fn.min(rows.is_equality | (margin > _LEAST + length**2))
            # A step on the wrong rows leads away from the solution, so it only corrects the sides.
            is_misled = fn.max(~rows.is_equality & (margin < 0))
            moved = fn.where(is_misled, w, fn.concatenate([rows.inside(rows.x + dx), multipliers]))
            s.w = fn.concatenate([moved[:n], fn.where(side == 0, 0, moved[n:])])
            s.side, s.holds = side, is_solved & is_strict & (length <= _LAST_STEP)
            stop_if(s.holds | ~is_solved)
            return pattern.scaled_entries(entries, scale, is_active), is_active

        s.holds &= _is_regular(pattern, *factorised)  # only the last K has to be
        self.w, self.side = s.w, s.side

    @property
    def holds(self) -> Expr:
        return self._state.holds

    def solve(self, b: Expr) -> Expr:
        """K⁻¹b, in the model's units."""
        found, error = self._factor.solve(self._scale * b, refine=_REFINEMENTS, tol=_ROUNDING)
        self._state.holds &= error <= _ROUNDING
        return self._scale * found


def _is_regular(pattern: Pattern, values: Expr, is_active: Expr) -> Expr:
    """A step of refinement leaves a null vector as it is, and the shifted solve makes it the largest part."""
    random = pattern.on_active(np.random.default_rng(0).normal(size=pattern.size), is_active)
    first = pattern.factor.solve(random)[0]
    correction = pattern.factor.solve(random - pattern.times(values, first))[0]
    return largest(correction) < _CONTRACTION * largest(first)


def _or_one(size: Expr) -> Expr:
    return fn.where((size > 0) & (size < np.inf), size, 1)
