"""One iteration after its test of optimality: steps A-3 to A-8."""

import numpy as np

from batchnlp.loops import choose, when
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.extremes import clip, largest
from batchnlp.solver.interior_point.formulation import PENALTY, Aim
from batchnlp.solver.interior_point.iterate import Path
from batchnlp.solver.interior_point.line_search import LineSearch, Step, longest_step
from batchnlp.solver.interior_point.multipliers import estimate_multipliers, has_stray_multipliers
from batchnlp.solver.interior_point.newton import NewtonSystem, multiplier_steps
from batchnlp.solver.interior_point.probing import is_probing, note_setbacks
from batchnlp.solver.interior_point.progress import Measures, lower_mu
from batchnlp.solver.interior_point.start import COLD_MU
from batchnlp.solver.optimality import ROUNDING

SHORT_STEPS, RISING_STEPS = 10, 4
_RISING, _BLOCKED = 1.4, 0.15
_MULTIPLIER_SPREAD = 1e10
_SHORT_STEP, _CLEARLY_INFEASIBLE, _SHARE_WHEN_CLOSE = 0.02, 0.1, 0.25
_FORCED_STEPS, _INCONSISTENT_STEPS = 10, 3
_HIDDEN, _MOST_SHIFT_CUTS, _MOST_ROW_SHIFT_CUTS = 0.5, 10, 8
_DIVERGING = 1e8
_CRAWL, _RISE, _LARGEST_RISE, _FAR = 25, 0.1, 1e3, 1e-3


def advance(path: Path, now: Measures) -> Expr:
    """Move the iterate on. Returns whether it is stuck instead, and needs restoration."""
    history = path.history
    when(~is_probing(path, now))(lambda: lower_mu(path, now))

    def find_direction() -> Expr:
        newton = NewtonSystem(path, now)
        return choose(newton.is_solved, lambda: find_step(newton), lambda: True)

    def find_step(newton: NewtonSystem) -> Expr:
        history.delta = newton.regularisation.delta
        history.set_where(history.delta > 0, last_delta=history.delta)
        search = LineSearch(path, now, newton)
        return choose(search.step.is_found, lambda: take_step(newton, search), lambda: _gives_up(path, now))

    def take_step(newton: NewtonSystem, search: LineSearch) -> bool:
        _adapt_shifts(path, now, newton)
        _move(path, search.step, newton.aim())
        _note_step(path, now, search.step)
        search.update_filter()
        note_setbacks(path, now, search.step.alpha < longest_step(path.iterate.mu, search.step.primal_reach))
        if not path.form.is_elastic:
            when(_is_crawling(path, now), rarely=True)(lambda: _raise_mu(path, now))
        if path.form.ncon and not path.form.is_elastic:
            when(has_stray_multipliers(path, now), rarely=True)(lambda: estimate_multipliers(path))
        return False

    # Far from feasible, a long run of short steps only drives the multipliers up.
    return (
        find_direction()
        if path.form.is_elastic
        else choose(history.short_steps < SHORT_STEPS, find_direction, lambda: True)
    )


def _move(path: Path, step: Step, aim: Aim) -> None:
    """The bounds' multipliers stay within reach of μ over their distances (equation 16)."""
    it, mu = path.iterate, path.iterate.mu
    dz_lower, dz_upper = multiplier_steps(path.position(), it.z_lower, it.z_upper, step.dw, aim)
    there, dual_alpha = path.position(it.w + step.alpha * step.dw), longest_step(mu, step.dual_reach)

    def moved(z: Expr, dz: Expr, per_distance: Expr) -> Expr:
        return clip(
            z + dual_alpha * dz,
            mu / _MULTIPLIER_SPREAD * per_distance,
            mu * _MULTIPLIER_SPREAD * per_distance,
        )

    y = it.y + step.alpha * step.dy
    it.w, it.y = there.w, clip(y, -PENALTY, PENALTY) if path.form.is_elastic else y
    it.z_lower, it.z_upper = (
        moved(it.z_lower, dz_lower, there.per_below),
        moved(it.z_upper, dz_upper, there.per_above),
    )
    it.iterations += 1


