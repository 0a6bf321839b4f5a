"""Runs a derivative of the optimum on a batch, each instance by the shortest way that holds for it."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.evaluation.functions import Function
from batchnlp.kernels.devices import device_of
from batchnlp.kernels.runtime.device import Array
from batchnlp.loops import Method, Problem, choose
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.solver.active_set.held import Factors
from batchnlp.solver.sensitivity.active_set import Point, locate
from batchnlp.solver.sensitivity.optimum import (
    Linearised,
    columns_at,
    further_unknowns,
    outputs_at,
    solvers_w,
)
from batchnlp.solver.sensitivity.pinning import usually_pinned
from batchnlp.solver.sensitivity.regular import Estimate, Regular
from batchnlp.solver.sensitivity.rows import Rows
from batchnlp.solver.sensitivity.shared_factors import plain_sides, shared_factors, solve_plain
from batchnlp.solver.sensitivity.system import Pattern, System
from batchnlp.solver.tracing import traced_for

_Way = Callable[[BatchModel, Problem, Expr], Linearised]


class Derivative:
    """A derivative of `optimum`. Each way is traced when an instance first needs it. It does not keep `bm`.

    Args:
        unsolved: The value of every result of an instance that is not solved.
        columns: If given, the last input is the number of a unit vector, and the result holds this many
            products from there on.
    """

    def __init__(self, bm: BatchModel, function: Function, unsolved: float, columns: int = 0) -> None:
        self._inputs, self._shapes, self._unsolved = dict(function.inputs), function.shapes, unsolved
        self._outputs = functools.partial(outputs_at, function)
        if columns:
            self._inputs[list(function.inputs)[-1]], self._shapes = (), [(columns * function.shapes[0][0],)]
            self._outputs = functools.partial(columns_at, function, columns)
        has_solves = bool(further_unknowns(function))
        self._ways: list[_Way] = [_regular, functools.partial(_degenerate, has_solves)]
        if not has_solves:
            self._ways.insert(0, functools.partial(_envelope, usually_pinned(bm)))
        if factors := shared_factors(bm):
            self._ways.insert(0, functools.partial(_shared, factors))
        self._methods: dict[_Way, Method] = {}

    def __call__(
        self, bm: BatchModel, *arrays: Array, points: dict[bytes, Array] | None = None
    ) -> list[Array]:
        """`points` keeps the degenerate instances' active sets for further calls on the same solution."""
        return self._run(bm, self._ways, list(arrays), {} if points is None else points, b"")

    def _run(
        self,
        bm: BatchModel,
        ways: Sequence[_Way],
        arrays: list[Array],
        points: dict[bytes, Array],
        key: bytes,
    ) -> list[Array]:
        way, *further = ways
        if not further:
            if key not in points:
                points[key] = _find_points(bm, arrays[0], arrays[2])
            arrays[2] = points[key]
        if way not in self._methods:
            self._methods[way] = self._trace(bm, way, not further)
        holds, *results = self._methods[way](*arrays)
        with (home := device_of(results[0])).scope():
            left = np.flatnonzero(home.to_host(holds) == 0)
            if len(left) == holds.size and len(left):
                return self._run(bm, further, arrays, points, key)
            if len(left):
                pairs = zip(arrays, self._inputs.values(), strict=True)
                picked = [a[..., left] if a.ndim > len(shape) else a for a, shape in pairs]
                found = self._run(bm, further, picked, points, key + left.tobytes() + b"/")
                for result, part in zip(results, found, strict=True):
                    result[..., left] = part
        return results

    def _trace(self, bm: BatchModel, way: _Way, takes_point: bool) -> Method:
        def function(*arguments: Expr) -> tuple[Expr, ...]:
            given = dict(zip(self._inputs, arguments, strict=True))

            def solved() -> tuple[Expr, ...]:
                at = way(bm, Problem(bm, given["theta"]), given["solution"])

                def products() -> tuple[Expr | float, ...]:
                    outputs = self._outputs(given, at)
                    return at.holds(), *outputs

                return choose(at.holds(), products, lambda: (0.0, *blank))

            blank = [np.full(shape, self._unsolved) for shape in self._shapes]
            return choose(given["solved"], solved, lambda: (1.0, *blank))

        point = {"solution": (Point.size(bm.nvar, bm.ncon),)} if takes_point else {}
        return Method(function, self._inputs | point, bm.resolved_device)


def _find_points(bm: BatchModel, theta: Array, solution: Array) -> Array:
    def function(theta: Expr, solution: Expr) -> Expr:
        return fn.concatenate(locate(bm, theta, solvers_w(bm, solution)))

    shapes = {"theta": bm.npar, "solution": len(solution)}
    return traced_for(bm).method("points", lambda: Method(function, shapes, bm.resolved_device))(
        theta, solution
    )


def _shared(factors: Factors, bm: BatchModel, problem: Problem, solution: Expr) -> Linearised:
    w = solvers_w(bm, solution)
    rows = Rows(problem, w[: bm.nvar])
    is_plain, side = plain_sides(factors, rows, w[bm.nvar :])
    return Linearised(w, side, lambda: is_plain, lambda b: solve_plain(factors, rows, side, b))


def _envelope(is_pinned: np.ndarray, bm: BatchModel, problem: Problem, solution: Expr) -> Linearised:
    estimate = Estimate(problem, solvers_w(bm, solution))
    return Linearised(estimate.w, estimate.pressed_sides(), lambda: estimate.has_clear_multipliers(is_pinned))


def _regular(bm: BatchModel, problem: Problem, solution: Expr) -> Linearised:
    regular = Regular(Pattern(bm), Estimate(problem, solvers_w(bm, solution)))
    return Linearised(regular.w, regular.side, lambda: regular.holds, regular.solve)


def _degenerate(has_solves: bool, bm: BatchModel, problem: Problem, vector: Expr) -> Linearised:
    point = Point.of(vector, bm.nvar, bm.ncon)
    if not has_solves:
        return Linearised(point.w, point.side, lambda: 1.0)
    n, pattern, scale = bm.nvar, Pattern(bm), point.scale
    compliance = fn.where(point.barrier > 0, point.barrier * (scale / point.w)[n:] ** 2, 0)
    entries, diagonal = pattern.entries(problem, point.w), fn.concatenate([np.zeros(n), -compliance])
    system = System(
        pattern, entries, scale, point.side != 0, Rows(problem, point.w[:n]).is_equality, diagonal
    )
    return Linearised(
        point.w, point.side, lambda: 1.0, lambda b: scale * system.solve(scale * b)[0], point.barrier
    )
