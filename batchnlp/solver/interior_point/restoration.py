"""Feasibility restoration: the same iteration on the elastic problem (section 3.3)."""

import numpy as np

from batchnlp.loops import choose, is_late, repeat, stop_if, when
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.extremes import largest
from batchnlp.solver.interior_point.formulation import PENALTY, Aim, Formulation, Region
from batchnlp.solver.interior_point.iterate import RUNNING, Filter, History, Iterate, Path
from batchnlp.solver.interior_point.log import log_iteration
from batchnlp.solver.interior_point.newton import dual_reach, multiplier_steps
from batchnlp.solver.interior_point.probing import is_probing
from batchnlp.solver.interior_point.progress import (
    MOST_FAILED_RESTORATIONS,
    MOST_TINY_STEPS,
    NEARLY,
    Measures,
    measure,
)
from batchnlp.solver.interior_point.saddles import leave_saddle
from batchnlp.solver.interior_point.stepping import advance
from batchnlp.solver.interior_point.symptoms import may_fall_far_away, multipliers_diverge, seems_infeasible
from batchnlp.solver.solution import Status

# An instance that crawled, or that keeps coming back, is restored thoroughly or found infeasible.
_REDUCTION, _THOROUGH_REDUCTION, _QUICK_RESTORATIONS = 0.9, 0.02, 3
_FULL_REDUCTION = 1e-5  # after multipliers have diverged, which they do where no point is feasible
_DOUBT, _FAR, _FLAT = 0.1, 10.0, 1e-3
_LOOSER, _MOST_DOUBTS = 1e-2, 50
_LARGEST_KEPT_MULTIPLIER, _STUMBLE = 1e3, 0.2


def restore(outer: Path, before: Measures) -> None:
    """Move the iterate to a less infeasible point that its filter accepts, or say why not."""
    outer.filter.clear(is_probing(outer, before))  # its entries lack the barrier
    outer.filter.add(before.merit, outer.iterate.mu)
    elastic, max_iter = _stretch(outer, before), outer.setup.stopping.max_iter

    @repeat(ends_when_late=False)
    def _() -> None:
        now = measure(elastic)
        is_restored = _is_restored(outer, before, elastic, now)
        stop_if(is_restored | (elastic.iterate.iterations >= max_iter) | is_late())
        log_iteration(elastic, now)
        is_stationary = _is_least_violation(elastic, now)
        is_doubted = choose(is_stationary, lambda: may_fall_far_away(elastic, now), lambda: False)
        is_stationary &= ~is_doubted
        is_lost = (elastic.history.tiny_steps >= MOST_TINY_STEPS) | ~(abs(now.dual_error) < np.inf)
        is_lost |= elastic.history.doubts > _MOST_DOUBTS
        has_failed = choose(
            is_stationary | is_lost, lambda: ~leave_saddle(elastic, now), lambda: advance(elastic, now)
        )
        when(is_doubted)(lambda: _loosen(elastic))

        @when(has_failed)
        def _() -> None:
            _note_failure(outer, now, is_stationary)
            stop_if(True)

    _leave(outer, before, elastic.iterate.w[: outer.form.size])
    outer.iterate.iterations = elastic.iterate.iterations
    outer.history.restorations += 1
    outer.history.set_where(
        True,
        short_steps=0,
        rising_steps=0,
        steps_at_mu=0,
        setbacks=np.inf,
        inconsistent_steps=0,
        last_delta=0,
        shift_cuts=0,
        row_shift_cuts=0,
    )


def _stretch(outer: Path, before: Measures) -> Path:
    """The elastic problem's start: its new slacks absorb the residual, optimally for μ (equation 33)."""
    it, region, zeros = outer.iterate, outer.region, np.zeros(2 * outer.form.ncon)
    mu = fn.maximum(it.mu, before.primal_error)
    residual, least = before.residual, mu / PENALTY
    smaller = 0.5 * (least + least**2 / (fn.sqrt(least**2 + residual**2) + abs(residual)))
    slacks = fn.concatenate([smaller + fn.relu(residual), smaller + fn.relu(-residual)])
    stretched = Region(
        lower=fn.concatenate([region.lower, zeros]),
        upper=fn.concatenate([region.upper, zeros + np.inf]),
        anchor=fn.concatenate([it.w, zeros]),
        tether=1.0,
        target=region.target,
        caution=region.caution,
    )
    iterate = Iterate(
        w=fn.concatenate([it.w, slacks]),
        y=np.zeros(outer.form.ncon),
        z_lower=fn.concatenate([fn.minimum(it.z_lower, PENALTY), mu / slacks]),
        z_upper=fn.concatenate([fn.minimum(it.z_upper, PENALTY), zeros]),
        mu=mu,
        iterations=it.iterations,
        verdict=RUNNING,
    )
    form = Formulation(outer.form.nvar, outer.form.has_slack, is_elastic=True)
    return Path(outer.setup, form, stretched, iterate, History(), Filter())


