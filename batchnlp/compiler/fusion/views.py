"""Push gathers down to the inputs, recomputing a node for each reader where that is cheaper than storing it.

A *view* of a node is an index array through which it is read; None is the whole node. There are two passes.

1. From the outputs down, each node learns all its views. It then chooses a *recipe* for each, and asks for
   the views of its arguments that those need. Either it passes the views on, as y[v] = f(a[v], b[v]), or it
   stays whole, and y[v] is a gather from the stored y. A kind that is not named here stays whole.
2. From the inputs up, each recipe builds its view from those of the arguments.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from batchnlp.compiler.fusion.unrolling import MOST_SLOTS, Slot, Sum, regions
from batchnlp.graph import build
from batchnlp.graph.grouping import run_ends
from batchnlp.graph.nodes import (
    DROPPED,
    LOAD_COST,
    Apply,
    Data,
    Gather,
    Integers,
    Node,
    Part,
    Scatter,
    Take,
    operands,
    ordered,
)

View = Data | None
Recipe = Callable[[], Node]
Recipes = dict[View, Recipe]

# In the unit of `Node.cost`.
_STORE_COST = 12
_CHEAP = 8  # up to this, a node is always recomputed
_COSTLY = 40  # above this, work that parts share must not be repeated

_MOST_VIEWS = 16
_MOST_READS_PER_SUM = 4  # on average, if it is to be unrolled in each reader
# A part is cut down to its kept elements if their share is below these.
_KEPT_SHARE, _KEPT_SHARE_IF_SHARING = 0.75, 0.25


def push_gathers_down(roots: list[Node]) -> list[Node]:
    """Equal nodes whose gathers read only inputs and nodes that are worth storing."""
    order = ordered(roots)
    views = _Views(roots)
    results = [views.ask(root, None) for root in roots]
    recipes = [(node, views.choose_recipes(node)) for node in reversed(order)]
    while recipes:
        node, of_node = recipes.pop()  # and so frees the index arrays that they hold
        for view, recipe in of_node.items():
            views.built[node, view] = recipe()
    return [result() for result in results]


class _Views:
    """The views that have been asked for, and later the node that was `built` for each."""

    def __init__(self, roots: list[Node]) -> None:
        self._roots = set(roots)
        self._asked: dict[Node, dict[View, None]] = defaultdict(dict)  # sets that keep their order
        self.built: dict[tuple[Node, View], Node] = {}

    def ask(self, node: Node, index: Integers | View) -> Recipe:
        """Note that `node[index]` is needed. The result fetches it, in the second pass."""
        view = Data(index) if isinstance(index, np.ndarray) else index
        if view is not None and view.is_range(node.size):
            view = None
        self._asked[node][view] = None
        return lambda: self.built[node, view]

    def choose_recipes(self, node: Node) -> Recipes:
        """A recipe for each view of `node`, all of whose readers must have chosen theirs."""
        views = list(self._asked.pop(node, ()))
        if not views:
            return {}
        if not node.args:  # an input or a constant, where gathers end
            return {view: functools.partial(_gathered, lambda: node, view) for view in views}
        if isinstance(node, Gather):  # a[index][v] = a[index[v]]
            index = node.index
            return {v: self.ask(node.source, index if v is None else index.array[v.array]) for v in views}
        if isinstance(node, Apply | Take) and _is_worth_recomputing(node, views):
            return {view: self._recomputed(node, view) for view in views}
        if isinstance(node, Scatter):
            return (
                self._unrolled_in_readers(node, views)
                or self._redirected(node, views)
                or self._stored(node, self._unrolled_by_region(node), views)
            )
        args = [self.ask(arg, None) for arg in node.args]
        return self._stored(node, lambda: build.rebuild(node, [arg() for arg in args]), views)

    def _recomputed(self, node: Apply | Take, view: View) -> Recipe:
        """f(a, b)[v] = f(a[v], b[v]), and table[position][v] = table[position[v]]."""
        if isinstance(node, Take):
            table, position = self.ask(node.table, None), self.ask(node.position, view)
            return lambda: build.take(table(), position())
        args = [self.ask(arg, view) for arg in node.args]
        return lambda: build.apply(node.op, *(arg() for arg in args))

    def _stored(self, node: Node, whole: Recipe, views: list[View]) -> Recipes:
        """The whole node first, and then each view as a gather from it."""
        fetch = self.ask(node, None)
        return {None: whole} | {v: functools.partial(_gathered, fetch, v) for v in views if v is not None}

    def _unrolled_in_readers(self, node: Scatter, views: list[View]) -> Recipes | None:
        """Each view as an unrolled sum, so that the scatter vanishes; None if that does not pay."""
        if len(views) > _MOST_VIEWS or len(node.args) > MOST_SLOTS:
            return None
        if node in self._roots:
            return None  # its parts can go straight to the output
        places = {view: np.arange(node.size) if view is None else view.array for view in views}
        if sum(map(len, places.values())) > _MOST_READS_PER_SUM * node.size and not node.is_disjoint:
            return None
        total = Sum(node.parts, node.size)
        if not all(map(total.is_worth_unrolling, places.values())):
            return None
        return {view: self._unrolled(total.slots(at), len(at), node.fold) for view, at in places.items()}

    def _redirected(self, node: Scatter, views: list[View]) -> Recipes | None:
        """scatter(a, target)[v] = scatter(a, v⁻¹[target]), if v is the only view and reads no place twice."""
        if len(views) > 1 or (view := views[0]) is None or len(view) > node.size:
            return None
        inverse = np.full(node.size, DROPPED)
        inverse[view.array] = np.arange(len(view))
        if (inverse >= 0).sum() < len(view):
            return None
        parts = self._compacted([(part, build.follow(target, inverse)) for part, target in node.parts])
        return {view: _scattered(len(view), parts, node.fold)}

    def _unrolled_by_region(self, node: Scatter) -> Recipe:
        """A scatter that stays one. Where only a few of its parts meet, as in a stencil, they become one."""
        unrolled: list[tuple[Recipe, Integers]] = []
        left_alone: list[Part] = []
        sharing = _sharing_work(node.args, _COSTLY)
        for region in regions(node):
            if 1 < len(region) <= MOST_SLOTS and not any(part in sharing for part, _ in region):
                total = Sum(region, node.size)
                if total.is_worth_unrolling(places := total.places()):
                    for at in total.peeled(places):
                        unrolled.append((self._unrolled(total.slots(at), len(at), node.fold), at))
                    continue
            left_alone += region
        return _scattered(node.size, unrolled + self._compacted(left_alone), node.fold)

    def _unrolled(self, slots: Iterable[Slot], size: int, fold: str) -> Recipe:
        """The sum, or the maximum, of the slots where they are filled."""
        masked = [(build.constant(slot.is_filled), self.ask(slot.part, slot.element)) for slot in slots]
        neutral = 0 if fold == "add" else -np.inf

        def recipe() -> Node:
            terms = [build.apply("where", is_filled, value(), neutral) for is_filled, value in masked]
            return functools.reduce(functools.partial(build.apply, fold), terms or [build.filled(0, size)])

        return recipe

    def _compacted(self, parts: list[Part]) -> list[tuple[Recipe, Integers]]:
        """A view of each part, and its target: without dropped elements, and with equal targets adjacent.

        A loop adds adjacent elements in a register. But parts that are read through different views are
        different loops, so those that share work are left as they are, unless most of them is dropped.
        """
        sharing = _sharing_work([part for part, _ in parts], _CHEAP)
        compacted = []
        for part, target in parts:
            kept = np.flatnonzero(target >= 0)
            if len(kept) == 0:
                continue
            least_share = _KEPT_SHARE_IF_SHARING if part in sharing else _KEPT_SHARE
            view = kept if len(kept) < least_share * part.size else np.arange(part.size)
            if part not in sharing and (np.diff(target[kept]) < 0).any():
                by_target = kept[np.argsort(target[kept], kind="stable")]
                if 2 * len(run_ends(target[by_target])) <= len(run_ends(target[kept])):  # half the stores
                    view = by_target
            compacted.append((self.ask(part, view), target[view]))
        return compacted


def _gathered(whole: Recipe, view: View) -> Node:
    return whole() if view is None else build.gather(whole(), view)


def _scattered(size: int, parts: list[tuple[Recipe, Integers]], fold: str) -> Recipe:
    return lambda: build.scatter(size, [(part(), target) for part, target in parts], fold)


def _sharing_work(parts: Iterable[Node], cost: int) -> set[Node]:
    """A guess at the parts that have subexpressions in common: those of one size that exceed this cost."""
    costly = [part for part in parts if part.cost > cost]
    sizes = Counter(part.size for part in costly)
    return {part for part in costly if sizes[part.size] > 1}


def _is_worth_recomputing(node: Apply | Take, views: list[View]) -> bool:
    """Whether reads·cost ≤ size·(cost + store) + reads·load."""
    if len(views) > _MOST_VIEWS or operands(node, "stored"):
        return False
    reads = sum(node.size if view is None else len(view) for view in views)
    stored_cost = node.size * (node.cost + _STORE_COST) + reads * LOAD_COST
    return node.cost <= _CHEAP or reads * node.cost <= stored_cost
