"""Variables that equalities define: a·v + g(u, θ) = b(θ) gives v = (b − g)/a."""

from collections.abc import Callable

import numpy as np

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.graph import build
from batchnlp.graph.build import apply
from batchnlp.graph.nodes import Input, Integers, Node
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.extremes import clip
from batchnlp.solver.instance import Guess
from batchnlp.solver.presolve.form import Form, constants
from batchnlp.solver.presolve.intervals import implied_box, repeated
from batchnlp.solver.presolve.pivots import Pivots
from batchnlp.solver.presolve.rewriting import (
    at,
    compact,
    pick,
    places_of,
    replace_variables,
    select_rows,
)
from batchnlp.solver.units import Bounds

_ROUNDING = 1e-12  # by which an implied bound may miss the given one, relative to it


def needs_bounds(form: Form, columns: Integers, bm: BatchModel) -> np.ndarray:
    """Which of these variables have a bound that the rows and the other variables' bounds do not imply."""

    def certain(bounds: Bounds) -> np.ndarray:
        return np.array([constants(bounds.lower.node, bm, -np.inf), constants(bounds.upper.node, bm, np.inf)])

    box = certain(form.x_bounds)
    box[:, columns] = repeated(1)
    least, most = implied_box(form.constraints, certain(form.c_bounds), box)[:, columns]
    low, high = (constants(bound.node, bm)[columns] for bound in form.x_bounds)
    with np.errstate(invalid="ignore"):
        return ~((least >= low - _ROUNDING * abs(low)) & (most <= high + _ROUNDING * abs(high)))


class Substitution:
    """Drops the pivots' rows and variables. The bounds that `is_bounded` marks become the last rows."""

    def __init__(self, form: Form, pivots: Pivots, is_bounded: np.ndarray) -> None:
        self._whole, self._pivots, self._bounded = form, pivots, pivots.columns[is_bounded]
        nvar, ncon = len(form.start), len(form.has_slack)
        self._columns = columns = np.setdiff1d(np.arange(nvar), pivots.columns)
        self._rows = rows = np.setdiff1d(np.arange(ncon), pivots.rows)
        self._new_column, self._pivot_of = places_of(columns, nvar), places_of(pivots.columns, nvar)
        [self._rest] = replace_variables([select_rows(form.constraints, pivots.rows)], self._staying)
        objective, constraints = replace_variables(
            [form.objective, select_rows(form.constraints, rows)], self._values
        )
        c_bounds = zip(form.c_bounds, form.x_bounds, strict=True)
        self.form = Form(
            objective,
            build.concatenate([constraints, self._values(self._bounded)]),
            Bounds(*(bound[columns] for bound in form.x_bounds)),
            Bounds(*(fn.concatenate([of_c[rows], of_x[self._bounded]]) for of_c, of_x in c_bounds)),
            np.concatenate([form.has_slack[rows], np.ones(len(self._bounded), bool)]),
            form.start[columns],
        )

    def reduce(self, guess: Guess) -> Guess:
        x, y, z_lower, z_upper = guess
        y = fn.concatenate([y[self._rows], (z_upper - z_lower)[self._bounded]])
        return Guess(x[self._columns], y, z_lower[self._columns], z_upper[self._columns])

    def expand(self, found: Guess, theta: Expr, gradient: Callable[[Expr, Expr], Expr]) -> Guess:
        """A dropped row's multiplier cancels its variable's entry of the Lagrangian's `gradient(x, y)`."""
        (rows, columns, slopes), kept = self._pivots, len(self._rows)
        nvar, ncon = len(self._whole.start), len(self._whole.has_slack)
        lower, upper = (at(bound.node, theta=theta) for bound in self._whole.x_bounds)
        x = clip(at(self._values(np.arange(nvar)), x=found.x, theta=theta), lower, upper)

        def bound_multipliers(own: Expr, sign: int, bound: Expr) -> Expr:
            of_rows = fn.where(abs(bound[self._bounded]) < np.inf, fn.relu(sign * found.y[kept:]), 0)
            places = np.concatenate([self._columns, self._bounded])
            return fn.segment_sum(fn.concatenate([own, of_rows]), places, nvar)

        z_lower = bound_multipliers(found.z_lower, -1, lower)
        z_upper = bound_multipliers(found.z_upper, 1, upper)
        y = fn.segment_sum(found.y[:kept], self._rows, ncon)
        slope = gradient(x, y) - z_lower + z_upper
        return Guess(x, y - fn.segment_sum(slope[columns] / slopes, rows, ncon), z_lower, z_upper)

    def _staying(self, index: Integers) -> Node:
        """x[index] with the substituted variables at zero."""
        places = np.flatnonzero(self._new_column[index] >= 0)
        values = build.gather(Input(0, (), "x"), self._new_column[index[places]])
        return build.scatter(len(index), [(values, places)])

    def _values(self, index: Integers) -> Node:
        """x[index] as a function of the variables that stay."""
        places = np.flatnonzero(self._pivot_of[index] >= 0)
        if not len(places):
            return self._staying(index)
        pivot = self._pivot_of[index[places]]
        target = compact(self._whole.c_bounds.lower[self._pivots.rows[pivot]].node)
        per_slope = compact(build.constant(1 / self._pivots.slopes[pivot]))
        defined = apply("mul", per_slope, apply("sub", target, pick(self._rest, pivot)))
        return build.scatter(len(index), [(self._staying(index), np.arange(len(index))), (defined, places)])