def _note_step(path: Path, now: Measures, step: Step) -> None:
    history = path.history
    history.alpha, history.near_steps = step.alpha, history.near_steps + 1
    history.steps_at_mu = fn.where(
        history.steps_at_mu < np.inf, history.steps_at_mu + ~is_probing(path, now), 0
    )
    history.forced_steps += history.must_force
    history.must_force = 0  # type: ignore[assignment]

    is_short = (step.alpha < _SHORT_STEP) & (now.primal_error > 10 * path.setup.stopping.tol)
    counted = fn.where(now.primal_error > _CLEARLY_INFEASIBLE, 1, _SHARE_WHEN_CLOSE)
    is_diverging = (now.mean_multiplier > _DIVERGING) & (now.primal_error > _CLEARLY_INFEASIBLE / 100)
    is_rising = (now.mean_multiplier > _RISING * history.last_multiplier) & (step.alpha < _BLOCKED)
    history.rising_steps = (history.rising_steps + 1) * (is_rising & (now.errors.primal > _FAR / 10))
    history.last_multiplier = now.mean_multiplier
    is_diverging |= history.rising_steps >= RISING_STEPS
    is_diverging |= history.inconsistent_steps >= _INCONSISTENT_STEPS
    history.short_steps = fn.where(is_diverging, SHORT_STEPS, (history.short_steps + counted) * is_short)


def _is_crawling(path: Path, now: Measures) -> Expr:
    """μ has fallen too early, and the iterate is creeping along its bounds."""
    history = path.history
    is_far = (_wanted_mu(path, now) > 10 * path.iterate.mu) & (now.errors.worst > _FAR)
    return is_far & (history.steps_at_mu >= _CRAWL * 2**history.mu_rises) & (now.bound_count > 0)


def _wanted_mu(path: Path, now: Measures) -> Expr:
    return fn.minimum(_RISE * now.barrier_error(path.iterate.mu), COLD_MU)


def _raise_mu(path: Path, now: Measures) -> None:
    path.iterate.mu = fn.minimum(_wanted_mu(path, now), _LARGEST_RISE * path.iterate.mu)
    path.filter.clear(True)
    path.history.set_where(True, steps_at_mu=0, mu_rises=path.history.mu_rises + 1)


def _adapt_shifts(path: Path, now: Measures, newton: NewtonSystem) -> None:
    """Cut a shift that hides what is still wrong.

    Along a direction of less curvature than the shift, the shift and not the matrix answers the residual.
    That steadies the step, and is harmless once the residual is within the tolerance.
    """
    history, n, tol = path.history, path.form.nvar, path.setup.stopping.tol
    answered = abs(newton.shift * newton.solution)
    unit = fn.maximum(path.setup.problem.units.rows, 1)
    worth = path.form.weight * fn.sum(abs(path.iterate.y * now.residual)) / now.errors.objective_size
    hides_rows = largest(answered[n:] * unit) > _HIDDEN * largest(abs(now.residual) * unit)
    hides_rows &= (fn.maximum(now.errors.primal, worth) > tol) & (now.primal_error > ROUNDING)
    is_inconsistent = hides_rows & (largest(answered[n:]) > _CLEARLY_INFEASIBLE / 10)
    hides_rows &= ~is_inconsistent
    history.inconsistent_steps = (history.inconsistent_steps + 1) * is_inconsistent
    hides_slopes = largest(answered[:n]) > _HIDDEN * now.dual_error
    hides_slopes &= (now.dual_error if path.form.is_elastic else now.errors.dual) > tol
    history.row_shift_cuts = clip(
        history.row_shift_cuts + fn.where(hides_rows, 2, 0) - (history.delta > 0), 0, _MOST_ROW_SHIFT_CUTS
    )
    history.shift_cuts = clip(history.shift_cuts + hides_slopes - (history.delta > 0), 0, _MOST_SHIFT_CUTS)


def _gives_up(path: Path, now: Measures) -> Expr:
    """Restoration cannot help at a feasible point, where it is usually rounding that bars the step."""
    history = path.history
    is_feasible = now.primal_error <= path.setup.stopping.tol
    was_probing = is_probing(path, now)
    history.must_force = (
        ~was_probing & is_feasible & ~history.must_force & (history.forced_steps < _FORCED_STEPS)
    )
    note_setbacks(path, now, np.inf)
    return ~history.must_force & ~was_probing
