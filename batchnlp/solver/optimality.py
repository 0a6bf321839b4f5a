"""The test that an answer must pass to be solved, whichever method found it. It does not depend on units."""

from typing import Any, NamedTuple

import numpy as np

from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.extremes import clip, largest
from batchnlp.solver.matrix_products import sparse_product
from batchnlp.solver.units import Scaled, diagonal

ROUNDING = 1e-14  # of a sum, relative to its terms
_SMALLEST_ROW = 1e-3  # the size of a row whose terms vanish
_NEGLIGIBLE = 1e-4  # of its variation: an objective nearer to zero has an absolute tolerance
_SLOPE_SHARE, _FORCE_SHARE, _LARGEST_FORCE = 1e-2, 1e-5, 1e8
_MOST_EXCUSED = 1e-2  # of a scaled slope: far enough along an unbounded ray, rounding x would excuse any


class Point(NamedTuple):
    """A scaled point and its multipliers, with the problem's values there."""

    x: Expr
    y: Expr
    z_lower: Expr
    z_upper: Expr
    objective: Expr
    gradient: Expr
    constraints: Expr
    jacobian: Expr
    lagrangian_gradient: Expr
    hessian: Expr

    @classmethod
    def of(
        cls, problem: Scaled, x: Expr, y: Expr, z_lower: Expr, z_upper: Expr, weight: float = 1.0
    ) -> "Point":
        """`weight` is the objective's in the Lagrangian."""
        values = problem.objective(x), problem.objective_gradient(x)
        rows, slope = problem.constraints(x), problem.lagrangian_gradient(x, y, weight)
        jacobian, hessian = problem.matrices(x, y, weight)  # last, since a branch ends the shared pass
        return cls(x, y, z_lower, z_upper, *values, rows, jacobian, slope, hessian)


class Errors(NamedTuple):
    """The first three are relative, and are held against the tolerance. The last three are scaled.

    Attributes:
        violation: The largest, in the model's units.
        objective_size: What the sum of the products of multipliers and distances is relative to.
        product_size: What each product is relative to.
        variation: The change in the objective if each variable changed by its size.
    """

    primal: Any
    dual: Any
    gap: Any
    violation: Any
    objective_size: Any
    product_size: Any
    variation: Any

    @property
    def worst(self) -> Expr:
        return fn.maximum(fn.maximum(self.primal, self.dual), self.gap)


def errors_at(problem: Scaled, point: Point, tol: Expr) -> Errors:
    """Each error is relative to the problem's own sizes, or to the model's units where those are stricter.

    None is asked to be below its own rounding, which is why they depend on `tol`.
    """
    sizes, noise = _Sizes(problem, point), ROUNDING / tol
    values, (lower, upper), y = point.constraints, problem.c_bounds, point.y
    violations = fn.maximum(lower - values, values - upper)

    # A row's multiplier that pushes against no bound is an error of the gradient's kind.
    held_at = fn.where(y > 0, upper, lower)
    is_held = abs(held_at) < np.inf
    slope = fn.where(sizes.is_free, abs(point.lagrangian_gradient - point.z_lower + point.z_upper), 0)
    slope_size = fn.maximum(sizes.slope / sizes.x, _SLOPE_SHARE * sizes.slopes)
    slope_size = fn.minimum(slope_size, sizes.in_model_units * problem.units.x)
    of_rounding_x = fn.minimum(sizes.hessian_terms(), _MOST_EXCUSED / ROUNDING)
    slope_size = fn.maximum(slope_size, noise * (sizes.force / sizes.x + sizes.slopes + of_rounding_x))

    products = [fn.where(is_held, abs(y) * fn.relu(abs(values - held_at) - ROUNDING * sizes.rows), 0)]
    for z, bound in zip((point.z_lower, point.z_upper), problem.x_bounds, strict=True):
        products.append(fn.where(z > 0, z * fn.relu(abs(point.x - bound) - ROUNDING * abs(point.x)), 0))
    rows, below, above = products
    largest_product = largest(fn.where(lower == upper, 0, rows), fn.maximum(below, above))
    return Errors(
        primal_error(violations, sizes.rows, tol, 1 / problem.units.rows, _SMALLEST_ROW),
        largest(slope / slope_size, fn.where(is_held, 0, abs(y) * sizes.rows) / sizes.slope),
        fn.maximum(
            (fn.sum(rows) + fn.sum(below + above)) / sizes.objective, largest_product / sizes.in_model_units
        ),
        largest(violations * problem.units.rows),
        sizes.objective,
        sizes.in_model_units,
        sizes.variation,
    )


