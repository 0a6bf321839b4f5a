"""Derivatives of a solution in θ, by the implicit function theorem on its optimality conditions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.kernels.runtime.device import Array
from batchnlp.solver.batch import Columns
from batchnlp.solver.formulas import LIMP, STATIC_SHIFT
from batchnlp.solver.kkt import KktPattern, KktSystem
from batchnlp.solver.solution import Solution
from batchnlp.solver.structure import chunks, structure_for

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
        return self._each_chunk(_Optimum.jprod, self.bm.nvar, v=(v, self.bm.npar))

    def jtprod(self, v: Array) -> Array:
        """(dx*/dθ)ᵀ v: `v` is (nvar, B) and the result (npar, B)."""
        return self._each_chunk(_Optimum.jtprod, self.bm.npar, v=(v, self.bm.nvar))

    def objective_gradient(self) -> Array:
        """The gradient in θ of the optimal objective, as written: (npar, B). It needs no factorisation."""
        return self._each_chunk(_Optimum.objective_gradient, self.bm.npar)

    def _each_chunk(self, product: Callable[..., Array], rows: int, **vectors: tuple[Array, int]) -> Array:
        bm, solution = self.bm, self.solution
        sizes = {"x": bm.nvar, "y": bm.ncon, "z_lower": bm.nvar, "z_upper": bm.nvar, "theta": bm.npar}
        given = Columns(bm, {name: (getattr(solution, name), size) for name, size in sizes.items()} | vectors)
        with given.device.scope(), np.errstate(all="ignore"):
            result, solved = given.zeros(rows), np.flatnonzero(np.broadcast_to(solution.solved, given.count))
            result.fill(np.nan)
            structure = structure_for(bm, given.arrays["theta"])
            for chunk in chunks(len(solved), structure.default_lanes()):
                arrays = given.fetch(solved[chunk])
                optimum = _Optimum(bm, structure.pattern, *(arrays[name] for name in sizes))
                given.store(result, solved[chunk], product(optimum, *(arrays[name] for name in vectors)))
        return result if given.is_batched else result[:, 0]


class _Optimum:
    """Solved instances. Each bound is a spring, as stiff as its multiplier over its distance."""

    def __init__(
        self,
        bm: BatchModel,
        pattern: KktPattern,
        x: Array,
        y: Array,
        z_lower: Array,
        z_upper: Array,
        theta: Array,
    ) -> None:
        self.bm, self.pattern, self.xp, self.x, self.theta = bm, pattern, pattern.device.xp, x, theta
        self.duals: dict[str, Any] = {"y": y, "obj_weight": bm.sense}
        self.pushes = z_lower, z_upper, self.xp.maximum(-y, 0), self.xp.maximum(y, 0)

    def objective_gradient(self) -> Array:
        bm, (a, b, c, d) = self.bm, self.pushes
        slope = bm.lagrangian_gradient(self.x, self.theta, wrt="theta", **self.duals)
        return bm.sense * (slope + bm.bounds_jtprod(self.theta, v=(a, -b, c, -d)))

    def jprod(self, v: Array) -> Array:
        bm, x, theta, xp = self.bm, self.x, self.theta, self.xp
        weights, diagonal = self._springs()
        moves = bm.bounds_jprod(theta, v=v)
        a, b, c, d = (
            xp.where(weight > 0, weight * move, 0) for weight, move in zip(weights, moves, strict=True)
        )
        top = a + b - bm.lagrangian_hprod(x, theta, v=v, wrt=("x", "theta"), **self.duals)
        bottom = c + d - bm.constraints_jprod(x, theta, v=v, wrt="theta")
        return self._solve(diagonal, top, bottom)[: bm.nvar]

    def jtprod(self, v: Array) -> Array:
        bm, x, theta = self.bm, self.x, self.theta
        weights, diagonal = self._springs()
        adjoint = self._solve(diagonal, v, 0)
        top, bottom = adjoint[: bm.nvar], adjoint[bm.nvar :]
        pulls = [weight * part for weight, part in zip(weights, (top, top, bottom, bottom), strict=True)]
        return (
            bm.bounds_jtprod(theta, v=pulls)
            - bm.lagrangian_hprod(x, theta, v=top, wrt=("theta", "x"), **self.duals)
            - bm.constraints_jtprod(x, theta, v=bottom, wrt="theta")
        )

    def _springs(self) -> tuple[list[Array], Array]:
        """What a move of each of the four bounds adds to the right-hand side, and the system's diagonal."""
        xp, bounds = self.xp, self.bm.bounds(self.theta)
        springs = []
        for side, values in ((0, self.x), (2, self.bm.constraints(self.x, self.theta))):
            (lower, upper), (up, down) = bounds[side : side + 2], self.pushes[side : side + 2]
            for push, gap, holds in ((up, values - lower, up >= down), (down, upper - values, up < down)):
                springs.append(xp.where(lower == upper, _LOCKED * holds, push / xp.maximum(gap, _NEAREST)))
        a, b, c, d = springs
        compliance = 1 / xp.maximum(c + d, LIMP)
        return [a, b, c * compliance, d * compliance], xp.concatenate([a + b, -compliance])

    def _solve(self, diagonal: Array, top: Array, bottom: Array) -> Array:
        bm, n, everyone = self.bm, self.bm.nvar, np.ones(self.x.shape[1], bool)
        kkt = KktSystem(self.pattern, len(everyone))
        arrays = kkt.arrays
        bm.lagrangian_hessian(self.x, self.theta, out=arrays["hessian"], **self.duals)
        bm.constraints_jacobian(self.x, self.theta, out=arrays["jacobian"])
        arrays["diagonal"][...], arrays["rhs"][:n], arrays["rhs"][n:] = diagonal, top, bottom
        # The shifts follow the objective's scale, as they do while solving.
        scale = self.xp.maximum(1, abs(bm.objective_gradient(self.x, self.theta)).max(axis=0) / 100)
        arrays["shift"][:n], arrays["shift"][n:] = STATIC_SHIFT * scale, -STATIC_SHIFT / scale
        kkt.factor(everyone)
        if (inaccurate := ~(kkt.solve(everyone) <= _LARGEST_ERROR)).any():
            # A singular system means that the optimum is not unique; the shifted one then picks a derivative.
            kkt.solve(inaccurate & ~kkt.factor(inaccurate, pivoting=True)[1])
        return arrays["solution"]
