"""Constructors that fold constants and simplify as they build.

No rule changes whether a result is NaN or infinite; `x + 0` may keep the sign of a zero.
"""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from batchnlp.graph.nodes import (
    DROPPED,
    Apply,
    Constant,
    Data,
    Gather,
    Input,
    Integers,
    Node,
    Product,
    Scatter,
    SparseProduct,
    number_of,
    operands,
    ordered,
)
from batchnlp.kernels.ir.operators import OPERATORS, numpy_namespace

# Multiplications from which a dense product goes to BLAS instead of running across lanes.
LARGE_PRODUCT = 2048
# The same for a sparse one and SpMM, given enough entries for each row that it must store and load.
LARGE_SPARSE_PRODUCT = 1 << 15
_ENTRIES_PER_STORED_ROW = 3

MOST_ELEMENTS = 2**28

Part = tuple[Node, Integers]


def check_size(size: int) -> None:
    """Refuse an array before its indices are allocated."""
    if size > MOST_ELEMENTS:
        raise ValueError(
            f"this needs an array of {size:,} elements ({size * 8 / 1e9:,.1f} GB for each instance), and the "
            f"limit is {MOST_ELEMENTS:,}; check the shapes for a broadcast that you did not mean"
        )


def constant(values: ArrayLike) -> Constant:
    array = np.asarray(values, np.float64)
    return Constant(array.size, (), Data(array, np.float64))


def filled(number: float, size: int) -> Constant:
    return Constant(size, (), _single(float(number).hex()))


@functools.lru_cache(maxsize=256)
def _single(hexadecimal: str) -> Data:
    return Data([float.fromhex(hexadecimal)], np.float64)


def read(name: str, start: int, stop: int) -> Node:
    """A range of the input called `name`."""
    return gather(Input(0, (), name), np.arange(start, stop))


def gather(source: Node, index: Integers | Data) -> Node:
    check_size(len(index) if isinstance(index, Data) else index.size)
    array = index.array if isinstance(index, Data) else index.ravel()
    if len(array) == 0:
        return filled(0, 0)
    if isinstance(source, Constant):
        return constant(source.values[array]) if source.number is None else filled(source.number, len(array))
    if isinstance(source, Gather):
        index, source = source.index.array[array], source.source
    data = index if isinstance(index, Data) else Data(index)
    return source if data.is_range(source.size) else Gather(len(data), (source,), data)


def transpose(node: Node, rows: int, columns: int) -> Node:
    return gather(node, np.arange(rows * columns).reshape(rows, columns).T)


def apply(op: str, *args: Node | float) -> Node:
    """`op` of nodes of one size; plain numbers are repeated to that size."""
    size = next(arg.size for arg in args if isinstance(arg, Node))
    nodes = tuple(arg if isinstance(arg, Node) else filled(arg, size) for arg in args)
    if all(isinstance(node, Constant) for node in nodes):
        return _fold(op, nodes)
    return _simplify(op, nodes) or Apply(size, nodes, op)


def only(condition: Node | None, value: Node) -> Node:
    """`value` where `condition` holds (None: everywhere), and exactly zero elsewhere."""
    return value if condition is None else apply("where", condition, value, 0)


def split_only(node: Node) -> tuple[Node | None, Node]:
    """The inverse of `only`."""
    args = operands(node, "where")
    return (args[0], args[1]) if args and number_of(args[2]) == 0 else (None, node)


def _fold(op: str, nodes: Sequence[Any]) -> Node:
    if OPERATORS[op].code is None:
        simpler = expanded(op, nodes)
        assert simpler is not None
        return simpler
    with np.errstate(all="ignore"):
        values = _numpy_function(op)(*(node.fields[0].array for node in nodes))
    return filled(values[0], nodes[0].size) if len(values) == 1 else constant(values)


@functools.cache
def _numpy_function(op: str) -> Callable[..., Any]:
    names = "abc"[: OPERATORS[op].arity]
    code = str(OPERATORS[op].code).format(*names)
    return eval(f"lambda {', '.join(names)}: {code}", numpy_namespace(np.float64))


