"""A sparse Jacobian through a scan. Each of its rows, or else each of its columns, gets a chain of slopes.

A chain starts at the first step that its row or column touches. A fit or a Hessian has no more columns than
rows, so it carries tangents; a terminal constraint carries adjoints.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from batchnlp.graph import slopes
from batchnlp.graph.entries import Entries, SizeCheck
from batchnlp.graph.grouping import Groups, ranks
from batchnlp.graph.kinds.record import SparseSweep
from batchnlp.graph.kinds.scan.linearised import Linearised
from batchnlp.graph.kinds.scan.propagation import Chains, Propagation
from batchnlp.graph.nodes import DROPPED, Gather, Input, Integers, Node, arrivals, ordered
from batchnlp.graph.recurrence import Scan
from batchnlp.graph.slopes import Slope

Parts = list[tuple[Slope, Integers]]


class _Seeds(NamedTuple):
    """Element i of `slope` enters the step's `input` at row `rows[i]`, in the chain of `directions[i]`."""

    input: int
    directions: Integers
    rows: Integers
    slope: Slope


def sparsity(node: Scan, blocks: list[Entries], sweep: SparseSweep) -> Iterator[tuple[Node, Entries]]:
    source = Input(0, (), sweep.wrt)
    below = [each for each in ordered([node], lambda each: sweep.wrt in each.slopes) if each.slopes]
    columns = [each.index.array for each in below if isinstance(each, Gather) and each.source is source]
    if node not in sweep.derivatives and _count([block.rows for block in blocks]) < _count(columns):
        yield from _by_adjoints(node, blocks, sweep)
        return
    for each in below:  # earlier scans first, so that a long series of them does not recurse
        if isinstance(each, Scan) and sweep.wrt in each.slopes and each not in sweep.derivatives:
            sweep.derivatives[each] = _by_tangents(each, sweep)
    for elements, variables, tangent in sweep.derivatives[node]:
        by_element = Groups(elements, node.size)
        for rows, places, slope in blocks:
            places = np.where(rows >= 0, places, DROPPED)
            sweep.check(by_element.count(places).sum())
            outer, inner = by_element.join(places)
            if len(outer):
                product = slope.gather(outer).times(tangent.gather(inner))
                yield source, Entries(rows[outer], variables[inner], product)


def _count(numbers: list[Integers]) -> int:
    """Of the distinct ones that are not dropped."""
    return int(np.count_nonzero(np.bincount(np.concatenate(numbers) + 1)[1:]))


def _by_adjoints(node: Scan, blocks: list[Entries], sweep: SparseSweep) -> Iterator[tuple[Node, Entries]]:
    seeds = [
        each
        for rows, places, slope in blocks
        for each in _split(np.where(places < node.size - 1, rows, DROPPED), places, slope, node.rows)
    ]
    if not seeds:
        return
    linear = Linearised(node)
    chains, directions, parts = _chains(linear, seeds, True, sweep.check)
    moving = {i: arg for i, arg in enumerate(node.args, len(node.step.carried)) if sweep.wrt in arg.slopes}
    given: dict[Any, Slope] = {i: slopes.scatter(len(directions), each) for i, each in parts.items()}
    propagation = Propagation(linear, chains, is_reverse=True)
    if _shares_partials(node, chains):
        marks = {i: _reached(each, len(directions)) for i, each in parts.items()}
        adjoints = propagation.reading(linear.partials, given, marks, list(moving))
    else:
        adjoints = propagation.recomputing(given, list(moving))
    for i, arg in moving.items():
        if len(live := np.flatnonzero(adjoints.is_live[i])):
            yield arg, Entries(directions[live], chains.rows[live], adjoints.slope(i, live))


