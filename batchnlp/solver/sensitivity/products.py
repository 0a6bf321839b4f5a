"""`Sensitivity`: the first derivatives of a `Solution` in θ."""

import functools
from collections.abc import Callable

import numpy as np

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.evaluation.call import Slot, batch_size
from batchnlp.evaluation.functions import Function
from batchnlp.kernels.devices import home_of, open_device
from batchnlp.kernels.runtime.device import Array
from batchnlp.loops import Method
from batchnlp.solver.sensitivity.optimum import (
    VECTORS,
    field_shapes,
    find_points,
    optimum,
    trace_columns,
    trace_function,
)
from batchnlp.solver.solution import Solution
from batchnlp.solver.tracing import traced_for

_COLUMNS = 16  # of a Jacobian, from one factorisation


class Sensitivity:
    """How the optimum of each instance moves with θ, bounds that depend on θ included.

    The first call finds the active constraints, and each product factorises their KKT system, a few lanes at
    a time. Columns that are not solved are NaN. A vector without a batch axis serves every column. `of` names
    what is differentiated: "x", "y", "z_lower" or "z_upper".
    """

    def __init__(self, bm: BatchModel, solution: Solution) -> None:
        if not (isinstance(bm, BatchModel) and isinstance(solution, Solution)):
            got = f"{type(bm).__name__} and {type(solution).__name__}"
            raise TypeError(f"Sensitivity takes a BatchModel and its Solution, got {got}")
        self.bm, self.solution = bm, solution

    def jprod(self, v: Array, *, of: str = "x") -> Array:
        """(dx*/dθ) v: `v` is (npar, B) and the result (nvar, B)."""
        self._size(of)
        return self._product(of, True, self._checked(v, self.bm.npar))

    def jtprod(self, v: Array, *, of: str = "x") -> Array:
        """(dx*/dθ)ᵀ v: `v` is (nvar, B) and the result (npar, B)."""
        return self._product(of, False, self._checked(v, self._size(of)))

    def jacobian(self, *, of: str = "x") -> Array:
        """dx*/dθ: (nvar, npar, B), by forward or reverse mode, whichever takes fewer solves."""
        rows, columns, points = self._size(of), self.bm.npar, self._points
        is_forward, count = columns <= rows, min(rows, columns, _COLUMNS)
        home = home_of([points], open_device(self.bm.resolved_device))
        with home.scope():
            jacobian = home.empty((rows, columns, *points.shape[1:]), points.dtype)
            lines = jacobian.swapaxes(0, 1) if is_forward else jacobian
            for first in range(0, len(lines), count) if count else ():
                method = self._method(of, is_forward, trace_columns, count)
                (found,) = method(self.solution.theta, points, np.float64(first))
                lines[first : first + count] = found.reshape(count, *lines.shape[1:])[: len(lines) - first]
        return jacobian

    def objective_gradient(self) -> Array:
        """The gradient in θ of the optimal objective, as written: (npar, B)."""
        return self._product("objective", False, np.ones(()))

    @functools.cached_property
    def _points(self) -> Array:
        fields = (getattr(self.solution, name) for name in VECTORS)
        return find_points(self.bm, self.solution.solved, self.solution.theta, *fields)

    def _size(self, of: str) -> int:
        if of not in VECTORS:
            raise ValueError(f"of must be one of {', '.join(map(repr, VECTORS))}, got {of!r}")
        return field_shapes(self.bm)[of][0]

    def _checked(self, v: Array, rows: int) -> Array:
        """So that an error speaks of `v`, and not of a traced method's argument."""
        theta = self.solution.theta
        home = home_of([v], open_device(self.bm.resolved_device))
        with home.scope():
            v = home.adopt(v, theta.dtype, "v")
        batch_size([Slot("", "the solution", len(theta)), Slot("", "v", rows)], [theta, v])
        return v

    def _product(self, of: str, is_forward: bool, v: Array) -> Array:
        return self._method(of, is_forward, trace_function, np.nan)(self.solution.theta, self._points, v)[0]

    def _method(self, of: str, is_forward: bool, trace: Callable[..., Method], setting: float) -> Method:
        def derivative() -> Function:
            function = optimum(self.bm, [of])
            return function.pushforward((0,)) if is_forward else function.pullback((0,), (0,))

        return traced_for(self.bm).method(
            (trace, of, is_forward), lambda: trace(self.bm, derivative(), setting)
        )
