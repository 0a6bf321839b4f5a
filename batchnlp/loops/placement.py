"""Values that one block builds and a later one uses: store each where it was built, or compute it again.

A value is available in a block only if every way there leads through the block that built it, which is to say
that this one *dominates* it.
"""

import bisect
import functools
from typing import NamedTuple

import numpy as np

from batchnlp.graph import build
from batchnlp.graph.nodes import Apply, Constant, Gather, Input, Node, Scatter, ordered
from batchnlp.loops.trace import Block, Trace, Variable

_CHEAP = 6  # an array that costs no more for each element is computed again


class Piece(NamedTuple):
    """Some `entries` of a variable, which are the `places` of an operand."""

    variable: Variable
    entries: np.ndarray
    places: np.ndarray


class Placed(NamedTuple):
    """A block whose expressions read only variables.

    Attributes:
        loads: The variable that stands for each node, or input, that the block does not compute.
        reads: The variables that each of its assigned nodes needs.
        operands: Those of its operation or, in the last block, the method's results.
    """

    loads: dict[Node, Variable]
    reads: dict[Node, frozenset[Variable]]
    operands: list[list[Piece]]
    condition: Piece | None


class Placement:
    """Adds the stores to the trace's blocks. The last of these must be empty."""

    def __init__(self, trace: Trace, results: list[Node]) -> None:
        self.trace, self.blocks = trace, trace.blocks
        self.constants: dict[Node, Variable] = {}
        self._serials = [block.first_serial for block in self.blocks]
        self._stored: dict[tuple[Block, Node], Variable] = {}
        self._reach = functools.cache(self._reachable)
        self._dominators = _dominators(self.blocks)
        self._writers: dict[Variable, list[Block]] = {}
        for block in self.blocks:
            for variable in [*block.assigned, *(block.operation.results if block.operation else ())]:
                self._writers.setdefault(variable.home, []).append(block)
        # Backwards, as a block adds stores only to earlier ones.
        placed = [
            self._place(block, results if block is self.blocks[-1] else []) for block in reversed(self.blocks)
        ]
        self.placed = placed[::-1]

    def _place(self, block: Block, operands: list[Node]) -> Placed:
        is_scattered = bool(block.operation and block.operation.is_scattered)
        operands = block.operation.operands if block.operation else operands
        pieces = [self._operand(node, block, is_scattered and i == 0) for i, node in enumerate(operands)]
        condition = None if block.condition is None else self._condition(block.condition, block)
        loads: dict[Node, Variable] = {}

        def is_computed(node: Node) -> bool:
            if isinstance(node, Input) or (self._is_older(node, block) and not _is_cheap(node)):
                loads[node] = self._load(node, block)
            return node not in loads

        reads: dict[Node, frozenset[Variable]] = {}
        for node in ordered(block.assigned.values(), is_computed):
            own = [reads[arg] for arg in node.args] if node not in loads else [frozenset([loads[node].home])]
            reads[node] = own[0] if len(own) == 1 else frozenset().union(*own)
        return Placed(loads, {node: reads[node] for node in block.assigned.values()}, pieces, condition)

    def _builder(self, node: Node) -> Block | None:
        position = bisect.bisect_right(self._serials, node.serial) - 1
        return self.blocks[position] if position >= 0 and node.reads else None

    def _is_older(self, node: Node, block: Block) -> bool:
        """Whether a block before this one has the value. One from another branch is simply computed again."""
        builder = self._builder(node)
        return builder is not None and builder is not block and builder in self._dominators[block]

    def _load(self, node: Node, block: Block) -> Variable:
        """A variable that holds an input, or an older node, when `block` begins."""
        if not isinstance(node, Input):
            builder = self._builder(node)
            assert builder is not None
            holders = (variable for variable, value in builder.assigned.items() if value is node)
            unchanged = (v for v in holders if not self._is_overwritten(v, builder, block, by_itself=False))
            return next(unchanged, None) or self._store(node, builder)
        if node not in self.trace.reads:
            raise ValueError(
                "an expression comes from another Method or BatchFunction; pass it as an argument"
            )
        variable, reader = self.trace.reads[node]
        if reader not in self._dominators[block]:
            raise ValueError(
                f"a value computed from `{variable.name}` is used where some instances have not computed it: "
                "after the branch that built it, or after a loop that built it behind a stop_if or whose "
                "`most` may be 0. Assign it to a field of a State instead"
            )
        is_volatile = variable is self.trace.late  # the runner writes it between any two blocks
        if reader is block or not (
            is_volatile or self._is_overwritten(variable, reader, block, by_itself=True)
        ):
            return variable
        return self._store(build.gather(node, np.arange(variable.size)), reader)

    def _store(self, node: Node, block: Block) -> Variable:
        if (block, node) not in self._stored:
            self._stored[block, node] = variable = Variable("value", (node.size,))
            block.assigned[variable] = node
        return self._stored[block, node]

    def _is_overwritten(self, variable: Variable, first: Block, last: Block, by_itself: bool) -> bool:
        """Whether a way from `first` to `last` that does not come back to `first` may write to it."""
        return any(
            by_itself
            if writer is first
            else writer in self._reach(first, first) and last in self._reach(writer, first)
            for writer in self._writers.get(variable.home, ())
        )

    def _reachable(self, start: Block, barred: Block) -> set[Block]:
        found: set[Block] = set()
        pending = [start]
        while pending:
            new = {block for block in pending.pop().successors if block and block is not barred} - found
            found |= new
            pending += new
        return found

    def _operand(self, node: Node, block: Block, is_scattered: bool) -> list[Piece]:
        """An operation reads its operands where they lie, if it can."""
        if is_scattered and isinstance(node, Scatter) and (node.counts() == 1).all():
            pieces = [(self._piece(part, block, True), target) for part, target in node.parts]
            return [Piece(p.variable, p.entries[target >= 0], target[target >= 0]) for p, target in pieces]
        return [self._piece(node, block, is_scattered)]

    def _piece(self, node: Node, block: Block, is_scattered: bool) -> Piece:
        places = np.arange(node.size)
        if isinstance(node, Constant):
            return Piece(self.constants.setdefault(node, Variable("constant", (node.size,))), places, places)
        if (
            isinstance(node, Gather)
            and (is_scattered or (np.diff(node.index.array) == 1).all())
            and (isinstance(node.source, Input) or self._is_older(node.source, block))
        ):
            return Piece(self._load(node.source, block), node.index.array, places)
        if self._is_older(node, block):
            return Piece(self._load(node, block), places, places)
        return Piece(self._store(node, self.blocks[block.number - 1]), places, places)

    def _condition(self, node: Node, block: Block) -> Piece:
        """It is tested after the block's assignments."""
        if isinstance(node, Gather) and isinstance(node.source, Input):
            variable = self._load(node.source, block)
            if all(variable.home is not other.home for other in block.assigned):
                return Piece(variable, node.index.array, np.arange(1))
        return Piece(self._store(node, block), np.arange(1), np.arange(1))


def _is_cheap(node: Node) -> bool:
    if isinstance(node, Gather):
        return isinstance(node.source, Input) or node.source.size <= node.size
    return isinstance(node, Apply) and node.size > 1 and node.cost <= _CHEAP


def _dominators(blocks: list[Block]) -> dict[Block, set[Block]]:
    """One pass does, since every jump backwards goes to the head of a loop that holds it."""
    found = {blocks[0]: {blocks[0]}}
    for block in blocks:
        for later in block.successors:
            if later and later.number > block.number:
                found[later] = found.get(later, found[block]) & found[block] | {later}
    return found
