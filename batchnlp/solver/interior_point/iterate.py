"""What an instance carries from one iteration to the next."""

from typing import Any, NamedTuple

import numpy as np

from batchnlp.loops import State
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.instance import Stopping
from batchnlp.solver.interior_point.formulation import Formulation, Merit, Position, Region
from batchnlp.solver.kkt.system import KktSystem
from batchnlp.solver.units import Scaled

RUNNING = -1  # in place of a status
INFEASIBILITY_MARGIN, MERIT_MARGIN = 1e-5, 1e-8
_FILTER_ENTRIES = 16


class Iterate(State):
    w: Expr
    y: Expr
    z_lower: Expr
    z_upper: Expr
    mu: Expr
    iterations: Expr
    verdict: Expr  # a status that is already certain, or RUNNING


class History(State):
    """What the steps so far have shown. All of it starts at zero."""

    first_infeasibility: Expr
    alpha: Expr  # of the last step
    delta: Expr  # what was added to its Hessian's diagonal
    last_delta: Expr  # the last that was not zero
    shift_cuts: Expr  # how often the static shift has been divided by ten
    row_shift_cuts: Expr  # the same, further, for the rows' alone
    tiny_steps: Expr  # in a row, as are the next three
    short_steps: Expr
    rising_steps: Expr  # short ones, after which the multipliers had grown fast
    last_multiplier: Expr  # their mean
    inconsistent_steps: Expr  # whose linearised rows had no solution
    filtered_steps: Expr
    flat_steps: Expr  # that promised the merit less than μ
    near_steps: Expr  # within reach of the tolerance, since the error last halved
    near_error: Expr  # what it then was
    must_force: Expr  # the next step, which need only do no great harm
    forced_steps: Expr
    filter_resets: Expr
    restorations: Expr
    failed_restorations: Expr
    steps_at_mu: Expr  # since the monotone rule last changed it
    mu_rises: Expr
    setbacks: Expr  # of probing for μ
    doubts: Expr  # iterates of a restoration whose violation seemed least, but might fall far away
    was_feasible: Expr  # at any iterate
    saddles: Expr  # that were left
    has_shrunk: Expr  # the multipliers

    def __init__(self) -> None:
        super().__init__(**dict.fromkeys(History.__annotations__, 0.0))


class Filter(State):
    """Pairs (θ, φ), on each of which a trial point must improve in θ or φ. When full it drops the oldest."""

    infeasibilities: Expr
    values: Expr
    added: Expr

    def __init__(self) -> None:
        super().__init__(
            infeasibilities=np.zeros(_FILTER_ENTRIES), values=np.zeros(_FILTER_ENTRIES), added=0.0
        )

    def accepts(self, infeasibility: Expr, value: Expr) -> Expr:
        improves = (infeasibility <= self.infeasibilities) | (value <= self.values)
        return fn.sum(~improves & (np.arange(_FILTER_ENTRIES) < self.added)) == 0

    def add(self, merit: Merit, mu: Expr) -> None:
        """Bar a point, with a margin (equation 22)."""
        is_place = self.added - _FILTER_ENTRIES * fn.floor(self.added / _FILTER_ENTRIES) == np.arange(
            _FILTER_ENTRIES
        )
        self.set_where(
            is_place,
            infeasibilities=(1 - INFEASIBILITY_MARGIN) * merit.infeasibility,
            values=merit.value(mu) - MERIT_MARGIN * merit.infeasibility,
        )
        self.added += 1

    def clear(self, condition: Any) -> None:
        self.set_where(condition, added=0)


class Setup(NamedTuple):
    """What the regular and the elastic problem share. `is_logged` is None if no instance is."""

    problem: Scaled
    stopping: Stopping
    kkt: KktSystem
    pivoted_kkt: KktSystem
    is_logged: Expr | None
    is_quadratic: bool  # whether the objective is, with linear rows


class Path(NamedTuple):
    """One barrier problem on its way to a solution."""

    setup: Setup
    form: Formulation
    region: Region
    iterate: Iterate
    history: History
    filter: Filter

    def position(self, w: Expr | None = None) -> Position:
        return Position(self.form, self.region, self.iterate.w if w is None else w)
