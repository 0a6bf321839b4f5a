"""The reductions in order, and whether they pay."""

import numpy as np

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.loops import Problem
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.extremes import largest, segment_maxima
from batchnlp.solver.instance import Guess
from batchnlp.solver.polynomials import enters_polynomially
from batchnlp.solver.presolve.form import Entries, Form, nominal
from batchnlp.solver.presolve.parallel_rows import Merging, find_repeats
from batchnlp.solver.presolve.pivots import Pivots, choose_pivots
from batchnlp.solver.presolve.substitution import Substitution, needs_bounds
from batchnlp.solver.specialists import Unfit

_MOST_LEFT, _MOST_ENTRIES_LEFT = 0.6, 0.85  # a smaller gain does not pay for the test on the whole model
_LEAST_GAIN = 64  # unknowns; for fewer, it is not worth giving up part of the user's start
_MOST_OUTSIDE = 10  # substituted variables that may start beyond a bound
_FARTHEST = 4.0  # beyond a bound, as a multiple of the distance between the two
_NEAR = 0.1  # the share of its start by which a substituted variable may move, if only it was given one


class Reduction:
    """`model` is the reduced one. Raises `Unfit` if it would be little cheaper to solve."""

    def __init__(self, bm: BatchModel, has_slack: np.ndarray) -> None:
        unknowns = _unknowns(bm.nvar, has_slack)
        _require_gain(bm.nvar if has_slack.all() else 0, unknowns)
        entries = Entries.of(bm)
        singles, copies = find_repeats(bm.outputs.constraints, entries, has_slack)
        kept = np.setdiff1d(np.arange(bm.ncon), np.concatenate([singles.rows, copies.rows]))

        may_go = enters_polynomially([bm.outputs.objective, bm.outputs.constraints], bm.nvar)
        lower, upper = (nominal(bound, bm) for bound in bm.outputs.bounds[:2])
        may_go &= lower < upper
        # Nonlinear dynamics keep their states: composing the steps gives longer code and a smaller basin.
        may_go[entries.columns[np.isnan(entries.slopes) & ~has_slack[entries.rows]]] = False
        may_go[singles.targets[~has_slack[singles.rows]]] = False
        pivots = choose_pivots(
            entries.of_rows(kept, bm.ncon), bm.hessian_structure(), ~has_slack[kept], may_go
        )
        _require_gain(_unknowns(bm.nvar, has_slack[kept]) - 2 * len(pivots.rows), unknowns)
        if len(pivots.rows) == bm.nvar:
            raise Unfit("its equalities leave no variable")
        self._pivots = pivots._replace(rows=kept[pivots.rows])
        _require_near_start(bm, self._pivots, lower, upper)
        self._definitions = entries.of_rows(self._pivots.rows, bm.ncon)

        self._merging = Merging(Form.of(bm, has_slack), singles, copies)
        merged = self._merging.form
        self._substitution = Substitution(merged, pivots, needs_bounds(merged, pivots.columns, bm))
        self.has_slack = self._substitution.form.has_slack
        self.model = BatchModel(self._substitution.form.model(bm.theta, bm.sense))
        _require_gain(_unknowns(self.model.nvar, self.has_slack), unknowns)
        if _matrix_entries(self.model) > _MOST_ENTRIES_LEFT * _matrix_entries(bm):
            raise Unfit("substitution would fill its matrices")

    def reduce(self, guess: Guess) -> Guess:
        return self._substitution.reduce(self._merging.reduce(guess))

    def loses_start(self, guess: Guess, whole: Problem) -> Expr:
        """Whether a substituted variable has a start that the others in its equality lack, and would move.

        A start is given in the call if it is not the model's, and by the model if it is not zero.
        """
        (rows, columns, slopes), (pivots, read, _) = self._pivots, self._definitions
        rank = fn.where(guess.x != whole.start, 2, guess.x != 0)
        is_other = read != columns[pivots]
        is_alone = rank[columns] > segment_maxima(rank[read[is_other]], pivots[is_other], len(rows))
        move = (whole.constraints(guess.x) - whole.bounds()[2])[rows] / slopes
        return (largest(is_alone & (abs(move) > _NEAR * abs(guess.x[columns]))) > 0) & ~guess.is_warm()

    def expand(self, found: Guess, whole: Problem) -> Guess:
        def gradient(x: Expr, y: Expr) -> Expr:
            y = fn.segment_sum(y, self._merging.kept, whole.ncon)
            return whole.lagrangian_gradient(x, y=y, obj_weight=whole.sense)

        return self._merging.expand(self._substitution.expand(found, whole.theta, gradient), whole.theta)


def _unknowns(nvar: int, has_slack: np.ndarray) -> int:
    """Variables, multipliers and slacks."""
    return nvar + len(has_slack) + int(has_slack.sum())


def _matrix_entries(bm: BatchModel) -> int:
    return len(bm.jacobian_structure()[0]) + len(bm.hessian_structure()[0]) + bm.nvar + bm.ncon


def _require_gain(left: float, whole: float) -> None:
    if left > min(_MOST_LEFT * whole, whole - _LEAST_GAIN):
        raise Unfit("presolve would leave most of it")


@np.errstate(all="ignore")
def _require_near_start(bm: BatchModel, pivots: Pivots, lower: np.ndarray, upper: np.ndarray) -> None:
    """A substituted variable starts where its equality puts it, and no longer where the user did.

    If that is far outside its bounds, or many are outside, as for the flows through transformers of very low
    impedance, the whole model has the better start.
    """
    rows, columns, slopes = pivots
    residual = (nominal(bm.outputs.constraints, bm) - nominal(bm.outputs.bounds[2], bm))[rows]
    value, low, high = bm.start[columns] - residual / slopes, lower[columns], upper[columns]
    excess = np.maximum(low - value, value - high) / (high - low)
    if (excess > _FARTHEST).any() or (excess > 0).sum() > _MOST_OUTSIDE:
        raise Unfit("substitution would move its start far outside the bounds")
