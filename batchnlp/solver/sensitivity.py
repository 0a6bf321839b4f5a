"""Derivatives of a solution in θ, by the implicit function theorem on its optimality conditions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.kernels.devices import open_device
from batchnlp.kernels.runtime.device import Array
from batchnlp.loops import Method, Problem, State, choose, when
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.interior_point.newton import LIMP
from batchnlp.solver.kkt.fixed_order import STATIC_SHIFT, FixedOrder
from batchnlp.solver.kkt.pivoted import Pivoted
from batchnlp.solver.kkt.system import KktMatrix, KktPattern
from batchnlp.solver.solution import Solution
from batchnlp.solver.tracing import traced_for

_NEAREST = 1e-12  # to a bound, for whatever lies on it or just beyond
_LOCKED = 1e20  # the stiffness of a pair of equal bounds
_LARGEST_ERROR = 1e-10


class Sensitivity:
    """How the optimum of each instance moves with θ, bounds that depend on θ included.

    It keeps only `bm` and `solution`. Each product factorises the Newton system at the solution, a few lanes
    at a time. Columns that are not solved are NaN. A vector without a batch axis serves every column.
    """

    def __init__(self, bm: BatchModel, solution: Solution) -> None:
        if not (isinstance(bm, BatchModel) and isinstance(solution, Solution)):
            got = f"{type(bm).__name__} and {type(solution).__name__}"
            raise TypeError(f"Sensitivity takes a BatchModel and its Solution, got {got}")
        self.bm, self.solution = bm, solution

    def jprod(self, v: Array) -> Array:
        """(dx*/dθ) v: `v` is (npar, B) and the result (nvar, B)."""
        return self._run(_Optimum.jprod, self.bm.nvar, (v, self.bm.npar))

    def jtprod(self, v: Array) -> Array:
        """(dx*/dθ)ᵀ v: `v` is (nvar, B) and the result (npar, B)."""
        return self._run(_Optimum.jtprod, self.bm.npar, (v, self.bm.nvar))

    def objective_gradient(self) -> Array:
        """The gradient in θ of the optimal objective, as written: (npar, B). It needs no factorisation."""
        return self._run(_Optimum.objective_gradient, self.bm.npar)

    def _run(self, product: Callable[..., Expr], rows: int, *vectors: tuple[Array, int]) -> Array:
        bm, solution, traced = self.bm, self.solution, traced_for(self.bm)
        sizes = {"x": bm.nvar, "y": bm.ncon, "z_lower": bm.nvar, "z_upper": bm.nvar, "theta": bm.npar}
        with open_device(bm.resolved_device).scope():
            has_slack = traced.has_slack(bm, solution.theta)

        def function(
            is_solved: Expr, x: Expr, y: Expr, z_lower: Expr, z_upper: Expr, theta: Expr, *v: Expr
        ) -> Expr:
            def differentiate() -> Expr:
                return product(_Optimum(Problem(bm, theta), has_slack, x, y, z_lower, z_upper), *v)

            return choose(is_solved, differentiate, lambda: np.full(rows, np.nan))

        shapes: dict[str, Any] = {"solved": (), **sizes} | ({"v": vectors[0][1]} if vectors else {})
        method = traced.method(
            (product, has_slack.tobytes()), lambda: Method(function, shapes, bm.resolved_device)
        )
        return method(solution.solved, *(getattr(solution, name) for name in sizes), *(v for v, _ in vectors))


class _Optimum:
    """A solved instance. Each bound is a spring, as stiff as its multiplier over its distance."""

    def __init__(
        self, problem: Problem, has_slack: np.ndarray, x: Expr, y: Expr, z_lower: Expr, z_upper: Expr
    ) -> None:
        self.problem, self.has_slack, self.x = problem, has_slack, x
        self.duals: dict[str, Any] = {"y": y, "obj_weight": problem.sense}
        self.pushes = z_lower, z_upper, fn.maximum(-y, 0), fn.maximum(y, 0)

    def objective_gradient(self) -> Expr:
        problem, (a, b, c, d) = self.problem, self.pushes
        slope = problem.lagrangian_gradient(self.x, wrt="theta", **self.duals)
        return problem.sense * (slope + problem.bounds_jtprod(v=(a, -b, c, -d)))

    def jprod(self, v: Expr) -> Expr:
        problem, x, (weights, diagonal) = self.problem, self.x, self._springs()
        moves = zip(weights, problem.bounds_jprod(v=v), strict=True)
        a, b, c, d = (fn.where(weight > 0, weight * move, 0) for weight, move in moves)
        top = a + b - problem.lagrangian_hprod(x, v=v, wrt=("x", "theta"), **self.duals)
        bottom = c + d - problem.constraints_jprod(x, v=v, wrt="theta")
        return self._solve(diagonal, fn.concatenate([top, bottom]))[: problem.nvar]

    def jtprod(self, v: Expr) -> Expr:
        problem, x, (weights, diagonal) = self.problem, self.x, self._springs()
        adjoint = self._solve(diagonal, fn.concatenate([v, np.zeros(problem.ncon)]))
        top, bottom = adjoint[: problem.nvar], adjoint[problem.nvar :]
        pulls = [weight * part for weight, part in zip(weights, (top, top, bottom, bottom), strict=True)]
        return (
            problem.bounds_jtprod(v=pulls)
            - problem.lagrangian_hprod(x, v=top, wrt=("theta", "x"), **self.duals)
            - problem.constraints_jtprod(x, v=bottom, wrt="theta")
        )

    def _springs(self) -> tuple[list[Expr], Expr]:
        """What a move of each of the four bounds adds to the right-hand side, and the system's diagonal."""
        bounds, springs = self.problem.bounds(), []
        for side, values in ((0, self.x), (2, self.problem.constraints(self.x))):
            (lower, upper), (up, down) = bounds[side : side + 2], self.pushes[side : side + 2]
            for push, gap, holds in ((up, values - lower, up >= down), (down, upper - values, up < down)):
                springs.append(fn.where(lower == upper, _LOCKED * holds, push / fn.maximum(gap, _NEAREST)))
        a, b, c, d = springs
        compliance = 1 / fn.maximum(c + d, LIMP)
        return [a, b, c * compliance, d * compliance], fn.concatenate([a + b, -compliance])

    def _solve(self, diagonal: Expr, rhs: Expr) -> Expr:
        problem, pattern = self.problem, KktPattern.of(self.problem, ~self.has_slack)
        # The shifts follow the objective's scale, as they do while solving.
        scale = fn.maximum(1, fn.max(abs(problem.objective_gradient(self.x))) / 100)
        shift = STATIC_SHIFT * fn.concatenate([scale * np.ones(problem.nvar), -np.ones(problem.ncon) / scale])
        hessian, jacobian = (
            problem.lagrangian_hessian(self.x, **self.duals),
            problem.constraints_jacobian(self.x),
        )
        matrix, kkt, pivoted = (
            KktMatrix(hessian, jacobian, diagonal, shift, rhs),
            FixedOrder(pattern),
            Pivoted(pattern),
        )
        kkt.factorise(matrix)
        solution, error = kkt.solve(matrix, rhs)
        best = State(solution=solution)

        @when(~(error <= _LARGEST_ERROR), rarely=True)
        def _() -> None:
            # A singular system means that the optimum is not unique; the shifted one then picks a derivative.
            @when(~pivoted.factorise(matrix).is_singular)
            def _() -> None:
                best.solution = pivoted.solve(matrix, rhs)[0]

        return best.solution
