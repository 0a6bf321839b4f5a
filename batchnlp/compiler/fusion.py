"""Fusion: push gathers down to the inputs, so that as much as possible is one elementwise expression.

A *view* of a node is an index array through which a consumer reads it (None: the whole node). Going from
the outputs down, each node either passes its views on to its arguments, to be recomputed in each
consumer, or stays whole, to be stored once and gathered from.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from batchnlp.graph import build
from batchnlp.graph.grouping import Groups, fill_gaps, run_ends
from batchnlp.graph.nodes import (
    DROPPED,
    LOAD_COST,
    Apply,
    Constant,
    Data,
    Gather,
    Input,
    Integers,
    Node,
    Scatter,
    arrivals,
    is_leaf,
    operands,
    ordered,
)

View = Data | None
Lookup = Callable[[Node, View], Node]
Recipe = Callable[[Lookup], Node]

_STORE_COST = 12
_ALWAYS_RECOMPUTED = 8
_SHARED_COST = 40
_MOST_VIEWS = 16
_MOST_SLOTS = 24
_LONGEST_UNROLLED = 12
_FEWEST_PEELED_ROWS = 256
_MOST_PIECES = 16


def fuse(roots: list[Node]) -> list[Node]:
    """Equal nodes in which slices, broadcasts and short sums no longer divide the arithmetic."""
    roots = _regroup(roots)
    planner = _Planner(roots)
    order = ordered(roots)
    for node in reversed(order):
        planner.plan(node)
    built: dict[tuple[Node, View], Node] = {}

    def lookup(node: Node, view: View) -> Node:
        return built[node, view]

    for node in order:
        for view, recipe in planner.recipes.pop(node, {}).items():
            built[node, view] = recipe(lookup)
    return [built[root, None] for root in roots]


def _is_stack(node: Node) -> bool:
    """Whether `node` joins a few expressions that are worth keeping in loops of their own."""
    return (
        isinstance(node, Scatter)
        and 1 < len(node.args) <= _MOST_PIECES
        and sum(isinstance(arg, Apply) for arg in node.args) > 1
        and node.is_disjoint
    )


def _regroup(roots: list[Node]) -> list[Node]:
    """Rewrite f(concatenate(a, b)) as concatenate(f(a), f(b)), and a sum of two sums as one."""
    new: dict[Node, Node] = {}
    order = ordered(roots)
    uses = Counter([*roots, *(arg for node in order for arg in node.args)])
    for node in order:
        args = [new[arg] for arg in node.args]
        if operands(node, "add", "sub") and all(uses[arg] == 1 and _is_sum(new[arg]) for arg in node.args):
            new[node] = _joint_sum(node, *args)
            continue
        pieces = (
            _split(node, args) if isinstance(node, Apply | Gather) and any(map(_is_stack, args)) else None
        )
        new[node] = pieces or build.rebuild(node, args)
    return [new[root] for root in roots]


def _is_sum(node: Node) -> bool:
    return (
        isinstance(node, Scatter)
        and node.fold == "add"
        and len(node.args) < _MOST_SLOTS
        and not _is_stack(node)
    )


def _joint_sum(node: Any, left: Any, right: Any) -> Node:
    signed = [
        (build.apply("neg", part) if node.op == "sub" else part, target) for part, target in right.parts
    ]
    return build.scatter(node.size, left.parts + signed)


def _split(node: Apply | Gather, args: list[Node]) -> Node | None:
    index = node.index.array if isinstance(node, Gather) else np.arange(node.size)
    origins = {arg: _origins(arg) for arg in args if isinstance(arg, Scatter) and _is_stack(arg)}
    kind = np.zeros(node.size, np.int64)
    for part, _ in origins.values():
        kind = kind * (_MOST_PIECES + 1) + part[index] + 1
    kinds = np.flatnonzero(np.bincount(kind))
    if len(kinds) > _MOST_PIECES:
        return None

    def piece_of(arg: Node, rows: Integers) -> Node:
        if arg not in origins:
            return build.gather(arg, rows)
        part, element = origins[arg]
        if part[rows[0]] == DROPPED:
            return build.filled(0, len(rows))
        return build.gather(arg.args[part[rows[0]]], element[rows])

    parts = []
    for rows in (np.flatnonzero(kind == each) for each in kinds):
        pieces = [piece_of(arg, index[rows]) for arg in args]
        parts.append((build.apply(node.op, *pieces) if isinstance(node, Apply) else pieces[0], rows))
    return build.scatter(node.size, parts)


def _origins(node: Scatter) -> tuple[Integers, Integers]:
    """For each place of a disjoint scatter, the part and the element that it comes from."""
    part, element = np.full((2, node.size + 1), DROPPED)
    for number, (_, target) in enumerate(node.parts):
        part[target], element[target] = number, np.arange(len(target))
    return part[:-1], element[:-1]


class _Planner:
    """Collects the views of each node and, once all its consumers are planned, a recipe for each."""

    def __init__(self, roots: list[Node]) -> None:
        self.roots = set(roots)
        self.views: dict[Node, dict[View, None]] = defaultdict(dict)
        self.recipes: dict[Node, dict[View, Recipe]] = {}
        for root in roots:
            self.views[root][None] = None

    def ask(self, node: Node, index: Integers | View) -> Recipe:
        view = Data(index) if isinstance(index, np.ndarray) else index
        if view is not None and view.is_range(node.size):
            view = None
        self.views[node][view] = None
        return lambda lookup: lookup(node, view)

    def plan(self, node: Node) -> None:
        views = list(self.views.pop(node, ()))
        if not views:
            return
        recipes: dict[View, Recipe] | None = None
        if isinstance(node, Input | Constant):
            recipes = {view: functools.partial(_viewed, lambda _: node, view) for view in views}
        elif isinstance(node, Gather):
            index = node.index
            recipes = {v: self.ask(node.source, index if v is None else index.array[v.array]) for v in views}
        elif isinstance(node, Apply) and _is_worth_recomputing(node, views):
            recipes = {view: self._applied(node, view) for view in views}
        elif isinstance(node, Scatter):
            recipes = self._dissolved(node, views) or self._narrowed(node, views)
        if recipes is None:
            recipes = {None: self._whole(node)}
            whole = self.ask(node, None)
            recipes |= {view: functools.partial(_viewed, whole, view) for view in views if view is not None}
        self.recipes[node] = recipes

    def _applied(self, node: Apply, view: View) -> Recipe:
        args = [self.ask(arg, view) for arg in node.args]
        return lambda lookup: build.apply(node.op, *(arg(lookup) for arg in args))

    def _whole(self, node: Node) -> Recipe:
        if isinstance(node, Scatter):
            return self._dissolved_regions(node)
        args = [self.ask(arg, None) for arg in node.args]
        return lambda lookup: build.rebuild(node, [arg(lookup) for arg in args])

    def _dissolved_regions(self, node: Scatter) -> Recipe:
        """A scatter that stays one. Where only a few of its parts meet, as in a stencil, they dissolve."""
        parts, dissolved = [], []
        costly = Counter(part.size for part in node.args if part.cost > _SHARED_COST)
        for region in _regions(node):
            groups = (
                [Groups(target, node.size) for _, target in region] if 1 < len(region) <= _MOST_SLOTS else []
            )
            rows = np.flatnonzero(sum(group.counts for group in groups))
            shares_work = any(part.cost > _SHARED_COST and costly[part.size] > 1 for part, _ in region)
            args = [part for part, _ in region]
            if groups and not shares_work and _fills_its_slots(args, groups, rows):
                dissolved += [
                    (self._slots(args, groups, some, node.fold), some) for some in _peeled(groups, rows)
                ]
            else:
                parts += region
        return self._scattered(node.size, parts, node.fold, dissolved)

    def _scattered(
        self, size: int, parts: list[build.Part], fold: str, planned: list[tuple[Recipe, Integers]]
    ) -> Recipe:
        """The parts of a scatter shed dropped elements, and are sorted to sum as they go."""
        computed = Counter(part.size for part, _ in parts if part.cost > _ALWAYS_RECOMPUTED)
        for part, target in parts:
            kept = np.flatnonzero(target >= 0)
            if len(kept) == 0:
                continue
            # Parts of one size usually share work, which reordering one of them would undo.
            is_free = part.cost <= _ALWAYS_RECOMPUTED or computed[part.size] == 1
            rows = kept if len(kept) < part.size * (0.75 if is_free else 0.25) else np.arange(part.size)
            if is_free and (np.diff(target[kept]) < 0).any():
                by_target = kept[np.argsort(target[kept], kind="stable")]
                if 2 * len(run_ends(target[by_target])) <= len(run_ends(target[kept])):
                    rows = by_target
            planned.append((self.ask(part, rows), target[rows]))
        return lambda lookup: build.scatter(size, [(part(lookup), to) for part, to in planned], fold)

    def _narrowed(self, node: Scatter, views: list[View]) -> dict[View, Recipe] | None:
        """A scatter that is read only once, and no place twice, sends its parts straight to the reader."""
        if len(views) > 1 or (view := views[0]) is None or len(view) > node.size:
            return None
        place = np.full(node.size, DROPPED)
        place[view.array] = np.arange(len(view))
        if (place >= 0).sum() < len(view):
            return None
        parts = [(part, build.follow(target, place)) for part, target in node.parts]
        return {view: self._scattered(len(view), parts, node.fold, [])}

    def _dissolved(self, node: Scatter, views: list[View]) -> dict[View, Recipe] | None:
        """Write a short, regular scatter as a few gathers, masked where a place has fewer elements."""
        if len(views) > _MOST_VIEWS or len(node.args) > _MOST_SLOTS:
            return None
        if node in self.roots:
            return None  # its parts can go straight to the output; see `_dissolved_regions`
        places = [np.arange(node.size) if view is None else view.array for view in views]
        if sum(map(len, places)) > 4 * node.size and not node.is_disjoint:
            return None
        groups = [Groups(target, node.size) for _, target in node.parts]
        if not all(_fills_its_slots(node.args, groups, rows) for rows in places):
            return None
        return {
            view: self._slots(node.args, groups, rows, node.fold)
            for view, rows in zip(views, places, strict=True)
        }

    def _slots(self, parts: Sequence[Node], groups: list[Groups], rows: Integers, fold: str) -> Recipe:
        slots = []
        for part, group in zip(parts, groups, strict=True):
            counts = group.counts[rows]
            for rank in range(counts.max()):
                is_filled = counts > rank
                element = np.full(len(rows), DROPPED)
                element[is_filled] = group.members[group.starts[rows[is_filled]] + rank]
                slots.append((build.constant(is_filled), self.ask(part, fill_gaps(element))))

        def recipe(lookup: Lookup) -> Node:
            nothing = 0 if fold == "add" else -np.inf
            terms = [build.apply("where", mask, part(lookup), nothing) for mask, part in slots]
            return functools.reduce(
                functools.partial(build.apply, fold), terms or [build.filled(0, len(rows))]
            )

        return recipe


def _regions(node: Scatter) -> list[list[build.Part]]:
    """The parts, in groups that have no place in common."""
    if node.is_disjoint or len(node.args) > 4 * _MOST_SLOTS:
        return [[part] for part in node.parts]
    owner = np.full(node.size + 1, DROPPED)  # the spare place takes the dropped elements
    region = np.arange(len(node.args))
    for number, (_, target) in enumerate(node.parts):
        owner[-1] = DROPPED
        met = np.flatnonzero(arrivals(owner[target], len(region)))
        region[np.isin(region, region[met])] = number
        owner[target] = number
    parts = node.parts
    return [[parts[i] for i in np.flatnonzero(region == each)] for each in np.unique(region)]


def _peeled(groups: list[Groups], rows: Integers) -> list[Integers]:
    """Take the edges off a long stencil, whose interior then needs no masks."""
    is_usual = np.all([group.counts[rows] == np.median(group.counts[rows]) for group in groups], axis=0)
    is_worth_it = len(rows) >= _FEWEST_PEELED_ROWS and 0.9 <= is_usual.mean() < 1
    return [rows[is_usual], rows[~is_usual]] if is_worth_it else [rows]


def _viewed(whole: Recipe, view: View, lookup: Lookup) -> Node:
    return whole(lookup) if view is None else build.gather(whole(lookup), view)


def _is_worth_recomputing(node: Apply, views: list[View]) -> bool:
    if len(views) > _MOST_VIEWS or node.op == "stored":
        return False
    reads = sum(node.size if view is None else len(view) for view in views)
    stored_cost = node.size * (node.cost + _STORE_COST) + reads * LOAD_COST
    return node.cost <= _ALWAYS_RECOMPUTED or reads * node.cost <= stored_cost


def _fills_its_slots(parts: Sequence[Node], groups: list[Groups], rows: Integers) -> bool:
    slots = waste = 0
    for part, group in zip(parts, groups, strict=True):
        counts = group.counts[rows]
        if counts.max() > max(3, min(_LONGEST_UNROLLED, len(rows))):
            return False  # a loop serves better, and its code does not depend on its length
        slots += counts.max()
        waste += (counts.max() * len(rows) - counts.sum()) * (1 if is_leaf(part) else 4)
    return slots <= _MOST_SLOTS and waste <= 4 * len(rows)
