"""Steps with the nominal Jacobian, which cost only a residual and a substitution."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse

from batchnlp.loops import LUFactors, Problem, State, repeat, stop_if
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.extremes import largest
from batchnlp.solver.instance import Stopping
from batchnlp.solver.newton.anderson import Anderson
from batchnlp.solver.newton.core import Core, replaced, residuals

_SLOWEST = 0.4  # the share of the error that a step may leave
_SLOWEST_MIXED, _LEEWAY = 0.6, 30.0  # mixed steps gain in bursts, so only their mean rate is judged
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
        root: The point itself.
        core: The part of the system that takes the steps.
        factors: Of its Jacobian.
        probe: A number from −1 to 1 for each of its variables. |J·(probe·x)| is at most |J|·|x|, and cheaper.
        sizes: That product's value for each row.
    """

    root: np.ndarray
    core: Core
    factors: LUFactors
    probe: np.ndarray
    sizes: np.ndarray

    @classmethod
    def at(cls, core: Core, root: np.ndarray, jacobian: np.ndarray) -> "Chord":
        square, jacobian = core.square, jacobian[core.kept]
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
        sizes = np.maximum(sizes, _NO_SIZE * (sizes.max() or 1))
        return cls(root, core, square.lu(jacobian).typical, probe, sizes)

    def improved(self, problem: Problem, guess: Expr, max_iter: Expr) -> Expr:
        """The nominal root in place of the model's constant start, which has led there already."""
        if not isinstance(problem.start, np.ndarray):
            return guess
        return fn.where((fn.sum(guess != problem.start) == 0) & (max_iter > 0), self.root, guess)

    def approach(
        self,
        problem: Problem,
        start: Expr,
        stopping: Stopping,
        test: Callable[[Expr], tuple[Expr, Expr]],
    ) -> tuple[Expr, ...]:
        """A point, the steps to it, its violation, whether it is a root, and whether the steps were slow.

        `test` gives the violation of the core's rows, and whether they hold.
        """
        goal = fn.maximum(_MARGIN * stopping.tol, _FINEST)
        core, free = self.core, self.core.square.free
        project, given = core.projection(problem, free), State(x=start)
        s = State(u=start[free], steps=0, error=np.inf, allowed=np.inf, is_slow=False, is_hopeful=False)
        anderson = Anderson(len(free)) if core.square.varies_with_theta else None
        weights = 1 / np.maximum(np.minimum(1, self.sizes), _NO_SIZE * self.sizes)

        @repeat
        def verdict() -> tuple[Expr, Expr, Expr]:
            @repeat
            def _() -> None:
                residual = residuals(problem, replaced(given.x, free, s.u), core.rows)
                error = largest(abs(residual) * weights)
                rate, is_near = error / s.error, error <= goal
                s.is_slow, s.error, s.is_hopeful = ~is_near & ~(error < s.allowed), error, False
                if anderson:
                    s.allowed = _SLOWEST_MIXED * fn.minimum(s.allowed, _LEEWAY * error)
                else:
                    s.allowed = _SLOWEST * error
                stop_if(is_near | s.is_slow | (s.steps >= stopping.max_iter))
                stepped = s.u - self.factors.solve(residual)
                s.u = project(anderson.mixed(residual * weights, stepped) if anderson else stepped)
                # The test computes the residual anyway, so go there if this step should have been enough.
                s.steps, s.is_hopeful = s.steps + 1, (s.steps > 0) & (_SLOWING * rate * error <= goal)
                stop_if(s.is_hopeful)

            x = replaced(given.x, free, s.u)
            (violation, is_root), (x, excess) = test(x), core.completed(problem, x)
            found = x, fn.maximum(violation, excess), is_root & (excess == 0) & ~s.is_slow
            stop_if(is_root | ~s.is_hopeful)
            return found

        x, violation, is_root = verdict
        return x, s.steps, violation, is_root, s.is_slow
