"""The rows C = (x, c), which put variables' bounds and constraints on one footing."""

from batchnlp.loops import Problem
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr

_KEPT_GAP, _LEAST_GAP = 1e-6, 1e-14  # of a variable's distance to its bound, and of its magnitude


class Rows:
    """C at x, and its bounds. A *side* is −1 for a row's lower bound, 1 for its upper one, or 0 for none."""

    def __init__(self, problem: Problem, x: Expr) -> None:
        x_lower, x_upper, c_lower, c_upper = problem.bounds()
        self.problem, self.x, self.values = problem, x, fn.concatenate([x, problem.constraints(x)])
        self.lower, self.upper = fn.concatenate([x_lower, c_lower]), fn.concatenate([x_upper, c_upper])
        self.is_equality = self.lower == self.upper

    def to_bound(self, side: Expr) -> Expr:
        """bound − C."""
        return fn.where(side == 0, 0, fn.where(side > 0, self.upper, self.lower) - self.values)

    def change(self, dx: Expr) -> Expr:
        """∇C dx."""
        return fn.concatenate([dx, self.problem.constraints_jprod(self.x, v=dx)])

    def stationarity(self, multipliers: Expr, weight: float = 1.0) -> Expr:
        """weight·sense·∇f + ∇Cᵀλ."""
        n, problem = self.x.size, self.problem
        slope = problem.lagrangian_gradient(self.x, y=multipliers[n:], obj_weight=weight * problem.sense)
        return slope + multipliers[:n]

    def theta_slope(self, multipliers: Expr, side: Expr) -> Expr:
        """The gradient in θ of λᵀ(C − bound)."""
        n, problem = self.x.size, self.problem
        lower, upper = fn.where(side < 0, multipliers, 0), fn.where(side > 0, multipliers, 0)
        slope = problem.constraints_jtprod(self.x, v=multipliers[n:], wrt="theta")
        return slope - problem.bounds_jtprod(v=[lower[:n], upper[:n], lower[n:], upper[n:]])

    def inside(self, target: Expr) -> Expr:
        """`target`, but for variables that only near a bound, at which derivatives may be infinite."""
        x = self.x
        for sign, bound in ((1, self.lower[: x.size]), (-1, self.upper[: x.size])):
            gap = fn.maximum(sign * (x - bound), 0)
            nearest = bound + sign * fn.minimum(gap, _KEPT_GAP * gap + _LEAST_GAP * abs(x))
            target = fn.where(sign * (target - nearest) < 0, nearest, target)
        return target


def side_of(multipliers: Expr) -> Expr:
    """The bound that a multiplier presses on, or that a change heads for."""
    return fn.where(multipliers < 0, -1, 1)