def primal_error(violations: Expr, terms: Expr, tol: Expr, largest_size: Any, smallest_size: Any) -> Expr:
    """The worst violation relative to its row's `terms`, which is the whole test if there is no objective."""
    sizes = fn.minimum(largest_size, fn.maximum(terms, smallest_size))
    return largest(violations / fn.maximum(sizes, ROUNDING / tol * terms))


class _Sizes:
    """What the errors are relative to, all scaled.

    Attributes:
        rows: The magnitude of each row's terms.
        objective: Its value, but no more than it can vary, and no less than a negligible share of that.
        force: The largest term of the Lagrangian's rows.
        slope: For a slope times its variable's size.
        in_model_units: 1 of the model's objective, or a share of its slopes or multipliers if they are large.
    """

    def __init__(self, problem: Scaled, point: Point) -> None:
        self._problem, self._point = problem, point
        (rows, columns), units, (lower, upper) = problem.jacobian_structure, problem.units, problem.x_bounds
        self.is_free, self.x = lower != upper, fn.maximum(abs(point.x), 1)
        self._free_x = size = fn.where(self.is_free, self.x, 0)
        terms = sparse_product(abs(point.jacobian), rows, columns, size, problem.ncon)
        self.rows = abs(point.constraints) + terms

        # A variable that a bound holds, such as a dear slack, sets no scale for the others.
        room = fn.minimum(size, fn.minimum(point.x - lower, upper - point.x))
        self.slopes = slopes = fn.where(self.is_free, abs(point.gradient), 0)
        curvatures = diagonal(point.hessian, problem.hessian_structure, problem.nvar)
        curvatures = fn.where(self.is_free, abs(curvatures), 0)
        one = fn.minimum(1, 1 / units.objective)  # a start far away must not loosen the test
        whole = fn.sum((slopes + curvatures * size) * size)
        self.variation = fn.maximum(fn.sum((slopes + curvatures * room) * room), fn.minimum(whole, one))
        steepest = largest(slopes / units.x)
        zero = _NEGLIGIBLE * clip(self.variation, _NEGLIGIBLE * one, 1)
        zero = fn.where(units.has_objective | (steepest > 0), zero, 1)
        self.objective = fn.maximum(fn.minimum(abs(point.objective), fn.maximum(whole, one)), zero)

        slope = fn.maximum(
            _SLOPE_SHARE * largest(slopes * room), clip(_SLOPE_SHARE * self.objective, 30 * zero, 1)
        )
        self.force = fn.minimum(largest(abs(point.y) * self.rows), _LARGEST_FORCE * fn.maximum(slope, 1))
        self.slope = fn.maximum(slope, _FORCE_SHARE * self.force)

        multipliers = fn.sum(abs(point.y) / units.rows) + fn.sum((point.z_lower + point.z_upper) / units.x)
        mean = multipliers / (problem.ncon + 2 * problem.nvar)
        self.in_model_units = fn.maximum(1 / units.objective, _SLOPE_SHARE * fn.maximum(steepest, mean))

    def hessian_terms(self) -> Expr:
        """|H|·size, which bounds what rounding x does to the gradient."""
        (rows, columns), n, size = self._problem.hessian_structure, self._problem.nvar, self._free_x
        entries = fn.where(self.is_free[rows] & self.is_free[columns], abs(self._point.hessian), 0)
        return sparse_product(entries, rows, columns, size, n) + sparse_product(
            entries, columns, rows, size, n
        )
