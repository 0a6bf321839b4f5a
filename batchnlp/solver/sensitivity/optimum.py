"""The optimum as a `Function` of θ, and the evaluation of its derivatives at a point."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from batchnlp.evaluation.batch_model import BatchModel
from batchnlp.evaluation.functions import Function
from batchnlp.graph import build
from batchnlp.graph.nodes import Input, Node
from batchnlp.loops import Problem, State, repeat
from batchnlp.modelling import functions as fn
from batchnlp.modelling.expression import Expr
from batchnlp.modelling.model import Model
from batchnlp.modelling.symbolic import Shape
from batchnlp.solver.sensitivity.rows import Rows

_W = "w"  # the first unknown


class Linearised(NamedTuple):
    """What the graphs read besides their inputs, as in `Point`, and the solve with K there.

    Attributes:
        holds: Whether the results are right, which a solve may yet disprove.
    """

    w: Expr
    side: Expr
    holds: Callable[[], Expr | float]
    solve: Callable[[Expr], Expr] | None = None
    barrier: Expr | None = None


def field_shapes(model: Model | BatchModel) -> dict[str, Shape]:
    """The fields of a `Solution` that have derivatives."""
    n, m = (model.nvar,), (model.ncon,)
    return {"x": n, "y": m, "z_lower": n, "z_upper": n, "objective": ()}


def optimum(bm: BatchModel, names: Sequence[str]) -> Function:
    """The fields `names`, from θ, whether it is solved, and the solution's `VECTORS` in one."""
    n, m = bm.nvar, bm.ncon
    sizes = {"theta": bm.npar, _W: 2 * n + m, "side": n + m, "barrier": n + m}
    theta, w, side, barrier = (Expr(build.read(name, 0, size), (size,), None) for name, size in sizes.items())
    problem, x, multipliers = Problem(bm, theta), w[:n], fn.where(side == 0, 0, w[n:])
    rows = Rows(problem, x)
    fields = {
        "x": x,
        "y": multipliers[n:],
        "z_lower": fn.where(side < 0, -w[n:], 0)[:n],
        "z_upper": fn.where(side > 0, w[n:], 0)[:n],
        # The Lagrangian has the objective's value, and is stationary in w.
        "objective": problem.objective(x) - bm.sense * fn.sum(multipliers * rows.to_bound(side)),
    }
    gap = barrier / fn.where(barrier > 0, multipliers, 1)
    residual = fn.concatenate([rows.stationarity(multipliers), gap - rows.to_bound(side)])
    return Function(
        {"theta": (bm.npar,), "solved": (), "solution": (3 * n + m,)},
        [fields[name].node for name in names],
        [fields[name].shape for name in names],
        {_W: residual.node},
        tuple(i for i, name in enumerate(names) if name == "objective"),
    )


def solvers_w(bm: BatchModel, solution: Expr) -> Expr:
    n, m = bm.nvar, bm.ncon
    return fn.concatenate(
        [solution[:n], solution[2 * n + m :] - solution[n + m : 2 * n + m], solution[n : n + m]]
    )


def further_unknowns(function: Function) -> list[str]:
    """Those that each take a solve with K."""
    return [name for name in function.needed_unknowns() if name != _W]


def outputs_at(function: Function, given: Mapping[str, Expr], at: Linearised) -> tuple[Expr, ...]:
    known: dict[Node, Node] = {Input(0, (), name): value.node for name, value in given.items()}
    known |= {Input(0, (), _W): at.w.node, Input(0, (), "side"): at.side.node}
    known[Input(0, (), "barrier")] = build.filled(0, at.side.size) if at.barrier is None else at.barrier.node
    for name in further_unknowns(function):
        assert at.solve
        zero = {Input(0, (), name): build.filled(0, at.w.size)}
        residual = Expr(build.substitute([function.unknowns[name]], known | zero)[0], at.w.shape, None)
        known[Input(0, (), name)] = at.solve(-residual).node
    nodes = build.substitute(function.nodes, known)
    return tuple(Expr(node, shape, None) for node, shape in zip(nodes, function.shapes, strict=True))


def columns_at(product: Function, count: int, given: Mapping[str, Expr], at: Linearised) -> tuple[Expr, ...]:
    """A first derivative's products with `count` unit vectors, from the number that its last input holds."""
    name, (size,) = list(product.inputs)[-1], product.shapes[0]
    numbers = np.arange(math.prod(product.inputs[name]))
    s = State(number=given[name], found=np.zeros(count * size))

    @repeat(most=count)
    def _() -> None:
        (column,) = outputs_at(product, {**given, name: fn.where(s.number == numbers, 1, 0)}, at)
        s.found, s.number = fn.concatenate([s.found[size:], column]), s.number + 1

    return (s.found,)
