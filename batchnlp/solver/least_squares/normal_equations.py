"""The Gauss-Newton model of a sum of squares: rᵀr, Jᵀr and the lower triangle of JᵀJ."""

import numpy as np

from batchnlp.compiler.fusion import fuse
from batchnlp.derivatives.matrix_free import forward, reverse
from batchnlp.derivatives.sparse import TooManyEntries, jacobian
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.graph import build
from batchnlp.graph.grouping import ranks
from batchnlp.loops.inputs import vector, with_inputs
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.least_squares.damping import Quadratic, QuadraticModel, diagonal_first
from batchnlp.solver.least_squares.squares import read_squares
from batchnlp.solver.specialists import Unfit

MOST_PRODUCTS = 1 << 22  # of two entries of J
_FEW_VARIABLES = 9  # up to here all sums of a dense fit share one loop over the residuals


class NormalEquations:
    """The matrix has the entries (`rows`, `columns`), of which the first are the whole diagonal."""

    def __init__(self, bm: BatchModel) -> None:
        if bm.ncon:
            raise Unfit("the model has constraints")
        squares, n = read_squares(bm.outputs.objective, bm.sense), bm.nvar
        self._count, residuals = squares.terms, fuse([squares.residuals])[0]
        try:
            rows, columns, values = jacobian(residuals, "x", n)
        except TooManyEntries:
            raise Unfit("the residuals' Jacobian is too large to hold") from None
        partners = ranks(np.bincount(rows, minlength=residuals.size)) + 1  # itself and those to its left
        if partners.sum() > MOST_PRODUCTS:
            raise Unfit(f"its normal equations take more than {MOST_PRODUCTS:,} products")
        first = np.repeat(np.arange(len(rows)), partners)
        second = first - ranks(partners)
        self.rows, self.columns, places = diagonal_first(columns[first], columns[second], n)

        r, slopes = vector(residuals), vector(values)
        if n <= _FEW_VARIABLES and len(rows) == n * r.size:
            by = [slopes[j::n] for j in range(n)]
            gradient = fn.stack([fn.sum(column * r) for column in by])
            matrix = fn.stack([fn.sum(by[i] * by[j]) for i, j in zip(self.rows, self.columns, strict=True)])
        else:
            gradient = fn.segment_sum(slopes * r[rows], columns, n)
            matrix = fn.segment_sum(slopes[first] * slopes[second], places, len(self.rows))
        self._nodes = [fn.sum(r * r).node, gradient.node, matrix.node]
        along = build.read("v", 0, n)
        self._bending = reverse([(residuals, forward(forward(residuals, "x", along), "x", along))], "x", n)

    def model(self, theta: Expr) -> QuadraticModel:
        def bending(x: Expr, v: Expr) -> Expr:
            return with_inputs([self._bending], x=x, theta=theta, v=v)[0]

        return QuadraticModel(self.rows, self.columns, lambda x: self.at(x, theta), bending)

    def at(self, x: Expr, theta: Expr) -> Quadratic:
        value, gradient, matrix = with_inputs(self._nodes, x=x, theta=theta)
        return Quadratic(value.reshape(()), gradient, matrix)

    def residual_count(self, theta: Expr) -> Expr:
        return with_inputs([self._count], theta=theta)[0].reshape(())