def _simplify(op: str, nodes: tuple[Node, ...]) -> Node | None:
    a, b = nodes[0], nodes[-1]
    negated_a, negated_b = operands(a, "neg"), operands(b, "neg")
    left, right = number_of(a), number_of(b)
    match op:
        case "add" | "sub" if right == 0:
            return a
        case "add" | "sub" if left == 0:
            return b if op == "add" else apply("neg", b)
        case "add" | "sub" if negated_b:
            return apply("sub" if op == "add" else "add", a, *negated_b)
        case "add" if negated_a:
            return apply("sub", b, *negated_a)
        case "mul" if isinstance(b, Constant):
            return apply("mul", b, a)
        case "mul" if left in (1, -1):
            return b if left == 1 else apply("neg", b)
        case "mul" | "div" if negated_a:
            return apply("neg", apply(op, *negated_a, b))
        case "mul" | "div" if negated_b:
            return apply("neg", apply(op, a, *negated_b))
        case "div" if right is not None and 1e-9 < abs(right) < 1e9 and abs(np.frexp(right)[0]) == 0.5:
            return apply("mul", 1 / right, a)  # exact, for a power of two
        case "neg" if negated_a:
            return negated_a[0]
        case "abs" | "cos" | "cosh" | "softplus_tail" if negated_a:
            return apply(op, *negated_a)
        case "pow" | "root" if right in (0, 1):
            return a if right == 1 else filled(1, a.size)
        case "where" if isinstance(a, Constant) and (a.values.all() or not a.values.any()):
            return nodes[1] if a.values.all() else b
        case "where" if nodes[1] is b:
            return b
        case "both" | "either" if a is b:
            return a
    return None


def scatter(size: int, parts: Iterable[Part], fold: str = "add") -> Node:
    """See `Scatter`."""
    check_size(size)
    merged: dict[Data, Node] = {}
    known: list[tuple[Constant, Integers]] = []
    for part, target in _flattened(parts, fold):
        if isinstance(part, Constant) and fold == "add":
            known.append((part, target))
        elif (target >= 0).any():
            key = Data(target)
            merged[key] = apply(fold, merged[key], part) if key in merged else part
    if known:
        places = np.concatenate([target for _, target in known]) + 1
        sums = np.bincount(places, np.concatenate([part.values for part, _ in known]), size + 1)[1:]
        if not merged:
            return constant(sums) if sums.any() else filled(0, size)
        if len(nonzero := np.flatnonzero(sums)):
            key, part = Data(nonzero), constant(sums[nonzero])
            merged[key] = apply("add", merged[key], part) if key in merged else part
    if not merged:
        return filled(0, size)
    if fold == "maximum" and not any(part.reads for part in merged.values()):
        return _known_maximum(size, merged)
    if len(merged) == 1 and next(iter(merged)).is_range(size):
        return next(iter(merged.values()))
    return _single_gather(size, merged) or Scatter(size, tuple(merged.values()), fold, tuple(merged))


def _single_gather(size: int, parts: dict[Data, Any]) -> Node | None:
    """Slices of one source that fill each place once, such as blocks joined again, are one gather."""
    sources = {part.source if isinstance(part, Gather) else None for part in parts.values()}
    if len(sources) > 1 or (source := sources.pop()) is None or sum(map(len, parts)) != size:
        return None
    index = np.full(size + 1, DROPPED)  # the spare place takes the dropped elements
    for target, part in parts.items():
        index[target.array] = part.index.array
    return gather(source, index[:size]) if (index[:size] >= 0).all() else None


def _known_maximum(size: int, parts: dict[Data, Any]) -> Node:
    peaks, is_reached = np.full(size + 1, -np.inf), np.zeros(size + 1, bool)
    for target, part in parts.items():
        with np.errstate(invalid="ignore"):
            np.maximum.at(peaks, target.array, part.values)
        is_reached[target.array] = True
    return constant(np.where(is_reached, peaks, 0)[:size])


def _flattened(parts: Iterable[Part], fold: str) -> Iterable[Part]:
    """Open nested concatenations, and turn constant conditions into dropped elements."""
    for part, target in parts:
        target = target.ravel()
        condition, value = split_only(part)
        if fold == "add" and isinstance(condition, Constant):
            part, target = value, np.where(condition.values != 0, target, DROPPED)
        if fold == "add" and isinstance(part, Scatter) and part.is_disjoint:
            yield from ((piece, follow(inner, target)) for piece, inner in part.parts)
        else:
            yield part, target


def follow(first: Integers, second: Integers) -> Integers:
    """Where elements end up after two scatters in a row."""
    return np.where(first >= 0, second[first], DROPPED)


def concatenate(nodes: Sequence[Node]) -> Node:
    ends = np.cumsum([0, *(node.size for node in nodes)])
    return scatter(int(ends[-1]), [(node, np.arange(ends[i], ends[i + 1])) for i, node in enumerate(nodes)])


