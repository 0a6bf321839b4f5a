"""Scheduling: decide which nodes are stored, and in which stage.

Loops compute elementwise nodes in passing, load through gathers and store through scatters. Any other kind
of node, such as a matrix product, is a *call*: it takes whole arrays from the scratch and leaves one there.
A scan is one loop, which computes its operands in passing and leaves its whole array in the scratch.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from batchnlp.compiler.allocation import allocate
from batchnlp.compiler.terms import Location, Store, make_terms
from batchnlp.graph.build import filled, follow
from batchnlp.graph.kinds.record import Scratch
from batchnlp.graph.kinds.table import KINDS
from batchnlp.graph.nodes import (
    TERM_KINDS,
    Apply,
    Constant,
    Gather,
    Input,
    Node,
    Scatter,
    Take,
    is_input_slice,
    operands,
    ordered,
)
from batchnlp.graph.recurrence import Scan
from batchnlp.kernels.ir.program import INTO, START, Program, Stage

# A value that a later stage needs again is stored if it costs more than this, and else recomputed.
_CHEAP = 24


class _Write(NamedTuple):
    """A store, and what it helps to fill: the buffer of an output, or a node in the scratch."""

    store: Store
    owner: int | Node


def schedule(outputs: list[Node], inputs: tuple[str, ...], is_host: bool) -> Program:
    """`outputs` must have been through `order_sums`."""
    order = ordered(outputs)
    scratch = len(inputs) + len(outputs)
    timing = _Timing(order, is_host)
    timing.keep_shared(order, outputs)

    writes = _writes_by_stage(outputs, len(inputs), timing)
    calls = [node for node in timing.stored if _is_call(node)]
    scans: dict[int, list[Scan]] = defaultdict(list)
    for node in order:
        if isinstance(node, Scan):
            scans[timing.stage[node]].append(node)
            zero = Store(filled(0, 1), scratch, np.array([node.size - 1]))  # from which its chains start
            writes[timing.stage[node] - 1].append(_Write(zero, node))
    count = max([*writes, *scans, *(timing.stage[node] for node in calls), -1]) + 1
    reads = [timing.loads([store.value for store, _ in writes[number]], number) for number in range(count)]
    for call in calls:
        reads[timing.stage[call]] += timing.copied(call)
    for number, own in scans.items():
        reads[number] += [*own, *timing.loads([arg for scan in own for arg in scan.args], number)]
    first_write: dict[Node, int] = {node: timing.stage[node] for node in calls}
    for number in reversed(range(count)):
        first_write |= {owner: number for _, owner in writes[number] if isinstance(owner, Node)}
    offsets, scratch_rows = allocate(first_write, reads)

    locations: dict[Node, Location] = {Input(0, (), name): Location(i, 0) for i, name in enumerate(inputs)}
    stages = []
    for number in range(count):
        locations |= {node: Location(scratch, offsets[node]) for node in reads[number]}
        stores = [s.shifted(offsets[owner]) if isinstance(owner, Node) else s for s, owner in writes[number]]
        lowered = [
            KINDS[type(call)].lowering(call, Scratch(offsets, inputs, timing.reads_in_place(call)))
            for call in calls
            if timing.stage[call] == number
        ]
        stages.append(Stage(make_terms(stores, locations, scans[number]), lowered))
        for node in reads[number]:
            locations.pop(node, None)
    return Program(inputs, tuple(node.size for node in outputs), scratch_rows, stages)


def _is_call(node: Node) -> bool:
    return not isinstance(node, (*TERM_KINDS, Scan))


def _is_barrier(node: Node) -> bool:
    """Whether loops can only load `node`, never compute it in passing."""
    if isinstance(node, Apply):
        return node.op == "stored"
    return isinstance(node, Scatter | Scan) or _is_call(node)


class _Timing:
    """The earliest stage in which each node can be computed. A stored one can be loaded from the next on."""

    def __init__(self, order: list[Node], is_host: bool) -> None:
        self._is_host = is_host
        self.stored: dict[Node, None] = {}
        self.stage: dict[Node, int] = {}
        for node in order:
            if isinstance(node, Gather) or _is_call(node):
                whole = self.copied(node)
                self.stored |= dict.fromkeys([*whole, node] if _is_call(node) else whole)
                stage = max((self.stage[arg] + 1 for arg in whole), default=0)
            elif isinstance(node, Take):
                whole = [] if is_input_slice(node.table) else [node.table]
                self.stored |= dict.fromkeys([*whole, *filter(_is_barrier, [node.position])])
                stage = max([self.first_use(node.position), *(self.stage[table] + 1 for table in whole)])
            elif isinstance(node, Scatter) and node.fold == INTO:
                stage = max(map(self.first_use, node.args))
            elif isinstance(node, Scatter) and node.is_disjoint:
                # An inner scatter stores straight to the final places, so it adds no stage.
                stage = max(self.stage[a] if isinstance(a, Scatter) else self.first_use(a) for a in node.args)
            else:
                stage = max(map(self.first_use, node.args), default=0)
                self.stored |= dict.fromkeys(filter(_is_barrier, node.args))
            self.stage[node] = max(1, stage) if isinstance(node, Scan) else stage  # after its zero is stored

    def keep_shared(self, order: list[Node], outputs: list[Node]) -> None:
        """Also store the costly values that several stages need."""
        needed: dict[Node, set[int]] = defaultdict(set, {node: {self.first_use(node)} for node in outputs})
        for node in reversed(order):
            stages = needed.pop(node, set())
            if isinstance(node, Apply | Take) and len(stages) > 1 and node.cost > _CHEAP:
                self.stored[node] = None
            for arg in node.args:
                if isinstance(node, Scatter):
                    needed[arg].add(self.first_use(arg))
                elif isinstance(node, Apply | Scan) or (isinstance(node, Take) and arg is node.position):
                    needed[arg] |= {self.stage[node]} if node in self.stored or _is_barrier(node) else stages

    def reads_in_place(self, call: Node) -> bool:
        """Whether a call reads its arguments where they are, which only the host's can."""
        return self._is_host and KINDS[type(call)].reads_in_place(call)

    def copied(self, node: Node) -> list[Node]:
        """The arguments of a gather or a call that must be in the scratch."""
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


def _writes_by_stage(outputs: list[Node], first_output: int, timing: _Timing) -> dict[int, list[_Write]]:
    """All that fills the outputs and the stored nodes. Adds the barriers that it meets to `timing.stored`."""
    scratch = first_output + len(outputs)
    unfilled: list[tuple[Node, int | Node]] = [(node, first_output + i) for i, node in enumerate(outputs)]
    writes: dict[int, list[_Write]] = defaultdict(list)
    done: set[Node] = set()
    while unfilled or (unfilled := [(node, node) for node in timing.stored if node not in done]):
        node, owner = unfilled.pop()
        if owner is node:
            done.add(node)
            if _is_call(node) or isinstance(node, Scan):
                continue  # it writes its own result
            if marked := operands(node, "stored"):
                (node,) = marked
        for store in _stores(node, scratch if isinstance(owner, Node) else owner):
            if _is_barrier(store.value):
                timing.stored[store.value] = None
            writes[timing.first_use(store.value)].append(_Write(store, owner))
    return writes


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
