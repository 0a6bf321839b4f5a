"""The derivative of one step of a scan: a graph of partial derivatives, and its pattern in each row."""

from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchnlp.graph.constructors.arrays import filled, gather
from batchnlp.graph.constructors.elementwise import apply
from batchnlp.graph.constructors.scans import StepBuilder, on_rows
from batchnlp.graph.nodes import Apply, Constant, Integers, Node, ordered
from batchnlp.graph.recurrence import STEP, Scan, slot
from batchnlp.graph.slopes import Slope, local_slopes
from batchnlp.kernels.lazy import cached_property

Flags = NDArray[np.bool_]


class Edge(NamedTuple):
    """∂target/∂source. Each end is a node of the step, or the number of one of its results."""

    source: Hashable
    target: Hashable
    partial: Slope


def accumulate(edges: Iterable[Edge], given: Mapping[Hashable, Slope]) -> dict[Hashable, Slope]:
    """Forward mode along edges that are in order; along `transposed` ones, it is reverse mode."""
    found = dict(given)
    for source, target, partial in edges:
        if source in found:
            term = partial.times(found[source])
            found[target] = found[target].plus(term) if target in found else term
    return found


def transposed(edges: list[Edge]) -> list[Edge]:
    return [Edge(target, source, partial) for source, target, partial in reversed(edges)]


class Linearised:
    """∂results/∂slots of a scan's step.

    Zeros in constant operands make the pattern differ from row to row, but as a rule in only a few ways.

    Attributes:
        patterns: (ways, slots, results): where a result may move with a slot.
        pattern_of: The number of each row's pattern.
        has_branches: Whether the pattern also depends on values that are not known yet.
    """

    def __init__(self, node: Scan) -> None:
        self.node, step = node, node.step
        self.slots = [slot(i) for i in range(len(step.carried) + len(node.args))]
        self.edges = [
            Edge(arg, each, partial)
            for each in ordered(step.results)
            if isinstance(each, Apply) and STEP in each.slopes
            for arg, partial in local_slopes(each, STEP)
        ]
        self.edges += [Edge(result, i, Slope(filled(1, 1))) for i, result in enumerate(step.results)]
        known = self._constants()
        self.has_branches = any(p.guard is not None and p.guard not in known for _, _, p in self.edges)
        self.patterns, self.pattern_of = self._patterns({n: value.values != 0 for n, value in known.items()})

    @cached_property
    def values(self) -> list[Node]:
        """What each slot holds in each row."""
        return [*(gather(self.node, places) for places in self.node.state_places()), *self.node.args]

    def recomputed(self, builder: StepBuilder, rows: Integers) -> list[Edge]:
        """The edges for a new step that runs over these `rows`, and computes the old step again."""
        for value in self.values:  # the builder is new, so it hands out the slots that the edges read
            builder.operand(gather(value, rows))
        return self.edges

    @cached_property
    def partials(self) -> list[Edge]:
        """The edges straight from slots to results, with their values in all rows."""
        backwards, scalars = transposed(self.edges), []
        for result in range(len(self.node.step.results)):
            found = accumulate(backwards, {result: Slope(filled(1, 1))})
            scalars += [Edge(each, result, found[each]) for each in self.slots if each in found]
        roots = [node for edge in scalars for node in edge.partial if node]
        values = on_rows(roots, dict(zip(self.slots, self.values, strict=True)), self.node.rows)
        new = dict(zip(roots, values, strict=True))
        return [Edge(a, b, Slope(new[value], guard and new[guard])) for a, b, (value, guard) in scalars]

    def _constants(self) -> dict[Node, Constant]:
        """The partials and guards that only constants decide, in all rows."""
        known = dict(zip(self.slots[len(self.node.step.carried) :], self.node.args, strict=True))
        known = {each: value for each, value in known.items() if isinstance(value, Constant)}
        roots = [node for edge in self.edges for node in edge.partial if node]
        for each in ordered(roots):
            if isinstance(each, Constant):
                known[each] = filled(each.values[0], self.node.rows)
            elif isinstance(each, Apply) and all(arg in known for arg in each.args):
                known[each] = apply(each.op, *[known[arg] for arg in each.args])
        return {root: value for root in roots if isinstance(value := known.get(root), Constant)}

    def _patterns(self, nonzero: dict[Node, Flags]) -> tuple[Flags, Integers]:
        nonzero = {node: flags for node, flags in nonzero.items() if not flags.all()}
        packed = np.packbits([np.ones(self.node.rows, bool), *nonzero.values()], axis=0)
        _, examples, pattern_of = np.unique(packed, axis=1, return_index=True, return_inverse=True)
        count, nothing = len(self.slots), np.zeros((len(examples), len(self.slots)), bool)
        reached: dict[Hashable, Flags] = {
            each: nothing | (np.arange(count) == i) for i, each in enumerate(self.slots)
        }
        for source, target, partial in self.edges:
            flags = reached.get(source, nothing)
            for factor in partial:
                if factor in nonzero:
                    flags = flags & nonzero[factor][examples, None]
            reached[target] = reached[target] | flags if target in reached else flags
        return np.stack([reached[i] for i in range(len(self.node.step.results))], 2), pattern_of.ravel()
