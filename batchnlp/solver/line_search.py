"""The filter line search, with second-order corrections (steps A-5 to A-7)."""

import numpy as np

from batchnlp.solver import formulas
from batchnlp.solver.lanes import FILTER_ENTRIES, Lanes, Mask, Scalars
from batchnlp.solver.rules import Rule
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
    return (~((infeasibility <= entries[0]) | (value <= entries[1]))).sum(axis=0) == 0


def add_to_filter(lanes: Lanes, mask: Mask) -> None:
    """Bar the iterate, with a margin. A full filter forgets its oldest entry."""
    s = lanes.scalars
    entry = (1 - _INFEASIBILITY_MARGIN) * s.infeasibility, merit(s) - _MERIT_MARGIN * s.infeasibility
    is_place = mask & (s.filter_place == np.arange(FILTER_ENTRIES)[:, None])
    lanes.filter = np.where(is_place, np.stack(entry)[:, None], lanes.filter)
    s.filter_place = np.where(s.filter_place + mask < FILTER_ENTRIES, s.filter_place + mask, 0)


def clear_filter(lanes: Lanes, mask: Mask) -> None:
    lanes.filter = np.where(mask, np.inf, lanes.filter)


def longest_step(s: Scalars, reach: np.ndarray) -> np.ndarray:
    """The fraction-to-the-boundary rule."""
    return np.minimum(1, np.maximum(0.99, 1 - s.mu) / abs(reach))  # a reach may be −0


def search(work: Workspace, lanes: Lanes, ready: Mask) -> Mask:
    """Set `alpha` and `dual_alpha` along the steps of the `ready` lanes, and return those that found one."""
    s = lanes.scalars
    _begin(lanes, ready)
    found = _try(work, lanes, ready)
    if (searching := ready & ~found).any():
        is_worse = (s.trial_infeasibility >= s.infeasibility) & (s.infeasibility > 0)
        found |= _correct(work, lanes, searching & is_worse)
        while (searching := _halve(lanes, searching & ~found)).any():
            found |= _try(work, lanes, searching)
    _end(lanes, found)
    return found


def _is_nearly_feasible(s: Scalars) -> Mask:
    return s.infeasibility <= _SMALL_INFEASIBILITY * np.maximum(1, s.first_infeasibility)


@Rule
def _begin(lanes: Lanes, ready: Mask) -> None:
    s = lanes.scalars
    s.merit, s.tested_descent, s.was_filtered = merit(s), s.descent, np.zeros(1)
    s.alpha = s.tested_alpha = longest_step(s, s.primal_reach)
    switch = s.infeasibility**_INFEASIBILITY_POWER / (-s.descent) ** _DESCENT_POWER
    s.switch = np.where(s.descent < 0, switch, np.inf)
    is_tiny = ready & (s.relative_step < _ROUNDING) & (s.infeasibility <= _SMALL_INFEASIBILITY)
    s.tiny_steps = np.where(ready, (s.tiny_steps + 1) * is_tiny, s.tiny_steps)
    s.is_forced = (s.must_force > 0) | is_tiny


def _try(work: Workspace, lanes: Lanes, mask: Mask) -> Mask:
    work.apply(formulas.move, lanes, mask)
    work.evaluate_trial(lanes, mask)
    work.apply(formulas.judge, lanes, mask)
    return _accept(lanes, mask)


@Rule
def _accept(lanes: Lanes, mask: Mask) -> Mask:
    s = lanes.scalars
    infeasibility, value, is_long = s.trial_infeasibility, _trial_merit(s), s.tested_alpha > s.switch
    rise = value - s.merit - _ROUNDING * abs(s.merit)
    is_armijo = is_long & (rise <= _ARMIJO * s.tested_alpha * s.tested_descent)
    is_closer = infeasibility <= (1 - _INFEASIBILITY_MARGIN + _ROUNDING) * s.infeasibility
    improves = is_closer | (rise <= -_MERIT_MARGIN * s.infeasibility)
    is_sane = (abs(value) < np.inf) & (
        infeasibility <= _LARGE_INFEASIBILITY * np.maximum(1, s.first_infeasibility)
    )
    is_sane &= rise <= np.where(s.is_forced, _FORCED_RISE, _LARGE_MERIT) * np.maximum(10, abs(s.merit))
    is_better = is_sane & np.where(_is_nearly_feasible(s) & is_long, is_armijo, improves)
    is_accepted = is_better & filter_accepts(lanes.filter, infeasibility, value)
    s.is_armijo, s.was_filtered = is_armijo, np.where(mask & ~is_accepted, is_better, s.was_filtered)
    return mask & (is_accepted | (s.is_forced > 0) & is_sane)


def _correct(work: Workspace, lanes: Lanes, mask: Mask) -> Mask:
    """Aim again at the constraints, with what the trial point has shown of their curvature."""
    s = lanes.scalars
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
        found |= _try(work, lanes, trying)
        trying &= ~found & (s.trial_infeasibility <= _CORRECTION_GAIN * before)
        if not trying.any():
            break
    failed = np.flatnonzero(~found[columns])
    solution[:, columns[failed]] = original[:, failed]
    work.apply(formulas.expand, lanes, mask & ~found)
    return found


@Rule
def _halve(lanes: Lanes, searching: Mask) -> Mask:
    """Halve the steps of the `searching` lanes, and return those where that is still worth trying."""
    s = lanes.scalars
    by_merit = np.where(s.tested_descent < 0, _MERIT_MARGIN * s.infeasibility / -s.tested_descent, np.inf)
    least = np.minimum(by_merit, np.where(_is_nearly_feasible(s), s.switch, np.inf))
    shortest = np.maximum(_STEP_MARGIN * np.minimum(_INFEASIBILITY_MARGIN, least), _SHORTEST_STEP)
    goes_on = searching & (s.tested_alpha / 2 > shortest)
    s.tested_alpha = np.where(goes_on, s.tested_alpha / 2, s.tested_alpha)
    s.alpha = np.where(goes_on, s.tested_alpha, s.alpha)
    return goes_on


@Rule
def _end(lanes: Lanes, found: Mask) -> None:
    s = lanes.scalars
    s.alpha, s.dual_alpha = np.where(found, s.alpha, 0), longest_step(s, s.dual_reach)
    filtered_steps = np.where(found, (s.filtered_steps + 1) * s.was_filtered, s.filtered_steps)
    # A filter that keeps barring good steps probably dates from somewhere else.
    is_stale = found & (filtered_steps >= _FILTERED_STEPS) & (s.filter_resets < _FILTER_RESETS)
    is_cleared = is_stale | found & (s.is_forced > 0)
    clear_filter(lanes, is_cleared)
    s.filter_resets, s.filtered_steps = s.filter_resets + is_stale, np.where(is_cleared, 0, filtered_steps)
    add_to_filter(lanes, found & (s.is_armijo == 0) & (s.is_forced == 0))
