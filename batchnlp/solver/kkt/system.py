"""What a method may ask of a KKT system, and a system that takes one of two ways in each instance."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from batchnlp.loops import Problem, choose
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr


class KktMatrix(NamedTuple):
    """One instance's values.

    Attributes:
        diagonal: For the variables and then the rows, added to the Hessian and to zero.
        shift: A further diagonal that a factorisation may add, so long as its solves take it out again.
        probe: Forms a right-hand side, along whose solution a pivoting factorisation tests the curvature
            where it cannot tell the inertia.
    """

    hessian: Any
    jacobian: Any
    diagonal: Any
    shift: Any
    probe: Callable[[], Expr] | None = None

    def values(self) -> Expr:
        """In the order of `KktPattern`."""
        return fn.concatenate([self.hessian, self.jacobian, self.diagonal])


class Curvature(NamedTuple):
    """Whether the Hessian is positive definite along the constraints, and whether the matrix is singular."""

    is_convex: Expr
    is_singular: Expr


class KktPattern(NamedTuple):
    """The lower triangle: the Hessian's entries, the Jacobian's, and then the diagonal."""

    rows: np.ndarray
    cols: np.ndarray
    nvar: int
    is_equality: np.ndarray  # for each constraint; its diagonal is then zero or tiny

    @classmethod
    def of(cls, problem: Problem, is_equality: np.ndarray) -> "KktPattern":
        hessian, jacobian = problem.hessian_structure(), problem.jacobian_structure()
        diagonal = np.arange(problem.nvar + problem.ncon)
        rows = np.concatenate([hessian[0], jacobian[0] + problem.nvar, diagonal])
        return cls(rows, np.concatenate([hessian[1], jacobian[1], diagonal]), problem.nvar, is_equality)

    @property
    def size(self) -> int:
        return self.nvar + len(self.is_equality)

    def curvature(self, positive: Expr, negative: Expr) -> Curvature:
        """From the inertia, which should be (nvar, ncon, 0)."""
        is_singular = negative < len(self.is_equality)
        return Curvature((positive == self.nvar) & ~is_singular, is_singular)


class KktSystem(Protocol):
    def factorise(self, matrix: KktMatrix) -> Curvature:
        """Get ready to solve with the matrix."""

    def solve(self, matrix: KktMatrix, rhs: Expr, refine: bool = True) -> tuple[Expr, Expr]:
        """The solution and its backward error, for the matrix that was last factorised."""


class Either:
    """The `rare` system in the instances where `condition` holds, and else the `usual` one."""

    def __init__(self, condition: Expr, rare: KktSystem, usual: KktSystem) -> None:
        self._condition, self._rare, self._usual = condition, rare, usual

    def factorise(self, matrix: KktMatrix) -> Curvature:
        usual = self._usual.factorise(matrix)  # in every instance, so that no way to its solve lacks a factor
        return choose(self._condition, lambda: self._rare.factorise(matrix), lambda: usual, rarely=True)

    def solve(self, matrix: KktMatrix, rhs: Expr, refine: bool = True) -> tuple[Expr, Expr]:
        return choose(
            self._condition,
            lambda: self._rare.solve(matrix, rhs, refine),
            lambda: self._usual.solve(matrix, rhs, refine),
            rarely=True,
        )
