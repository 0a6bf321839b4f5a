"""What a step shows about the problem: that no point is feasible, or that a shift hides something."""

from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.extremes import clip, largest
from batchnlp.solver.interior_point.formulation import PENALTY
from batchnlp.solver.interior_point.iterate import History, Path
from batchnlp.solver.interior_point.newton import WEAK_ROWS, NewtonSystem
from batchnlp.solver.interior_point.progress import Measures
from batchnlp.solver.matrix_products import sparse_product
from batchnlp.solver.optimality import ROUNDING

_SHORT_STEP, _SHORT_STEPS = 0.02, 10
_CLEARLY_INFEASIBLE, _SHARE_WHEN_CLOSE = 0.1, 0.25  # of a short step, that counts
_BLOCKED_STEP, _RISE, _RISING_STEPS, _NOTABLE_VIOLATION = 0.15, 1.4, 4, 1e-4
_HUGE_MULTIPLIER = 1e8
_INCONSISTENT, _INCONSISTENT_STEPS = 1e-2, 3
_CANCELLED = 1e-9  # of its terms: a slope that counts as zero
_LEAST_SLOPE, _MINOR_MULTIPLIER, _NOTABLE_FALL = 1e-15 * PENALTY, 1e-4 * PENALTY, 0.1
_HIDDEN, _SPARE = 0.5, 0.1
_MOST_SHIFT_CUTS, _MOST_ROW_SHIFT_CUTS = 10, 8


def seems_infeasible(history: History) -> Expr:
    """Further steps would then only drive the multipliers up."""
    is_inconsistent = history.inconsistent_steps >= _INCONSISTENT_STEPS
    return (history.short_steps >= _SHORT_STEPS) | is_inconsistent | multipliers_diverge(history)


def multipliers_diverge(history: History) -> Expr:
    return history.rising_steps >= _RISING_STEPS


def may_fall_far_away(elastic: Path, now: Measures) -> Expr:
    """Whether a slope of the elastic penalty, however slight, lasts for long enough to remove much of it.

    It lasts until a bound or the curvature ends it. With x₀ ≥ 1 and xₖ₊₁ ≥ 2 xₖ, only a slope of 2⁻ⁿ leads to
    the feasible points. As in Farkas's proof, any multipliers that leave no such slope show that none exists.
    """
    problem, at, point = elastic.setup.problem, elastic.position(), now.point
    (rows, columns), n, size = problem.jacobian_structure, elastic.form.nvar, elastic.form.outer_size
    curvature = sum(fn.segment_sum(abs(point.hessian), index, size) for index in problem.hessian_structure)

    def fall(y: Expr) -> Expr:
        slope = at.lagrangian_slope(y, sparse_product(point.jacobian, columns, rows, y, n))[:size]
        terms = sparse_product(abs(point.jacobian), columns, rows, abs(y), size)
        net = abs(slope) - _CANCELLED * terms - _LEAST_SLOPE
        length = fn.minimum(fn.where(slope > 0, at.below[:size], at.above[:size]), net / curvature)
        return largest(fn.where(at.is_free[:size] & (net > 0), net * length, 0))

    main = fn.where(abs(point.y) > _MINOR_MULTIPLIER, point.y, 0)  # without those that the barrier makes
    return fn.minimum(fall(point.y), fall(main)) > _NOTABLE_FALL * now.merit.objective


def note_length(path: Path, now: Measures, alpha: Expr) -> None:
    history, primal_error = path.history, now.primal_error
    is_short = (alpha < _SHORT_STEP) & (primal_error > 10 * path.setup.stopping.tol)
    counted = fn.where(primal_error > _CLEARLY_INFEASIBLE, 1, _SHARE_WHEN_CLOSE)
    is_huge = (now.mean_multiplier > _HUGE_MULTIPLIER) & (primal_error > 100 * _NOTABLE_VIOLATION)
    history.short_steps = fn.where(is_huge, _SHORT_STEPS, (history.short_steps + counted) * is_short)

    is_rising = (now.mean_multiplier > _RISE * history.last_multiplier) & (alpha < _BLOCKED_STEP)
    is_rising &= history.row_shift_cuts < WEAK_ROWS - 1  # whose multipliers are large by right
    history.rising_steps = (history.rising_steps + 1) * (is_rising & (now.errors.primal > _NOTABLE_VIOLATION))
    history.last_multiplier = now.mean_multiplier


def adapt_shifts(path: Path, now: Measures, newton: NewtonSystem) -> None:
    """Cut a shift that hides what is still wrong, and take a cut back when the inertia needs correcting.

    Along a direction of less curvature than the shift, the shift and not the matrix answers the residual.
    That steadies the step, and is harmless once the residual is within the tolerance. A large residual that
    is answered so has no linearised solution at all.
    """
    history, n, tol = path.history, path.form.nvar, path.setup.stopping.tol
    answered, was_corrected = abs(newton.shift * newton.solution), history.delta > 0

    unit = fn.maximum(path.setup.problem.units.rows, 1)  # the test of feasibility is in the model's units
    # A row that pins a variable to its bound is worth about μ, and only a lower μ can mend that.
    beyond_barrier = fn.sum(abs(path.iterate.y * now.residual)) - now.largest_product * now.bound_count
    worth = path.form.weight * beyond_barrier / now.errors.objective_size
    hides_rows = largest(answered[n:] * unit) > _HIDDEN * largest(abs(now.residual) * unit)
    hides_rows &= (fn.maximum(now.errors.primal, worth) > tol) & (now.primal_error > ROUNDING)
    is_inconsistent = hides_rows & (largest(answered[n:]) > _INCONSISTENT)
    history.inconsistent_steps = (history.inconsistent_steps + 1) * is_inconsistent
    cuts = history.row_shift_cuts + 2 * (hides_rows & ~is_inconsistent) - was_corrected
    cuts -= fn.maximum(now.errors.primal, worth) <= _SPARE * tol
    history.row_shift_cuts = clip(cuts, 0, _MOST_ROW_SHIFT_CUTS)

    hides_slopes = largest(answered[:n]) > _HIDDEN * now.dual_error
    dual_error = now.dual_error if path.form.is_elastic else now.errors.dual
    hides_slopes &= (dual_error > tol) | (history.doubts > 0)
    history.shift_cuts = clip(history.shift_cuts + hides_slopes - was_corrected, 0, _MOST_SHIFT_CUTS)
