"""The record of a method while its Python runs: basic blocks of assignments, joined by jumps.

Within a block, arithmetic is the usual graph. Each block reads a variable through an input of its own, so an
expression keeps the value that it had when it was built, whatever is assigned later.
"""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from batchnlp.graph import build
from batchnlp.graph.nodes import Input, Node, next_serial
from batchnlp.modelling.expression import Expr, as_expr
from batchnlp.modelling.symbolic import Shape

_current: ContextVar["Trace | None"] = ContextVar("trace", default=None)
_trace_numbers = itertools.count()


@dataclass(eq=False)
class Variable:
    """Rows of the state.

    Attributes:
        is_result: Whether one operation or choice writes it, and nothing else.
        alias: The variable that it is only another name for.
    """

    name: str
    shape: Shape
    is_result: bool = False
    alias: "Variable | None" = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def home(self) -> "Variable":
        return self.alias.home if self.alias else self


class Operation(NamedTuple):
    """What a block does that is not arithmetic.

    Attributes:
        lower: Makes the command's action from the rows of the `operands`, and then those of the `results`.
        is_scattered: Whether its first operand's rows may lie anywhere. The others are ranges.
        uses, sets: A variable that stands for a factor.
        optional: A result that gets no rows if nothing reads it.
    """

    lower: Callable[..., Any]
    operands: list[Node]
    results: list[Variable]
    is_scattered: bool = False
    uses: Variable | None = None
    sets: Variable | None = None
    optional: Variable | None = None


@dataclass(eq=False)
class Block:
    """Assignments that all take effect at its end, or else one operation; and then a jump.

    Attributes:
        first_serial: The nodes from this one up to the next block's were built in it.
        successors: Where it goes: with a `condition`, first where that holds and then where it does not.
    """

    number: int
    first_serial: int
    depth: int
    is_rare: bool
    assigned: dict[Variable, Node] = field(default_factory=dict)
    operation: Operation | None = None
    condition: Node | None = None
    successors: list["Block | None"] = field(default_factory=list)


class Read(NamedTuple):
    """A variable as it is when a block begins."""

    variable: Variable
    block: Block


Exit = tuple[Block, int]  # a successor that is not known yet


class Trace:
    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.reads: dict[Node, Read] = {}
        self.factors: list[Any] = []
        self.late = Variable("late", ())
        self.loops: list[list[Exit]] = []  # the exits of each loop that is open
        self.is_rare = False
        self._inputs: dict[Read, Node] = {}
        self._number = next(_trace_numbers)
        self.begin([])

    @property
    def block(self) -> Block:
        return self.blocks[-1]

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def begin(self, entrances: list[Exit]) -> Block:
        """Go on in a new block, to which these exits lead."""
        self.blocks.append(block := Block(len(self.blocks), next_serial(), len(self.loops), self.is_rare))
        for source, position in entrances:
            source.successors[position] = block
        return block

    def jump(self) -> Exit:
        self.block.successors = [None]
        return self.block, 0

    def branch(self, condition: Any, what: str) -> tuple[Exit, Exit]:
        """End the block. Returns its exits where the condition holds, and where it does not."""
        test = own_expression(condition, what)
        if test.size != 1:
            raise ValueError(
                f"{what} must be one number for each instance, got shape {test.shape}; "
                "reduce it with .max() for any or .min() for all, or choose entry by entry with where()"
            )
        self.block.condition, self.block.successors = test.node, [None, None]
        return (self.block, 0), (self.block, 1)

    def read(self, variable: Variable) -> Expr:
        node = self.block.assigned.get(variable)
        if node is None:
            read = Read(variable, self.block)
            if read not in self._inputs:
                # Unlike a model's inputs, these are not kept for ever.
                name = f"{variable.name}@{self._number}.{len(self.reads)}"
                self._inputs[read] = source = Node.__new__(Input, 0, (), name)
                self.reads[source] = read
            node = build.gather(self._inputs[read], np.arange(variable.size))
        return Expr(node, variable.shape, None)

    def assign(self, variable: Variable, value: Any) -> None:
        expression = own_expression(value, f"`{variable.name}`")
        try:
            self.block.assigned[variable] = expression.broadcast_to(variable.shape).node
        except ValueError:
            raise ValueError(
                f"`{variable.name}` has shape {variable.shape} and keeps it, but is given shape "
                f"{expression.shape}; start it from an array of that shape, "
                f"such as numpy.zeros({expression.shape})"
            ) from None

    def perform(self, operation: Operation) -> list[Expr]:
        """Give the operation a block of its own, and return its results."""
        self.begin([self.jump()]).operation = operation
        self.begin([self.jump()])
        return [self.read(variable) for variable in operation.results]


def current_trace(what: str) -> Trace:
    trace = _current.get()
    if trace is None:
        raise RuntimeError(f"{what} works only inside the function that a loops.Method traces")
    return trace


def own_expression(value: Any, what: str) -> Expr:
    expression = as_expr(value, what)
    if expression.block is not None:
        raise ValueError(
            f"{what} holds a Model's own variable or parameter; "
            "evaluate the model at the method's values, as with loops.Problem(model, theta).objective(x)"
        )
    return expression


def shaped_expression(value: Any, shape: Shape, what: str) -> Expr:
    expression = own_expression(value, what)
    if expression.shape != shape:
        raise ValueError(f"{what} must have shape {shape}, got {expression.shape}")
    return expression
