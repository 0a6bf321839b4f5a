"""Parts of a state that do not affect each other. Those with one formula become chains of one scan."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from batchnlp.graph.constructors.arrays import constant, gather
from batchnlp.graph.constructors.scans import Bound, on_rows, scan
from batchnlp.graph.constructors.scatters import concatenate
from batchnlp.graph.nodes import Constant, Node, number_of, operands, ordered
from batchnlp.graph.recurrence import Step, slot


def independent(carried: Mapping[Node, Node]) -> list[list[Node]]:
    """The results of a step in groups, no two of which read the same state. `carried` is a builder's."""
    groups = {state: [state] for state in carried}
    read: dict[Node, Node] = {state: state for state in carried}  # for a node, one of the states under it

    def join(first: Node, second: Node) -> None:
        if groups[first] is not groups[second]:
            smaller, larger = sorted([groups[first], groups[second]], key=len)
            larger += smaller
            groups.update(dict.fromkeys(smaller, larger))

    for node in ordered(carried.values()):
        for arg in filter(read.__contains__, node.args):
            join(read.setdefault(node, read[arg]), read[arg])
    for state, result in carried.items():
        join(state, read.get(result, state))
    results = defaultdict(list)
    for state, result in carried.items():
        results[groups[state][0]].append(result)
    return list(results.values())


def side_by_side(subsystems: Sequence[Bound], length: int) -> list[list[Node]]:
    """For each subsystem, each result that was asked for, in all `length` rows."""
    alike = defaultdict(list)
    for number, subsystem in enumerate(subsystems):
        alike[_formula(subsystem.step)].append(number)
    found: dict[int, list[Node]] = {}
    for numbers in alike.values():
        node = _merged([subsystems[number] for number in numbers], length)
        places = np.arange(node.size - 1).reshape(-1, len(numbers), length)
        found |= {
            number: [gather(node, rows) for rows in places[subsystems[number].positions, i]]
            for i, number in enumerate(numbers)
        }
    return [found[number] for number in range(len(subsystems))]


def _formula(step: Step) -> Hashable:
    """The step without its numbers, but for exponents."""
    position = {node: i for i, node in enumerate(ordered(step.results))}
    rows = (
        None
        if isinstance(node, Constant)
        else (node.fields, *map(position.get, node.args), *map(number_of, operands(node, "pow", "root")[1:]))
        for node in position
    )
    return *rows, tuple(map(position.get, step.results)), step.carried


def _merged(subsystems: list[Bound], length: int) -> Node:
    """One scan, in which the numbers that differ are further operands."""
    step, orders = subsystems[0].step, [ordered(each.step.results) for each in subsystems]
    args = [concatenate(column) for column in zip(*(each.args for each in subsystems), strict=True)]
    slots = {slot(i): slot(i) for i in range(len(step.carried) + len(args))}
    for nodes in zip(*orders, strict=True):
        if isinstance(nodes[0], Constant) and len(set(nodes)) > 1:
            slots[nodes[0]] = slot(len(step.carried) + len(args))
            args.append(constant(np.repeat([number_of(node) for node in nodes], length)))
    merged = Step(tuple(on_rows(step.results, slots, 1)), step.carried)
    return scan(merged, args, np.full(len(subsystems), length))
