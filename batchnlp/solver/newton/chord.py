"""Steps with the nominal Jacobian, which cost only a residual and a substitution."""

from typing import NamedTuple

import numpy as np

from batchnlp.loops import LUFactors, Problem, State, repeat, stop_if
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.extremes import clip, largest
from batchnlp.solver.newton.system import Square
from batchnlp.solver.optimality import ROUNDING
from batchnlp.solver.units import model_bounds

_SLOWEST = 0.4  # the share of the error that a step may leave
_MARGIN = 0.5  # as an instance's rows are not quite of the nominal sizes
_FINEST = 1e-11  # further down, rounding would look like slow contraction


class Chord(NamedTuple):
    """The factors of the Jacobian at the nominal root, and the magnitude of each row's terms there."""

    factors: LUFactors
    sizes: np.ndarray

    @classmethod
    def at(cls, square: Square, root: np.ndarray, jacobian: np.ndarray) -> "Chord":
        x = abs(root[square.free])
        x = np.maximum(x, 1e-8 * x.max()) if x.any() else np.ones(square.size)
        sizes = np.bincount(square.rows, abs(jacobian) * x[square.columns], square.size)
        return cls(square.lu(jacobian).typical, sizes)

    def approach(
        self, problem: Problem, square: Square, start: Expr, tol: Expr, max_iter: Expr
    ) -> tuple[Expr, Expr]:
        """A point near a root and the steps to it, or the start if they do not contract quickly."""
        bounds, rows = model_bounds(problem)
        s = State(x=start, steps=0, error=np.inf, is_slow=False)
        weights = 1 / np.maximum(np.minimum(1, self.sizes), 1e6 * ROUNDING * self.sizes)

        @repeat
        def _() -> None:
            residual = problem.constraints(s.x) - rows.lower
            error = largest(abs(residual) * weights)
            is_near = error <= fn.maximum(_MARGIN * tol, _FINEST)
            s.is_slow, s.error = ~is_near & ~(error < _SLOWEST * s.error), error
            stop_if(is_near | s.is_slow | (s.steps >= max_iter))
            s.x = clip(s.x - square.spread(self.factors.solve(residual), problem.nvar), *bounds)
            s.steps += 1

        s.set_where(s.is_slow, x=start, steps=0)
        return s.x, s.steps
