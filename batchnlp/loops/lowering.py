"""From a trace to a `Routine`: find what is live, give it rows of the state, and make the commands."""

import functools

import numpy as np

from batchnlp.graph.nodes import Constant, Node
from batchnlp.kernels.ir.commands import ALWAYS, LATE, RESERVED_ROWS, Command, Evaluate, Routine
from batchnlp.loops.evaluations import compile_evaluation
from batchnlp.loops.placement import Piece, Placed, Placement
from batchnlp.loops.trace import Block, Trace, Variable

Variables = set[Variable]


def lower(trace: Trace, inputs: list[Variable], results: list[Node], device: str) -> Routine:
    trace.begin([trace.jump()])
    placement = Placement(trace, results)
    placed = dict(zip(trace.blocks, placement.placed, strict=True))
    given = {trace.late, *placement.constants.values()}
    live = {block: found - given for block, found in _liveness(placed).items()}
    if unset := live[trace.blocks[0]] - set(inputs):
        if not all(variable.size for variable in unset):
            raise ValueError(
                "Factor.solve may come before any Factor.factorise; factorise on every way to it"
            )
        raise ValueError(
            f"`{min(variable.name for variable in unset)}` may be read before it has a value; "
            "make its State before the loop or the branch"
        )
    layout = _Layout(trace)
    input_rows = [
        layout.rows(variable) if variable in live[trace.blocks[0]] else range(0) for variable in inputs
    ]
    commands = _commands(placed, live, layout)
    result_rows = [layout.span(pieces) for pieces in placed[trace.blocks[-1]].operands]
    constants = [
        (layout.rows(v), node.values) for node, v in placement.constants.items() if isinstance(node, Constant)
    ]
    factors = [analyse(device) for analyse in trace.factors]
    return Routine(commands, layout.size, input_rows, result_rows, constants, factors)


class _Layout:
    """Gives each variable rows of the state, when it is first asked for."""

    def __init__(self, trace: Trace) -> None:
        self.size, self._firsts = RESERVED_ROWS, {trace.late: LATE}

    def rows(self, variable: Variable) -> range:
        if variable.home not in self._firsts:
            self._firsts[variable.home], self.size = self.size, self.size + variable.size
        return range(first := self._firsts[variable.home], first + variable.size)

    def scattered(self, pieces: list[Piece]) -> np.ndarray:
        rows = np.empty(sum(len(piece.places) for piece in pieces), np.int64)
        for variable, entries, places in pieces:
            rows[places] = self.rows(variable).start + entries
        return rows

    def span(self, pieces: list[Piece]) -> range:
        rows = self.scattered(pieces)
        return range(rows[0], rows[0] + len(rows)) if len(rows) else range(0)

    def joined(self, variables: Variables) -> list[range]:
        spans: list[range] = []
        for rows in sorted(map(self.rows, variables), key=lambda rows: rows.start):
            if rows:
                spans.append(
                    range(
                        spans.pop().start if spans and spans[-1].stop == rows.start else rows.start, rows.stop
                    )
                )
        return spans


def _wanted(block: Block, place: Placed, live: dict[Block, Variables]) -> Variables:
    """What is read after the block's assignments."""
    tested = {place.condition.variable.home} if place.condition else set()
    return tested.union(*(live[later] for later in block.successors if later))


def _liveness(placed: dict[Block, Placed]) -> dict[Block, Variables]:
    """The variables whose values at the start of each block can reach a result, a test or an operation."""
    live: dict[Block, Variables] = {block: set() for block in placed}
    is_growing = True
    while is_growing:
        is_growing = False
        for block, place in reversed(placed.items()):
            wanted, operation = _wanted(block, place, live), block.operation
            written = [*block.assigned, *([*operation.results, operation.sets] if operation else ())]
            found = wanted - {variable.home for variable in written if variable}
            found.update(
                *(place.reads[node] for variable, node in block.assigned.items() if variable.home in wanted)
            )
            found.update(
                piece.variable.home for pieces in place.operands for piece in pieces if len(piece.places)
            )
            found.update([operation.uses] if operation and operation.uses else ())
            is_growing |= len(found) > len(live[block])
            live[block] = found
    return live


def _commands(placed: dict[Block, Placed], live: dict[Block, Variables], layout: _Layout) -> list[Command]:
    outputs = {}
    for block, place in placed.items():
        wanted = _wanted(block, place, live)
        outputs[block] = {v.home: node for v, node in block.assigned.items() if v.home in wanted and v.size}
        for variable in outputs[block]:
            layout.rows(variable)  # in the order of the source, which a set does not have
    first, *others, last = placed
    kept = [first, *(block for block in others if outputs[block] or block.operation or block.condition), last]
    numbers = {block: number for number, block in enumerate(kept)}

    def destination(block: Block | None) -> int:
        assert block is not None
        return numbers[block] if block in numbers else destination(block.successors[0])

    commands = []
    for block in kept[:-1]:
        place, operation, action = placed[block], block.operation, None
        read = frozenset().union(*(place.reads[node] for node in outputs[block].values()))
        if operation:
            operands = [
                layout.scattered(pieces) if operation.is_scattered and i == 0 else layout.span(pieces)
                for i, pieces in enumerate(place.operands)
            ]
            wanted = _wanted(block, place, live)
            results = [
                range(0) if v is operation.optional and v.home not in wanted else layout.rows(v)
                for v in operation.results
            ]
            action = operation.lower(*operands, *results)
        elif outputs[block]:
            loads = {
                node: layout.rows(variable) for node, variable in place.loads.items() if variable.home in read
            }
            stores = [
                (node, layout.rows(variable), variable in read) for variable, node in outputs[block].items()
            ]
            action = Evaluate(functools.partial(compile_evaluation, loads, stores))
        direct = outputs[block].keys() - read
        commands.append(
            Command(
                action,
                ALWAYS if place.condition is None else layout.span([place.condition]).start,
                then=destination(block.successors[0]),
                otherwise=destination(block.successors[-1]),
                live=layout.joined(live[block]),
                holds_factor=any(not variable.size for variable in live[block]),
                disturbs=[numbers[other] for other in kept if other is not block and direct & live[other]],
                depth=block.depth,
                is_rare=block.is_rare,
            )
        )
    return commands
