"""Algorithm A, from a guess to an answer."""

from collections.abc import Callable

import numpy as np

from batchnlp.loops import State, repeat, stop_if, when
from batchnlp.modelling.expression import Expr
from batchnlp.solver.instance import Answer, Instance
from batchnlp.solver.interior_point.formulation import Formulation
from batchnlp.solver.interior_point.iterate import RUNNING, Path, Setup
from batchnlp.solver.interior_point.log import log_iteration
from batchnlp.solver.interior_point.multipliers import has_large_multipliers, shrink_multipliers
from batchnlp.solver.interior_point.progress import Measures, conclude, measure
from batchnlp.solver.interior_point.restart import Restart
from batchnlp.solver.interior_point.restoration import restore
from batchnlp.solver.interior_point.saddles import leave_saddle, may_be_saddle
from batchnlp.solver.interior_point.start import push_for, start
from batchnlp.solver.interior_point.stepping import advance
from batchnlp.solver.kkt.fixed_order import FixedOrder
from batchnlp.solver.kkt.pivoted import Pivoted
from batchnlp.solver.kkt.system import KktPattern
from batchnlp.solver.solution import Status
from batchnlp.solver.units import scale


def interior_point(
    instance: Instance,
    has_slack: np.ndarray,
    has_log: bool,
    accepts: Callable[[Answer], Expr] | None = None,
) -> Answer:
    """`accepts` sees each answer that would be final. One that it refuses gets another iteration."""
    problem, guess, stopping, is_logged = instance
    scaled, pattern = scale(problem, guess.x, push_for(guess)), KktPattern.of(problem, ~has_slack)
    hessian = problem.lagrangian_hessian(guess.x, y=guess.y)
    is_quadratic = not hessian.node.reads & (guess.x.node.reads | guess.y.node.reads)
    systems = FixedOrder(pattern), Pivoted(pattern)
    setup = Setup(scaled, stopping, *systems, is_logged if has_log else None, is_quadratic)
    path = start(setup, Formulation(problem.nvar, has_slack), guess)
    restart = Restart(path, guess)

    def answer(now: Measures, status: Expr) -> Answer:
        return Answer.at(scaled, now.point, now.errors, status, path.iterate.iterations)

    @repeat(ends_when_late=False)
    def last() -> tuple[Measures, Expr]:
        now = measure(path)
        status = conclude(path, now)
        log_iteration(path, now)
        is_final, may_step = _reconsider(path, now, status, restart)
        if accepts is None:
            stop_if(is_final)
        else:
            when(is_final)(lambda: stop_if(accepts(answer(now, status))))

        @when(may_step | is_final)
        def _() -> None:
            when(advance(path, now), rarely=True)(lambda: restore(path, now))

        return now, status

    return answer(*last)


def _reconsider(path: Path, now: Measures, status: Expr, restart: Restart) -> tuple[Expr, Expr]:
    """Whether the status is final, and whether a step is due. If neither, the iterate has been changed."""
    end = State(is_final=status != RUNNING, may_step=status == RUNNING)
    is_stationary = (status == int(Status.SOLVED)) | (status == int(Status.NEARLY_SOLVED))

    def leave() -> None:
        end.is_final = ~leave_saddle(path, now)

    def shrink() -> None:
        shrink_multipliers(path, now)
        end.is_final = False

    @when(is_stationary)
    def _() -> None:
        when(may_be_saddle(path, now), rarely=True)(leave)
        if path.form.ncon:
            when(end.is_final & has_large_multipliers(path, now), rarely=True)(shrink)

    @when((end.is_final | end.may_step) & restart.is_due(status), rarely=True)
    def _() -> None:
        restart.go(status)
        end.is_final = end.may_step = False

    return end.is_final, end.may_step
