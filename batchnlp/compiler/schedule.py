"""Scheduling: decide which nodes are stored, in which stage, and in which scratch rows."""

import bisect
from collections import defaultdict

import numpy as np

from batchnlp.compiler.terms import Location, Store, make_terms
from batchnlp.graph.build import follow, sparse_matrix
from batchnlp.graph.nodes import (
    Apply,
    Constant,
    Gather,
    Input,
    Node,
    Product,
    Scatter,
    SparseProduct,
    operands,
    ordered,
)
from batchnlp.kernels.ir.program import INTO, START, MatrixProduct, Program, Stage
from batchnlp.kernels.sparse.product_step import SparseMatrixProduct

# A value that a later stage needs again is stored if it costs more than this, and else recomputed.
_CHEAP = 24


def schedule(outputs: list[Node], inputs: tuple[str, ...], is_host: bool) -> Program:
    """`outputs` must have been through `plan_sums`."""
    order = ordered(outputs)
    scratch = len(inputs) + len(outputs)
    timing = _Timing(order, is_host)
    timing.keep_shared(order, outputs)

    stores = _stores_by_stage(outputs, len(inputs), timing)
    products = [node for node in timing.stored if isinstance(node, Product)]
    count = max([*stores, *(timing.stage[node] for node in products), -1]) + 1
    reads = [timing.loads([store.value for store, _ in stores[number]], number) for number in range(count)]
    for product in products:
        reads[timing.stage[product]] += timing.copied(product)
    first_write: dict[Node, int] = {node: timing.stage[node] for node in products}
    for number in reversed(range(count)):
        first_write |= {owner: number for _, owner in stores[number] if isinstance(owner, Node)}
    offsets, scratch_rows = _allocate(first_write, reads)

    locations: dict[Node, Location] = {Input(0, (), name): Location(i, 0) for i, name in enumerate(inputs)}
    stages = []
    for number in range(count):
        locations |= {node: Location(scratch, offsets[node]) for node in reads[number]}
        shifted = [s.shifted(offsets[owner]) if isinstance(owner, Node) else s for s, owner in stores[number]]
        due = [_matrix_product(p, offsets, timing, inputs) for p in products if timing.stage[p] == number]
        stages.append(Stage(make_terms(shifted, locations), due))
        for node in reads[number]:
            locations.pop(node, None)
    return Program(inputs, tuple(node.size for node in outputs), scratch_rows, stages)


def _is_barrier(node: Node) -> bool:
    """Whether loops can only load `node`, never compute it in passing."""
    return isinstance(node, Scatter | Product) or bool(operands(node, "stored"))


class _Timing:
    """The earliest stage in which each node can be computed. A stored one can be loaded from the next on."""

    def __init__(self, order: list[Node], is_host: bool) -> None:
        self._is_host = is_host
        self.stored: dict[Node, None] = {}
        self.stage: dict[Node, int] = {}
        for node in order:
            if isinstance(node, Gather | Product):
                whole = self.copied(node)
                self.stored |= dict.fromkeys([*whole, node] if isinstance(node, Product) else whole)
                stage = max((self.stage[arg] + 1 for arg in whole), default=0)
            elif isinstance(node, Scatter) and node.fold == INTO:
                stage = max(map(self.first_use, node.args))
            elif isinstance(node, Scatter) and node.is_disjoint:
                stage = max(self.stage[a] if isinstance(a, Scatter) else self.first_use(a) for a in node.args)
            else:
                stage = max(map(self.first_use, node.args), default=0)
                self.stored |= dict.fromkeys(filter(_is_barrier, node.args))
            self.stage[node] = stage

    def keep_shared(self, order: list[Node], outputs: list[Node]) -> None:
        """Also store the costly values that several stages need."""
        needed: dict[Node, set[int]] = defaultdict(set, {node: {self.first_use(node)} for node in outputs})
        for node in reversed(order):
            stages = needed.pop(node, set())
            if isinstance(node, Apply) and len(stages) > 1 and node.cost > _CHEAP:
                self.stored[node] = None
            for arg in node.args:
                if isinstance(node, Scatter):
                    needed[arg].add(self.first_use(arg))
                elif isinstance(node, Apply):
                    needed[arg] |= {self.stage[node]} if node in self.stored or _is_barrier(node) else stages

    def reads_in_place(self, node: Node) -> bool:
        """Whether `node` is a constant matrix times a slice of an input, which the host's BLAS can read."""
        if not (self._is_host and type(node) is Product and node.dims[2] == 1):
            return False
        left, right = node.args
        is_input = isinstance(right, Gather) and isinstance(right.source, Input)
        return isinstance(left, Constant) and is_input and bool((np.diff(right.fields[0].array) == 1).all())

    def copied(self, node: Gather | Product) -> list[Node]:
        """The arguments that must be in the scratch."""
        if self.reads_in_place(node):
            return []
        return [arg for arg in node.args if not isinstance(arg, Input | Constant)]

    def first_use(self, node: Node) -> int:
        """The first stage in which a loop can have `node` as an operand."""
        return self.stage[node] + 1 if _is_barrier(node) else self.stage[node]

    def loads(self, values: list[Node], stage: int) -> list[Node]:
        """The stored nodes that computing `values` in `stage` reads."""

        def is_loaded(node: Node) -> bool:
            return node in self.stored and self.stage[node] < stage

        return [node for node in ordered(values, lambda node: not is_loaded(node)) if is_loaded(node)]


