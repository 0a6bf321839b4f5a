"""What graph nodes hold. A node is a flat array of one instance; equal nodes are the same object.

Build nodes through `graph.build`, which simplifies as it goes. Their rules are in `graph.kinds`.
"""

import itertools
from collections.abc import Callable, Iterable
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from batchnlp.kernels.ir.operators import OPERATORS, TAKE, Operator
from batchnlp.kernels.lazy import cached_property

Integers = NDArray[np.int64]
Pattern = NDArray[np.bool_]

DROPPED = -1  # as a target or a row: nowhere. An array with one spare place at its end can be indexed by it
LOAD_COST = 2  # in the unit of `Node.cost`
_HIGHEST_COST = 10_000

_interned: WeakValueDictionary[Any, Any] = WeakValueDictionary()
_inputs: dict[tuple[Any, ...], Any] = {}
next_serial = itertools.count().__next__


class Data:
    """A read-only array that is compared and hashed by identity, because equal ones are one object."""

    array: NDArray[Any]
    bytes: bytes

    def __new__(cls, values: ArrayLike, dtype: DTypeLike = np.int64) -> Self:
        # Keyed by bytes, so 0.0 and -0.0 stay apart and NaN equals itself.
        key = (np.dtype(dtype), np.asarray(values, dtype).tobytes())
        data = _interned.get(key)
        if data is None:
            data = super().__new__(cls)
            data.bytes, data.array = key[1], np.frombuffer(key[1], dtype)
            _interned[key] = data
        return data

    def __reduce__(self) -> tuple[Any, ...]:
        return Data, (self.array, self.array.dtype)

    def __len__(self) -> int:
        return len(self.array)

    def is_range(self, size: int) -> bool:
        """Whether this is 0, 1, …, size − 1."""
        return len(self.array) == size and self._counts_up

    @cached_property
    def _counts_up(self) -> bool:
        return self.array.tobytes() == np.arange(len(self.array)).tobytes()


class Node:
    """An array computed from `args` in the way that its class and `fields` say.

    Attributes:
        reads: The inputs that its value depends on.
        slopes: The inputs in which its derivative may be nonzero.
        cost: Rough cycles for one element, counting back to the nearest loads.
        serial: Grows from each node to the next one built, so that a tracer can tell when it was built.
    """

    __slots__ = ("__weakref__", "args", "cost", "fields", "reads", "serial", "size", "slopes")

    size: int
    args: tuple["Node", ...]
    fields: tuple[Any, ...]
    reads: frozenset[str]
    slopes: frozenset[str]
    cost: int
    serial: int

    def __new__(cls, size: int, args: tuple["Node", ...], *fields: Any) -> Self:
        key = (cls, size, args, fields)
        node = _interned.get(key)
        if node is None:
            node = super().__new__(cls)
            node.size, node.args, node.fields, node.cost = size, args, fields, LOAD_COST
            node.reads = node.slopes = frozenset()
            node.serial = next_serial()
            for arg in args:
                node.reads = arg.reads if arg.reads >= node.reads else arg.reads | node.reads
                node.slopes = arg.slopes if arg.slopes >= node.slopes else arg.slopes | node.slopes
            node._derive()
            _interned[key] = node
        return node

    def _derive(self) -> None:
        """Set what differs from the defaults for this kind."""


# An argument of a scatter, and the place that each of its elements goes to.
Part = tuple[Node, Integers]


class Input(Node):
    """An argument of the evaluation, such as x. It is only ever read through a `Gather`."""

    __slots__ = ()

    def __new__(cls, size: int, args: tuple[Node, ...], *fields: Any) -> Self:
        # Threads that race to intern a node may get twins. That only costs sharing, but inputs are looked up.
        return _inputs.get(fields) or _inputs.setdefault(fields, super().__new__(cls, size, args, *fields))

    @property
    def name(self) -> str:
        return self.fields[0]

    def _derive(self) -> None:
        self.reads = self.slopes = frozenset([self.name])


class Constant(Node):
    """Known numbers: one for every element, or a single `number` that fills the array."""

    __slots__ = ("number",)

    number: float | None

    @property
    def values(self) -> NDArray[np.float64]:
        array = self.fields[0].array
        return array if len(array) == self.size else np.broadcast_to(array, self.size)

    def _derive(self) -> None:
        array = self.fields[0].array
        self.number = float(array[0]) if len(array) == 1 else None
        self.cost = 0


class Apply(Node):
    """A scalar operator, applied element by element to arguments of its own size.

    Attributes:
        op: The operator's name. Or a constant table, in which its one argument is a position as for `Take`.
    """

    __slots__ = ("op",)

    op: str | Data

    def _derive(self) -> None:
        self.op = self.fields[0]
        operator = operator_of(self.op)
        exponent = number_of(self.args[1]) if self.op == "pow" else None
        own_cost = 2 if exponent in (2, 3, 4) else operator.cost
        self.cost = min(_HIGHEST_COST, own_cost + sum(arg.cost for arg in set(self.args)))
        if operator.partials is None:
            self.slopes = frozenset()


class Gather(Node):
    """`source[index]`. Slices, broadcasts and transposes are all gathers."""

    __slots__ = ()

    @property
    def source(self) -> Node:
        return self.args[0]

    @property
    def index(self) -> Data:
        return self.fields[0]


