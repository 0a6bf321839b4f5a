"""Algorithm A, from a guess to an answer."""

from typing import NamedTuple

import numpy as np

from batchnlp.loops import Problem, repeat, stop_if, when
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.interior_point.formulation import Formulation
from batchnlp.solver.interior_point.iterate import RUNNING, Path, Setup, Stopping
from batchnlp.solver.interior_point.log import log_iteration
from batchnlp.solver.interior_point.optimality import Measures, conclude, measure
from batchnlp.solver.interior_point.restoration import restore
from batchnlp.solver.interior_point.start import Guess, start
from batchnlp.solver.interior_point.stepping import advance
from batchnlp.solver.kkt.fixed_order import FixedOrder
from batchnlp.solver.kkt.pivoted import Pivoted
from batchnlp.solver.kkt.system import KktPattern


class Answer(NamedTuple):
    """In the model's own units. `figures` are the objective, status, iterations and three residuals."""

    x: Expr
    y: Expr
    z_lower: Expr
    z_upper: Expr
    figures: Expr


def interior_point(
    problem: Problem, has_slack: np.ndarray, guess: Guess, stopping: Stopping, is_logged: Expr | None
) -> Answer:
    pattern = KktPattern.of(problem, ~has_slack)
    setup = Setup(problem, stopping, FixedOrder(pattern), Pivoted(pattern), is_logged)
    path = start(setup, Formulation(problem.nvar, has_slack), guess)

    @repeat(ends_when_late=False)
    def last() -> tuple[Measures, Expr]:
        now = measure(path)
        status = conclude(path, now)
        log_iteration(path, now)
        stop_if(status != RUNNING)
        is_stuck = advance(path, now)

        @when(is_stuck, rarely=True)
        def _() -> None:
            restore(path, now)

        return now, status

    return _answer(path, *last)


def _answer(path: Path, now: Measures, status: Expr) -> Answer:
    it, n, scale = path.iterate, path.form.nvar, abs(path.iterate.weight)
    # A fixed variable's multipliers are whatever balances the gradient.
    slope = fn.where((path.region.lower == path.region.upper)[:n], now.lagrangian_gradient, 0)
    residuals = now.violation, now.dual_error / now.dual_size, now.largest_product / now.dual_size
    return Answer(
        it.w[:n],
        it.y / scale,
        (it.z_lower[:n] + fn.maximum(slope, 0)) / scale,
        (it.z_upper[:n] - fn.minimum(slope, 0)) / scale,
        fn.stack([now.objective, status, it.iterations, *residuals]),
    )