def _is_restored(outer: Path, before: Measures, elastic: Path, now: Measures) -> Expr:
    history, at = outer.history, elastic.position()
    infeasibility = fn.sum(abs(at.residual(now.point.constraints, outer.form.size)))
    value = now.point.objective + outer.iterate.mu * fn.sum(at.barriers()[: outer.form.size])
    wanted = fn.where(_is_thorough(history), _THOROUGH_REDUCTION, _REDUCTION) * before.merit.infeasibility
    is_suspect = multipliers_diverge(history) | _is_thorough(history) & (history.restorations > 0)
    is_suspect |= elastic.history.doubts > 0
    wanted = fn.where(is_suspect, _FULL_REDUCTION * before.merit.infeasibility, wanted)
    has_moved = elastic.iterate.iterations > outer.iterate.iterations
    return has_moved & (infeasibility <= wanted) & outer.filter.accepts(infeasibility, value)


def _is_least_violation(elastic: Path, now: Measures) -> Expr:
    """Whether the elastic problem is solved, if only well enough to show that its penalty stays."""
    it, tol, penalty = elastic.iterate, elastic.setup.stopping.tol, now.merit.objective
    slope = now.dual_error + largest(abs(elastic.position().pull(it.mu)) * fn.maximum(abs(it.w), 1))
    stays = fn.maximum(now.largest_product * now.bound_count, _FAR * slope) <= _DOUBT * penalty
    stays &= slope <= _FLAT * PENALTY
    # The slacks must hold the violation, which the shift could otherwise hide.
    is_absorbed = now.primal_error <= _DOUBT * largest(it.w[elastic.form.outer_size :])
    return stays & is_absorbed | (now.barrier_error(0.0) <= tol) & (now.errors.primal <= tol)


def _loosen(elastic: Path) -> None:
    """Let the iterate follow a slope that the proximity term has balanced."""
    elastic.history.doubts += 1
    elastic.region.tether *= _LOOSER
    elastic.filter.clear(True)


def _note_failure(outer: Path, now: Measures, is_stationary: Expr) -> None:
    """A slight violation counts as proof of infeasibility only once the method has kept coming back to it."""
    history = outer.history
    history.failed_restorations += 1
    outer.filter.clear(True)
    proof = fn.where(history.failed_restorations >= MOST_FAILED_RESTORATIONS, 1, NEARLY)
    is_violated = now.errors.primal > proof * outer.setup.stopping.tol
    outer.iterate.set_where(
        is_stationary & is_violated,
        verdict=fn.where(history.was_feasible, int(Status.STALLED), int(Status.INFEASIBLE)),
    )


def _is_thorough(history: History) -> Expr:
    return seems_infeasible(history) | (history.restorations >= _QUICK_RESTORATIONS)


def _leave(outer: Path, before: Measures, restored: Expr) -> None:
    """Take the restored point, with the bounds' multipliers moved as if it had been one Newton step."""
    it = outer.iterate
    along = outer.position(), it.z_lower, it.z_upper, restored - it.w, Aim.at(it.mu)
    alpha, (dz_lower, dz_upper) = fn.minimum(1, 0.99 / dual_reach(*along)), multiplier_steps(*along)
    z_lower, z_upper = it.z_lower + alpha * dz_lower, it.z_upper + alpha * dz_upper
    # Large multipliers have usually diverged. After a mere stumble they are hard won, and kept.
    was_stumble = ~_is_thorough(outer.history) & (before.primal_error <= _STUMBLE)
    is_kept = was_stumble | (largest(z_lower, z_upper) <= _LARGEST_KEPT_MULTIPLIER)
    it.z_lower, it.z_upper = (
        fn.where(is_kept, z_lower, it.z_lower > 0),
        fn.where(is_kept, z_upper, it.z_upper > 0),
    )
    it.w, it.y = restored, fn.where(was_stumble, it.y, 0)
