"""The optimum as a `Function` of θ, and the methods that evaluate it and its derivatives."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.evaluation.functions import Function
from batchnlp.graph import build
from batchnlp.graph.nodes import Input, Node
from batchnlp.kernels.runtime.device import Array
from batchnlp.loops import Method, Problem, State, choose, repeat
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.modelling.model import Model
from batchnlp.modelling.symbolic import Shape
from batchnlp.solver.sensitivity.active_set import Point, locate
from batchnlp.solver.sensitivity.rows import Rows
from batchnlp.solver.sensitivity.shared_factors import plain_sides, shared_factors, solve_plain
from batchnlp.solver.sensitivity.system import Pattern, System
from batchnlp.solver.tracing import traced_for

VECTORS = ("x", "y", "z_lower", "z_upper")
_W = "w"  # the first unknown, which the point holds


def field_shapes(model: Model | BatchModel) -> dict[str, Shape]:
    """The fields of a `Solution` that have derivatives."""
    n, m = (model.nvar,), (model.ncon,)
    return {"x": n, "y": m, "z_lower": n, "z_upper": n, "objective": ()}


def optimum(bm: BatchModel, names: Sequence[str]) -> Function:
    """The fields `names`, from θ and a point of `find_points`."""
    n, m = bm.nvar, bm.ncon
    inputs = {"theta": (bm.npar,), "point": (Point.size(n, m),)}
    theta, point, w = (
        Expr(build.read(name, 0, size), (size,), None)
        for name, (size,) in {**inputs, _W: (2 * n + m,)}.items()
    )
    problem, side, x = Problem(bm, theta), Point.of(point, n, m).side, w[:n]
    multipliers = fn.where(side == 0, 0, w[n:])
    fields = {
        "x": x,
        "y": multipliers[n:],
        "z_lower": fn.where(side < 0, -w[n:], 0)[:n],
        "z_upper": fn.where(side > 0, w[n:], 0)[:n],
        "objective": problem.objective(x),
    }
    rows = Rows(problem, x)
    residual = fn.concatenate([rows.stationarity(multipliers), -rows.to_bound(side)])
    shapes = [fields[name].shape for name in names]
    return Function(inputs, [fields[name].node for name in names], shapes, {_W: residual.node})


def find_points(bm: BatchModel, is_solved: Array, theta: Array, *fields: Array) -> Array:
    """Each instance's `Point`, from a solution's x, y, z_lower and z_upper."""
    size = Point.size(bm.nvar, bm.ncon)

    def function(is_solved: Expr, theta: Expr, x: Expr, y: Expr, z_lower: Expr, z_upper: Expr) -> Expr:
        def located() -> Expr:
            return Point(is_solved, ~is_solved, *locate(bm, theta, w)).vector()

        def find() -> Expr:
            if not (factors := shared_factors(bm)):
                return located()
            is_plain, side = plain_sides(factors, Rows(Problem(bm, theta), x), w[bm.nvar :])
            return choose(is_plain, Point(is_solved, is_plain, w, side, 0 * w).vector, located)

        w = fn.concatenate([x, z_upper - z_lower, y])

        return choose(is_solved, find, lambda: np.zeros(size))

    shapes = {"solved": (), "theta": (bm.npar,), **{name: field_shapes(bm)[name] for name in VECTORS}}
    method = traced_for(bm).method("points", lambda: Method(function, shapes, bm.resolved_device))
    return method(is_solved, theta, *fields)


def trace_function(bm: BatchModel, function: Function, unsolved: float) -> Method:
    """The method for `optimum` or a derivative of it. All its solves share one factorisation."""

    def evaluate(*arguments: Expr) -> tuple[Expr, ...]:
        given = dict(zip(function.inputs, arguments, strict=True))
        return _where_solved(bm, given, function, lambda outputs: outputs(given), function.shapes, unsolved)

    return Method(evaluate, function.inputs, bm.resolved_device)


def trace_columns(bm: BatchModel, product: Function, count: int) -> Method:
    """From θ, the point and `first` to a first derivative's products with `count` unit vectors from there."""
    (_, _, name), (size,) = product.inputs, product.shapes[0]
    numbers = np.arange(math.prod(product.inputs[name]))

    def evaluate(theta: Expr, point: Expr, first: Expr) -> tuple[Expr, ...]:
        given = {"theta": theta, "point": point}

        def products(outputs: _Outputs) -> tuple[Expr, ...]:
            s = State(number=first, found=np.zeros(count * size))

            @repeat(most=count)
            def _() -> None:
                (column,) = outputs(given | {name: fn.where(s.number == numbers, 1, 0)})
                s.found, s.number = fn.concatenate([s.found[size:], column]), s.number + 1

            return (s.found,)

        return _where_solved(bm, given, product, products, [(count * size,)], np.nan)

    shapes = {"theta": product.inputs["theta"], "point": product.inputs["point"], "first": ()}
    return Method(evaluate, shapes, bm.resolved_device)


_Outputs = Callable[[Mapping[str, Expr]], tuple[Expr, ...]]


def _where_solved(
    bm: BatchModel,
    given: Mapping[str, Expr],
    function: Function,
    use: Callable[[_Outputs], tuple[Expr, ...]],
    shapes: Sequence[Shape],
    unsolved: float,
) -> tuple[Expr, ...]:
    point = Point.of(given["point"], bm.nvar, bm.ncon)
    unknowns = [name for name in function.needed_unknowns() if name != _W]

    def rows() -> Rows:
        return Rows(Problem(bm, given["theta"]), point.w[: bm.nvar])

    def with_solver(solve: Callable[[Expr], Expr]) -> tuple[Expr, ...]:
        return use(_outputs(function, unknowns, point, solve))

    def on_own_factor() -> tuple[Expr, ...]:
        if unknowns:
            pattern, at = Pattern(bm), rows()
            entries = pattern.entries(at.problem, point.w)
            system = System(pattern, entries, point.scale, point.side != 0, at.is_equality)
        return with_solver(lambda b: point.scale * system.solve(point.scale * b)[0])

    def evaluate() -> tuple[Expr, ...]:
        if not (unknowns and (factors := shared_factors(bm))):
            return on_own_factor()
        return choose(
            point.is_plain,
            lambda: with_solver(lambda b: solve_plain(factors, rows(), point.side, b)),
            on_own_factor,
        )

    return choose(point.is_solved, evaluate, lambda: tuple(np.full(shape, unsolved) for shape in shapes))


def _outputs(
    function: Function, unknowns: list[str], point: Point, solve: Callable[[Expr], Expr]
) -> _Outputs:
    """What takes the function's inputs to its outputs. `solve` multiplies by K⁺."""

    def outputs(given: Mapping[str, Expr]) -> tuple[Expr, ...]:
        known: dict[Node, Node] = {Input(0, (), name): v.node for name, v in {**given, _W: point.w}.items()}
        for name in unknowns:
            zero = {Input(0, (), name): build.filled(0, point.w.size)}
            residual = Expr(build.substitute([function.unknowns[name]], known | zero)[0], point.w.shape, None)
            known[Input(0, (), name)] = solve(-residual).node
        nodes = build.substitute(function.nodes, known)
        return tuple(Expr(node, shape, None) for node, shape in zip(nodes, function.shapes, strict=True))

    return outputs
