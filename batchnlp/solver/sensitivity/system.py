"""Products with K⁺, the pseudo-inverse of the KKT matrix of the active rows.

K is singular where active rows are dependent or the optimum is not unique. K⁺b is then the least-squares
solution of least norm. It is finite and linear in b, and K⁺ is symmetric, so that forward and reverse mode
agree. The norms are weighted by the shifts Δ, so an inequality gives way to an equality.
"""

from typing import Any

import numpy as np

import batchnlp.kernels as kernels  # which loads SciPy's factorisations only when they are needed
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.loops import Factor, Problem, State, choose, on_host, repeat, stop_if, when
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.sensitivity.scaling import unit_free_scale
from batchnlp.solver.tracing import traced_for

_VARIABLE_SHIFT, _INEQUALITY_SHIFT, _EQUALITY_SHIFT = 1e-6, 1e-6, 1e-9
_SHIFT_CUT, _LEAST_SHARE = 1e-4, 1e-10  # of the shifts, for a matrix that is regular but ill-conditioned
_REFINEMENTS, _ROUNDING = 20, 1e-14
_NULL, _NULL_ROWS = 1e-12, 1e-10  # the largest |K v| / |v| and |∇C vₓ| / |vₓ| of a null vector
_MOST_PASSES = 16
_TRUST, _LEAST_TRUST = 1e-3, 1e-7


def largest(vector: Expr) -> Expr:
    return fn.max(abs(vector))


class Pattern:
    """K's lower triangle: the Hessian's entries, the rows' gradients, and then the diagonal."""

    def __init__(self, bm: BatchModel) -> None:
        problem = Problem(bm)
        n, hessian, jacobian = bm.nvar, problem.hessian_structure(), problem.jacobian_structure()
        self.nvar, self.size = n, 2 * n + bm.ncon
        self.rows = np.concatenate([hessian[0], n + np.arange(n), 2 * n + jacobian[0]])
        self.cols = np.concatenate([hessian[1], np.arange(n), jacobian[1]])
        self.places = [np.concatenate([index, np.arange(self.size)]) for index in (self.rows, self.cols)]
        # The equalities at the default θ only order the pivots.
        weak = np.concatenate([np.zeros(2 * n, bool), ~traced_for(bm).has_slack(bm, bm.theta)])
        self.factor = Factor(self.size, *self.places, weak=weak)

    def entries(self, problem: Problem, w: Expr) -> Expr:
        """At w, with all rows. What is infinite belongs to a variable on its bound, as of x^1.5 at 0."""
        n = self.nvar
        hessian = problem.lagrangian_hessian(w[:n], y=w[2 * n :], obj_weight=problem.sense)
        values = fn.concatenate([hessian, np.ones(n), problem.constraints_jacobian(w[:n])])
        return fn.where(abs(values) < np.inf, values, 0)

    def scale(self, problem: Problem, w: Expr, is_active: Expr) -> Expr:
        """The units of w in which K is equilibrated. The inactive rows then get gradients of length 1."""
        n, entries = self.nvar, self.entries(problem, w)
        x, gradient = w[:n], problem.objective_gradient(w[:n])
        # A linear program has no curvature to weigh x against λ. Then ∇f/x does, by each term's share in f.
        terms, rest = abs(gradient * x), np.zeros(self.size - n)
        trust = fn.where(terms > 0, _TRUST * terms / fn.max(terms), 0) + _LEAST_TRUST
        guess = fn.concatenate([gradient / x, rest]), fn.concatenate([trust, rest])
        counts = fn.concatenate([np.ones(n), is_active])
        scale = unit_free_scale(self.factor, self.rows, self.cols, entries * counts[self.rows], *guess)
        lengths = fn.sqrt(fn.segment_sum((entries * scale[self.cols]) ** 2, self.rows, self.size))
        return fn.where((counts == 0) & (lengths > 0), 1 / lengths, scale)

    def scaled(self, entries: Expr, scale: Expr, is_active: Expr, diagonal: Any = 0) -> Expr:
        """K's values in the units `scale`. An inactive row says that its multiplier is zero."""
        diagonal = fn.where(fn.concatenate([np.ones(self.nvar), is_active]), diagonal, -1)
        return fn.concatenate([self.scaled_entries(entries, scale, is_active), diagonal])

    def scaled_entries(self, entries: Expr, scale: Expr, is_active: Expr) -> Expr:
        """The same without the added diagonal."""
        kept = self.on_active(scale, is_active)
        return entries * kept[self.rows] * kept[self.cols]

    def on_active(self, v: Expr | np.ndarray, is_active: Expr) -> Expr:
        """`v` with zeros for the inactive rows."""
        return fn.concatenate([v[: self.nvar], fn.where(is_active, v[self.nvar :], 0)])

    def times(self, values: Expr, v: Expr | np.ndarray) -> Expr:
        """K v. The `values` may end before the added diagonal, which is then zero."""
        rows, cols = (index[: values.size] for index in self.places)
        off = np.flatnonzero(rows != cols)
        lower = fn.segment_sum(values * v[cols], rows, self.size)
        return lower + fn.segment_sum(values[off] * v[rows[off]], cols[off], self.size)


