"""A model with as many equalities as free variables, and one instance's values of it."""

from typing import NamedTuple

import numpy as np

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.evaluation.outputs import TooLargeError
from batchnlp.graph.nodes import Constant
from batchnlp.loops import LU, Problem, SingularError
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.specialists import Request, Unfit

_NOT_SQUARE = "its constraints are not as many equalities as it has free variables"


class Square(NamedTuple):
    """The Jacobian by the `free` variables has the model's `entries`, which lie at (`rows`, `columns`)."""

    free: np.ndarray
    entries: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    has_objective: bool
    varies_with_theta: bool  # the Jacobian, at a given x

    @classmethod
    def of(cls, request: Request) -> "Square":
        bm = request.bm
        if not bm.ncon or bm.ncon > bm.nvar or request.has_slack.any():
            raise Unfit(_NOT_SQUARE)
        is_free = np.not_equal(*nominal_bounds(bm))
        if is_free.sum() != bm.ncon:
            raise Unfit(_NOT_SQUARE)
        try:
            rows, columns = bm.jacobian_structure()
        except TooLargeError:
            raise Unfit("its Jacobian is too large to hold") from None
        entries, position = np.flatnonzero(is_free[columns]), np.cumsum(is_free) - 1
        has_objective = "x" in bm.outputs.objective.reads
        varies = "theta" in bm.outputs.jacobian("x").values.reads
        return cls(
            np.flatnonzero(is_free), entries, rows[entries], position[columns[entries]], has_objective, varies
        )

    @property
    def size(self) -> int:
        return len(self.free)

    def spread(self, step: Expr, nvar: int) -> Expr:
        """With zeros for the fixed variables."""
        return fn.segment_sum(step, self.free, nvar)

    def row_terms(self, jacobian: Expr, sizes: Expr) -> Expr:
        """|J|·sizes, from the model's Jacobian and a size for each of its variables."""
        terms = abs(jacobian[self.entries]) * sizes[self.free[self.columns]]
        return fn.segment_sum(terms, self.rows, self.size)

    def holds(self, problem: Problem) -> Expr:
        """Whether this instance fixes the variables that the nominal one does."""
        lower, upper = problem.bounds()[:2]
        return fn.sum((lower != upper)[np.setdiff1d(np.arange(problem.nvar), self.free)]) == 0

    def nominal_jacobian(self, bm: BatchModel, x: np.ndarray) -> np.ndarray:
        return bm.constraints_jacobian(np.clip(x, *nominal_bounds(bm)))[self.entries]

    def lu(self, *candidates: np.ndarray) -> LU:
        """With the pivots of the first of these Jacobians that is not singular."""
        for values in candidates:
            try:
                return LU(self.size, self.rows, self.columns, values)
            except SingularError:
                continue
            except ValueError as too_large:
                raise Unfit(str(too_large)) from None
        raise Unfit("its Jacobian is singular")


def nominal_bounds(bm: BatchModel) -> list[np.ndarray]:
    """Of the variables. Constant ones need no program."""
    constants = [node.values for node in bm.outputs.bounds[:2] if isinstance(node, Constant)]
    return constants if len(constants) == 2 else list(bm.bounds()[:2])