def _stores_by_stage(
    outputs: list[Node], first_output: int, timing: _Timing
) -> dict[int, list[tuple[Store, int | Node]]]:
    """Each store with its owner: an output's buffer, or a node in the scratch. Adds to `timing.stored`."""
    scratch = first_output + len(outputs)
    writes: list[tuple[Node, int | Node]] = [(node, first_output + i) for i, node in enumerate(outputs)]
    stores: dict[int, list[tuple[Store, int | Node]]] = defaultdict(list)
    done: set[Node] = set()
    while writes or (writes := [(node, node) for node in timing.stored if node not in done]):
        node, owner = writes.pop()
        if owner is node:
            done.add(node)
            node = (*operands(node, "stored"), node)[0]
        if not (owner is node and isinstance(node, Product)):
            for store in _stores(node, scratch if isinstance(owner, Node) else owner):
                if _is_barrier(store.value):
                    timing.stored[store.value] = None
                stores[timing.first_use(store.value)].append((store, owner))
    return stores


def _stores(root: Node, buffer: int) -> list[Store]:
    """What must be stored for `root` to fill the first rows of `buffer`."""
    stores = []
    stack = [(root, np.arange(root.size))] if root.size else []
    while stack:
        node, rows = stack.pop()
        if not isinstance(node, Scatter):
            stores.append(Store(node, buffer, rows))
        elif node.fold == INTO:
            modes = [START] + [INTO] * (len(node.args) - 1)
            stores += [
                Store(p, buffer, follow(to, rows), mode)
                for (p, to), mode in zip(node.parts, modes, strict=True)
            ]
        elif node.is_disjoint:
            parts = [(part, follow(target, rows)) for part, target in reversed(node.parts)]
            stack += [(part, target) for part, target in parts if (target >= 0).any()]
        else:
            stores.append(Store(node.args[0], buffer, rows, node.fold, node.targets[0]))
    return stores


def _allocate(first_write: dict[Node, int], reads: list[list[Node]]) -> tuple[dict[Node, int], int]:
    """First fit: the scratch rows of a node are free again after the last stage that reads it."""
    last_read = {node: number for number, nodes in enumerate(reads) for node in nodes}
    born, dying = defaultdict(list), defaultdict(list)
    for node, number in first_write.items():
        born[number].append(node)
        dying[last_read.get(node, len(reads))].append(node)
    offsets: dict[Node, int] = {}
    gaps: list[tuple[int, int]] = []
    top = 0
    for number in range(len(reads)):
        for node in born[number]:
            fit = next((i for i, (start, stop) in enumerate(gaps[:64]) if stop - start >= node.size), None)
            start, stop = (top, top + node.size) if fit is None else gaps.pop(fit)
            offsets[node], top = start, max(top, stop)
            if start + node.size < stop:
                bisect.insort(gaps, (start + node.size, stop))
        freed = sorted(gaps + [(offsets[node], offsets[node] + node.size) for node in dying[number]])
        gaps = []
        for start, stop in freed:
            gaps.append((gaps.pop()[0], stop) if gaps and gaps[-1][1] == start else (start, stop))
    return offsets, top


def _matrix_product(
    node: Product, offsets: dict[Node, int], timing: _Timing, inputs: tuple[str, ...]
) -> MatrixProduct:
    (left, right), (m, k, _) = node.args, node.dims
    if isinstance(node, SparseProduct) and isinstance(left, Constant):
        entries = sparse_matrix(left, node.rows, node.columns, (m, k))
        return SparseMatrixProduct(node.dims, entries, offsets[right], offsets[node])
    matrix = left.values.reshape(m, k) if isinstance(left, Constant) else offsets[left]
    if timing.reads_in_place(node) and isinstance(right, Gather):
        (name,) = right.reads
        return MatrixProduct(node.dims, matrix, int(right.index.array[0]), offsets[node], inputs.index(name))
    return MatrixProduct(node.dims, matrix, offsets[right], offsets[node])
