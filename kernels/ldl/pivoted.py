"""A pivoting factorisation of one instance, for a matrix on which the fixed order of pivots fails."""

import contextlib
from collections.abc import Callable

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike
from scipy.linalg import lapack
from scipy.sparse.linalg import splu

from batchnlp.kernels.ldl.pattern import REAL, check_refinement, checked_pattern
from batchnlp.kernels.ldl.substitute import PROGRESS
from batchnlp.kernels.runtime.device import HostMemory

LARGEST_DENSE = 1000


class PivotedFactor:
    """One symmetric matrix, factorised on the host. The arguments are those of `SparseLDL` and its `factor`.

    Up to `LARGEST_DENSE` rows it is LAPACK's Bunch–Kaufman LDLᵀ, and beyond that SuperLU's LU.

    Attributes:
        positive, negative, zero: The inertia, or None where LU does not reveal it.
        failed: Whether the matrix is exactly singular or not finite.
    """

    def __init__(
        self,
        rows: ArrayLike,
        cols: ArrayLike,
        size: int,
        values: ArrayLike,
        *,
        shift: ArrayLike | None = None,
    ) -> None:
        self._pattern = checked_pattern(rows, cols, size)
        self._matrix = shifted = self._assemble(values)
        if shift is not None:
            shifted = shifted + scipy.sparse.diags_array(_vector(shift, size, "shift"))
        self.positive: int | None = None
        self.negative: int | None = None
        self.zero: int | None = None
        self._substitute: Callable[[np.ndarray], np.ndarray] | None = None
        is_finite = np.isfinite(shifted.data).all()
        if size <= LARGEST_DENSE:
            self.positive, self.negative, self.zero = 0, 0, size
            if is_finite:
                self._bunch_kaufman(shifted.toarray())
        elif is_finite:
            with contextlib.suppress(RuntimeError):  # how SciPy reports a singular matrix
                self._substitute = splu(shifted.tocsc()).solve
        self.failed = self._substitute is None

    def solve(
        self, rhs: ArrayLike, *, refine: int = 5, tol: float = 1e-14, values: ArrayLike | None = None
    ) -> tuple[np.ndarray, float]:
        """As `Factor.solve`, for a `(size,)` vector. If `failed`, x is NaN and its error infinite."""
        check_refinement(refine, tol)
        b = _vector(rhs, self._pattern.size, "rhs")
        matrix = self._matrix if values is None else self._assemble(values)
        best, previous = np.full_like(b, np.nan), np.inf
        if self._substitute is None:
            return best, previous
        x, residual, magnitudes = np.zeros_like(b), b, abs(matrix)
        with np.errstate(all="ignore"):
            for _ in range(refine + 1):
                x = x + self._substitute(residual)
                residual = b - matrix @ x
                worst = abs(residual).max(initial=0)
                error = float(worst and worst / (magnitudes @ abs(x) + abs(b)).max())
                if not error <= previous:
                    break
                if not tol < error < PROGRESS * previous:
                    return x, error
                best, previous = x, error
        return best, previous

    def _assemble(self, values: ArrayLike) -> scipy.sparse.csr_array:
        rows, cols, size = self._pattern
        data, off = _vector(values, len(rows), "values"), rows != cols
        places = np.r_[rows, cols[off]], np.r_[cols, rows[off]]
        return scipy.sparse.csr_array((np.r_[data, data[off]], places), (size, size))

    def _bunch_kaufman(self, matrix: np.ndarray) -> None:
        size = len(matrix)
        if size == 0:
            self._substitute = np.copy
            return
        factor, pivots, _ = lapack.dsytrf(matrix, lower=True, lwork=int(lapack.dsytrf_lwork(size)[0]))
        # Negative indices mark the 2×2 pivots, which are chosen so as to have one eigenvalue of each sign.
        singles, pairs = factor.diagonal()[pivots > 0], int((pivots < 0).sum()) // 2
        self.positive, self.negative = int((singles > 0).sum()) + pairs, int((singles < 0).sum()) + pairs
        self.zero = size - self.positive - self.negative
        if self.zero == 0:
            self._substitute = lambda b: lapack.dsytrs(factor, pivots, b, lower=True)[0]


def _vector(given: ArrayLike, length: int, what: str) -> np.ndarray:
    array = HostMemory().adopt(given, REAL, what)
    if array.shape != (length,):
        raise ValueError(f"{what} must have shape ({length},), got {array.shape}")
    return array