def product(left: Node, right: Node, m: int, k: int, n: int) -> Node:
    """The (m, k) matrix `left` times the (k, n) matrix `right`."""
    check_size(m * n)
    if isinstance(left, Constant) and isinstance(right, Constant):
        return constant(left.values.reshape(m, k) @ right.values.reshape(k, n))
    if isinstance(right, Constant):
        return transpose(product(transpose(right, k, n), transpose(left, m, k), n, k, m), n, m)
    if isinstance(left, Constant):
        # With the batch as further columns, one matrix product serves all instances.
        if m * k * n >= LARGE_PRODUCT and min(m, k) >= 8 and np.count_nonzero(left.values) >= m * k / 8:
            return Product(m * n, (left, right), (m, k, n))
        entries = np.flatnonzero(left.values)
        return sparse_product(gather(left, entries), entries // k, entries % k, right, m, n)
    if min(m, k, n) >= 16:
        return Product(m * n, (left, right), (m, k, n))
    entries = np.arange(m * k)
    return sparse_product(left, entries // k, entries % k, right, m, n)


def sparse_product(values: Node, rows: Integers, columns: Integers, right: Node, m: int, n: int) -> Node:
    """The m-row matrix with `values` at (`rows`, `columns`) times the n-column matrix `right`."""
    k = right.size // max(n, 1)
    is_large = values.size * n >= LARGE_SPARSE_PRODUCT
    if is_large and isinstance(values, Constant) and isinstance(right, Constant):
        return constant(sparse_matrix(values, rows, columns, (m, k)) @ right.values.reshape(k, n))
    if is_large and isinstance(values, Constant) and values.size >= _ENTRIES_PER_STORED_ROW * (m + k):
        return SparseProduct(m * n, (values, right), (m, k, n), Data(rows), Data(columns))
    check_size(values.size * n)
    entry, column = np.tile(np.arange(values.size), n), np.repeat(np.arange(n), values.size)
    terms = apply("mul", gather(values, entry), gather(right, columns[entry] * n + column))
    return scatter(m * n, [(terms, rows[entry] * n + column)])


def sparse_matrix(values: Constant, rows: Integers, columns: Integers, shape: tuple[int, int]) -> Any:
    """The SciPy matrix with these entries."""
    import scipy.sparse

    return scipy.sparse.csr_array((values.values, (rows, columns)), shape)


def rebuild(node: Node, args: Sequence[Node]) -> Node:
    """`node` on other arguments of the same sizes."""
    if all(new is old for new, old in zip(args, node.args, strict=True)):
        return node
    if isinstance(node, Apply):
        return apply(node.op, *args)
    if isinstance(node, Gather):
        return gather(args[0], node.index)
    if isinstance(node, Scatter):
        return scatter(
            node.size, [(arg, t.array) for arg, t in zip(args, node.targets, strict=True)], node.fold
        )
    if isinstance(node, SparseProduct):
        return sparse_product(args[0], node.rows, node.columns, args[1], node.dims[0], node.dims[2])
    assert isinstance(node, Product)
    return product(args[0], args[1], *node.dims)


def substitute(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """The roots with other nodes in place of some. An input's replacement is indexed as the input was."""
    new = dict(replacements)
    for node in ordered(roots, lambda node: node not in replacements):
        if node not in new:
            new[node] = rebuild(node, [new[arg] for arg in node.args])
    return [new[root] for root in roots]


class Symbol:
    """A node with arithmetic, on which the operator table's rules are written."""

    __slots__ = ("node",)

    def __init__(self, node: Node) -> None:
        self.node = node

    @property
    def number(self) -> float | None:
        return number_of(self.node)

    def __neg__(self) -> "Symbol":
        return Symbol(apply("neg", self.node))

    @staticmethod
    def _binary(op: str) -> tuple[Callable[..., "Symbol"], Callable[..., "Symbol"]]:
        return (lambda a, b: _call(op, a, b)), (lambda a, b: _call(op, b, a))

    __add__, __radd__ = _binary("add")
    __sub__, __rsub__ = _binary("sub")
    __mul__, __rmul__ = _binary("mul")
    __truediv__, __rtruediv__ = _binary("div")
    __pow__, __rpow__ = _binary("pow")


def _call(op: str, *args: Symbol | float) -> Symbol:
    return Symbol(apply(op, *(arg.node if isinstance(arg, Symbol) else arg for arg in args)))


class _RuleOperators:
    """The `o` of the operator table's rules."""

    def __getattr__(self, op: str) -> Callable[..., Symbol]:
        return functools.partial(_call, op)

    def only(self, condition: Symbol, value: Symbol | float) -> Symbol:
        return _call("where", condition, value, 0)


def _as_node(value: Symbol | float | None, size: int) -> Node | None:
    if value is None:
        return None
    return value.node if isinstance(value, Symbol) else filled(value, size)


def expanded(op: str, args: Sequence[Node]) -> Node | None:
    """`op` of `args` in simpler operators, if the table has such a form."""
    rule = OPERATORS[op].expand
    return _as_node(rule(_RuleOperators(), *map(Symbol, args)), args[0].size) if rule else None


def partials(node: Apply) -> list[Node | None]:
    """The derivative of `node` by each of its arguments; None where it is zero everywhere."""
    rule = OPERATORS[node.op].partials
    assert rule is not None
    return [_as_node(slope, node.size) for slope in rule(_RuleOperators(), *map(Symbol, (node, *node.args)))]
