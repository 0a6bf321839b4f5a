"""A new scan that carries tangents or adjoints along the rows of an old one.

A slope that is zero by structure must stay zero, even where a partial derivative is infinite. If the old step
has no branches, we know now where that is, and the guards are constants. Otherwise they are more state.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from batchnlp.graph import slopes
from batchnlp.graph.constructors.arrays import constant, filled, gather
from batchnlp.graph.constructors.elementwise import apply
from batchnlp.graph.constructors.scans import StepBuilder, scan
from batchnlp.graph.kinds.scan.linearised import Edge, Flags, Linearised, accumulate, transposed
from batchnlp.graph.nodes import Constant, Integers, Node
from batchnlp.graph.recurrence import rows_by_depth
from batchnlp.graph.slopes import Slope


class Chains(NamedTuple):
    """The old scan's row for each row of the new one, and the lengths of the new chains."""

    rows: Integers
    lengths: Integers


class Propagated(NamedTuple):
    """The new scan. Its *outputs* are the old results if it goes forward, and else the old slots.

    Attributes:
        is_live: (outputs, rows): where an output may be nonzero.
        starts: The first element of `node` for each output, and in a second row for its guard if that varies.
    """

    node: Node
    is_live: Flags
    starts: Integers

    def slope(self, outputs: Integers | int, rows: Integers, is_wanted: Flags | bool = True) -> Slope:
        """These outputs in these rows, and zero where they are not wanted."""
        is_live = self.is_live[outputs, rows] & is_wanted
        places = np.where(is_live, self.starts[:, outputs].reshape(len(self.starts), -1) + rows, -1)
        value, *guard = (gather(self.node, each % self.node.size) for each in places)
        return Slope(value, guard[0] if guard else _guard(is_live))


def may_be_nonzero(slope: Slope) -> Flags:
    return slope.guard.values != 0 if isinstance(slope.guard, Constant) else np.ones(slope.value.size, bool)


class Propagation:
    """From the *inputs* of a step to its outputs: from slots to results or, if `is_reverse`, back."""

    def __init__(self, linear: Linearised, chains: Chains, is_reverse: bool) -> None:
        self._linear, self._chains, self._is_reverse = linear, chains, is_reverse
        step, side = linear.node.step, -1 if is_reverse else 1
        ends: list[Sequence[Hashable]] = [linear.slots, range(len(step.results))]
        self._inputs, self._outputs = ends[::side]
        # Input `_takers[k]` of a row gets output `_givers[k]` of the row before.
        self._takers, self._givers = np.array([range(len(step.carried)), step.carried], np.int64)[::side]
        self._patterns = linear.patterns.swapaxes(1, 2) if is_reverse else linear.patterns
        self._builder = StepBuilder()

    def recomputing(self, given: Mapping[int, Slope], wanted: Sequence[int]) -> Propagated:
        """With the slopes `given` for some inputs, and a step that computes its own partial derivatives."""
        edges = self._linear.recomputed(self._builder, self._chains.rows)
        seeds = {i: may_be_nonzero(slope) for i, slope in given.items()}
        return self._scan(edges, {self._inputs[i]: slope for i, slope in given.items()}, seeds, wanted)

    def reading(
        self,
        partials: list[Edge],
        given: Mapping[Hashable, Slope],
        seeds: Mapping[int, Flags],
        wanted: Sequence[int],
    ) -> Propagated:
        """With a step that loads its `partials`, so that all chains share them.

        The slopes `given` add to inputs or outputs, and come from the inputs that `seeds` marks.
        """
        edges = [Edge(a, b, self._operand(partial.gather(self._chains.rows))) for a, b, partial in partials]
        return self._scan(edges, given, seeds, wanted)

    def _operand(self, slope: Slope) -> Slope:
        is_guarded = slope.guard and not (isinstance(slope.guard, Constant) and slope.guard.values.all())
        value = self._builder.operand(slope.value)
        return Slope(value, self._builder.operand(slope.guard) if slope.guard and is_guarded else None)

    def _scan(
        self,
        edges: list[Edge],
        given: Mapping[Hashable, Slope],
        seeds: Mapping[int, Flags],
        wanted: Sequence[int],
    ) -> Propagated:
        builder, (live_inputs, is_live) = self._builder, self._live(seeds)
        guards_vary = self._linear.has_branches or any(
            slope.guard and not isinstance(slope.guard, Constant) for slope in given.values()
        )
        terms = {key: [self._operand(slope)] for key, slope in given.items()}
        state: dict[int, Slope] = {}
        for taker, giver in zip(self._takers, self._givers, strict=True):
            if is_live[giver].any():
                state[giver] = Slope(builder.new_slot(), builder.new_slot() if guards_vary else None)
                terms.setdefault(self._inputs[taker], []).append(state[giver])
        inputs = {key: slopes.total(each) for key, each in terms.items()}
        for key, flags in zip(self._inputs, live_inputs, strict=True):
            if key in inputs and not guards_vary:
                guard = _guard(flags)
                inputs[key] = Slope(inputs[key].value, guard and builder.operand(guard))
        found = accumulate(transposed(edges) if self._is_reverse else edges, inputs)

        def results(output: int) -> list[Node]:
            value, guard = found[self._outputs[output]]
            return [value, apply("ne", guard, 0) if guard else filled(1, 1)] if guards_vary else [value]

        for output, held in state.items():
            builder.carried.update(zip(filter(None, held), results(output), strict=True))
        kept = [output for output in wanted if is_live[output].any()]
        is_live[np.setdiff1d(np.arange(len(is_live)), kept)] = False
        starts = np.zeros((1 + guards_vary, len(is_live)), np.int64)
        if not kept:
            return Propagated(filled(0, 1), is_live, starts)
        step, args, positions = builder.finish([result for output in kept for result in results(output)])
        starts[:, kept] = positions.reshape(len(kept), -1).T * len(self._chains.rows)
        return Propagated(scan(step, args, self._chains.lengths), is_live, starts)

    def _live(self, seeds: Mapping[int, Flags]) -> tuple[Flags, Flags]:
        """Where the inputs and the outputs may be nonzero: the same recurrence, in Boolean arithmetic."""
        (rows, lengths), takers = self._chains, self._takers
        pattern_of, inputs = self._linear.pattern_of[rows], np.zeros((len(rows), len(self._inputs)), bool)
        for i, flags in seeds.items():
            inputs[:, i] = flags

        def through(patterns: Flags) -> Flags:
            outputs = np.zeros((len(rows), patterns.shape[2]), bool)
            for number, pattern in enumerate(patterns):
                outputs[pattern_of == number] = inputs[pattern_of == number] @ pattern.astype(np.float32) > 0
            return outputs

        state, transitions = through(self._patterns[:, :, self._givers]), self._patterns[:, takers]
        if not state.all():
            transitions = transitions[:, :, self._givers]
            for later in rows_by_depth(lengths)[1:]:
                state[later] |= (state[later - 1, None] @ transitions[pattern_of[later]])[:, 0]
        state[np.cumsum(lengths) - 1] = False
        inputs[1:, takers] |= state[:-1]
        return inputs.T, through(self._patterns).T


def _guard(is_live: Flags) -> Node | None:
    return None if is_live.all() else constant(is_live)
