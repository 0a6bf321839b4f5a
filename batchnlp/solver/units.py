"""The sizes that an instance's variables, rows and objective have, and the problem in those units.

A size is the number nearest to 1 that the start point, the bounds and the derivatives there allow. So a model
that is well scaled stays as it is, and one in other units comes back to it.
"""

from typing import Any, NamedTuple

import numpy as np

from batchnlp.loops import Problem, State, when
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.extremes import clip, largest, segment_maxima

INFINITE_BOUND = 1e19

_STEEPEST, _FLATTEST = 100.0, 0.1  # the range into which a row's or the objective's slope is brought
_ORDINARY = 100.0  # a variable whose size is within this factor of 1 keeps its units
_EXTREME = 1e15  # no unit is further from 1
_INSIDE = 1e-2
_FEW_ENTRIES = 100  # of both matrices, whose scaling then costs less than a branch around it


class Bounds(NamedTuple):
    lower: Expr
    upper: Expr

    @classmethod
    def of(cls, lower: Expr, upper: Expr) -> "Bounds":
        """A model's, with those from `INFINITE_BOUND` on made infinite."""
        is_free = lower != upper
        return cls(
            fn.where((lower <= -INFINITE_BOUND) & is_free, -np.inf, lower),
            fn.where((upper >= INFINITE_BOUND) & is_free, np.inf, upper),
        )

    def over(self, unit: Expr) -> "Bounds":
        return Bounds(self.lower / unit, self.upper / unit)

    def inside(self, value: Expr, share: Any, unit: Any = 1.0) -> Expr:
        """`value`, kept from each bound by this share of the unit or the bound, or of the width if less."""
        lower, upper = self
        low, high = (share * fn.minimum(fn.maximum(unit, abs(bound)), upper - lower) for bound in self)
        return clip(
            value,
            fn.where(lower > -np.inf, lower + low, lower),
            fn.where(upper < np.inf, upper - high, upper),
        )


class Units(NamedTuple):
    """The model's quantity is the unit times the scaled one.

    Attributes:
        has_objective: Whether the objective had any slope or curvature where the units were taken.
    """

    x: Expr
    rows: Expr
    objective: Expr
    has_objective: Expr


class Scaled:
    """An instance in `units`, to be minimised. It evaluates the model only within the variables' bounds."""

    def __init__(self, problem: Problem, units: Units) -> None:
        self._problem, self.units = problem, units
        self.nvar, self.ncon = problem.nvar, problem.ncon
        self.jacobian_structure, self.hessian_structure = (
            problem.jacobian_structure(),
            problem.hessian_structure(),
        )
        self._limits, rows = model_bounds(problem)
        self.x_bounds, self.c_bounds = self._limits.over(units.x), rows.over(units.rows)
        self._has_x_units, self._has_row_units = largest(units.x != 1) > 0, largest(units.rows != 1) > 0
        self.start = problem.start / units.x
        self._weight, self._per_row = problem.sense / units.objective, 1 / units.rows

    def model_x(self, x: Expr) -> Expr:
        """Rounding, in a step or in the change of units, could otherwise cross a bound."""
        return clip(self.units.x * x, *self._limits)

    def has_nonlinear_rows(self, x: Expr) -> bool:
        """`x` is any argument of the method, which the Jacobian then reads or not."""
        return bool(x.node.reads & self._problem.constraints_jacobian(x).node.reads)

    def model_objective(self, value: Expr) -> Expr:
        return value / self._weight

    def objective(self, x: Expr) -> Expr:
        return self._weight * self._problem.objective(self.model_x(x))

    def objective_gradient(self, x: Expr) -> Expr:
        return self._weight * self._problem.objective_gradient(self.model_x(x)) * self.units.x

    def constraints(self, x: Expr) -> Expr:
        return self._per_row * self._problem.constraints(self.model_x(x))

    def constraints_jacobian(self, x: Expr) -> Expr:
        return self._scaled_jacobian(self._problem.constraints_jacobian(self.model_x(x)))

    def lagrangian_gradient(self, x: Expr, y: Expr, weight: float) -> Expr:
        return self._problem.lagrangian_gradient(self.model_x(x), **self._duals(y, weight)) * self.units.x

    def matrices(self, x: Expr, y: Expr, weight: float) -> tuple[Expr, Expr]:
        """The Jacobian and the Hessian. Where the units are 1, a branch saves a pass over each."""
        at = self.model_x(x)
        jacobian = self._problem.constraints_jacobian(at)
        hessian = self._problem.lagrangian_hessian(at, **self._duals(y, weight))
        has_units = self._has_x_units | self._has_row_units
        if not has_units.node.reads or jacobian.size + hessian.size <= _FEW_ENTRIES:
            return self._scaled_jacobian(jacobian), self._scaled_hessian(hessian)
        values = State(jacobian=jacobian, hessian=hessian)
        when(has_units)(lambda: values.set_where(True, jacobian=self._scaled_jacobian(values.jacobian)))
        when(self._has_x_units)(lambda: values.set_where(True, hessian=self._scaled_hessian(values.hessian)))
        return values.jacobian, values.hessian

    def _scaled_jacobian(self, values: Expr) -> Expr:
        rows, columns = self.jacobian_structure
        return values * (self._per_row[rows] * self.units.x[columns])

    def _scaled_hessian(self, values: Expr) -> Expr:
        rows, columns = self.hessian_structure
        return values * (self.units.x[rows] * self.units.x[columns])

    def _duals(self, y: Expr, weight: float) -> dict[str, Any]:
        return {"y": self._per_row * y, "obj_weight": weight * self._weight}


