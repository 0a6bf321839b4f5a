"""`Model`: the variables, parameters, objective and constraints of one instance."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence, ValuesView
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from batchnlp.graph import build
from batchnlp.graph.build import MOST_ELEMENTS
from batchnlp.graph.nodes import Constant, Node, Packed
from batchnlp.modelling.arguments import as_count
from batchnlp.modelling.blocks import Block, Blocks, check_kind
from batchnlp.modelling.comparisons import holds_comparison, rows_of
from batchnlp.modelling.expression import Expr, as_expr
from batchnlp.modelling.printing import describe
from batchnlp.modelling.symbolic import Shape, real_array

_MOST_PRINTED_BLOCKS = 40
_STACKS = ("objective", "constraints", "x_lower", "x_upper", "c_lower", "c_upper", "start", "theta")


class Former(NamedTuple):
    """A model as the first release built it from the same file, to which that release's stored data belongs.

    It comes with its row for each variable, parameter and constraint of the present model.
    """

    model: "Model"
    variables: np.ndarray | slice = slice(None)
    parameters: np.ndarray | slice = slice(None)
    constraints: np.ndarray | slice = slice(None)
    notes: tuple[str, ...] = ()


class Model:
    """min (or max) f(x, θ) subject to bounds on c(x, θ) and on x, written for one instance.

    Variables, parameters and constraints are stacked in the order declared, each flattened in C order.
    """

    # Readers set these. They are replaced, never changed, and a model pickled without them has the defaults.
    recall_former: Callable[["Model"], Former | None] | None = None
    order: str | None = None  # of a model that has two: "subscripts" or "file"
    departure: str | None = None  # why no data of the first release belongs to this model
    _subscripts: Mapping[str, Mapping[str, Sequence[Any]]] = MappingProxyType({})

    def __init__(self) -> None:
        self._blocks: list[Block] = []
        self._declared: dict[str, Block] = {}
        self._spans: dict[str, dict[str, slice]] = {"x": {}, "theta": {}, "constraints": {}}
        self._constraint_shapes: dict[str, Shape] = {}
        self._stacks: dict[str, list[Node]] = {name: [] for name in _STACKS}
        self._sense: int | None = None

    @property
    def variables(self) -> Mapping[str, slice]:
        """Each variable's rows in x."""
        return MappingProxyType(self._spans["x"])

    @property
    def parameters(self) -> Mapping[str, slice]:
        """Each parameter's rows in θ."""
        return MappingProxyType(self._spans["theta"])

    @property
    def constraints(self) -> Mapping[str, slice]:
        """Each constraint's rows in c."""
        return MappingProxyType(self._spans["constraints"])

    @property
    def nvar(self) -> int:
        return self._size("x")

    @property
    def npar(self) -> int:
        return self._size("theta")

    @property
    def ncon(self) -> int:
        return self._size("constraints")

    @property
    def sense(self) -> int:
        """1 when minimising, −1 when maximising."""
        return self._sense or 1

    def __getitem__(self, name: str) -> Expr:
        """The variable or parameter called `name`, to extend a model that was loaded."""
        if name not in self._declared:
            raise KeyError(f"the model has no variable or parameter {name!r}")
        block = self._declared[name]
        return Expr(build.read(block.input, block.span.start, block.span.stop), block.shape, block)

    def variable(
        self,
        name: str,
        shape: int | Shape = (),
        *,
        lower: Any = -np.inf,
        upper: Any = np.inf,
        start: Any = 0.0,
    ) -> Expr:
        """Declare variables. The bounds and the start may be numbers, arrays or expressions of parameters."""
        what = f"variable {name!r}"
        lengths = shape if isinstance(shape, tuple | list) else (shape,)
        shape = tuple(as_count(length, f"the shape of {what}") for length in lengths)
        self._check_new(name, self._declared, "x", shape)
        bounds = self._bounds(lower, upper, shape, what)
        self._push(x_lower=bounds[0], x_upper=bounds[1], start=self._start(start, shape, name))
        return self._declare(name, "x", shape)

    def parameter(self, name: str, default: ArrayLike) -> Expr:
        """Declare a part of θ. It has the shape of `default`, which serves when a call gives no θ."""
        values = real_array(default, f"the default of parameter {name!r}")
        self._check_new(name, self._declared, "theta", values.shape)
        self._push(theta=build.constant(values))
        return self._declare(name, "theta", values.shape)

    def minimize(self, objective: Any) -> None:
        """Add a scalar to the objective."""
        self._add_objective(objective, 1)

    def maximize(self, objective: Any) -> None:
        """Add a scalar to an objective that is to be maximised."""
        self._add_objective(objective, -1)

    def constraint(self, name: str, value: Any, *, lower: Any = None, upper: Any = None) -> None:
        """Require `lower <= value <= upper`, element by element. At least one bound is needed.

        Or `value` is `a == b`, `a <= b` or `a >= b`, or a list of those. Then a side without variables is the
        bound, and if both sides have variables, a − b is compared with zero.
        """
        what = f"constraint {name!r}"
        value = list(value) if isinstance(value, Iterator | ValuesView) else value
        if holds_comparison(value):
            if lower is not None or upper is not None:
                raise TypeError(
                    f"{what} is a comparison, which has its own bound; leave out lower= and upper="
                )
            value, lower, upper = rows_of(value, what)
        body = self._own(value, what)
        if body.is_condition:
            raise TypeError(f"{what} is an array of comparisons; pass them as a list")
        if lower is None and upper is None:
            raise ValueError(f"{what} needs a bound: compare it by ==, <= or >=, or give lower= or upper=")
        self._check_new(name, self._spans["constraints"], "constraints", body.shape)
        bounds = self._bounds(lower, upper, body.shape, what)
        self._push(constraints=body.node, c_lower=bounds[0], c_upper=bounds[1])
        self._constraint_shapes[name] = body.shape
        self._allot(name, "constraints", body.size)

    def copy(self) -> "Model":
        """An independent model. Expressions written so far are valid in both."""
        twin = Model()
        twin._blocks, twin._declared, twin._sense = list(self._blocks), dict(self._declared), self._sense
        twin._spans = {kind: dict(spans) for kind, spans in self._spans.items()}
        twin._constraint_shapes = dict(self._constraint_shapes)
        twin._stacks = {name: list(nodes) for name, nodes in self._stacks.items()}
        twin._subscripts, twin.recall_former = dict(self._subscripts), self.recall_former
        twin.order, twin.departure = self.order, self.departure
        return twin

    __copy__ = copy

    def with_start(self, name: str, start: Any) -> "Model":
        """A copy in which the variable `name` has another start."""
        if name in self.parameters:
            raise ValueError(f"{name!r} is a parameter, and only a variable has a start")
        twin, node = self.copy(), self._start(start, self[name].shape, name)
        twin._stacks["start"][list(self.variables).index(name)] = node
        return twin

    def graph(self, stack: str) -> Node:
        """For the compiler: the objective, the constraints, a bound or a default, as one node."""
        nodes = self._stacks[stack]
        if stack == "objective":
            return build.scatter(1, [(node, np.zeros(1, np.int64)) for node in nodes])
        return build.concatenate(nodes)

    def parts(self, stack: str) -> list[Node]:
        """The same before it is joined: a node for each block, or for each term of the objective."""
        return list(self._stacks[stack])

    def describe(self, node: Node) -> str:
        """For messages: `node` as a formula in this model's names."""
        return describe(node, self._blocks)

    def label(self, kind: str, row: int) -> str:
        """The block and entry, such as "vm[3]", of a row of "x", "theta" or "constraints"."""
        name, span = next((name, span) for name, span in self._spans[kind].items() if row < span.stop)
        shape = self.shapes(kind)[name]
        entry = ", ".join(map(str, np.unravel_index(row - span.start, shape)))
        return f"{name}[{entry}]" if shape else name

    def shapes(self, kind: str) -> Mapping[str, Shape]:
        """The shape of each block of "x", "theta" or "constraints"."""
        if kind == "constraints":
            return MappingProxyType(self._constraint_shapes)
        return {name: self._declared[name].shape for name in self._spans[kind]}

    def blocks(self, kind: str) -> Blocks:
        """The blocks of "x", "theta" or "constraints", as they stand now."""
        check_kind(kind)
        return Blocks(kind, dict(self._spans[kind]), dict(self.shapes(kind)), self._size(kind))

    def split(self, kind: str, values: Any, axis: int = 0) -> dict[str, Any]:
        """`values` by block of "x", "theta" or "constraints", with each block's shape in place of `axis`."""
        return self.blocks(kind).split(values, axis)

    def subscripts(self, kind: str) -> Mapping[str, Sequence[Any]]:
        """For blocks of "x", "theta" or "constraints": what the problem's file calls their entries."""
        check_kind(kind)
        return MappingProxyType(self._subscripts.get(kind, {}))

    def name_entries(self, kind: str, subscripts: Mapping[str, Sequence[Any]]) -> None:
        """For readers: give some blocks `subscripts`, by which a table's header can then call them."""
        self._subscripts = {**self._subscripts, kind: {**self.subscripts(kind), **subscripts}}

    def _size(self, kind: str) -> int:
        return next(reversed(self._spans[kind].values()), slice(0)).stop

    def _allot(self, name: str, kind: str, size: int) -> slice:
        start = self._size(kind)
        return self._spans[kind].setdefault(name, slice(start, start + size))

    def _push(self, **nodes: Node) -> None:
        for stack, node in nodes.items():
            self._stacks[stack].append(node)

    def _declare(self, name: str, kind: str, shape: Shape) -> Expr:
        span = self._allot(name, kind, math.prod(shape))
        self._declared[name] = Block(name, kind, span, shape, self._blocks, len(self._blocks))
        self._blocks.append(self._declared[name])
        return self[name]

    def _check_new(self, name: str, taken: Mapping[str, Any], kind: str, shape: Shape) -> None:
        if not isinstance(name, str) or not name:
            raise TypeError(f"a block's name must be a non-empty string, got {name!r}")
        if name in taken:
            raise ValueError(f"the name {name!r} is already used in this model")
        if self._size(kind) + math.prod(shape) > MOST_ELEMENTS:
            raise ValueError(
                f"{name!r} of shape {shape} takes the model past {MOST_ELEMENTS:,} rows of {kind}"
            )

    def _own(self, value: Any, what: str) -> Expr:
        expr = as_expr(value, what)
        if expr.block is not None and not expr.block.is_in(self._blocks):
            raise ValueError(f"{what} uses {expr.block!r}, which belongs to another model")
        if any("@" in name for name in expr.node.reads):  # as the inputs of a traced function are named
            raise ValueError(
                f"{what} uses a value from within a scan's step or a Method; return it from there"
            )
        return expr

    def _fit(self, value: Any, shape: Shape, what: str) -> Node:
        expr = self._own(value, what)
        try:
            return expr.broadcast_to(shape).node
        except ValueError:
            raise ValueError(f"{what} has shape {expr.shape}, which does not fit {shape}") from None

    def _start(self, start: Any, shape: Shape, name: str) -> Node:
        what = f"the start of variable {name!r}"
        node = self._fit(start, shape, what)
        if "x" in node.reads:
            raise ValueError(f"{what} depends on variables; it may use only parameters")
        if isinstance(node, Constant) and not np.isfinite(node.values).all():
            raise ValueError(f"{what} must be finite")
        return node

    def _bounds(self, lower: Any, upper: Any, shape: Shape, what: str) -> list[Node]:
        bounds = []
        for side, value, default in (("lower", lower, -np.inf), ("upper", upper, np.inf)):
            bound = self._fit(default if value is None else value, shape, f"the {side} bound of {what}")
            if "x" in bound.reads:
                raise ValueError(
                    f"the {side} bound of {what} depends on variables; move them into a constraint"
                )
            if isinstance(bound, Constant) and np.isnan(bound.values).any():
                raise ValueError(f"the {side} bound of {what} holds NaN; use {default} for no bound")
            bounds.append(bound)
        low, high = bounds
        if isinstance(low, Constant) and isinstance(high, Constant) and (low.values > high.values).any():
            i = np.argmax(low.values > high.values)
            raise ValueError(
                f"{what} has lower bound {low.values[i]} above upper bound {high.values[i]} (entry {i})"
            )
        return bounds

    def _add_objective(self, objective: Any, sense: int) -> None:
        expr = self._own(objective, "the objective")
        if expr.size != 1:
            raise ValueError(f"the objective must be a scalar, got shape {expr.shape}; reduce it with sum()")
        if self._sense == -sense:
            raise ValueError(
                "a model either minimises or maximises; negate the term instead of mixing the two"
            )
        self._sense = sense
        self._push(objective=expr.node)

    def __getstate__(self) -> dict[str, Any]:
        lengths = {name: len(nodes) for name, nodes in self._stacks.items()}
        packed = Packed(node for nodes in self._stacks.values() for node in nodes)
        return self.__dict__ | {"_stacks": (lengths, packed)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        lengths, nodes = state["_stacks"][0], iter(state["_stacks"][1])
        self.__dict__.update(
            state, _stacks={name: [next(nodes) for _ in range(n)] for name, n in lengths.items()}
        )

    def __repr__(self) -> str:
        return f"Model({self.nvar} variables, {self.npar} parameters, {self.ncon} constraints)"

    def __str__(self) -> str:
        stacks, text = self._stacks, self.describe
        lines = [repr(self)]
        if stacks["objective"]:
            lines.append(f"  {'minimize' if self.sense == 1 else 'maximize'} {text(self.graph('objective'))}")
        for heading, names, columns in (
            ("variable", self.variables, ("x_lower", "x_upper")),
            ("parameter", self.parameters, ("theta",)),
            ("constraint", self.constraints, ("c_lower", "constraints", "c_upper")),
        ):
            for i, name in enumerate(list(names)[:_MOST_PRINTED_BLOCKS]):
                cells = [text(stacks[column][i]) for column in columns]
                shape = (
                    self._constraint_shapes[name] if heading == "constraint" else self._declared[name].shape
                )
                if heading == "variable":
                    cells.insert(1, name)
                lines.append(f"  {heading} {name} {shape}: {' <= '.join(cells)}")
            if len(names) > _MOST_PRINTED_BLOCKS:
                lines.append(f"  … and {len(names) - _MOST_PRINTED_BLOCKS} more {heading} blocks")
        return "\n".join(lines)
