"""The filter line search, with second-order corrections (steps A-5 to A-7)."""

import numpy as np

from batchnlp.loops import State, repeat, stop_if, when
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.extremes import largest
from batchnlp.solver.interior_point.formulation import Aim
from batchnlp.solver.interior_point.iterate import INFEASIBILITY_MARGIN, MERIT_MARGIN, Path
from batchnlp.solver.interior_point.newton import Direction, NewtonSystem
from batchnlp.solver.interior_point.probing import is_probing
from batchnlp.solver.interior_point.progress import Measures

_ROUNDING = 10 * np.finfo(float).eps
_ARMIJO = 1e-8
_INFEASIBILITY_POWER, _DESCENT_POWER = 1.1, 2.3
_SMALL_INFEASIBILITY, _LARGE_INFEASIBILITY, _LARGE_MERIT = 1e-4, 1e4, 1e5
_NO_INFEASIBILITY = 1e-6
_FORCED_RISE = 1e-4
_STEP_MARGIN, _SHORTEST_STEP = 0.05, 1e-16
_CORRECTIONS, _CORRECTION_GAIN = 4, 0.99
_FILTERED_STEPS, _FILTER_RESETS = 5, 5


class Step(State):
    """The step so far: a `Direction`'s fields, and how far it is followed."""

    dw: Expr
    dy: Expr
    primal_reach: Expr
    dual_reach: Expr
    alpha: Expr
    is_found: Expr
    is_armijo: Expr  # whether it lowers the merit enough, and need not enter the filter
    was_filtered: Expr  # whether the filter alone barred the last trial that failed


def longest_step(mu: Expr, reach: Expr) -> Expr:
    """The fraction-to-the-boundary rule (equation 15)."""
    return fn.minimum(1, fn.maximum(0.99, 1 - mu) / abs(reach))  # a reach may be −0


