"""A second attempt, with shorter steps, for an instance whose failure may be the start's fault."""

import numpy as np

from batchnlp.loops import State
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.instance import Guess
from batchnlp.solver.interior_point.iterate import RUNNING, History, Path
from batchnlp.solver.interior_point.start import cold_iterate
from batchnlp.solver.solution import Status

_SMALL, _PATIENCE = 250, 400  # variables; iterations
_SPREAD, _CAUTION = 0.4, 5.0


class Restart:
    """If the second attempt fails too, the instance ends as the first one did.

    Least violation that is only local proves nothing. Yet a second attempt doubles the cost of every instance
    that is infeasible, so a large model gets it only when it has stalled or had a warm start.
    """

    def __init__(self, path: Path, guess: Guess) -> None:
        self._path, self._guess = path, guess
        self._first = State(status=RUNNING, w=np.zeros(path.form.size))

    def is_due(self, status: Expr) -> Expr:
        it, problem = self._path.iterate, self._path.setup.problem
        is_stalled, is_infeasible = status == int(Status.STALLED), status == int(Status.INFEASIBLE)
        is_local = problem.has_nonlinear_rows(self._guess.x) & (
            (problem.nvar <= _SMALL) | self._guess.is_warm()
        )
        is_lost = (status == RUNNING) & (it.iterations >= _PATIENCE) & (problem.nvar <= _SMALL)
        may_help = (is_stalled | is_infeasible & is_local | is_lost) & (it.iterations > 0)
        has_failed = status > int(Status.NEARLY_SOLVED)
        return fn.where(self._first.status == RUNNING, may_help, has_failed & (self._first.status > 0))

    def go(self, status: Expr) -> None:
        path, first, problem = self._path, self._first, self._path.setup.problem
        it, is_second = path.iterate, first.status == RUNNING
        ended = it.w
        x = fn.where(self._guess.is_warm(), problem.start, self._guess.x / problem.units.x)
        shake = _SPREAD * np.random.default_rng(0).uniform(-1, 1, problem.nvar) * (problem.nvar <= _SMALL)
        room = fn.minimum(fn.maximum(abs(x), 1), problem.x_bounds.upper - problem.x_bounds.lower)
        w, z_lower, z_upper, mu = cold_iterate(path.form, path.region, problem, x + shake * room, 0.1)
        it.set_where(True, w=fn.where(is_second, w, first.w), y=0, z_lower=z_lower, z_upper=z_upper, mu=mu)
        it.verdict = fn.where(
            is_second, RUNNING, fn.where(path.history.was_feasible, int(Status.STALLED), first.status)
        )
        first.w, first.status = ended, fn.where(is_second, fn.relu(status), 0)
        path.history.set_where(True, **dict.fromkeys(History.__annotations__, 0))
        path.history.set_where(True, setbacks=np.inf)
        path.filter.clear(True)
        path.region.set_where(True, caution=_CAUTION)
