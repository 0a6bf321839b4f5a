"""Farkas's proof that no point meets the constraints, checked on the program's own rows."""

import numpy as np

from batchnlp.loops import Problem
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.active_set.program import Program
from batchnlp.solver.extremes import largest
from batchnlp.solver.matrix_products import product

_ROUNDING = 1e-10  # of its own terms: an entry of Jᵀy that counts as zero
_STRAY = 1e-13  # of the largest row's terms: an entry of y that is left out, as rounding has made it


def proves_infeasible(program: Program, problem: Problem, y: Expr, tol: Expr) -> Expr:
    """Whether yᵀJ d exceeds, for all d within the variables' bounds, what the constraints' bounds allow it.

    It must do so by more than the tolerance, as a model that is infeasible by less may count as solved.
    """
    n, free, units = len(program.origin), program.free, program.units
    lower, upper = program.bounds(problem)
    rows = np.concatenate([free, n + np.arange(y.size)])
    y = fn.where(abs(fn.where(y > 0, upper[n:], lower[n:])) < np.inf, y, 0)
    shares = abs(y) * (abs(program.jacobian) @ program.sizes)
    y = fn.where((shares > 0) & (shares < _STRAY * largest(shares)), 0, y)
    multipliers = fn.concatenate([-product(program.jacobian.T, y), y])
    pressed = fn.where(multipliers > 0, upper[rows], lower[rows])
    noise = fn.concatenate([_ROUNDING * product(abs(program.jacobian.T), abs(y)), np.zeros(y.size)])
    terms = fn.where((abs(multipliers) <= noise) & (abs(pressed) == np.inf), 0, multipliers * pressed)
    margin = tol * (fn.sum(abs(terms)) + fn.sum(abs(y) * units.rows))
    return fn.sum(terms) + margin < 0
