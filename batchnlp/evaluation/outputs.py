"""The graph of each thing that a `BatchModel` can evaluate, built when first asked for."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from batchnlp.compiler.batching import batch
from batchnlp.compiler.fusion import fuse
from batchnlp.compiler.rolling import roll
from batchnlp.derivatives.matrix_free import forward, reverse
from batchnlp.derivatives.sparse import MOST_ENTRIES, SparseMatrix, TooManyEntries, jacobian
from batchnlp.graph import build
from batchnlp.graph.build import apply
from batchnlp.graph.nodes import Node
from batchnlp.modelling.model import Model

BOUNDS = ("x_lower", "x_upper", "c_lower", "c_upper")

Wrt = str | tuple[str, str]


class TooLargeError(ValueError):
    """An explicit sparse matrix would have too many entries; its matrix-free products still work."""


class Request(NamedTuple):
    """A method, what it differentiates by, and the name of the input that feeds each of its arguments."""

    method: str
    wrt: Wrt = "x"
    inputs: tuple[str, ...] = ()

    def argument_kinds(self) -> list[str | None]:
        """Whether each argument has the rows of "x", "theta" or "constraints". None stands for a scalar."""
        kinds = {"y": "constraints"} | {name: "x" if name[0] == "x" else "constraints" for name in BOUNDS}
        direction = {"constraints_jtprod": "constraints", "bounds_jprod": "theta"}
        kinds["v"] = direction.get(self.method, _pair(self.wrt)[1])
        return [kinds.get(argument) for argument in METHODS[self.method].arguments]


class Method(NamedTuple):
    """`order` is 0 for a value, 1 for a first derivative and 2 for a second."""

    order: int
    arguments: tuple[str, ...]
    graph: Callable[..., Node | list[Node]]


class Outputs:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.sizes = {"x": model.nvar, "theta": model.npar, "constraints": model.ncon}
        self.variables = build.read("x", 0, model.nvar)
        self._matrices: dict[tuple[Node, str, bool], SparseMatrix] = {}

    @cached_property
    def unfused(self) -> list[Node]:
        """The objective and the constraints, with Python's loops made scans and arrays again."""
        return [*map(batch, roll([self.model.graph("objective"), self.model.graph("constraints")]))]

    # Fusing before differentiating gives each term its local derivatives, with no stage in between.
    @cached_property
    def objective(self) -> Node:
        return fuse([self.unfused[0]])[0]

    @cached_property
    def constraints(self) -> Node:
        return fuse([self.unfused[1]])[0]

    @cached_property
    def bounds(self) -> list[Node]:
        return fuse([batch(self.model.graph(name)) for name in BOUNDS])

    @cached_property
    def start(self) -> Node:
        return fuse([batch(self.model.graph("start"))])[0]

    def argument_rows(self, request: Request) -> list[int]:
        """The rows of each of the request's own arguments."""
        return [1 if kind is None else self.sizes[kind] for kind in request.argument_kinds()]

    def nodes(self, request: Request) -> list[Node]:
        rows = self.argument_rows(request)
        arguments = [build.read(name, 0, size) for name, size in zip(request.inputs, rows, strict=True)]
        result = METHODS[request.method].graph(self, request.wrt, *arguments)
        return result if isinstance(result, list) else [result]

    def gradient(self, wrt: str, *weighted: tuple[Node, Node]) -> Node:
        return reverse(list(weighted), wrt, self.sizes[wrt])

    def lagrangian_gradient(self, wrt: str, y: Node, weight: Node) -> Node:
        return self.gradient(wrt, (self.objective, weight), (self.constraints, y))

    def jacobian(self, wrt: str) -> SparseMatrix:
        return self._matrix(
            self.constraints, wrt, False, "Jacobian", "constraints_jprod and constraints_jtprod"
        )

    def hessian(self, wrt: Wrt, y: Node | None = None, weight: Node | None = None) -> SparseMatrix:
        first, second = _pair(wrt)
        y, weight = y or build.read("y", 0, self.model.ncon), weight or build.read("obj_weight", 0, 1)
        gradient = self.lagrangian_gradient(first, y, weight)
        return self._matrix(gradient, second, first == second, "Hessian", "lagrangian_hprod")

    def _matrix(self, root: Node, wrt: str, lower_triangle: bool, name: str, instead: str) -> SparseMatrix:
        key = (root, wrt, lower_triangle)
        if key not in self._matrices:
            try:
                self._matrices[key] = jacobian(root, wrt, self.sizes[wrt], lower_triangle=lower_triangle)
            except TooManyEntries as error:
                entries = error.args[0]
                raise TooLargeError(
                    f"the {root.size:,} × {self.sizes[wrt]:,} {name} is too large to hold: forming it takes "
                    f"at least {entries:,} entries ({entries * 8 / 1e9:,.1f} GB for each instance), and the "
                    f"limit is {MOST_ENTRIES:,}. Use {instead}, with no matrix"
                ) from None
        return self._matrices[key]


