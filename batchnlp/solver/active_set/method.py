"""From a model to its traced method, and from one instance's θ to its answer."""

import operator
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.kernels.active_set.tables import Outcome
from batchnlp.loops import Method, Problem, State, when
from batchnlp.loops.pivots import Operands, Pivoted, pivot
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.active_set.certificate import proves_infeasible
from batchnlp.solver.active_set.held import Factors, solve_held
from batchnlp.solver.active_set.program import check_class, read_program
from batchnlp.solver.active_set.reduction import reduce
from batchnlp.solver.active_set.varying import Varying
from batchnlp.solver.extremes import largest
from batchnlp.solver.instance import STATUS, Answer, Guess, Instance, judge, trace
from batchnlp.solver.matrix_products import SPARSE_COST, product
from batchnlp.solver.solution import Status
from batchnlp.solver.specialists import Request, Runner, Unfit
from batchnlp.solver.tracing import traced_for
from batchnlp.solver.units import Scaled, model_bounds

_REACH = 300.0  # a linear objective is scaled so that its proximal step is this many times the region's size
_NOMINAL_PASSES = 1000
_SOLVED, _STALLED = int(Status.SOLVED), int(Status.STALLED)


class Shared(NamedTuple):
    """What all instances have in common. `centre` is where the flat coordinates start."""

    factors: Factors
    varying: Varying
    centre: np.ndarray


def prepare_active_set(request: Request) -> Runner:
    if request.has_log:
        raise Unfit("it keeps no log")
    shared = shared_for(request.bm, request.has_slack)
    with threadpool_limits(1, "blas"):
        return trace(request.bm, lambda instance: active_set(shared, instance))


def shared_for(bm: BatchModel, has_slack: np.ndarray) -> Shared:
    check_class(bm)
    return traced_for(bm).method((Shared, has_slack.tobytes()), lambda: _share(bm, has_slack))


def _share(bm: BatchModel, has_slack: np.ndarray) -> Shared:
    """Instances start from the working set and the centre of the default one, if that has an optimum."""
    # Rounding, and so the answers, would otherwise depend on the number of threads.
    with threadpool_limits(1, "blas"), np.errstate(all="ignore"):
        program = read_program(bm, has_slack)
        varying = Varying(bm, program)
        reduction = reduce(program, varying.nominal[: len(program.free)])
        factors = Factors(program, reduction, reduction.tables(np.zeros(len(reduction.rows))))
        cold = Shared(factors, varying, np.zeros(reduction.flat))

        def solve(theta: Expr) -> Pivoted:
            return pivot(factors.tables, _operands(cold, Problem(bm, theta), cold.centre, _NOMINAL_PASSES)[0])

        found = Method(solve, {"theta": bm.npar})(bm.theta)
        if found.outcome != Outcome.OPTIMAL or not np.isfinite(found.primal).all():
            return cold
        factors = factors._replace(tables=reduction.tables(np.sign(found.multipliers)))
        return Shared(factors, varying, reduction.flat_coordinates @ found.primal)


def _operands(shared: Shared, problem: Problem, centre: Any, most_passes: Any) -> tuple[Operands, Any]:
    """One instance as the kernel takes it, and the factor by which its objective was divided."""
    (program, reduction, _), varying = shared.factors, shared.varying
    if SPARSE_COST * np.count_nonzero(reduction.gradients) < len(reduction.rows) * varying.size:
        values = product(reduction.gradients, varying.times(reduction.start, problem))
    else:
        values = varying.times(reduction.start_values, problem)
    slope = varying.times(reduction.slope, problem)
    bounds = program.bounds(problem)
    lower, upper = (bound[reduction.rows] * (1 / reduction.lengths) - values for bound in bounds)
    size = largest(abs(values))
    divisor: Any = 1.0
    if reduction.is_linear:
        extent = fn.maximum(fn.maximum(size, largest(lower, -upper)), max(1, abs(shared.centre).max()))
        steepest = largest(abs(slope))
        divisor = fn.where(steepest > 0, steepest / (_REACH * extent), 1)
    unguessed = np.zeros(len(reduction.rows))
    return Operands(lower, upper, unguessed, slope / divisor, centre, 0, most_passes, size), divisor


def active_set(shared: Shared, instance: Instance) -> Answer:
    (factors, varying, _), (problem, guess, stopping, _) = shared, instance
    (program, reduction, tables), is_warm = factors, guess.is_warm()
    start = State(centre=shared.centre)
    if reduction.flat:

        @when(is_warm)
        def recentre() -> None:
            centre = product(reduction.flat_coordinates, guess.x[program.free])
            start.set_where(largest(abs(centre)) < np.inf, centre=centre)

    operands, divisor = _operands(shared, problem, start.centre, stopping.max_iter)
    guessed = fn.concatenate([guess.z_upper - guess.z_lower, guess.y])[reduction.rows] * reduction.lengths
    found = pivot(tables, operands._replace(guess=guessed, has_guess=is_warm))

    def judged(x: Expr, multipliers: Expr) -> Answer:
        (lower, upper), z = model_bounds(problem)[0], multipliers[: x.size]
        point = Guess(fn.where(z < 0, lower, fn.where(z > 0, upper, x)), multipliers[x.size :], -z, z)
        return judge(Scaled(problem, program.units), point, stopping.tol, found.passes)

    is_ray = found.outcome == int(Outcome.INFEASIBLE)
    at_start = fn.where(is_ray, 0, varying.times(reduction.start_multipliers, problem))
    x = program.origin + factors.by_variable(varying.times(reduction.start, problem) + found.primal)
    first = judged(x, factors.by_row(divisor * found.multipliers, at_start + divisor * found.dual))
    end = State(**first._asdict())
    is_valid = fn.min(operator.le(*model_bounds(problem)[0])) & (abs(first.figures[0]) < np.inf)
    is_optimal = is_valid & (found.outcome == int(Outcome.OPTIMAL))

    @when(~(is_optimal & (first.figures[STATUS] == _SOLVED)), rarely=True)
    def unsolved() -> None:
        is_at_limit = is_valid & (found.outcome == int(Outcome.AT_LIMIT))
        is_proven = is_valid & is_ray & proves_infeasible(program, problem, end.y, stopping.tol)
        status = fn.where(is_at_limit, int(Status.ITERATION_LIMIT), _STALLED)
        status = fn.where(is_proven, int(Status.INFEASIBLE), status)
        end.figures = fn.where(np.arange(end.figures.size) == STATUS, status, end.figures)

        @when(is_optimal, rarely=True)
        def refine() -> None:
            held = factors.by_row(found.multipliers, np.zeros(len(program.equalities)))
            end.set_where(1, **judged(*_refined(factors, problem, end, held, divisor))._asdict())

    return Answer(*(getattr(end, name) for name in Answer._fields))


def _refined(factors: Factors, problem: Problem, answer: Any, held: Expr, divisor: Any) -> tuple[Expr, Expr]:
    """One step of iterative refinement, which regains the digits that a distant d₀ has cancelled."""
    x, y, z = answer.x, answer.y, answer.z_upper - answer.z_lower
    lower, upper = (fn.concatenate(pair) for pair in zip(*model_bounds(problem), strict=True))
    changes = fn.where(held > 0, upper, lower) - fn.concatenate([x, problem.constraints(x)])
    gradient = problem.lagrangian_gradient(x, y=y, obj_weight=problem.sense) + z
    dx, change = solve_held(factors, held, gradient / divisor, changes, is_proximal=True)
    multipliers = fn.concatenate([z, y]) + divisor * change
    return x + dx, fn.where(multipliers * held < 0, 0, multipliers)
