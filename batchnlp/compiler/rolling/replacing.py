"""Build the scan of a loop that was matched, and read its values where the graph had the steps."""

import functools
from collections import defaultdict

import numpy as np

from batchnlp.compiler.rolling.matching import Loop
from batchnlp.compiler.rolling.tape import Tape
from batchnlp.compiler.rolling.template import Template
from batchnlp.graph import build
from batchnlp.graph.constructors.rollouts import Rollout
from batchnlp.graph.constructors.scans import on_rows
from batchnlp.graph.nodes import Constant, Node, ordered

_HIGHEST_MERGED = 64  # bounds the recursion


def replace(roots: list[Node], tape: Tape, template: Template, loop: Loop) -> list[Node]:
    def places(node: Node) -> list[tuple[int, int] | None]:
        return [loop.places.get(number) for number in tape.elements.get(node, ())] or [None]

    order = sorted(ordered(roots, lambda node: None in places(node)), key=lambda node: node.serial)
    wanted = list(dict.fromkeys(place[0] for node in order for place in places(node) if place))
    columns = dict(zip(wanted, _in_all_steps(wanted, tape, template, loop), strict=True))
    new: dict[Node, Node] = {}
    for node in order:
        found = places(node)
        rest = build.rebuild(node, [new[arg] for arg in node.args]) if None in found else node
        picks = [(columns[place[0]], place[1]) if place else (rest, i) for i, place in enumerate(found)]
        new[node] = _picked(picks) if any(found) else rest
    return [new[root] for root in roots]


def _in_all_steps(wanted: list[int], tape: Tape, template: Template, loop: Loop) -> list[Node]:
    """For each of these operations of the template, its value in every step."""
    rollout, column = Rollout(len(loop.steps)), _Columns(tape).of
    scalars = {state: rollout.state(tape.node(loop.steps[0][state])) for state in template.following}
    operand = functools.cache(lambda numbers: _slot(rollout, column(numbers)))
    for number in template.operations:
        op, _, args, *_ = tape.values[number]
        assert op is not None
        copies = [tape.values[copy.get(number, number)].args for copy in loop.steps]
        given = zip(args, zip(*copies, strict=True), strict=True)
        scalars[number] = build.apply(op, *(scalars.get(arg) or operand(each) for arg, each in given))
    values, _ = rollout.run({scalars[state]: scalars[result] for state, result in template.following.items()})
    return on_rows([scalars[number] for number in wanted], values, len(loop.steps))


def _slot(rollout: Rollout, operand: Node) -> Node:
    """A number stays one, as some operators require."""
    is_number = isinstance(operand, Constant) and operand.number is not None
    return build.gather(operand, np.zeros(1, np.int64)) if is_number else rollout.operand(operand)


class _Columns:
    """Values of the tape side by side. Those that each step computed alike become one formula."""

    def __init__(self, tape: Tape) -> None:
        self._tape, self.of = tape, functools.cache(self._joined)

    def _joined(self, numbers: tuple[int, ...]) -> Node:
        values = [self._tape.values[number] for number in numbers]
        op, height = values[0].op, values[0].height
        is_alike = len({(value.signature, value.height) for value in values}) == 1
        if op is not None and is_alike and height <= _HIGHEST_MERGED and len(set(numbers)) > 1:
            return build.apply(op, *map(self.of, zip(*(value.args for value in values), strict=True)))
        known = [float(v.node.values[v.element]) for v in values if isinstance(v.node, Constant)]
        if len(known) == len(values):
            is_uniform = len({number.hex() for number in known}) == 1
            return build.filled(known[0], len(known)) if is_uniform else build.constant(known)
        return _picked(
            [
                (self._tape.node(number), 0) if value.element is None else (value.node, value.element)
                for number, value in zip(numbers, values, strict=True)
            ]
        )


def _picked(elements: list[tuple[Node, int]]) -> Node:
    """These elements of these nodes, in order."""
    by_node = defaultdict(list)
    for place, (node, element) in enumerate(elements):
        by_node[node].append((element, place))
    moves = [(node, np.array(pairs)) for node, pairs in by_node.items()]
    return build.scatter(len(elements), [(build.gather(node, to[:, 0]), to[:, 1]) for node, to in moves])
