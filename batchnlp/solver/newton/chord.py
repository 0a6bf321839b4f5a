"""Steps with the nominal Jacobian, which cost only a residual and a substitution."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse

from batchnlp.loops import LUFactors, Problem, State, repeat, stop_if
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.extremes import clip, largest
from batchnlp.solver.instance import Stopping
from batchnlp.solver.newton.system import Square
from batchnlp.solver.units import model_bounds

_SLOWEST = 0.4  # the share of the error that a step may leave
_SLOWING = 2.0  # the first step contracts about twice as fast as the later ones
_MARGIN = 0.5  # as an instance's rows are not quite of the nominal sizes
_KEPT_SHARE = 0.1  # of a row's terms, that must not cancel in the probe's product
_AMPLE = 2.0  # a product this large will do, as the test treats all rows above 1 alike
_DRAWS = 100  # attempts at a probe
_NO_SIZE = 1e-8  # the least ratio of two sizes
_FINEST = 1e-11  # further down, rounding would look like slow contraction


class Chord(NamedTuple):
    """What is known at the nominal root.

    Attributes:
        factors: Of the Jacobian.
        probe: A number from −1 to 1 for each free variable. |J·(probe·x)| is at most |J|·|x|, and cheaper.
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
        self,
        problem: Problem,
        square: Square,
        start: Expr,
        stopping: Stopping,
        test: Callable[[Expr], tuple[Expr, Expr]],
    ) -> tuple[Expr, ...]:
        """A point, the steps to it, and its `test`: the violation and whether it is a root.

        It is the start if the steps do not contract quickly.
        """
        (bounds, rows), goal = model_bounds(problem), fn.maximum(_MARGIN * stopping.tol, _FINEST)
        s = State(x=start, steps=0, error=np.inf, is_slow=False, is_hopeful=False)
        weights = 1 / np.maximum(np.minimum(1, self.sizes), _NO_SIZE * self.sizes)

        @repeat
        def verdict() -> tuple[Expr, Expr]:
            @repeat
            def _() -> None:
                residual = problem.constraints(s.x) - rows.lower
                error = largest(abs(residual) * weights)
                rate, is_near = error / s.error, error <= goal
                s.is_slow, s.error, s.is_hopeful = ~is_near & ~(rate < _SLOWEST), error, False
                stop_if(is_near | s.is_slow | (s.steps >= stopping.max_iter))
                s.x = clip(s.x - square.spread(self.factors.solve(residual), problem.nvar), *bounds)
                # The test computes the residual anyway, so go there if this step should have been enough.
                s.steps, s.is_hopeful = s.steps + 1, (s.steps > 0) & (_SLOWING * rate * error <= goal)
                stop_if(s.is_hopeful)

            s.set_where(s.is_slow, x=start, steps=0)
            violation, is_root = test(s.x)
            stop_if(is_root | ~s.is_hopeful)
            return violation, is_root

        return s.x, s.steps, *verdict