def _pair(wrt: Wrt) -> tuple[str, str]:
    return (wrt, wrt) if isinstance(wrt, str) else wrt


def _violation(value: Node, lower: Node, upper: Node) -> Node:
    # Written so that a NaN stays one, and an infinite value at an infinite bound is no violation.
    below = apply("where", apply("le", lower, value), 0, apply("sub", lower, value))
    above = apply("where", apply("le", value, upper), 0, apply("sub", value, upper))
    return apply("maximum", below, above)


_LAGRANGIAN = ("y", "obj_weight")

# fmt: off
METHODS: dict[str, Method] = {
    "objective": Method(0, (), lambda o, wrt: o.objective),
    "constraints": Method(0, (), lambda o, wrt: o.constraints),
    "constraint_violations": Method(0, (), lambda o, wrt: _violation(o.constraints, *o.bounds[2:])),
    "bound_violations": Method(0, (), lambda o, wrt: _violation(o.variables, *o.bounds[:2])),
    "objective_gradient": Method(1, (), lambda o, wrt: o.gradient(wrt, (o.objective, build.filled(1, 1)))),
    "constraints_jacobian": Method(1, (), lambda o, wrt: o.jacobian(wrt).values),
    "constraints_jprod": Method(1, ("v",), lambda o, wrt, v: forward(o.constraints, wrt, v)),
    "constraints_jtprod": Method(1, ("v",), lambda o, wrt, v: o.gradient(wrt, (o.constraints, v))),
    "lagrangian_gradient": Method(1, _LAGRANGIAN, Outputs.lagrangian_gradient),
    "lagrangian_hessian": Method(2, _LAGRANGIAN, lambda o, wrt, y, w: o.hessian(wrt, y, w).values),
    "lagrangian_hprod": Method(2, (*_LAGRANGIAN, "v"), lambda o, wrt, y, w, v:
                               forward(o.lagrangian_gradient(_pair(wrt)[0], y, w), _pair(wrt)[1], v)),
    "start_at": Method(0, (), lambda o, wrt: o.start),
    "bounds": Method(0, (), lambda o, wrt: o.bounds),
    "bounds_jprod": Method(0, ("v",), lambda o, wrt, v: [forward(bound, "theta", v) for bound in o.bounds]),
    "bounds_jtprod": Method(0, BOUNDS, lambda o, wrt, *v:
                            o.gradient("theta", *zip(o.bounds, v, strict=True))),
}
# fmt: on


def checked_wrt(method: str, wrt: object) -> Wrt:
    """`wrt` in its one canonical form, or an error."""
    order = METHODS[method].order
    names = list(wrt) if order == 2 and isinstance(wrt, tuple | list) and len(wrt) == 2 else [wrt]
    if not all(isinstance(name, str) and name in ("x", "theta") for name in names):
        choices = "'x', 'theta' or a pair of them" if order == 2 else "'x' or 'theta'"
        raise ValueError(f"wrt of {method} must be {choices}, got {wrt!r}")
    return str(names[0]) if names[0] == names[-1] else (str(names[0]), str(names[1]))
