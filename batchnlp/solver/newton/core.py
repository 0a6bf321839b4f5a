"""A square system without its outputs: variables that only one row a·v + g(u) = b reads, with a constant a.

They follow from the other variables, so chord steps need not carry them along.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.loops import Problem
from batchnlp.loops.inputs import vector
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.extremes import clip, largest
from batchnlp.solver.newton.system import Square
from batchnlp.solver.presolve.form import constants
from batchnlp.solver.presolve.rewriting import places_of, select_rows
from batchnlp.solver.units import model_bounds


class Core(NamedTuple):
    """The system that remains, and the outputs.

    Attributes:
        square: The system of the model's `rows`. Its Jacobian is the entries `kept` of the whole one's.
        outputs: The variables v, each with one of the `output_rows` and of the `slopes` a.
        is_bounded: Whether each of the model's variables has a bound in some instance.
    """

    square: Square
    rows: np.ndarray
    kept: np.ndarray
    outputs: np.ndarray
    output_rows: np.ndarray
    slopes: np.ndarray
    is_bounded: np.ndarray

    @classmethod
    def of(cls, bm: BatchModel, whole: Square) -> "Core":
        is_output = np.bincount(whole.columns)[whole.columns] == 1
        slopes = np.zeros(len(is_output))
        if is_output.any():
            slopes = constants(bm.outputs.jacobian("x").values, bm, 0)[whole.entries]
        is_output &= slopes != 0
        if is_output.sum() == whole.size:  # something must be left to iterate on
            is_output[:] = False
        rows, columns = (np.setdiff1d(axis, axis[is_output]) for axis in (whole.rows, whole.columns))
        kept = np.flatnonzero(np.isin(whole.rows, rows))
        square = whole._replace(
            free=whole.free[columns],
            entries=whole.entries[kept],
            rows=places_of(rows, whole.size)[whole.rows[kept]],
            columns=places_of(columns, whole.size)[whole.columns[kept]],
        )
        outputs = whole.free[whole.columns[is_output]], whole.rows[is_output], slopes[is_output]
        is_infinite = [np.isinf(constants(bound, bm)) for bound in bm.outputs.bounds[:2]]
        return cls(square, rows, kept, *outputs, ~np.all(is_infinite, axis=0))

    def projection(self, problem: Problem, variables: np.ndarray) -> Callable[[Expr], Expr]:
        """Onto the bounds of these variables."""
        if not self.is_bounded[variables].any():
            return lambda values: values
        lower, upper = (bound[variables] for bound in model_bounds(problem)[0])
        return lambda values: clip(values, lower, upper)

    def completed(self, problem: Problem, x: Expr) -> tuple[Expr, Expr]:
        """`x` with the outputs that satisfy their rows, and the violation that their bounds leave."""
        residual = residuals(problem, x, self.output_rows)
        wanted = x[self.outputs] - residual / self.slopes
        allowed = self.projection(problem, self.outputs)(wanted)
        return replaced(x, self.outputs, allowed), largest(abs(self.slopes * (allowed - wanted)))


def residuals(problem: Problem, x: Expr, rows: np.ndarray) -> Expr:
    return vector(select_rows(problem.constraints(x).node, rows)) - model_bounds(problem)[1].lower[rows]


def replaced(x: Expr, places: np.ndarray, values: Expr) -> Expr:
    order = np.arange(x.size)
    order[places] = x.size + np.arange(len(places))
    return fn.concatenate([x, values])[order]
