"""One iteration of the interior-point method, for every lane at once (Algorithm A)."""

import time
from dataclasses import dataclass

import numpy as np

from batchnlp.solver import formulas
from batchnlp.solver.lanes import NO_VERDICT, Lanes, Mask, Scalars
from batchnlp.solver.line_search import clear_filter, longest_step, search
from batchnlp.solver.newton import adapt_shift, find_direction, forget_regularisation
from batchnlp.solver.rules import Rule
from batchnlp.solver.solution import Status
from batchnlp.solver.workspace import Workspace

NEARLY = 100.0  # times the tolerance
MOST_FAILED_RESTORATIONS = 3
SHORT_STEPS = 10

TYPICAL_SIZE = 100.0  # larger gradients and multipliers make the dual tolerances relative
_LARGEST_DUAL_ERROR, _LARGEST_PRODUCT = 1.0, 1e-4  # unscaled, however large those are
_BARRIER_TOLERANCE, _MU_FACTOR, _MU_POWER = 10.0, 0.2, 1.5
_DIVERGED = 1e20
_SHORT_STEP, _CLEARLY_INFEASIBLE, _SHARE_WHEN_CLOSE = 0.02, 0.1, 0.25
_LINGERING_STEPS = 4
_NEAR_STEPS, _TINY_STEPS, _FORCED_STEPS = 15, 4, 10


@dataclass
class Limits:
    tol: float
    max_iter: int
    deadline: float

    @property
    def is_late(self) -> bool:
        return time.monotonic() >= self.deadline

    def expire(self) -> None:
        """End every loop that runs under these limits, restoration's too, within a round."""
        self.deadline = -np.inf


def measure(work: Workspace, lanes: Lanes, live: Mask) -> None:
    """Evaluate the model at the iterates, and find how far each is from optimal."""
    work.evaluate_point(lanes, live)
    work.apply(formulas.measure, lanes, live)


def dual_size(s: Scalars) -> np.ndarray:
    """What the dual errors are relative to, in the scaled objective's units."""
    return np.maximum(abs(s.weight), np.maximum(s.steepness, s.mean_multiplier) / TYPICAL_SIZE)


def conclude(lanes: Lanes, live: Mask, limits: Limits) -> Mask:
    """Set each measured lane's `status`, and return those that are finished."""
    return _conclude(lanes, live, limits.tol, limits.max_iter, limits.is_late)


@Rule
def _conclude(lanes: Lanes, live: Mask, tol: float, max_iter: int, is_late: bool) -> Mask:
    s = lanes.scalars
    scale, size = abs(s.weight), dual_size(s)
    error = np.maximum(s.violation, np.maximum(s.dual_error, s.largest_product) / size)
    is_solved = (error <= tol) & (s.dual_error <= _LARGEST_DUAL_ERROR * scale)
    is_solved &= s.largest_product <= np.maximum(_LARGEST_PRODUCT, tol) * scale
    is_near = error <= NEARLY * tol
    s.near_steps *= is_near
    is_stalled = (s.tiny_steps >= _TINY_STEPS) | (s.failed_restorations >= MOST_FAILED_RESTORATIONS)
    cases = [
        (is_late, Status.TIME_LIMIT),
        (s.iterations >= max_iter, Status.ITERATION_LIMIT),
        (is_stalled, Status.STALLED),
        (is_near & is_stalled | (s.near_steps >= _NEAR_STEPS), Status.NEARLY_SOLVED),
        (is_solved, Status.SOLVED),
        (~(abs(s.objective + s.infeasibility + s.dual_error) < np.inf), Status.INVALID_NUMBER),
        (s.magnitude > _DIVERGED, Status.UNBOUNDED),
    ]
    s.status = NO_VERDICT
    for applies, status in cases:  # the last that applies wins
        s.status = np.where(applies, int(status), s.status)
    s.status = np.where(s.verdict == NO_VERDICT, s.status, s.verdict)
    return live & (s.status != NO_VERDICT)


def barrier_error(s: Scalars, mu: np.ndarray | float) -> np.ndarray:
    """The scaled optimality error of the barrier problem."""
    centrality = np.maximum(s.largest_product - mu, mu - s.smallest_product)
    size = np.maximum(1, s.mean_multiplier / TYPICAL_SIZE)
    return np.maximum(s.primal_error, np.maximum(s.dual_error, centrality) / size)


def step(work: Workspace, lanes: Lanes, live: Mask, tol: float) -> Mask:
    """Move the measured lanes on. Returns those that need restoration."""
    is_elastic = work.form.is_elastic
    while _lower_mu(lanes, live, tol, is_elastic).any():
        pass
    # Far from feasible, a long run of short steps only drives the multipliers up.
    walking = live if is_elastic else live & (lanes.scalars.short_steps < SHORT_STEPS)
    ready, hopeless = find_direction(work, lanes, walking)
    found = search(work, lanes, ready)
    work.advance(formulas.update, lanes)
    return _count_step(lanes, ready, hopeless, found, tol) | live & ~walking


@Rule
def _lower_mu(lanes: Lanes, live: Mask, tol: float, is_elastic: bool) -> Mask:
    """Lower μ once where its barrier problem is solved, at most to where the complementarity surely is."""
    s = lanes.scalars
    s.first_infeasibility = np.where(
        s.first_infeasibility > 0, s.first_infeasibility, np.maximum(s.infeasibility, 1)
    )
    product = np.minimum(tol * np.minimum(dual_size(s), 1), np.maximum(_LARGEST_PRODUCT, tol) * abs(s.weight))
    floor = np.where(is_elastic, tol, product) / (_BARRIER_TOLERANCE + 1)
    is_due = (s.tiny_steps >= 2) | (barrier_error(s, s.mu) <= _BARRIER_TOLERANCE * s.mu)
    lowered = live & is_due & (s.mu > 1.1 * floor)
    s.mu = np.where(lowered, np.maximum(floor, np.minimum(_MU_FACTOR * s.mu, s.mu**_MU_POWER)), s.mu)
    s.tiny_steps, s.near_steps = np.where(lowered, 0, s.tiny_steps), np.where(lowered, 0, s.near_steps)
    clear_filter(lanes, lowered)
    return lowered


@Rule
def _count_step(lanes: Lanes, ready: Mask, hopeless: Mask, found: Mask, tol: float) -> Mask:
    """Keep the counts of trouble, and return the lanes that cannot go on."""
    s = lanes.scalars
    was_forced = s.must_force > 0
    s.iterations, s.near_steps = s.iterations + found, s.near_steps + found
    s.forced_steps += found & was_forced
    adapt_shift(s, found, (s.alpha < longest_step(s, s.primal_reach)) | (s.near_steps >= _LINGERING_STEPS))
    forget_regularisation(s, ready, hopeless)
    is_short = (s.alpha < _SHORT_STEP) & (s.primal_error > 10 * tol)
    counted = np.where(s.primal_error > _CLEARLY_INFEASIBLE, 1, _SHARE_WHEN_CLOSE)
    s.short_steps = np.where(found, (s.short_steps + counted) * is_short, s.short_steps)

    # Restoration cannot help at a feasible point, where it is usually rounding that bars the step.
    failed = ready & ~found
    must_force = failed & (s.primal_error <= tol) & ~was_forced & (s.forced_steps < _FORCED_STEPS)
    s.must_force = np.where(ready, must_force, s.must_force)
    return hopeless | failed & ~must_force