def _by_tangents(node: Scan, sweep: SparseSweep) -> list[Entries]:
    """The Jacobian of the scan itself."""
    first = len(node.step.carried)
    seeds = [
        each._replace(input=first + each.input)
        for rows, columns, slope in sweep.entries(node.args)
        for each in _split(np.where(rows >= 0, columns, DROPPED), rows, slope, node.rows)
    ]
    if not seeds:
        return []
    linear = Linearised(node)
    chains, directions, parts = _chains(linear, seeds, False, sweep.check)
    count, wanted = len(directions), range(len(node.step.results))
    propagation = Propagation(linear, chains, is_reverse=False)
    if _shares_partials(node, chains):
        # Few rows of a chain have an operand that moves, so ∂f/∂u · u̇ is formed outside, for just those.
        by_slot: dict[Hashable, Parts] = {linear.slots[i]: each for i, each in parts.items()}
        forcing: dict[Hashable, Parts] = defaultdict(list)
        for each, result, partial in linear.partials:
            for slope, to in by_slot.get(each, ()):
                forcing[result].append((partial.gather(chains.rows[to]).times(slope), to))
        given = {result: slopes.scatter(count, each) for result, each in forcing.items()}
        of_state = [edge for edge in linear.partials if edge.source in linear.slots[:first]]
        marks = {i: _reached(each, count) for i, each in parts.items()}
        tangents = propagation.reading(of_state, given, marks, wanted)
    else:
        tangents = propagation.recomputing({i: slopes.scatter(count, p) for i, p in parts.items()}, wanted)
    results, live = np.nonzero(tangents.is_live)
    places = results * node.rows + chains.rows[live]
    return [Entries(places, directions[live], tangents.slope(results, live))] if len(live) else []


def _split(directions: Integers, places: Integers, slope: Slope, rows: int) -> Iterator[_Seeds]:
    """Entries at `places` of inputs that lie one after another, each of so many `rows`."""
    inputs = np.where(directions >= 0, places // rows, DROPPED)
    for number in np.flatnonzero(np.bincount(inputs + 1)[1:]):
        chosen = np.flatnonzero(inputs == number)
        yield _Seeds(int(number), directions[chosen], places[chosen] % rows, slope.gather(chosen))


def _chains(
    linear: Linearised, seeds: list[_Seeds], is_reverse: bool, check: SizeCheck
) -> tuple[Chains, Integers, dict[int, Parts]]:
    """The new chains, the direction of each of their rows, and for each input the seeds with their rows."""
    node, side = linear.node, -1 if is_reverse else 1
    old_rows, lengths = np.arange(node.rows)[::side], node.lengths[::side]  # in the order of the sweep
    times = old_rows[np.concatenate([each.rows for each in seeds])]
    old_chain = np.repeat(np.arange(len(lengths)), lengths)[times]
    keys = np.concatenate([each.directions for each in seeds]) * len(lengths) + old_chain
    keys, chain = np.unique(keys, return_inverse=True)
    starts, latest = np.full(len(keys), node.rows), np.zeros(len(keys), np.int64)
    np.minimum.at(starts, chain, times)
    np.maximum.at(latest, chain, times)
    counts = np.minimum(np.cumsum(lengths)[keys % len(lengths)], latest + 1 + _memory(linear)) - starts
    check(counts.sum() * len(node.step.results))
    targets = (np.cumsum(counts) - counts - starts)[chain] + times
    parts = defaultdict(list)
    for each, to in zip(seeds, np.split(targets, np.cumsum([len(s.rows) for s in seeds])), strict=False):
        parts[each.input].append((each.slope, to))
    chains = Chains(old_rows[np.repeat(starts, counts) + ranks(counts)], counts)
    return chains, np.repeat(keys // len(lengths), counts), parts


def _memory(linear: Linearised) -> int:
    """For how many rows a seed can stay in the state: all if there is feedback, but few in a delay line."""
    carried = list(linear.node.step.carried)
    feeds = linear.patterns[:, : len(carried), carried].sum(axis=0)
    from scipy.sparse.csgraph import connected_components  # slow to import

    has_cycle = feeds.trace() or connected_components(feeds, connection="strong")[0] < len(carried)
    return linear.node.rows if has_cycle else len(carried)


def _reached(parts: Parts, size: int) -> np.ndarray:
    return arrivals(np.concatenate([target for _, target in parts]), size) > 0


def _shares_partials(node: Scan, chains: Chains) -> bool:
    """Whether to store ∂f/∂(s, u). That takes a sweep for each result, and saves one for each chain."""
    return len(chains.rows) > (len(node.step.results) + 1) * node.rows
