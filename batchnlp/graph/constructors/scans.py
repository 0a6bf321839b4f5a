"""Recurrences: a step is written on slots, and then bound to the arrays that it runs over."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from batchnlp.graph.constructors.arrays import check_size, constant, filled
from batchnlp.graph.constructors.elementwise import apply, expanded, numpy_function
from batchnlp.graph.nodes import Apply, Constant, Data, Integers, Node, number_of, ordered
from batchnlp.graph.recurrence import Scan, Step, rows_by_depth, slot


class Bound(NamedTuple):
    """A step and its operands. `positions` tells which of its results are those that were asked for."""

    step: Step
    args: list[Node]
    positions: Integers


class StepBuilder:
    """Hands out the slots of a new step, and remembers what each stands for.

    Attributes:
        operands: For a slot, the node that holds its value in each row.
        carried: For a slot of the state, the expression whose value in the row before it has.
    """

    def __init__(self) -> None:
        self.operands: dict[Node, Node] = {}
        self.carried: dict[Node, Node] = {}
        self._count = 0

    def new_slot(self) -> Node:
        self._count += 1
        return slot(self._count - 1)

    def operand(self, node: Node) -> Node:
        self.operands[new := self.new_slot()] = node
        return new

    def finish(self, results: Sequence[Node]) -> Bound:
        """The step with just the state and the operands that `results` need, and each of them once."""
        needed: dict[Node, None] = {}
        kept, pending = dict.fromkeys(results), list(results)
        while pending:
            new = [node for node in ordered(pending, lambda node: node not in needed) if node not in needed]
            needed.update(dict.fromkeys(new))
            pending = [self.carried[node] for node in new if node in self.carried]
            kept |= dict.fromkeys(pending)
        position = {node: i for i, node in enumerate(kept)}
        carried: dict[int, Node] = {}
        renamed = {
            old: carried.setdefault(position[self.carried[old]], slot(len(carried)))
            for old in needed
            if old in self.carried
        }
        args: dict[Node, Node] = {}
        for old in filter(self.operands.__contains__, needed):
            if (number := number_of(operand := self.operands[old])) is not None:
                renamed[old] = filled(number, 1)
            else:
                renamed[old] = args.setdefault(operand, slot(len(carried) + len(args)))
        step = Step(tuple(on_rows(list(kept), renamed, 1)), tuple(carried))
        return Bound(step, list(args), np.array([position[result] for result in results]))


def on_rows(roots: Sequence[Node], values: Mapping[Node, Node], rows: int) -> list[Node]:
    """Expressions of a step, with these `values` of so many `rows` in place of its slots or other nodes."""
    new = dict(values)
    for node in ordered(roots, lambda node: node not in values):
        if node in values:
            continue
        if isinstance(node, Constant):
            new[node] = filled(node.values[0], rows)
        else:
            assert isinstance(node, Apply)
            new[node] = apply(node.op, *[new[arg] for arg in node.args])
    return [new[root] for root in roots]


def scan(step: Step, args: Sequence[Node], lengths: Integers) -> Node:
    """See `Scan`."""
    check_size(size := len(step.results) * int(lengths.sum()) + 1)
    node = Scan(size, tuple(args), step, Data(lengths))
    return _folded(node) if all(isinstance(arg, Constant) for arg in args) else node


def primitive(step: Step) -> Step:
    """`step` with no composite operator."""
    new: dict[Node, Node] = {}
    for node in ordered(step.results):
        new[node] = node
        if isinstance(node, Apply):
            args = tuple([new[arg] for arg in node.args])
            new[node] = expanded(node.op, args) or (node if args == node.args else apply(node.op, *args))
    results = tuple(new[result] for result in step.results)
    return step if results == step.results else primitive(Step(results, step.carried))


def _folded(node: Scan) -> Node:
    """The values of a scan of constants, with all chains side by side."""
    step, state_places, values = primitive(node.step), node.state_places(), np.zeros(node.size)
    order = ordered(step.results)
    known: dict[Node, Any] = {each: each.values for each in order if isinstance(each, Constant)}
    calls = [(each, numpy_function(each.op)) for each in order if isinstance(each, Apply)]
    operands = [arg.values for arg in node.args if isinstance(arg, Constant)]
    slots = [slot(i) for i in range(len(state_places) + len(operands))]
    with np.errstate(all="ignore"):
        for rows in rows_by_depth(node.lengths):
            given = [*values[state_places[:, rows]], *(operand[rows] for operand in operands)]
            known.update(zip(slots, given, strict=True))
            for each, function in calls:
                known[each] = function(*[known[arg] for arg in each.args])
            for i, result in enumerate(step.results):
                values[i * node.rows + rows] = known[result]
    return constant(values)
