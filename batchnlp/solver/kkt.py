"""The Newton system [[H + diagonal, Jᵀ], [J, diagonal]] of every lane: factorise, then solve."""

from typing import Any

import numpy as np

from batchnlp import kernels
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.kernels.runtime.device import open_device
from batchnlp.solver.lanes import Mask

_REFINEMENTS, _REFINED_ERROR = 5, 1e-11


class KktPattern:
    """The symbolic analysis. The values are the Hessian's, then the Jacobian's, then the diagonal."""

    def __init__(self, bm: BatchModel, is_equality: Mask) -> None:
        self.device, self.nvar, self.size = open_device(bm.resolved_device), bm.nvar, bm.nvar + bm.ncon
        hessian, jacobian, diagonal = bm.hessian_structure(), bm.jacobian_structure(), np.arange(self.size)
        self.rows = np.concatenate([hessian[0], jacobian[0] + bm.nvar, diagonal])
        self.cols = np.concatenate([hessian[1], jacobian[1], diagonal])
        self.cuts = len(hessian[0]), len(self.rows) - self.size
        weak = np.concatenate([np.zeros(bm.nvar, bool), is_equality])
        self.ldl = kernels.SparseLDL(self.rows, self.cols, self.size, self.device.name, weak=weak)


class KktSystem:
    """Fill the `arrays` hessian, jacobian, diagonal, shift and rhs; the answer is in `arrays["solution"]`."""

    def __init__(self, pattern: KktPattern, width: int) -> None:
        self._pattern, (first, second) = pattern, pattern.cuts
        block = pattern.device.empty((len(pattern.rows) + 3 * pattern.size, width), np.dtype(float))
        block.fill(0)
        self._values = values = block[: len(pattern.rows)]
        shift, rhs, solution = block[len(values) :].reshape(3, pattern.size, width)
        self.arrays = {
            "hessian": values[:first],
            "jacobian": values[first:second],
            "diagonal": values[second:],
        }
        self.arrays |= {"shift": shift, "rhs": rhs, "solution": solution}
        self._factor: Any = None
        self._pivoted: dict[int, Any] = {}
        self._is_pivoted = np.zeros(width, bool)

    def factor(self, mask: Mask, pivoting: Mask | bool = False) -> tuple[Mask, Mask]:
        """Factorise the lanes of `mask`, those of `pivoting` one by one and with pivoting.

        Returns two masks: the Hessian is positive definite along the constraints; the matrix is singular.
        """
        pattern = self._pattern
        self._is_pivoted = np.where(mask, pivoting, self._is_pivoted)
        self._factor = pattern.ldl.factor(
            self._values, shift=self.arrays["shift"], out=self._factor, active=mask & ~self._is_pivoted
        )
        positive, negative = map(pattern.device.to_host, (self._factor.positive, self._factor.negative))
        for lane in np.flatnonzero(mask & self._is_pivoted).tolist():
            positive[lane], negative[lane] = self._pivot(lane)
        is_singular = negative < pattern.size - pattern.nvar
        return (positive == pattern.nvar) & ~is_singular, is_singular

    def solve(self, mask: Mask, refine: bool = True) -> np.ndarray:
        """Solve in the lanes of `mask`, and return each one's backward error."""
        device, solution = self._pattern.device, self.arrays["solution"]
        _, errors = self._factor.solve(
            self.arrays["rhs"],
            refine=_REFINEMENTS * refine,
            tol=_REFINED_ERROR,
            active=mask & ~self._is_pivoted,
            out=solution,
        )
        errors = device.to_host(errors)
        for lane in np.flatnonzero(mask & self._is_pivoted).tolist():
            x, errors[lane] = self._pivoted[lane].solve(device.to_host(self.arrays["rhs"][:, lane]))
            solution[:, lane] = device.xp.asarray(x)
        return errors

    def _pivot(self, lane: int) -> tuple[int, int]:
        pattern, n = self._pattern, self._pattern.nvar
        values, rhs = (pattern.device.to_host(array[:, lane]) for array in (self._values, self.arrays["rhs"]))
        factor = self._pivoted[lane] = kernels.PivotedFactor(pattern.rows, pattern.cols, pattern.size, values)
        if factor.positive is not None and factor.negative is not None:
            return factor.positive, factor.negative
        if factor.failed:
            return 0, 0
        # Without the inertia, the curvature along the step decides (Chiang and Zavala, 2016).
        step = factor.solve(rhs)[0]
        is_concave = step[:n] @ rhs[:n] < step[n:] @ rhs[n:]
        return n - is_concave, pattern.size - n + is_concave
