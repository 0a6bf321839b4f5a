"""The monotone rule for μ, which falls when its barrier problem is solved (equation 7)."""

from batchnlp.loops import repeat, stop_if
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.interior_point.iterate import Path
from batchnlp.solver.interior_point.progress import BARRIER_TOLERANCE, Measures, least_mu
from batchnlp.solver.interior_point.start import COLD_MU

_MU_FACTOR, _MU_POWER = 0.2, 1.5
_SETTLED, _LEAST_MU = 0.1, 1e-30
_FLAT_STEPS = 4
_CREEPING_STEPS, _FAR, _MU_BY_ERROR, _LARGEST_RISE = 25, 1e-3, 0.1, 1e3


def update_mu(path: Path, now: Measures) -> None:
    path.history.steps_at_mu += 1
    _lower(path, now)
    if not path.form.is_elastic:
        _raise_if_creeping(path, now)


def _lower(path: Path, now: Measures) -> None:
    it, history, tol = path.iterate, path.history, path.setup.stopping.tol

    def is_drifting() -> Expr:
        """The barrier alone pulls the iterate along a valley of optima."""
        return (history.flat_steps >= _FLAT_STEPS) & (now.primal_error <= BARRIER_TOLERANCE * it.mu)

    floor = least_mu(path, now)
    lacks_only_gap: Expr | bool = False
    if not path.form.is_elastic:
        # The barrier's damping, or large multipliers, may need a smaller μ than the count of bounds does.
        is_settled = (now.barrier_error(it.mu) <= _SETTLED * it.mu) | is_drifting()
        floor = fn.where(is_settled & (it.mu > _LEAST_MU), fn.minimum(floor, _MU_FACTOR * it.mu), floor)
        lacks_only_gap = fn.maximum(now.errors.primal, now.errors.dual) <= fn.maximum(tol, it.mu)

    def is_due() -> Expr:
        is_solved = now.barrier_error(it.mu) <= BARRIER_TOLERANCE * it.mu
        # The barrier problem's errors are absolute, and may be lost in rounding before the gap is closed.
        is_solved |= lacks_only_gap & (now.largest_product <= BARRIER_TOLERANCE * it.mu)
        return ((history.tiny_steps >= 2) | is_solved | is_drifting()) & (it.mu > 1.5 * floor)

    @repeat(ends_when_late=False)
    def _() -> None:
        lowers = is_due()
        it.set_where(lowers, mu=fn.maximum(floor, fn.minimum(_MU_FACTOR * it.mu, it.mu**_MU_POWER)))
        history.set_where(lowers, tiny_steps=0, flat_steps=0, steps_at_mu=0)
        path.filter.clear(lowers)
        stop_if(~is_due())


def _raise_if_creeping(path: Path, now: Measures) -> None:
    """If μ has fallen too early, the iterate creeps along its bounds. Each rise waits twice as long."""
    it, history = path.iterate, path.history
    wanted = fn.minimum(_MU_BY_ERROR * now.barrier_error(it.mu), COLD_MU)
    rises = (wanted > 10 * it.mu) & (now.errors.worst > _FAR) & (now.bound_count > 0)
    rises &= history.steps_at_mu >= _CREEPING_STEPS * 2**history.mu_rises
    it.set_where(rises, mu=fn.minimum(wanted, _LARGEST_RISE * it.mu))
    history.set_where(rises, steps_at_mu=0, mu_rises=history.mu_rises + 1)
    path.filter.clear(rises)
