"""One iteration of the interior-point method, for every lane at once (Algorithm A)."""

import time
from dataclasses import dataclass

import numpy as np

from batchnlp.solver import formulas
from batchnlp.solver.lanes import NO_VERDICT, Lanes, Mask, Scalars
from batchnlp.solver.line_search import LineSearch, clear_filter, longest_step
from batchnlp.solver.newton import adapt_shift, find_direction, forget_regularisation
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
    s = lanes.scalars
    s.first_infeasibility = np.where(
        s.first_infeasibility > 0, s.first_infeasibility, np.maximum(s.infeasibility, 1)
    )


def dual_size(s: Scalars) -> np.ndarray:
    """What the dual errors are relative to, in the scaled objective's units."""
    return np.maximum(abs(s.weight), np.maximum(s.steepness, s.mean_multiplier) / TYPICAL_SIZE)


def verdicts(s: Scalars, limits: Limits) -> np.ndarray:
    """Each lane's status, or NO_VERDICT if it goes on."""
    scale, size = abs(s.weight), dual_size(s)
    error = np.maximum(s.violation, np.maximum(s.dual_error, s.largest_product) / size)
    is_solved = (error <= limits.tol) & (s.dual_error <= _LARGEST_DUAL_ERROR * scale)
    is_solved &= s.largest_product <= max(_LARGEST_PRODUCT, limits.tol) * scale
    is_near = error <= NEARLY * limits.tol
    s.near_steps *= is_near
    is_stalled = (s.tiny_steps >= _TINY_STEPS) | (s.failed_restorations >= MOST_FAILED_RESTORATIONS)
    rules = [
        (limits.is_late, Status.TIME_LIMIT),
        (s.iterations >= limits.max_iter, Status.ITERATION_LIMIT),
        (is_stalled, Status.STALLED),
        (is_near & is_stalled | (s.near_steps >= _NEAR_STEPS), Status.NEARLY_SOLVED),
        (is_solved, Status.SOLVED),
        (~np.isfinite(s.objective + s.infeasibility + s.dual_error), Status.INVALID_NUMBER),
        (s.magnitude > _DIVERGED, Status.UNBOUNDED),
    ]
    found = np.full(len(error), NO_VERDICT)
    for applies, status in rules:  # the last that applies wins
        found[applies] = status
    return np.where(s.verdict == NO_VERDICT, found, s.verdict)


def least_mu(s: Scalars, tol: float) -> np.ndarray:
    """The barrier parameter at which the complementarity is surely within the tolerance."""
    product = np.minimum(tol * np.minimum(dual_size(s), 1), max(_LARGEST_PRODUCT, tol) * abs(s.weight))
    return product / (_BARRIER_TOLERANCE + 1)


def barrier_error(s: Scalars, mu: np.ndarray | float) -> np.ndarray:
    """The scaled optimality error of the barrier problem."""
    centrality = np.maximum(s.largest_product - mu, mu - s.smallest_product)
    size = np.maximum(1, s.mean_multiplier / TYPICAL_SIZE)
    return np.maximum(s.primal_error, np.maximum(s.dual_error, centrality) / size)


def step(work: Workspace, lanes: Lanes, live: Mask, floor: np.ndarray | float, tol: float) -> Mask:
    """Move the measured lanes on, lowering μ at most to `floor`. Returns those that need restoration."""
    s = lanes.scalars
    _lower_mu(lanes, live, floor)
    # Far from feasible, a long run of short steps only drives the multipliers up.
    is_crawling = live & (s.short_steps >= SHORT_STEPS) & (not work.form.is_elastic)
    ready, stuck = find_direction(work, lanes, live & ~is_crawling)
    is_forced = s.must_force > 0
    found = LineSearch(work, lanes, ready).run(is_forced)
    work.advance(formulas.update, lanes)
    s.iterations += found
    s.near_steps += found
    s.forced_steps += found & is_forced
    adapt_shift(s, found, (s.alpha < longest_step(s, s.primal_reach)) | (s.near_steps >= _LINGERING_STEPS))
    forget_regularisation(s, ready | stuck)

    # Restoration cannot help at a feasible point, where it is usually rounding that bars the step.
    failed = ready & ~found
    must_force = failed & (s.primal_error <= tol) & ~is_forced & (s.forced_steps < _FORCED_STEPS)
    s.must_force[ready] = must_force[ready]
    stuck |= is_crawling | failed & ~must_force
    is_short = (s.alpha < _SHORT_STEP) & (s.primal_error > 10 * tol)
    counted = np.where(s.primal_error > _CLEARLY_INFEASIBLE, 1, _SHARE_WHEN_CLOSE)
    s.short_steps = np.where(found, (s.short_steps + counted) * is_short, s.short_steps)
    return stuck


def _lower_mu(lanes: Lanes, live: Mask, floor: np.ndarray | float) -> None:
    s = lanes.scalars
    is_due = s.tiny_steps >= 2
    while (
        lowered := live
        & (is_due | (barrier_error(s, s.mu) <= _BARRIER_TOLERANCE * s.mu))
        & (s.mu > 1.1 * floor)
    ).any():
        s.mu = np.where(lowered, np.maximum(floor, np.minimum(_MU_FACTOR * s.mu, s.mu**_MU_POWER)), s.mu)
        s.tiny_steps[lowered] = s.near_steps[lowered] = is_due[lowered] = 0
        clear_filter(lanes, lowered)
