"""Terms: group the stores of one stage into loops, and number their arithmetic."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from batchnlp.graph import build
from batchnlp.graph.constructors.lookups import clamped
from batchnlp.graph.grouping import run_ends
from batchnlp.graph.nodes import Apply, Constant, Data, Gather, Integers, Node, Take, ordered
from batchnlp.graph.recurrence import Scan, slot
from batchnlp.kernels.ir.operators import TAKE
from batchnlp.kernels.ir.program import CARRY, START, Body, Term

_MOST_RESULTS = 64
# In a one-row term other numbers are data, so that like terms written in a Python loop share a body.
_COMMON_LITERALS = (0, 1, -1, 2, 0.5)


class Location(NamedTuple):
    """A node lies in this buffer, from this row on."""

    buffer: int
    offset: int


class Store(NamedTuple):
    """`value` goes to `rows` of a buffer; with `runs`, it is folded first, and each run goes to one row."""

    value: Node
    buffer: int
    rows: Integers
    fold: str | None = None
    runs: Data | None = None

    def shifted(self, offset: int) -> "Store":
        return self._replace(rows=np.where(self.rows >= 0, self.rows + offset, self.rows))


class _Window(NamedTuple):
    """A node as a table. The same body may also read it row by row."""

    node: Node


class _Lookup(NamedTuple):
    """The operands of an indexed load."""

    table: _Window | Data
    position: Node


def make_terms(
    stores: list[Store], locations: dict[Node, Location], scans: Sequence[Scan] = ()
) -> list[Term]:
    """`locations` holds the nodes that this stage loads, and its `scans`."""
    terms = [_recurrent_term(scan, locations) for scan in scans]
    for group in _sharing_work(stores, locations):
        by_runs: dict[Data | None, list[Store]] = defaultdict(list)
        main_runs = next((store.runs for store in group if store.runs is not None), None)
        for store in group:
            by_runs[main_runs if store.runs is None else store.runs].append(store)
        for runs, loop in by_runs.items():
            for first in range(0, len(loop), _MOST_RESULTS):
                terms.append(_term(loop[first : first + _MOST_RESULTS], runs, locations))
    return join_alike(terms)


def join_alike(terms: list[Term]) -> list[Term]:
    """Make one term of those of a stage that have the same body and buffers."""
    alike: dict[tuple[Body, tuple[int, ...]], list[Term]] = defaultdict(list)
    for term in terms:
        alike[term.body, term.buffers].append(term)
    return sorted(map(_joined, alike.values()), key=lambda term: not _starts_sums(term))


def _starts_sums(term: Term) -> bool:
    """Whether `term` writes the first values of sums in memory, and so must run before those that add."""
    _, fold = term.body.results[0]
    return fold == START


def _sharing_work(stores: list[Store], locations: dict[Node, Location]) -> list[list[Store]]:
    """The groups of stores that are connected through a common operation or load."""
    leader = list(range(len(stores)))  # union-find

    def find(i: int) -> int:
        while leader[i] != i:
            leader[i] = i = leader[leader[i]]
        return i

    first_user: dict[Node, int] = {}
    for i, store in enumerate(stores):
        stack = [store.value]
        while stack:
            node = stack.pop()
            # A shared load is worth a joint loop only if it is of many rows.
            if isinstance(node, Constant) or (node.size == 1 and not _is_computed(node, locations)):
                continue
            if node in first_user:
                leader[find(i)] = find(first_user[node])
            else:
                first_user[node] = i
                stack += _operands(node) if _is_computed(node, locations) else ()
    groups = defaultdict(list)
    for i, store in enumerate(stores):
        groups[find(i)].append(store)
    return list(groups.values())


def _is_computed(node: Node, locations: dict[Node, Location]) -> bool:
    return isinstance(node, Apply | Take) and node not in locations


def _operands(node: Node) -> tuple[Node, ...]:
    """The arguments of a computed node that a loop reads row by row."""
    return (node.position,) if isinstance(node, Take) else node.args


def _is_literal(node: Constant) -> bool:
    return node.number is not None and (node.size > 1 or node.number in _COMMON_LITERALS)


def _steps(values: list[Node], locations: dict[Node, Location]) -> tuple[list[Node], dict[Node, _Lookup]]:
    """All that one row of `values` takes, operands first, and those of them that are indexed loads.

    Each clamps its position in the same body, so that no lane reads out of bounds, whatever it holds.
    """
    order = ordered(values, lambda node: _is_computed(node, locations))
    lookups: dict[Node, _Lookup] = {}
    for node in filter(lambda node: _is_computed(node, locations), order):
        if isinstance(node, Take):
            lookups[node] = _Lookup(_Window(node.table), clamped(node.position, node.table.size))
        elif isinstance(table := node.fields[0], Data):
            lookups[node] = _Lookup(table, clamped(node.args[0], len(table)))
    if not lookups:
        return order, lookups
    used = {*values, *(arg for node in order if _is_computed(node, locations) for arg in _operands(node))}
    steps: list[Node] = []
    for node in filter(used.__contains__, order):
        steps += [*lookups[node].position.args, lookups[node].position, node] if node in lookups else [node]
    return list(dict.fromkeys(steps)), lookups


def _term(stores: list[Store], runs: Data | None, locations: dict[Node, Location]) -> Term:
    """One loop for these stores. Its body numbers the loads, then the data, the literals and the steps."""
    size = stores[0].value.size
    nodes, lookups = _steps([store.value for store in stores], locations)
    tables = dict.fromkeys(lookup.table for lookup in lookups.values())
    windows, constants = (
        [t for t in tables if isinstance(t, _Window)],
        [t for t in tables if isinstance(t, Data)],
    )
    loads = [n for n in nodes if not isinstance(n, Constant) and not _is_computed(n, locations)]
    data = [n for n in nodes if isinstance(n, Constant) and not _is_literal(n)]
    literals = [n for n in nodes if isinstance(n, Constant) and _is_literal(n)]
    computed: list[Any] = [n for n in nodes if _is_computed(n, locations)]
    number = {value: i for i, value in enumerate([*loads, *windows, *data, *literals, *constants, *computed])}
    instructions = [(TAKE, lookups[node]) if node in lookups else (node.op, node.args) for node in computed]
    body = Body(
        len(loads) + len(windows),
        len(data),
        (*(repr(node.number) for node in literals), *(table.bytes for table in constants)),
        tuple((op, tuple(number[arg] for arg in args)) for op, args in instructions),
        tuple((number[store.value], store.fold) for store in stores),
        tuple((number[window], window.node.size) for window in windows),
    )

    index = np.full((body.loads + len(stores), size), CARRY, np.int32)
    buffers = []
    for i, node in enumerate([*loads, *(window.node for window in windows)]):
        if node in locations:
            (buffer, offset), rows = locations[node], np.arange(node.size)
        else:
            assert isinstance(node, Gather)
            (buffer, offset), rows = locations[node.source], node.index.array
        index[i] = offset + (rows if i < len(loads) else rows[0])
        buffers.append(buffer)
    ends = None if runs is None else run_ends(runs.array)
    for row, store in zip(index[body.loads :], stores, strict=True):
        row[slice(None) if store.runs is None else ends] = store.rows
        buffers.append(store.buffer)
    starts = (
        np.append(0, ends + 1).astype(np.int32) if ends is not None and any(s.runs for s in stores) else None
    )
    values = np.array([node.values for node in data]).reshape(len(data), size)
    return Term(body, tuple(buffers), index, values, starts)


def _recurrent_term(scan: Scan, locations: dict[Node, Location]) -> Term:
    """One loop for the step and its operands. A row loads its state from where the row before stored it."""
    rows, (buffer, offset) = scan.rows, locations[scan]
    state = [build.gather(scan, places) for places in scan.state_places()]
    new = {slot(i): value for i, value in enumerate([*state, *scan.args])}
    for node in ordered(scan.step.results):
        if isinstance(node, Constant):
            new[node] = build.filled(node.values[0], rows)
        elif isinstance(node, Apply):  # not simplified, which could reach past an operand that is stored
            new[node] = Apply(rows, tuple([new[arg] for arg in node.args]), *node.fields)
    places = offset + np.arange(scan.size - 1).reshape(-1, rows)
    stores = [Store(new[result], buffer, to) for result, to in zip(scan.step.results, places, strict=True)]
    term, starts = _term(stores, None, locations), np.cumsum([0, *scan.lengths], dtype=np.int32)
    return dataclasses.replace(term, body=dataclasses.replace(term.body, is_recurrent=True), starts=starts)


def _joined(terms: list[Term]) -> Term:
    """One term with the rows of several that have the same body and buffers."""
    first = terms[0]
    if len(terms) == 1:
        return first
    starts = None
    if first.starts is not None:
        lengths = [np.diff(term.starts) for term in terms if term.starts is not None]
        starts = np.cumsum(np.concatenate([[0], *lengths]), dtype=np.int32)
    index, data = np.hstack([term.index for term in terms]), np.hstack([term.data for term in terms])
    return Term(first.body, first.buffers, index, data, starts)
