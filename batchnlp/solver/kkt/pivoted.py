"""A pivoting factorisation on the host, for the rare instance on which the fixed order fails."""

from typing import Any

import numpy as np

import batchnlp.kernels as kernels  # which loads SciPy's factorisations only when they are needed
from batchnlp.loops import on_host
from batchnlp.modelling.expression import Expr
from batchnlp.solver.kkt.system import Curvature, KktMatrix, KktPattern


class Pivoted:
    def __init__(self, pattern: KktPattern) -> None:
        self._pattern = pattern

    def factorise(self, matrix: KktMatrix) -> Curvature:
        assert matrix.probe
        inertia = on_host(self._inertia, matrix.values(), matrix.probe(), shapes=[(), ()])
        return self._pattern.curvature(*inertia)

    def solve(self, matrix: KktMatrix, rhs: Expr, refine: bool = True) -> tuple[Expr, Expr]:
        def substitute(values: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, float]:
            return self._factor(values).solve(b, **{} if refine else {"refine": 0})

        solution, error = on_host(substitute, matrix.values(), rhs, shapes=[self._pattern.size, ()])
        return solution, error

    def _factor(self, values: np.ndarray) -> Any:
        return kernels.PivotedFactor(self._pattern.rows, self._pattern.cols, self._pattern.size, values)

    def _inertia(self, values: np.ndarray, probe: np.ndarray) -> tuple[int, int]:
        factor, n = self._factor(values), self._pattern.nvar
        if factor.positive is not None:
            return factor.positive, factor.negative
        if factor.failed:
            return 0, 0
        # Without the inertia, the curvature along the step decides (Chiang and Zavala, 2016).
        step = factor.solve(probe)[0]
        with np.errstate(all="ignore"):
            is_concave = int(step[:n] @ probe[:n] < step[n:] @ probe[n:])
        return n - is_concave, self._pattern.size - n + is_concave