def scale(problem: Problem, guess: Expr, push: Any = 0.0) -> Scaled:
    """In the units that suit the point which is `guess` moved inside its bounds by the share `push`."""
    bounds = model_bounds(problem)[0]
    given = clip(guess, *bounds)
    is_on_bound = (given == bounds.lower) | (given == bounds.upper)  # where derivatives may not exist
    probed = fn.where(is_on_bound, bounds.inside(given, _INSIDE, given == 0), given)
    x_unit, curvature = _variable_units(problem, given, probed)
    x = bounds.inside(guess, push, x_unit)
    if not x.node.reads:
        return Scaled(problem, _function_units(problem, x, x_unit, curvature))

    # The two points are usually the same, and then one evaluation of the model serves both.
    units = State(**_function_units(problem, probed, x_unit, curvature)._asdict())

    @when(largest(x != probed) > 0)
    def _() -> None:
        moved = _function_units(problem, x, x_unit, curvature)
        units.rows, units.objective, units.has_objective = moved[1:]

    return Scaled(problem, Units(units.x, units.rows, units.objective, units.has_objective))


def model_bounds(problem: Problem) -> tuple[Bounds, Bounds]:
    """Of the variables and of the rows."""
    x_lower, x_upper, c_lower, c_upper = problem.bounds()
    return Bounds.of(x_lower, x_upper), Bounds.of(c_lower, c_upper)


def diagonal(hessian: Expr, structure: tuple[np.ndarray, np.ndarray], size: int) -> Expr:
    places = np.flatnonzero(structure[0] == structure[1])
    return fn.segment_sum(hessian[places], structure[0][places], size)


