"""What every method is given for one instance, and what it gives back."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.loops import Method, Problem, is_late
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.extremes import clip, largest
from batchnlp.solver.optimality import Errors, Point, errors_at
from batchnlp.solver.solution import Status
from batchnlp.solver.units import Scaled, scale

STATUS, ITERATIONS = 1, 2  # rows of `Answer.figures`


class Guess(NamedTuple):
    """Where to start, in the model's units. Multipliers that are not known are zero."""

    x: Expr
    y: Expr
    z_lower: Expr
    z_upper: Expr

    def is_warm(self) -> Expr:
        multiplier = largest(abs(self.y), self.z_lower, self.z_upper)
        return (multiplier > 0) & (multiplier < np.inf)


class Stopping(NamedTuple):
    tol: Expr
    max_iter: Expr


class Instance(NamedTuple):
    problem: Problem
    guess: Guess
    stopping: Stopping
    is_logged: Expr


class Answer(NamedTuple):
    """In the model's own units. `figures` are the objective, status, iterations and three residuals."""

    x: Expr
    y: Expr
    z_lower: Expr
    z_upper: Expr
    figures: Expr

    @classmethod
    def at(cls, problem: Scaled, point: Point, errors: Errors, status: Any, iterations: Any) -> "Answer":
        """A fixed variable's multipliers are whatever balances the gradient."""
        units, is_fixed = problem.units, problem.x_bounds.lower == problem.x_bounds.upper
        z_lower = fn.where(is_fixed, fn.maximum(point.lagrangian_gradient, 0), point.z_lower)
        z_upper = fn.where(is_fixed, fn.maximum(-point.lagrangian_gradient, 0), point.z_upper)
        objective = problem.model_objective(point.objective)
        return cls(
            problem.model_x(point.x),
            point.y * units.objective / units.rows,
            z_lower * units.objective / units.x,
            z_upper * units.objective / units.x,
            fn.stack([objective, status, iterations, errors.violation, errors.dual, errors.gap]),
        )


def judge(problem: Scaled, found: Guess, tol: Expr, iterations: Any = 0) -> Answer:
    """`found` as an answer: solved if it passes the test of optimality, and else stalled."""
    units = problem.units
    point = Point.of(
        problem,
        clip(found.x / units.x, *problem.x_bounds),
        found.y * units.rows / units.objective,
        fn.relu(found.z_lower) * units.x / units.objective,
        fn.relu(found.z_upper) * units.x / units.objective,
    )
    errors = errors_at(problem, point, tol)
    is_solved = (errors.worst <= tol) & (abs(point.objective) < np.inf)
    status = fn.where(is_solved, int(Status.SOLVED), int(Status.STALLED))
    return Answer.at(problem, point, errors, status, iterations)


def final_status(instance: Instance, is_solved: Expr, iterations: Expr) -> Expr:
    """For a special method that has stopped. What is wrong with the bounds is left to the general one."""
    lower, upper = instance.problem.bounds()[:2]
    is_sound = ~largest(~(lower <= upper))
    status = fn.where(is_late(), int(Status.TIME_LIMIT), int(Status.STALLED))
    status = fn.where(iterations >= instance.stopping.max_iter, int(Status.ITERATION_LIMIT), status)
    return fn.where(is_sound, fn.where(is_solved, int(Status.SOLVED), status), int(Status.STALLED))


def judge_guess(instance: Instance) -> Answer:
    """The method that takes no step."""
    return judge(scale(instance.problem, instance.guess.x), instance.guess, instance.stopping.tol)


def trace(bm: BatchModel, method: Callable[[Instance], Answer]) -> Method:
    """Its arguments are θ, the guess's four parts, `Stopping` as one vector, and `is_logged`."""

    def function(
        theta: Expr, x0: Expr, y: Expr, z_lower: Expr, z_upper: Expr, stopping: Any, is_logged: Expr
    ) -> Answer:
        guess = Guess(x0, y, z_lower, z_upper)
        return method(Instance(Problem(bm, theta), guess, Stopping(*stopping), is_logged))

    sizes = {"theta": bm.npar, "x0": bm.nvar, "x0.y": bm.ncon, "x0.z_lower": bm.nvar, "x0.z_upper": bm.nvar}
    return Method(function, {**sizes, "stopping": 2, "log": ()}, bm.resolved_device)
