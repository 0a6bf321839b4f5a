"""LDLᵀ in an order of pivots that all instances share, with a shift and iterative refinement."""

import numpy as np

from batchnlp.loops import Factor
from batchnlp.modelling.expression import Expr
from batchnlp.solver.kkt.system import Curvature, KktMatrix, KktPattern

STATIC_SHIFT = 1e-8  # makes every order of pivots possible
_REFINEMENTS, _REFINED_ERROR = 5, 1e-9


class FixedOrder:
    def __init__(self, pattern: KktPattern) -> None:
        weak = np.concatenate([np.zeros(pattern.nvar, bool), pattern.is_equality])
        self._pattern, self._factor = pattern, Factor(pattern.size, pattern.rows, pattern.cols, weak=weak)

    def factorise(self, matrix: KktMatrix) -> Curvature:
        return self._pattern.curvature(*self._factor.factorise(matrix.values(), matrix.shift))

    def solve(self, matrix: KktMatrix, rhs: Expr, refine: bool = True) -> tuple[Expr, Expr]:
        return self._factor.solve(rhs, refine=_REFINEMENTS * refine, tol=_REFINED_ERROR)
