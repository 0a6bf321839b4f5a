"""Choosing μ anew in each iteration, from how far a step towards μ = 0 could go (Mehrotra, 1992).

An instance starts this way. At the first signs of trouble it changes for good to the monotone rule, whose
convergence is proved (Nocedal, Wächter and Waltz, 2009).
"""

from typing import Any

from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.extremes import clip, largest
from batchnlp.solver.interior_point.formulation import Aim, Position
from batchnlp.solver.interior_point.iterate import Path
from batchnlp.solver.interior_point.progress import MOST_SETBACKS, Measures, least_mu

_POWER, _LEAST_SHARE = 3, 1e-4
_MU_IF_FEASIBLE, _LARGEST_MU = 0.1, 10.0  # more would pull a good start towards the middle
_MU_BY_INFEASIBILITY = 1e-3
_DAMPING_POWER = 0.75
_LARGEST_CORRECTION = 30.0  # times the mean product
_STEP_SETBACK, _DELTA_SETBACK, _FLOOR_SETBACK = 0.04, 1.0, 1.0


def is_probing(path: Path, now: Measures) -> Expr:
    return (path.history.setbacks < MOST_SETBACKS) & (now.bound_count > 0)


def probe(path: Path, now: Measures, at: Position, dw: Expr) -> Aim:
    """`dw` is the step that aims every product at zero. The corrector makes up for what it neglects."""
    it = path.iterate
    falls, rises = -dw * at.per_below, dw * at.per_above  # shares of the distances that it takes
    shares = [fn.where(at.has_lower, falls, 0.5), fn.where(at.has_upper, rises, 0.5)]
    primal = 1 / fn.maximum(largest(fn.maximum(*shares)), 1)
    dual = 1 / fn.maximum(largest(1 - fn.minimum(*shares)), 1)  # a multiplier loses the rest of its product
    products = [
        fn.where(at.has_lower, it.z_lower * at.below, 0),
        fn.where(at.has_upper, it.z_upper * at.above, 0),
    ]
    lower, upper = (
        p * (1 - primal * s) * (1 - dual * (1 - s)) for p, s in zip(products, shares, strict=True)
    )
    total = fn.sum(products[0] + products[1])
    mu = clip((fn.sum(lower + upper) / total) ** _POWER, _LEAST_SHARE, 1) * total / now.bound_count
    infeasibility = fn.maximum(now.primal_error, path.form.weight * fn.minimum(now.errors.primal, 1))
    mu = fn.maximum(mu, fn.minimum(_MU_BY_INFEASIBILITY * infeasibility, it.mu))
    mu = clip(mu, least_mu(path, now), clip(now.primal_error, _MU_IF_FEASIBLE, _LARGEST_MU))
    weight = (primal * dual) ** _DAMPING_POWER  # the correction of a step that is blocked early means little
    most = _LARGEST_CORRECTION * total / now.bound_count
    corrections = (fn.minimum(weight * p * s * (s - 1), most) for p, s in zip(products, shares, strict=True))
    return Aim(mu, *(mu + correction for correction in corrections))


def note_setbacks(path: Path, now: Measures, was_cut: Any) -> None:
    """`was_cut` is 1 if the line search shortened the step, and infinite if it found none."""
    history, was_probing = path.history, is_probing(path, now)
    is_at_floor = path.iterate.mu <= least_mu(path, now)
    more = _STEP_SETBACK + was_cut + _DELTA_SETBACK * (history.delta > 0) + _FLOOR_SETBACK * is_at_floor
    history.setbacks += more
    path.filter.clear(was_probing & ~is_probing(path, now))
