"""The filter line search, with second-order corrections (steps A-5 to A-7)."""

import numpy as np

from batchnlp.solver import formulas
from batchnlp.solver.lanes import FILTER_ENTRIES, Lanes, Mask, Scalars
from batchnlp.solver.workspace import Workspace

_ROUNDING = 10 * np.finfo(float).eps
_INFEASIBILITY_MARGIN, _MERIT_MARGIN, _ARMIJO = 1e-5, 1e-8, 1e-8
_INFEASIBILITY_POWER, _DESCENT_POWER = 1.1, 2.3
_SMALL_INFEASIBILITY, _LARGE_INFEASIBILITY, _LARGE_MERIT = 1e-4, 1e4, 1e5
_FORCED_RISE = 1e-4
_STEP_MARGIN, _SHORTEST_STEP = 0.05, 1e-16
_CORRECTIONS, _CORRECTION_GAIN = 4, 0.99
_FILTERED_STEPS, _FILTER_RESETS = 5, 5


def merit(s: Scalars) -> np.ndarray:
    """The barrier objective at the iterate."""
    return s.weight * s.objective + s.penalty + np.sqrt(s.mu) * s.proximity + s.mu * s.barrier


def _trial_merit(s: Scalars) -> np.ndarray:
    return (
        s.weight * s.trial_objective
        + s.trial_penalty
        + np.sqrt(s.mu) * s.trial_proximity
        + s.mu * s.trial_barrier
    )


def filter_accepts(entries: np.ndarray, infeasibility: np.ndarray, value: np.ndarray) -> Mask:
    return ((infeasibility <= entries[0]) | (value <= entries[1])).all(axis=0)


def add_to_filter(lanes: Lanes, mask: Mask) -> None:
    """Bar the iterate, with a margin. A full filter forgets its oldest entry."""
    s, columns = lanes.scalars, np.flatnonzero(mask)
    place = s.filter_size[columns].astype(int) % FILTER_ENTRIES
    lanes.filter[0, place, columns] = (1 - _INFEASIBILITY_MARGIN) * s.infeasibility[columns]
    lanes.filter[1, place, columns] = (merit(s) - _MERIT_MARGIN * s.infeasibility)[columns]
    s.filter_size += mask


def clear_filter(lanes: Lanes, mask: Mask) -> None:
    lanes.filter[:, :, mask] = np.inf


def longest_step(s: Scalars, reach: np.ndarray) -> np.ndarray:
    """The fraction-to-the-boundary rule."""
    return np.minimum(1, np.maximum(0.99, 1 - s.mu) / abs(reach))  # a reach may be −0