def _variable_units(problem: Problem, given: Expr, x: Expr) -> tuple[Expr, Expr]:
    """The variables' units, and the objective's largest curvature in them, from derivatives at `x`.

    The evidence for a size is the `given` value, the bounds, and the change in the variable that changes a
    row or the objective by that function's own size.
    """
    bounds, row_bounds = model_bounds(problem)
    (rows, columns), n = problem.jacobian_structure(), problem.nvar
    magnitude, reach = abs(given), fn.maximum(abs(bounds.lower), abs(bounds.upper))

    slopes = abs(problem.constraints_jacobian(x))
    sizes = fn.segment_sum(slopes * magnitude[columns], rows, problem.ncon) + _distances(
        problem, x, row_bounds
    )
    shares = slopes * (1 / _or_one(sizes))[rows]
    bends = problem.lagrangian_hessian(x, y=1 / _or_one(sizes), obj_weight=0.0)
    bends = abs(diagonal(bends, problem.hessian_structure(), n))
    by_steepest_row = 1 / (fn.segment_sum(shares, columns, n) + fn.sqrt(bends))
    by_flattest_row = fn.segment_sum(fn.where(shares > 0, 1 / shares, 0), columns, n)

    slope = abs(problem.objective_gradient(x))
    hessian = problem.lagrangian_hessian(x, y=np.zeros(problem.ncon))
    curvature = abs(diagonal(hessian, problem.hessian_structure(), n))
    value = fn.relu(abs(problem.objective(x)) - 2 * fn.sum(slope * abs(x - given)))  # without the move's part
    size = _or_one(value + fn.sum(slope * magnitude))
    by_objective = 1 / (slope / size + fn.sqrt(curvature / size))

    least: Any = np.inf
    most: Any = 0.0
    for evidence in (magnitude, reach, by_steepest_row, by_flattest_row, by_objective):
        counts = (evidence > 0) & (evidence < np.inf)
        least, most = (
            fn.where(counts, fn.minimum(least, evidence), least),
            fn.where(counts, fn.maximum(most, evidence), most),
        )
    nearest = clip(fn.where(most > 0, clip(1, least, most), 1), magnitude, reach)
    is_unusual = (nearest > _ORDINARY) | (nearest < 1 / _ORDINARY) & (nearest > 0)
    likeliest = fn.minimum(by_steepest_row, by_objective)
    likeliest = fn.where((nearest < 1) & (likeliest > 0), clip(likeliest, magnitude, nearest), nearest)
    unit = clip(fn.where(is_unusual, likeliest, 1), 1 / _EXTREME, _EXTREME)

    # In 10⁷ (a − b), a is not small if b is not.
    terms = fn.segment_sum(slopes * unit[columns], rows, problem.ncon)
    beside_others = 1 / fn.segment_sum(slopes * (1 / _or_one(terms))[rows], columns, n)
    is_tied = (unit < 1) & (magnitude == 0) & (fn.minimum(beside_others, reach) > 1 / _ORDINARY)
    unit = fn.where(is_tied & (beside_others < np.inf) & (by_objective > 1 / _ORDINARY), 1, unit)

    is_free = bounds.lower != bounds.upper
    scaled = abs(hessian) * (is_free * unit)[problem.hessian_structure()[0]]
    return unit, largest(scaled * (is_free * unit)[problem.hessian_structure()[1]])


def _function_units(problem: Problem, x: Expr, x_unit: Expr, curvature: Expr) -> Units:
    """With the rows' and the objective's units, from their slopes at `x`."""
    bounds, row_bounds = model_bounds(problem)
    (rows, columns), is_free = problem.jacobian_structure(), bounds.lower != bounds.upper
    entries = fn.where(is_free[columns], abs(problem.constraints_jacobian(x)) * x_unit[columns], 0)
    slopes, distances = segment_maxima(entries, rows, problem.ncon), _distances(problem, x, row_bounds)
    slope = largest(fn.where(is_free, abs(problem.objective_gradient(x)) * x_unit, 0))
    variation = fn.maximum(slope, curvature)
    return Units(
        x_unit,
        _unit(fn.where(slopes > 0, slopes, distances), fn.maximum(slopes, distances)),
        _unit(slope, variation),
        variation > 0,
    )


def _distances(problem: Problem, x: Expr, bounds: Bounds) -> Expr:
    """From each row's value to its further finite bound."""
    values = problem.constraints(x)
    return fn.maximum(*(fn.where(abs(bound) < np.inf, abs(values - bound), 0) for bound in bounds))


def _unit(slope: Expr, variation: Expr) -> Expr:
    unit = clip(clip(1, slope / _STEEPEST, variation / _FLATTEST), 1 / _EXTREME, _EXTREME)
    return fn.where((variation > 0) & (slope < np.inf), unit, 1)


def _or_one(size: Expr) -> Expr:
    return fn.where(size > 0, size, 1)
