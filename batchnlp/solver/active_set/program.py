"""A model as a quadratic program with constant matrices, if its graph shows that it is one."""

from typing import NamedTuple

import numpy as np

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.graph import build
from batchnlp.graph.nodes import Constant
from batchnlp.loops import Problem
from batchnlp.loops.inputs import vector
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.active_set.balance import balanced_sizes
from batchnlp.solver.polynomials import degrees
from batchnlp.solver.specialists import Unfit
from batchnlp.solver.units import Bounds, Units, model_bounds, scale

MOST_VARIABLES, MOST_ROWS, MOST_INEQUALITIES, MOST_HELD = 2000, 4000, 3000, 500
_HELD_CUBED_PER_ENTRY = 3000  # beyond this, a sparse interior-point method takes less time


class Program(NamedTuple):
    """Minimise ½ dᵀH d + gradientᵀd, where d = x − `origin` is zero in the variables that are not free.

    Its *rows* are the variables and then the constraints. θ enters through their bounds and the `vector`.

    Attributes:
        hessian, jacobian: Dense, by the free variables.
        origin: The fixed variables' values, and zero for the `free` ones.
        equalities: The constraints that are so in every instance.
        is_bounded: The rows that may be active, equalities aside.
        units: Those of the default instance, for the test of optimality.
        sizes: Of the free variables, for the linear algebra.
    """

    origin: np.ndarray
    free: np.ndarray
    equalities: np.ndarray
    is_bounded: np.ndarray
    hessian: np.ndarray
    jacobian: np.ndarray
    units: Units
    sizes: np.ndarray

    def bounds(self, problem: Problem) -> Bounds:
        """Of the rows' changes with d."""
        x, rows = model_bounds(problem)
        values = fn.concatenate([self.origin, problem.constraints(self.origin)])
        return Bounds(*(fn.concatenate(pair) - values for pair in zip(x, rows, strict=True)))

    def vector(self, problem: Problem) -> Expr:
        """The gradient, and then the equalities' right-hand sides."""
        gradient = problem.sense * problem.objective_gradient(self.origin)[self.free]
        return fn.concatenate([gradient, self.bounds(problem).lower[len(self.origin) + self.equalities]])


def any_instance(bm: BatchModel) -> Problem:
    """One whose expressions read the input "theta"."""
    return Problem(bm, vector(build.read("theta", 0, bm.npar)))


def values_of(expression: Expr) -> np.ndarray:
    """An expression that reads no input has been folded into a constant."""
    if not expression.size:
        return np.zeros(0)
    if not isinstance(expression.node, Constant):
        raise Unfit("the Hessian or the Jacobian depends on θ")
    return expression.node.values.reshape(expression.shape)


def check_class(bm: BatchModel) -> None:
    outputs = bm.outputs
    if bm.nvar > MOST_VARIABLES or bm.ncon > MOST_ROWS:
        raise Unfit(f"the model has more than {MOST_VARIABLES:,} variables or {MOST_ROWS:,} constraints")
    if degrees(outputs.constraints, {"x"}).max(initial=0) > 1:
        raise Unfit("a constraint is not linear")
    if degrees(outputs.objective, {"x"}).max(initial=0) > 2:
        raise Unfit("the objective is not quadratic")


def read_program(bm: BatchModel, has_slack: np.ndarray) -> Program:
    """After `check_class`."""
    n, outputs = bm.nvar, bm.outputs
    problem, nominal, zeros = any_instance(bm), Problem(bm), np.zeros(n)
    jacobian, hessian = np.zeros((bm.ncon, n)), np.zeros((n, n))
    jacobian[problem.jacobian_structure()] = values_of(problem.constraints_jacobian(zeros))
    curvatures = bm.sense * values_of(problem.lagrangian_hessian(zeros, y=np.zeros(bm.ncon)))
    hessian[problem.hessian_structure()] = hessian.T[problem.hessian_structure()] = curvatures
    if not (np.isfinite(jacobian).all() and np.isfinite(hessian).all()):
        raise Unfit("the Hessian or the Jacobian is not finite")

    x, rows = model_bounds(nominal)
    lower, upper = (np.concatenate([*map(values_of, pair)]) for pair in zip(x, rows, strict=True))
    x_lower, x_upper, c_lower, c_upper = (degrees(bound, {"theta"}) > 0 for bound in outputs.bounds)
    varies = np.concatenate([x_lower | x_upper, c_lower | c_upper])
    is_fixed = ((lower == upper) & np.isfinite(lower) & ~varies)[:n]
    is_bounded = (varies | (lower != -np.inf) | (upper != np.inf)) & np.concatenate([~is_fixed, has_slack])
    free, origin = np.flatnonzero(~is_fixed), np.where(is_fixed, lower[:n], 0)
    units = scale(nominal, Expr.lift(bm.start, "the start")).units
    matrices = hessian[np.ix_(free, free)], jacobian[:, free]
    program = Program(origin, free, np.flatnonzero(~has_slack), is_bounded, *matrices, units, np.ones(0))
    if not len(free):
        raise Unfit("all variables are fixed")
    check_size(program, len(free) - len(program.equalities), int(is_bounded.sum()))
    return program._replace(sizes=_sizes(program, nominal))


def _sizes(program: Program, nominal: Problem) -> np.ndarray:
    """Balances the bounds, the constraints, the gradient and the roots of the curvatures, as rows."""
    count, guess = len(program.free), values_of(program.units.x)[program.free]
    bounds = np.nan_to_num([*map(values_of, program.bounds(nominal))], posinf=0, neginf=0)
    constants = abs(bounds).max(axis=0)[
        np.append(program.free, len(program.origin) + np.arange(nominal.ncon))
    ]
    objective = values_of(program.vector(nominal))[:count], np.sqrt(abs(np.diag(program.hessian)))
    rows = np.vstack([np.eye(count), program.jacobian, *objective])
    return balanced_sizes(np.column_stack([rows, np.append(constants, [0, 0])]), np.nan_to_num(guess, nan=1))


def check_size(program: Program, freedom: int, inequalities: int) -> None:
    """`freedom` is the dimension that the equalities leave."""
    held = min(freedom, inequalities)
    entries = np.count_nonzero(program.hessian) + np.count_nonzero(program.jacobian) + len(program.free)
    if inequalities > MOST_INEQUALITIES:
        raise Unfit(f"there are more than {MOST_INEQUALITIES:,} inequalities and bounded variables")
    if held > MOST_HELD or held**3 > _HELD_CUBED_PER_ENTRY * entries:
        raise Unfit(f"{held:,} inequalities can be active at once, which is too many for dense factors")