class LineSearch:
    """One search along the steps of the lanes in `ready`."""

    def __init__(self, work: Workspace, lanes: Lanes, ready: Mask) -> None:
        s = lanes.scalars
        self.work, self.lanes, self.ready = work, lanes, ready
        self.merit, self.descent = merit(s), s.descent.copy()
        self.alpha = longest_step(s, s.primal_reach)  # what the tests go by, also for a corrected step
        self.typical = np.maximum(1, s.first_infeasibility)
        self.is_nearly_feasible = s.infeasibility <= _SMALL_INFEASIBILITY * self.typical
        # A longer step than this must lower the merit; a shorter one may lower the infeasibility instead.
        switch = s.infeasibility**_INFEASIBILITY_POWER / (-self.descent) ** _DESCENT_POWER
        self.switch = np.where(self.descent < 0, switch, np.inf)
        self.was_filtered = np.zeros_like(ready)

    def run(self, forced: Mask) -> Mask:
        """Set `alpha` and `dual_alpha`, and return the lanes that found a step.

        The lanes in `forced` take the first step that does no great harm.
        """
        s = self.lanes.scalars
        is_tiny = self.ready & (s.relative_step < _ROUNDING) & (s.infeasibility <= _SMALL_INFEASIBILITY)
        s.tiny_steps = np.where(self.ready, (s.tiny_steps + 1) * is_tiny, s.tiny_steps)
        self.forced = forced | is_tiny
        s.alpha = self.alpha
        found = self._try(self.ready)
        if (searching := self.ready & ~found).any():
            found |= self._correct(
                searching & (s.trial_infeasibility >= s.infeasibility) & (s.infeasibility > 0)
            )
            found |= self._backtrack(self.ready & ~found)
        s.alpha = np.where(found, s.alpha, 0)
        s.dual_alpha = longest_step(s, s.dual_reach)
        self._update_filter(found)
        return found

    def _try(self, mask: Mask) -> Mask:
        work, lanes, s = self.work, self.lanes, self.lanes.scalars
        work.apply(formulas.move, lanes, mask)
        work.evaluate_trial(lanes, mask)
        work.apply(formulas.judge, lanes, mask)
        infeasibility, value = s.trial_infeasibility, _trial_merit(s)
        rise = value - self.merit - _ROUNDING * abs(self.merit)
        self.is_armijo = (self.alpha > self.switch) & (rise <= _ARMIJO * self.alpha * self.descent)
        improves = (infeasibility <= (1 - _INFEASIBILITY_MARGIN + _ROUNDING) * s.infeasibility) | (
            rise <= -_MERIT_MARGIN * s.infeasibility
        )
        is_better = np.where(self.is_nearly_feasible & (self.alpha > self.switch), self.is_armijo, improves)
        is_sane = np.isfinite(value) & (infeasibility <= _LARGE_INFEASIBILITY * self.typical)
        is_sane &= rise <= np.where(self.forced, _FORCED_RISE, _LARGE_MERIT) * np.maximum(10, abs(self.merit))
        is_better &= is_sane
        is_accepted = is_better & filter_accepts(lanes.filter, infeasibility, value)
        self.was_filtered = np.where(mask & ~is_accepted, is_better, self.was_filtered)
        return mask & (is_accepted | self.forced & is_sane)

    def _correct(self, mask: Mask) -> Mask:
        """Aim again at the constraints, with what the trial point has shown of their curvature."""
        work, lanes, s = self.work, self.lanes, self.lanes.scalars
        found, trying = np.zeros_like(mask), mask & np.isfinite(s.trial_infeasibility)
        columns, solution = np.flatnonzero(trying), work.arrays["solution"]
        if not columns.size:
            return found
        original = solution[:, columns]
        for _ in range(_CORRECTIONS):
            before = s.trial_infeasibility.copy()
            work.apply(formulas.correct, lanes, trying)
            work.apply(formulas.assemble, lanes, trying)
            work.kkt.solve(trying)
            work.apply(formulas.expand, lanes, trying)
            s.alpha = np.where(trying, longest_step(s, s.primal_reach), s.alpha)
            found |= self._try(trying)
            trying &= ~found & (s.trial_infeasibility <= _CORRECTION_GAIN * before)
            if not trying.any():
                break
        failed = np.flatnonzero(~found[columns])
        solution[:, columns[failed]] = original[:, failed]
        work.apply(formulas.expand, lanes, mask & ~found)
        return found

    def _backtrack(self, searching: Mask) -> Mask:
        s, found = self.lanes.scalars, np.zeros_like(searching)
        by_merit = np.where(self.descent < 0, _MERIT_MARGIN * s.infeasibility / -self.descent, np.inf)
        least = np.minimum(by_merit, np.where(self.is_nearly_feasible, self.switch, np.inf))
        shortest = np.maximum(_STEP_MARGIN * np.minimum(_INFEASIBILITY_MARGIN, least), _SHORTEST_STEP)
        while (searching := searching & ~found & (self.alpha / 2 > shortest)).any():
            self.alpha[searching] /= 2
            s.alpha[searching] = self.alpha[searching]
            found |= self._try(searching)
        return found

    def _update_filter(self, found: Mask) -> None:
        lanes, s = self.lanes, self.lanes.scalars
        s.filtered_steps = np.where(found, (s.filtered_steps + 1) * self.was_filtered, s.filtered_steps)
        # A filter that keeps barring good steps probably dates from somewhere else.
        is_stale = (s.filtered_steps >= _FILTERED_STEPS) & (s.filter_resets < _FILTER_RESETS)
        if (cleared := found & (is_stale | self.forced)).any():
            clear_filter(lanes, cleared)
            s.filter_resets += found & is_stale
            s.filtered_steps[cleared] = 0
        add_to_filter(lanes, found & ~self.is_armijo & ~self.forced)
