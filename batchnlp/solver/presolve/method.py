"""The interior-point method on the reduced model, with its answer judged on the whole one."""

import numpy as np

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.loops import Problem, State
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr, as_expr
from batchnlp.solver.extremes import largest
from batchnlp.solver.instance import ITERATIONS, STATUS, Answer, Guess, Instance, judge, trace
from batchnlp.solver.interior_point.method import interior_point
from batchnlp.solver.presolve.reduction import Reduction
from batchnlp.solver.presolve.rewriting import compact
from batchnlp.solver.solution import Status
from batchnlp.solver.specialists import Request, Runner, Specialist
from batchnlp.solver.units import Scaled, Units, model_bounds, scale

# The reduced model's other failures may be the reduction's fault.
_FINAL = Status.INFEASIBLE, Status.ITERATION_LIMIT, Status.TIME_LIMIT
_MOST_REFUSALS = 8  # of answers that pass the test on the reduced model, but not on the whole one
_MOST_ITERATIONS = 200  # after which the whole model gets its turn
_PUSH = 1e-2  # of the start, away from its bounds


def prepare(request: Request) -> Runner:
    reduction = Reduction(request.bm, request.has_slack)

    def method(instance: Instance) -> Answer:
        whole, guess, stopping, is_logged = instance
        # With no iterations allowed, an instance goes straight to the whole model.
        allowed = fn.where(reduction.loses_start(guess, whole), 0, _MOST_ITERATIONS)
        limit = fn.minimum(stopping.max_iter, allowed)
        units = _nominal_units(request.bm)
        sizes = whole.nvar, whole.ncon, whole.nvar, whole.nvar, 6
        last = State(refusals=0, **dict(zip(Answer._fields, map(np.zeros, sizes), strict=True)))

        def accepts(inner: Answer) -> Expr:
            """Records the answer on the whole model, and says whether to stop with it.

            The two tests have slightly different scales, which a further step or two makes up for.
            """
            found, iterations = reduction.expand(Guess(*inner[:4]), whole), inner.figures[ITERATIONS]
            answer = judge(Scaled(whole, units), found, stopping.tol, iterations)
            figures, ended = list(answer.figures), inner.figures[STATUS]
            is_short = (ended == int(Status.SOLVED)) & (figures[STATUS] != int(Status.SOLVED))
            is_cut = (ended == int(Status.ITERATION_LIMIT)) | is_short & (iterations >= limit)
            cut = fn.where(limit < stopping.max_iter, int(Status.STALLED), int(Status.ITERATION_LIMIT))
            ended = fn.where(is_cut, cut, ended)
            figures[STATUS] = _status(whole, ended, figures[STATUS])
            last.set_where(True, **answer._replace(figures=fn.stack(figures))._asdict())
            last.refusals += 1
            return ~is_short | is_cut | (last.refusals > _MOST_REFUSALS)

        problem = Problem(reduction.model, whole.theta)
        reduced = Instance(problem, reduction.reduce(guess), stopping._replace(max_iter=limit), is_logged)
        interior_point(reduced, reduction.has_slack, request.has_log, accepts)
        return Answer(*(getattr(last, name) for name in Answer._fields))

    return trace(request.bm, method)


def _nominal_units(bm: BatchModel) -> Units:
    """The default instance's, for the test on the whole model. The reduced one has each instance's own."""
    units = scale(Problem(bm), as_expr(bm.start), _PUSH).units
    usable = [fn.where(unit > 0, unit, 1) for unit in units[:3]]
    x, rows, objective = (Expr(compact(unit.node), unit.shape, None) for unit in usable)
    return Units(x, rows, objective, units.has_objective)


def _status(whole: Problem, ended: Expr, judged: Expr) -> Expr:
    """From how the reduced model `ended`, and how its answer was `judged` on the whole one."""
    status = fn.where(ended == int(Status.SOLVED), judged, int(Status.STALLED))
    for final in _FINAL:
        status = fn.where(ended == int(final), ended, status)
    lower, upper = model_bounds(whole)[0]  # the test takes for granted that they do not cross
    return fn.where(largest(~(lower <= upper)) > 0, int(Status.STALLED), status)


PRESOLVED = Specialist("interior-point", prepare)
