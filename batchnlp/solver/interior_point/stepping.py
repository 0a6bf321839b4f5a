"""One iteration after its test of optimality: steps A-3 to A-8."""

from batchnlp.loops import choose
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.interior_point.formulation import clip
from batchnlp.solver.interior_point.iterate import Path
from batchnlp.solver.interior_point.line_search import LineSearch, Step, longest_step
from batchnlp.solver.interior_point.newton import NewtonSystem, multiplier_steps
from batchnlp.solver.interior_point.optimality import Measures, lower_mu

SHORT_STEPS = 10
_MULTIPLIER_SPREAD = 1e10
_SHORT_STEP, _CLEARLY_INFEASIBLE, _SHARE_WHEN_CLOSE = 0.02, 0.1, 0.25
_LINGERING_STEPS, _FORCED_STEPS = 4, 10
_NOTABLE_ERROR, _MOST_SHIFT_CUTS = 1e-10, 4


def advance(path: Path, now: Measures) -> Expr:
    """Move the iterate on. Returns whether it is stuck instead, and needs restoration."""
    history = path.history
    lower_mu(path, now)

    def find_direction() -> Expr:
        newton = NewtonSystem(path, now)
        return choose(newton.is_solved, lambda: find_step(newton), lambda: True)

    def find_step(newton: NewtonSystem) -> Expr:
        history.delta = newton.regularisation.delta
        history.set_where(history.delta > 0, last_delta=history.delta)
        search = LineSearch(path, now, newton)
        return choose(search.step.is_found, lambda: take_step(newton, search), lambda: _gives_up(path, now))

    def take_step(newton: NewtonSystem, search: LineSearch) -> bool:
        _move(path, search.step)
        _note_step(path, now, search.step, newton.error)
        search.update_filter()
        return False

    # Far from feasible, a long run of short steps only drives the multipliers up.
    return (
        find_direction()
        if path.form.is_elastic
        else choose(history.short_steps < SHORT_STEPS, find_direction, lambda: True)
    )


def _move(path: Path, step: Step) -> None:
    """The bounds' multipliers stay within reach of μ over their distances (equation 16)."""
    it, mu = path.iterate, path.iterate.mu
    dz_lower, dz_upper = multiplier_steps(path.position(), it.z_lower, it.z_upper, step.dw, mu)
    there, dual_alpha = path.position(it.w + step.alpha * step.dw), longest_step(mu, step.dual_reach)

    def moved(z: Expr, dz: Expr, per_distance: Expr) -> Expr:
        return clip(
            z + dual_alpha * dz,
            mu / _MULTIPLIER_SPREAD * per_distance,
            mu * _MULTIPLIER_SPREAD * per_distance,
        )

    it.w, it.y = there.w, it.y + step.alpha * step.dy
    it.z_lower, it.z_upper = (
        moved(it.z_lower, dz_lower, there.per_below),
        moved(it.z_upper, dz_upper, there.per_above),
    )
    it.iterations += 1


def _note_step(path: Path, now: Measures, step: Step, solve_error: Expr) -> None:
    history = path.history
    history.alpha, history.near_steps = step.alpha, history.near_steps + 1
    history.forced_steps += history.must_force
    history.must_force = 0  # type: ignore[assignment]

    # A shift that refinement cannot undo steadies the step, but must go where it holds the method back.
    is_slow = (step.alpha < longest_step(path.iterate.mu, step.primal_reach)) | (
        history.near_steps >= _LINGERING_STEPS
    )
    history.shift_cuts = fn.minimum(
        (history.shift_cuts + (solve_error > _NOTABLE_ERROR)) * is_slow, _MOST_SHIFT_CUTS
    )

    is_short = (step.alpha < _SHORT_STEP) & (now.primal_error > 10 * path.setup.stopping.tol)
    counted = fn.where(now.primal_error > _CLEARLY_INFEASIBLE, 1, _SHARE_WHEN_CLOSE)
    history.short_steps = (history.short_steps + counted) * is_short


def _gives_up(path: Path, now: Measures) -> Expr:
    """Restoration cannot help at a feasible point, where it is usually rounding that bars the step."""
    history = path.history
    is_feasible = now.primal_error <= path.setup.stopping.tol
    history.must_force = is_feasible & ~history.must_force & (history.forced_steps < _FORCED_STEPS)
    return ~history.must_force