class Take(Node):
    """`table[position]`, in a table that is not constant. A position is rounded down and clamped to it."""

    __slots__ = ()

    @property
    def table(self) -> Node:
        return self.args[0]

    @property
    def position(self) -> Node:
        return self.args[1]

    def _derive(self) -> None:
        self.slopes = self.table.slopes
        self.cost = min(_HIGHEST_COST, OPERATORS[TAKE].cost + self.position.cost)


class Scatter(Node):
    """Element i of each argument goes to `target[i]`, or nowhere if that is `DROPPED`.

    Elements that meet are combined by `fold` ("add" or "maximum"); places that get none are zero.
    Sums, concatenations and sparse products are all scatters.
    """

    __slots__ = ("_is_disjoint",)

    _is_disjoint: bool | None

    @property
    def fold(self) -> str:
        return self.fields[0]

    @property
    def targets(self) -> tuple[Data, ...]:
        return self.fields[1]

    @property
    def parts(self) -> list[Part]:
        return [(arg, target.array) for arg, target in zip(self.args, self.targets, strict=True)]

    @property
    def is_disjoint(self) -> bool:
        """Whether no two elements meet, as in a concatenation."""
        if self._is_disjoint is None:
            self._is_disjoint = bool(self.counts().max() <= 1)
        return self._is_disjoint

    def counts(self) -> Integers:
        """How many elements each place gets."""
        return arrivals(np.concatenate([target.array for target in self.targets]), self.size)

    def _derive(self) -> None:
        self._is_disjoint = None
        if self.fold != "add":
            self.slopes = frozenset()  # a maximum only ever serves as a shift that cancels


class Product(Node):
    """A dense (m, k) by (k, n) matrix product that is large enough for BLAS."""

    __slots__ = ()

    @property
    def dims(self) -> tuple[int, int, int]:
        return self.fields[0]


class SparseProduct(Product):
    """A large product whose left argument holds only the constant entries at (`rows`, `columns`)."""

    __slots__ = ()

    @property
    def rows(self) -> Integers:
        return self.fields[1].array

    @property
    def columns(self) -> Integers:
        return self.fields[2].array


class MatrixFunction(Node):
    """`op` of a stack of small square matrices A: "det", "cofactors", or "solve" with a second argument B."""

    __slots__ = ()

    @property
    def op(self) -> str:
        return self.fields[0]

    @property
    def pattern(self) -> Pattern:
        """Which entries of A may be nonzero, in the shape (matrices, n, n)."""
        n = self.fields[1]
        return self.fields[2].array.reshape(-1, n, n)

    @property
    def nonzero(self) -> Pattern:
        """Which of its own elements may be."""
        return self.fields[3].array


# The kinds that the loops of a program are made of. Any other expands into them, or runs as a call.
TERM_KINDS = (Apply, Take, Gather, Constant, Scatter, Input)


def operator_of(op: str | Data) -> Operator:
    return OPERATORS[TAKE if isinstance(op, Data) else op]


def number_of(node: Node) -> float | None:
    """The single number that fills `node`, if there is one."""
    return node.number if isinstance(node, Constant) else None


def operands(node: Node, *ops: str) -> tuple[Node, ...]:
    """The arguments of `node` if it applies one of `ops`, else an empty tuple."""
    return node.args if isinstance(node, Apply) and node.op in ops else ()


def is_leaf(node: Node) -> bool:
    """Whether `node` is at hand without computing anything."""
    return isinstance(node, Constant) or (isinstance(node, Gather) and isinstance(node.source, Input))


def is_input_slice(node: Node) -> bool:
    """Whether `node` is adjacent rows of an input, and so can be read as an array where it lies."""
    return (
        isinstance(node, Gather)
        and isinstance(node.source, Input)
        and bool((np.diff(node.index.array) == 1).all())
    )


def arrivals(target: Integers, size: int) -> Integers:
    """How often each of `size` places occurs in `target`."""
    return np.bincount(target + 1, minlength=size + 1)[1:]


def ordered(roots: Iterable[Node], enter: Callable[[Node], bool] | None = None) -> list[Node]:
    """The nodes under `roots`, arguments first; only those that pass `enter` have theirs visited."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, finished = stack.pop()
        if finished:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if enter is None or enter(node):
                stack.extend([(arg, False) for arg in reversed(node.args)])
    return order


class Packed:
    """Pickles as the tuple of its nodes, with no recursion however deep the graph is."""

    def __init__(self, roots: Iterable[Node]) -> None:
        self.roots = tuple(roots)

    def __reduce__(self) -> tuple[Any, ...]:
        nodes = sorted(ordered(self.roots), key=lambda node: node.serial)  # loops are found by this order
        number = {node: position for position, node in enumerate(nodes)}
        rows = [(type(node), node.size, [number[arg] for arg in node.args], node.fields) for node in number]
        return _unpack, (rows, [number[root] for root in self.roots])


def _unpack(rows: list[Any], roots: list[int]) -> tuple[Node, ...]:
    nodes: list[Node] = []
    for kind, size, args, fields in rows:
        nodes.append(kind(size, tuple(nodes[arg] for arg in args), *fields))
    return tuple(nodes[root] for root in roots)
