"""A loop from a given first state, as a scan. What else a step gives is computed for all steps at once."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from batchnlp.graph.constructors.arrays import gather
from batchnlp.graph.constructors.elementwise import apply
from batchnlp.graph.constructors.scans import StepBuilder
from batchnlp.graph.constructors.scatters import concatenate, scatter
from batchnlp.graph.constructors.subsystems import independent, side_by_side
from batchnlp.graph.nodes import Apply, Node


class Rollout:
    """Write the step on `state` and `operand`, and then `run` it."""

    def __init__(self, length: int) -> None:
        self._builder, self._steps = StepBuilder(), np.arange(length)
        self.operand = self._builder.operand
        self._states: dict[Node, tuple[Node, Node]] = {}  # each with its slot and its first value

    def state(self, first: Node) -> Node:
        """A scan starts from zero, so the `first` value is an operand that is added in the first row."""
        held, seed = self._builder.new_slot(), scatter(len(self._steps), [(first, self._steps[:1])])
        self._states[state := apply("add", held, self.operand(seed))] = held, first
        return state

    def run(self, following: Mapping[Node, Node]) -> tuple[dict[Node, Node], Sequence[Node]]:
        """From each state's next value to the values that `on_rows` needs, and the states after each step."""
        values, results = dict(self._builder.operands), list(following.values())
        self._builder.carried.update({self._states[state][0]: result for state, result in following.items()})
        groups = independent(self._builder.carried)
        found = side_by_side([*map(self._builder.finish, groups)], len(self._steps))
        rows_of = dict(zip(itertools.chain(*groups), itertools.chain(*found), strict=True))
        after = [rows_of[result] for result in results]
        values |= {each: rows for each, rows in zip(results, after, strict=True) if isinstance(each, Apply)}
        for state, rows in zip(following, after, strict=True):
            values[state] = concatenate([self._states[state][1], gather(rows, self._steps[:-1])])
        return values, after
