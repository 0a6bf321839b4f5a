"""One iteration after its test of optimality: steps A-3 to A-8."""

import numpy as np

from batchnlp.loops import choose, when
from batchnlp.modelling.expression import Expr
from batchnlp.solver.extremes import clip
from batchnlp.solver.interior_point.formulation import PENALTY, Aim
from batchnlp.solver.interior_point.iterate import Path
from batchnlp.solver.interior_point.line_search import LineSearch, Step, longest_step
from batchnlp.solver.interior_point.monotone import update_mu
from batchnlp.solver.interior_point.multipliers import estimate_multipliers, has_stray_multipliers
from batchnlp.solver.interior_point.newton import NewtonSystem, multiplier_steps
from batchnlp.solver.interior_point.probing import is_probing, note_setbacks
from batchnlp.solver.interior_point.progress import Measures
from batchnlp.solver.interior_point.symptoms import adapt_shifts, note_length, seems_infeasible

_MULTIPLIER_SPREAD = 1e10
_FORCED_STEPS = 10


def advance(path: Path, now: Measures) -> Expr:
    """Move the iterate on. Returns whether it is stuck instead, and needs restoration."""
    history = path.history
    when(~is_probing(path, now))(lambda: update_mu(path, now))

    def find_direction() -> Expr:
        newton = NewtonSystem(path, now)
        return choose(newton.is_solved, lambda: find_step(newton), lambda: True)

    def find_step(newton: NewtonSystem) -> Expr:
        history.delta = newton.regularisation.delta
        history.set_where(history.delta > 0, last_delta=history.delta)
        search = LineSearch(path, now, newton)
        return choose(search.step.is_found, lambda: take_step(newton, search), lambda: _gives_up(path, now))

    def take_step(newton: NewtonSystem, search: LineSearch) -> bool:
        step = search.step
        adapt_shifts(path, now, newton)
        _move(path, step, newton.aim())
        search.update_filter()
        note_length(path, now, step.alpha)
        note_setbacks(path, now, step.alpha < longest_step(path.iterate.mu, step.primal_reach))
        history.forced_steps += history.must_force
        history.set_where(True, alpha=step.alpha, near_steps=history.near_steps + 1, must_force=0)
        if path.form.ncon and not path.form.is_elastic:
            when(has_stray_multipliers(path, now), rarely=True)(lambda: estimate_multipliers(path))
        return False

    if path.form.is_elastic:
        return find_direction()
    return choose(seems_infeasible(history), lambda: True, find_direction)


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
