"""`Sensitivity`: the first derivatives of a `Solution` in θ."""

import functools
from collections.abc import Mapping

import numpy as np

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.evaluation.call import Slot, batch_size
from batchnlp.kernels.devices import device_of, home_of, open_device
from batchnlp.kernels.runtime.device import Array
from batchnlp.solver.sensitivity.derivative import Derivative
from batchnlp.solver.sensitivity.optimum import optimum
from batchnlp.solver.solution import KIND_OF, VECTORS, Solution
from batchnlp.solver.tracing import traced_for

_COLUMNS = 16  # of a Jacobian, from one factorisation


class Sensitivity:
    """How the optimum of each instance moves with θ, bounds that depend on θ included.

    Each product factorises the KKT system of the active constraints, a few lanes at a time. Columns that are
    not solved are NaN. A vector without a batch axis serves every column, and a dict of blocks is zero in
    those that it leaves out. `of` names what is differentiated: "x", "y", "z_lower" or "z_upper".
    """

    def __init__(self, bm: BatchModel, solution: Solution) -> None:
        if not (isinstance(bm, BatchModel) and isinstance(solution, Solution)):
            got = f"{type(bm).__name__} and {type(solution).__name__}"
            raise TypeError(f"Sensitivity takes a BatchModel and its Solution, got {got}")
        self.bm, self.solution = bm, solution
        self._points: dict[bytes, Array] = {}

    def jprod(self, v: Array, *, of: str = "x") -> Array:
        """(dx*/dθ) v: `v` is (npar, B) and the result (nvar, B)."""
        self._kind(of)
        return self._product(of, True, self._checked(v, "theta"))

    def jtprod(self, v: Array, *, of: str = "x") -> Array:
        """(dx*/dθ)ᵀ v: `v` is (nvar, B) and the result (npar, B)."""
        return self._product(of, False, self._checked(v, self._kind(of)))

    def jacobian(self, *, of: str = "x") -> Array:
        """dx*/dθ: (nvar, npar, B), by forward or reverse mode, whichever takes fewer solves."""
        rows, columns, whole = self.bm.blocks[self._kind(of)].size, self.bm.npar, self._whole
        is_forward, count = columns <= rows, min(rows, columns, _COLUMNS)
        with (home := device_of(whole)).scope():
            jacobian = home.empty((rows, columns, *whole.shape[1:]), whole.dtype)
            lines = jacobian.swapaxes(0, 1) if is_forward else jacobian
            for first in range(0, len(lines), count) if count else ():
                found = self._product(of, is_forward, np.array(float(first)), count)
                lines[first : first + count] = found.reshape(count, *lines.shape[1:])[: len(lines) - first]
        return jacobian

    def objective_gradient(self) -> Array:
        """The gradient in θ of the optimal objective, as written: (npar, B)."""
        return self._product("objective", False, np.ones(()))

    @functools.cached_property
    def _whole(self) -> Array:
        with (home := device_of(self.solution.x)).scope():
            return home.xp.concatenate([getattr(self.solution, name) for name in VECTORS])

    def _kind(self, of: str) -> str:
        if of not in VECTORS:
            raise ValueError(f"of must be one of {', '.join(map(repr, VECTORS))}, got {of!r}")
        return KIND_OF[of]

    def _checked(self, v: Array, kind: str) -> Array:
        """So that an error speaks of `v`, and not of a traced method's argument."""
        theta, rows = self.solution.theta, self.bm.blocks[kind].size
        if isinstance(v, Mapping):
            v = self.bm.stacker(kind, 0.0)(v, "v")
        home = home_of([v], open_device(self.bm.resolved_device))
        with home.scope():
            v = home.adopt(v, theta.dtype, "v")
        batch_size([Slot("", "the solution", len(theta)), Slot("", "v", rows)], [theta, v])
        return v

    def _product(self, of: str, is_forward: bool, v: Array, columns: int = 0) -> Array:
        bm, solution = self.bm, self.solution

        def trace() -> Derivative:
            function = optimum(bm, [of])
            function = function.pushforward((0,)) if is_forward else function.pullback((0,), (0,))
            return Derivative(bm, function, np.nan, columns)

        derivative = traced_for(bm).method((Derivative, of, is_forward, columns), trace)
        return derivative(bm, solution.theta, solution.solved, self._whole, v, points=self._points)[0]
