"""The search direction, with the regularisation that makes it one of descent (Algorithm IC)."""

import numpy as np

from batchnlp.solver import formulas
from batchnlp.solver.lanes import Lanes, Mask, Scalars
from batchnlp.solver.workspace import Workspace

_FIRST_DELTA, _LEAST_DELTA, _LARGEST_DELTA = 1e-4, 1e-20, 1e20
_DUAL_DELTA = 1e-8
_NOTABLE_ERROR, _LARGEST_ERROR = 1e-10, 1e-6
_MOST_SHIFT_CUTS = 3
_CHEAP_TO_PIVOT = 5000  # rows
# When fewer lanes than this share must factorise again, they do so with everyone in the next round.
_SHARE_TO_RETRY = 0.25


def find_direction(work: Workspace, lanes: Lanes, live: Mask) -> tuple[Mask, Mask]:
    """The lanes that now have a step, and those that never will. The others try again in the next round."""
    s, kkt = lanes.scalars, work.kkt
    pending, ready = live.copy(), np.zeros_like(live)
    worth_retrying = max(1, _SHARE_TO_RETRY * np.count_nonzero(live))
    while np.count_nonzero(pending) >= worth_retrying:
        work.apply(formulas.assemble, lanes, pending)
        is_convex, is_singular = kkt.factor(pending, s.pivoting > 0)
        factored = pending & is_convex
        s.solve_error = np.where(factored, kkt.solve(factored), s.solve_error)
        ready |= factored & (s.solve_error <= _LARGEST_ERROR)
        pending &= ~ready
        if not pending.any():
            break
        _regularise(s, pending, is_singular | factored, work.form.nvar + work.form.ncon > _CHEAP_TO_PIVOT)
        pending &= s.delta <= _LARGEST_DELTA
    work.apply(formulas.expand, lanes, ready)
    return ready, live & (s.delta > _LARGEST_DELTA)


def forget_regularisation(s: Scalars, ready: Mask, hopeless: Mask) -> None:
    """Each iteration first tries the system as it is, and then starts from what last served."""
    s.last_delta = np.where(ready & (s.delta > 0), s.delta, s.last_delta)
    s.delta, s.dual_delta, s.pivoting = (
        np.where(ready | hopeless, 0, row) for row in (s.delta, s.dual_delta, s.pivoting)
    )


def adapt_shift(s: Scalars, stepped: Mask, is_slow: Mask) -> None:
    """A shift that refinement cannot undo steadies the step, but must go where it holds the method back."""
    cuts = np.where(is_slow & (s.solve_error > _NOTABLE_ERROR), s.shift_cuts + 1, s.shift_cuts * is_slow)
    s.shift_cuts = np.where(stepped, np.minimum(cuts, _MOST_SHIFT_CUTS), s.shift_cuts)


def _regularise(s: Scalars, failed: Mask, is_singular: Mask, is_large: bool) -> None:
    """Against singularity, first regularise the rows, then pivot. Otherwise add curvature."""
    rows = failed & is_singular & (s.dual_delta == 0)
    pivots = failed & is_singular & ~rows & (s.pivoting == 0)
    if is_large:  # pivoting costs as much as many whole solves, so curvature gets its chance first
        pivots &= s.delta > _FIRST_DELTA
    s.dual_delta = np.where(rows, _DUAL_DELTA * s.mu**0.25, s.dual_delta)
    s.pivoting[pivots] = 1
    first = np.where(s.last_delta == 0, _FIRST_DELTA, np.maximum(s.last_delta / 3, _LEAST_DELTA))
    larger = s.delta * np.where(s.delta > 1e5 * s.last_delta, 100, 8)
    s.delta = np.where(failed & ~rows & ~pivots, np.where(s.delta == 0, first, larger), s.delta)
