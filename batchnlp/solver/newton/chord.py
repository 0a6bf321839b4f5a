"""Steps with the nominal Jacobian, which cost only a residual and a substitution."""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from batchnlp.loops import LUFactors, Problem, State, repeat, stop_if
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.extremes import clip, largest
from batchnlp.solver.newton.system import Square
from batchnlp.solver.units import model_bounds

_SLOWEST = 0.4  # the share of the error that a step may leave
_MARGIN = 0.5  # as an instance's rows are not quite of the nominal sizes
_KEPT_SHARE, _AMPLE, _DRAWS = 0.1, 2.0, 100  # the test does not tell sizes above 1 apart
_NO_SIZE = 1e-8  # beside another
_FINEST = 1e-11  # further down, rounding would look like slow contraction


class Chord(NamedTuple):
    """What is known at the nominal root.

    Attributes:
        factors: Of the Jacobian.
        probe: A number from −1 to 1 for each free variable. |J·(probe·x)| is at most |J|·|x|, and far cheaper.
        sizes: That product's value for each row.
    """

    factors: LUFactors
    probe: np.ndarray
    sizes: np.ndarray

    @classmethod
    def at(cls, square: Square, root: np.ndarray, jacobian: np.ndarray) -> "Chord":
        x, random = root[square.free], np.random.default_rng(0)
        terms = scipy.sparse.csr_array(
            (jacobian * x[square.columns], (square.rows, square.columns)), (len(x),) * 2
        )
        wanted = np.minimum(_KEPT_SHARE * abs(terms).sum(1), _AMPLE)
        probe = np.ones(len(x))
        for _ in range(_DRAWS):  # again for some variables of the rows whose terms cancel
            if not (is_poor := abs(terms @ probe) < wanted).any():
                break
            is_drawn = (abs(terms).T @ is_poor > 0) & (random.random(len(x)) < 0.3)
            probe[is_drawn] = random.uniform(-1, 1, is_drawn.sum())
        sizes = np.maximum(abs(terms @ probe), wanted)
        return cls(square.lu(jacobian).typical, probe, np.maximum(sizes, _NO_SIZE * (sizes.max() or 1)))

    def approach(
        self, problem: Problem, square: Square, start: Expr, tol: Expr, max_iter: Expr
    ) -> tuple[Expr, Expr]:
        """A point near a root and the steps to it, or the start if they do not contract quickly."""
        bounds, rows = model_bounds(problem)
        s = State(x=start, steps=0, error=np.inf, is_slow=False)
        weights = 1 / np.maximum(np.minimum(1, self.sizes), _NO_SIZE * self.sizes)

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