class LineSearch:
    """Leaves its result in `step`."""

    def __init__(self, path: Path, now: Measures, newton: NewtonSystem) -> None:
        self._path, self._now, self._newton = path, now, newton
        it, history, at, infeasibility = path.iterate, path.history, path.position(), now.merit.infeasibility
        direction = newton.direction(newton.solution)
        self.step = step = Step(
            **direction._asdict(),
            alpha=longest_step(it.mu, direction.primal_reach),
            is_found=0,
            is_armijo=0,
            was_filtered=0,
        )
        slope = fn.concatenate(
            [path.form.weight * now.point.gradient, path.form.prices]
        ) + at.barrier_gradient(Aim.at(it.mu))
        self._descent, self._value = fn.sum(fn.where(at.is_free, slope * step.dw, 0)), now.merit.value(it.mu)
        history.flat_steps = (history.flat_steps + 1) * (abs(self._descent) <= it.mu)
        # While μ changes in each iteration, the filter holds the objective without the barrier.
        self._filter_mu = fn.where(is_probing(path, now), 0, it.mu)
        # A corrector looks ahead, and may raise this μ's merit by about the products that it lowers.
        self._leeway = fn.where(is_probing(path, now), now.largest_product * now.bound_count, 0)
        # A longer step must lower the merit; a shorter one may lower the infeasibility (equation 19).
        switch = infeasibility**_INFEASIBILITY_POWER / (-self._descent) ** _DESCENT_POWER
        self._switch = fn.where(self._descent < 0, switch, np.inf)
        history.set_where(history.first_infeasibility <= 0, first_infeasibility=fn.maximum(infeasibility, 1))
        self._is_nearly_feasible = infeasibility <= _SMALL_INFEASIBILITY * history.first_infeasibility
        is_tiny = (largest(abs(step.dw) / (1 + abs(it.w))) < _ROUNDING) & (
            infeasibility <= _SMALL_INFEASIBILITY
        )
        history.tiny_steps = (history.tiny_steps + 1) * is_tiny
        self._is_forced = history.must_force | is_tiny

        if path.setup.is_quadratic and not path.form.is_elastic:
            # The step's model is then exact, so a convex problem needs no test of it.
            step.is_found = is_probing(path, now) & (history.delta == 0)
            when(~step.is_found)(self._search)
        else:
            self._search()

    def update_filter(self) -> None:
        """After a step was found (step A-7)."""
        history, step = self._path.history, self.step
        filtered_steps = (history.filtered_steps + 1) * step.was_filtered
        # A filter that keeps barring good steps probably dates from somewhere else.
        is_stale = (filtered_steps >= _FILTERED_STEPS) & (history.filter_resets < _FILTER_RESETS)
        self._path.filter.clear(is_stale | self._is_forced)
        history.filter_resets += is_stale
        history.filtered_steps = fn.where(is_stale | self._is_forced, 0, filtered_steps)

        @when(~step.is_armijo & ~self._is_forced)
        def _() -> None:
            merit = self._now.merit
            least = fn.where(self._filter_mu == 0, _NO_INFEASIBILITY, 0)
            self._path.filter.add(
                merit._replace(infeasibility=fn.maximum(merit.infeasibility, least)), self._filter_mu
            )

    def _search(self) -> None:
        step, before = self.step, self._now.merit.infeasibility
        residual, infeasibility = self._try(step.dw, step.alpha, step.alpha)

        @when(~step.is_found)
        def _() -> None:
            is_curved = (infeasibility >= before) & (before > 0) & (infeasibility < np.inf)
            when(is_curved)(lambda: self._correct(residual, infeasibility))
            when(~step.is_found)(self._backtrack)

    def _try(self, dw: Expr, alpha: Expr, tested_alpha: Expr) -> tuple[Expr, Expr]:
        """Judge the point so far along `dw`, and return its residual and infeasibility (step A-5.4).

        A corrected step is held to the tests of the step that it corrects, whose length is `tested_alpha`.
        """
        path, it, step, before = self._path, self._path.iterate, self.step, self._now.merit.infeasibility
        there, problem = path.position(it.w + alpha * dw), path.setup.problem
        x = there.w[: path.form.nvar]
        residual = there.residual(problem.constraints(x))
        merit = there.merit(problem.objective(x), residual)
        infeasibility, value, is_long = merit.infeasibility, merit.value(it.mu), tested_alpha > self._switch
        rise = (
            value
            - self._value
            - _ROUNDING * fn.maximum(abs(self._value), fn.minimum(self._now.errors.variation, 100))
        )

        step.is_armijo = is_long & (rise <= _ARMIJO * tested_alpha * self._descent)
        is_closer = (infeasibility <= (1 - INFEASIBILITY_MARGIN + _ROUNDING) * before) & (before > 0)
        leeway = fn.where(infeasibility <= fn.maximum(before, _NO_INFEASIBILITY), self._leeway, 0)
        improves = is_closer | (rise <= leeway - MERIT_MARGIN * before)
        is_sane = (abs(value) < np.inf) & (
            infeasibility <= _LARGE_INFEASIBILITY * path.history.first_infeasibility
        )
        is_sane &= rise <= fn.where(self._is_forced, _FORCED_RISE, _LARGE_MERIT) * fn.maximum(
            10, abs(self._value)
        )
        is_better = is_sane & fn.where(self._is_nearly_feasible & is_long, step.is_armijo, improves)
        is_accepted = is_better & path.filter.accepts(infeasibility, merit.value(self._filter_mu))
        step.set_where(~is_accepted, was_filtered=is_better)
        step.is_found = is_accepted | self._is_forced & is_sane
        return residual, infeasibility

    def _correct(self, trial_residual: Expr, trial_infeasibility: Expr) -> None:
        """Aim again at the constraints, with the curvature that the trial point has shown (section 2.4)."""
        step = self.step
        aim = State(
            residual=step.alpha * self._now.residual + trial_residual, infeasibility=trial_infeasibility
        )

        @repeat(most=_CORRECTIONS, ends_when_late=False)
        def _() -> None:
            direction: Direction = self._newton.direction_for(aim.residual)
            alpha = longest_step(self._path.iterate.mu, direction.primal_reach)
            residual, infeasibility = self._try(direction.dw, alpha, step.alpha)
            step.set_where(step.is_found, **direction._asdict(), alpha=alpha)
            is_gaining = infeasibility <= _CORRECTION_GAIN * aim.infeasibility
            aim.residual, aim.infeasibility = alpha * aim.residual + residual, infeasibility
            stop_if(step.is_found | ~is_gaining)

    def _backtrack(self) -> None:
        """Halve the step until it is accepted, or too short to be worth trying (equation 23)."""
        step, infeasibility = self.step, self._now.merit.infeasibility
        by_merit = fn.where(self._descent < 0, MERIT_MARGIN * infeasibility / -self._descent, np.inf)
        least = fn.minimum(by_merit, fn.where(self._is_nearly_feasible, self._switch, np.inf))
        shortest = fn.maximum(_STEP_MARGIN * fn.minimum(INFEASIBILITY_MARGIN, least), _SHORTEST_STEP)

        @repeat(ends_when_late=False)
        def _() -> None:
            step.alpha /= 2
            stop_if(~(step.alpha > shortest))
            self._try(step.dw, step.alpha, step.alpha)
            stop_if(step.is_found)
