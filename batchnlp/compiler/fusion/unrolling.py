"""Writing a short sum as gathers, and judging where that pays.

A scatter computes y[p] = Σ a[i] over the i with target[i] = p. If no place gets more than K elements of a,

    y[p] = Σₖ where(is_filledₖ[p], a[elementₖ[p]], 0)    for k < K,

where elementₖ[p] is the k-th element that goes to p. Each k of each part is a *slot*. This form is
elementwise in p, so it fuses with what reads y; but a slot is also computed where it is not filled.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchnlp.graph.grouping import Groups, fill_gaps
from batchnlp.graph.nodes import DROPPED, Integers, Node, Part, Scatter, arrivals, is_leaf

MOST_SLOTS = 24
_ALWAYS_SHORT, _LONGEST_UNROLLED = 3, 12  # slots of one part
# An unfilled slot wastes one load, or about so many if its part must be computed.
_COMPUTED_WASTE = 4
_MOST_WASTE_PER_PLACE = 4
_FEWEST_PEELED_PLACES = 256
_LEAST_INTERIOR_SHARE = 0.9


class Slot(NamedTuple):
    """One summand of an unrolled sum: `part[element]`, where `is_filled`."""

    part: Node
    element: Integers
    is_filled: NDArray[np.bool_]


class Sum:
    """Some parts of a scatter of `size` places, with the elements of each listed by their place."""

    def __init__(self, parts: Sequence[Part], size: int) -> None:
        self._parts = [(part, Groups(target, size)) for part, target in parts]

    def places(self) -> Integers:
        """The places that get any element."""
        return np.flatnonzero(sum(by_place.counts for _, by_place in self._parts))

    def is_worth_unrolling(self, places: Integers) -> bool:
        """Whether the sums at these places take few slots, and fill most of them."""
        slots = waste = 0
        for part, by_place in self._parts:
            counts = by_place.counts[places]
            longest = counts.max()
            if longest > max(_ALWAYS_SHORT, min(_LONGEST_UNROLLED, len(places))):
                return False  # a loop serves better, and its code does not depend on its length
            slots += longest
            waste += (longest * len(places) - counts.sum()) * (1 if is_leaf(part) else _COMPUTED_WASTE)
        return slots <= MOST_SLOTS and waste <= _MOST_WASTE_PER_PLACE * len(places)

    def slots(self, places: Integers) -> Iterator[Slot]:
        """The summands of the sums at these places."""
        for part, by_place in self._parts:
            counts = by_place.counts[places]
            for k in range(counts.max()):
                is_filled = counts > k
                element = np.full(len(places), DROPPED)
                element[is_filled] = by_place.members[by_place.starts[places[is_filled]] + k]
                yield Slot(part, fill_gaps(element), is_filled)

    def peeled(self, places: Integers) -> list[Integers]:
        """The interior of a long stencil, which then needs no masks, and its edges; or else all as one."""
        counts = [by_place.counts[places] for _, by_place in self._parts]
        is_interior = np.all([count == np.median(count) for count in counts], axis=0)
        if len(places) >= _FEWEST_PEELED_PLACES and _LEAST_INTERIOR_SHARE <= is_interior.mean() < 1:
            return [places[is_interior], places[~is_interior]]
        return [places]


def regions(node: Scatter) -> list[list[Part]]:
    """The parts in groups that have no place in common, so that each can be unrolled or not by itself.

    With very many parts, the search is skipped and each is a group, which is never unrolled.
    """
    parts = node.parts
    if node.is_disjoint or len(parts) > 4 * MOST_SLOTS:
        return [[part] for part in parts]
    latest_part = np.full(node.size + 1, DROPPED)  # at each place; the spare one takes the dropped elements
    region_of = np.arange(len(parts))
    for number, (_, target) in enumerate(parts):
        latest_part[-1] = DROPPED
        met = np.flatnonzero(arrivals(latest_part[target], len(parts)))
        region_of[np.isin(region_of, region_of[met])] = number
        latest_part[target] = number
    return [[parts[i] for i in np.flatnonzero(region_of == region)] for region in np.unique(region_of)]