class System:
    """K, factorised. Vectors are scaled: a right-hand side times `scale`, and a solution divided by it.

    Args:
        is_active, is_equality: For each row.
        diagonal: What to add to the scaled matrix.
    """

    def __init__(
        self,
        pattern: Pattern,
        entries: Expr,
        scale: Expr,
        is_active: Expr,
        is_equality: Expr,
        diagonal: Any = 0,
    ) -> None:
        self._pattern, n = pattern, pattern.nvar
        self._values = pattern.scaled(entries, scale, is_active, diagonal)
        rows = fn.where(is_active, fn.where(is_equality, -_EQUALITY_SHIFT, -_INEQUALITY_SHIFT), 0)
        self._shift = fn.concatenate([np.full(n, _VARIABLE_SHIFT), rows])
        self._shifts = State(share=1.0)
        pattern.factor.factorise(self._values, self._shift)

    def solve_shifted(self, b: Expr) -> Expr:
        """(K + Δ)⁻¹ b."""
        return self._pattern.factor.solve(b)[0]

    def solve(self, b: Expr, is_at_solution: bool = True) -> tuple[Expr, Expr]:
        """K⁺b, and the null vector v for which b − Δv is in K's range.

        Away from a solution, nonlinear rows that are dependent at it are only nearly so.
        """
        n, shifts = self._pattern.nvar, self._shifts
        s = State(b=b, null=np.zeros(b.size))

        @repeat(most=_MOST_PASSES)
        def solution() -> Expr:
            found, error = self._refined(s.b, _REFINEMENTS)
            stop_if(error <= _ROUNDING)

            @when(~(error <= _ROUNDING), rarely=True)
            def _() -> None:
                # What refinement cannot correct is a null vector, or else needs a smaller shift.
                first = self._refined(s.b, 0)[0]
                regular = self._refined(self._pattern.times(self._values, first), _REFINEMENTS)[0]
                v = first - regular
                image = self._pattern.times(self._values, v)
                is_null = largest(image) <= _NULL * largest(v) + _ROUNDING * largest(first)
                if is_at_solution:  # a singular value σ of ∇C shows in K only as σ²
                    noise = _ROUNDING * (largest(first[:n]) + largest(regular))
                    is_null &= largest(image[n:]) <= _NULL_ROWS * largest(v[:n]) + noise
                is_null |= shifts.share < _LEAST_SHARE
                s.b = fn.where(is_null, s.b - shifts.share * self._shift * v, b)
                s.null = fn.where(is_null, s.null + shifts.share * v, 0)
                shifts.share *= fn.where(is_null, 1, _SHIFT_CUT)

            return found

        # In an ill-conditioned system, large multipliers hide the rows' residual from the backward error.
        def corrected() -> Expr:
            return (
                solution + self._refined(s.b - self._pattern.times(self._values, solution), _REFINEMENTS)[0]
            )

        return choose(shifts.share < 1, corrected, lambda: solution, rarely=True), s.null

    def _refined(self, b: Expr, steps: int) -> tuple[Expr, Expr]:
        """The solution and its backward error. The fixed order of pivots needs the full shifts."""
        (rows, cols), size, share = self._pattern.places, self._pattern.size, self._shifts.share

        def pivoted(values: np.ndarray, shift: np.ndarray, rhs: np.ndarray) -> tuple[np.ndarray, float]:
            factor = kernels.PivotedFactor(rows, cols, size, values, shift=shift)
            return factor.solve(rhs, refine=steps, tol=_ROUNDING / 10)

        return choose(
            share < 1,
            lambda: on_host(pivoted, self._values, share * self._shift, b, shapes=[size, ()]),
            lambda: self._pattern.factor.solve(b, refine=steps, tol=_ROUNDING / 10),
            rarely=True,
        )
