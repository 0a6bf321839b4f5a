"""Constant matrices times a vector of which only a part, or only a few combinations, depend on θ."""

import numpy as np

from batchnlp.derivatives.sparse import jacobian
from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.loops import Problem
from batchnlp.loops.inputs import vector
from batchnlp.modelling.expression import Expr
from batchnlp.solver.active_set.program import Program, any_instance, values_of
from batchnlp.solver.matrix_products import product
from batchnlp.solver.polynomials import degrees


class Varying:
    """The program's `vector` as offset + matrix @ p.

    p holds the entries that depend on θ. If they are linear in θ, and θ is shorter, p is θ itself.
    """

    def __init__(self, bm: BatchModel, program: Program) -> None:
        self._program, whole = program, program.vector(any_instance(bm))
        degree, self.nominal = degrees(whole.node, {"theta"}), values_of(program.vector(Problem(bm)))
        self._entries: np.ndarray | None = np.flatnonzero(degree)
        self._offset = np.where(degree > 0, 0, self.nominal)
        self._matrix = (np.arange(whole.size)[:, None] == self._entries).astype(float)
        if degree.max() == 1 and bm.npar < len(self._entries):
            slopes = jacobian(whole.node, "theta", bm.npar)
            self._entries, self._matrix = None, np.zeros((whole.size, bm.npar))
            self._matrix[slopes.rows, slopes.columns] = values_of(vector(slopes.values))
            self._offset = values_of(program.vector(Problem(bm, np.zeros(bm.npar))))

    @property
    def size(self) -> int:
        return self._matrix.shape[1]

    def times(self, matrix: np.ndarray, problem: Problem) -> Expr:
        p = problem.theta if self._entries is None else self._program.vector(problem)[self._entries]
        return matrix @ self._offset + product(matrix @ self._matrix, p)
