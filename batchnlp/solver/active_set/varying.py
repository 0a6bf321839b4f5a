"""Constant matrices times a vector of which only a part, or only a few combinations, depend on θ."""

import numpy as np

from batchnlp.derivatives.sparse import jacobian
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.loops import Problem
from batchnlp.modelling.expression import Expr
from batchnlp.solver.active_set.degrees import degrees
from batchnlp.solver.active_set.program import Program, any_instance, values_of
from batchnlp.solver.matrix_products import product


class Varying:
    """The program's `vector` as offset + matrix @ p. p is θ if that is possible and shorter."""

    def __init__(self, bm: BatchModel, program: Program) -> None:
        self._program, vector = program, program.vector(any_instance(bm))
        degree, self.nominal = degrees(vector.node, "theta"), values_of(program.vector(Problem(bm)))
        self._entries: np.ndarray | None = np.flatnonzero(degree)
        self._offset = np.where(degree > 0, 0, self.nominal)
        self._matrix = (np.arange(vector.size)[:, None] == self._entries).astype(float)
        if degree.max() == 1 and bm.npar < len(self._entries):
            slopes = jacobian(vector.node, "theta", bm.npar)
            self._entries, self._matrix = None, np.zeros((vector.size, bm.npar))
            self._matrix[slopes.rows, slopes.columns] = values_of(
                Expr(slopes.values, slopes.rows.shape, None)
            )
            self._offset = values_of(program.vector(Problem(bm, np.zeros(bm.npar))))

    @property
    def size(self) -> int:
        return self._matrix.shape[1]

    def times(self, matrix: np.ndarray, problem: Problem) -> Expr:
        p = problem.theta if self._entries is None else self._program.vector(problem)[self._entries]
        return matrix @ self._offset + product(matrix @ self._matrix, p)
