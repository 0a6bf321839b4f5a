"""Share out a program by its outputs: each thread runs just the rows of each term that its own outputs need.

A row that two shares need is run twice. In return no thread waits for another or reads what it wrote, and
the sums of one share of a large model stay in the cache.
"""

import dataclasses
import functools
import weakref
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchnlp.kernels.program import CARRY, FOLD_START, INTO, Program, Stage, Term

_MOST_PARTS = 4096  # shares times terms, each of which takes Python 0.1 ms to plan
_FEWEST_ROWS = 4  # of an average term in each share
_NEARBY_ROWS = 8
_LIGHT_COST = 4
_MOST_REPEATS = 1.5  # the work of two halves, over that of the whole
_CYCLES_AT_A_BORDER = 400  # for a cache line to go back and forth

Integers = NDArray[np.integer]
Owners = dict[int, Integers]  # the share of each row of each output, and two of −1 for what is not stored


class _Sharing(NamedTuple):
    """The `largest` share has this part of the work. At `borders` the rows of an output change hands."""

    program: Program
    largest: float
    borders: int


_known: weakref.WeakKeyDictionary[Program, dict[int, _Sharing | None]] = weakref.WeakKeyDictionary()


def shared_out(
    program: Program, count: int, threads: int, cycles: Callable[[Program], float], to_beat: float
) -> Program | None:
    """The program in about `count` shares, if a call then lasts fewer cycles than `to_beat`.

    `cycles` tells how many a call of a program takes on one thread.
    """
    terms, known = program.terms, _known.setdefault(program, {})
    count = min(
        count, min(_MOST_PARTS, sum(term.rows for term in terms) // _FEWEST_ROWS) // max(1, len(terms))
    )
    if count < 2 or program.products:
        return None
    sharing = known[count] if count in known else known.setdefault(count, _share_out(program, count))
    if sharing is None:
        return None
    time = (
        max(sharing.largest, 1 / threads) * cycles(sharing.program)
        + _CYCLES_AT_A_BORDER * sharing.borders / count
    )
    return sharing.program if time < to_beat else None


def _share_out(whole: Program, count: int) -> _Sharing | None:
    program = _with_terms(whole, _parts)
    owners = _owners(program, count, by_sums=False)
    if program.summed_rows:
        owners = min(owners, _owners(program, count, by_sums=True), key=functools.partial(_waste, program))
    shares, pending = [], [(program, range(count))]
    while pending:  # by halves, so that each row is looked at only log₂(count) times
        part, numbers = pending.pop()
        if len(numbers) == 1:
            shares.append(part)
            continue
        middle = len(numbers) // 2
        pending += [(_needed(part, owners, half), half) for half in (numbers[middle:], numbers[:middle])]
        if part is program and sum(half.cost for half, _ in pending) > _MOST_REPEATS * whole.cost:
            return None
    joined = dict(zip(program.terms, map(_joined, *(share.terms for share in shares)), strict=True))
    program = _with_terms(program, lambda term: [joined[term]] if joined[term].rows else [])
    return _Sharing(
        dataclasses.replace(program, scratch_rows=max(share.scratch_rows for share in shares), shares=count),
        max(share.cost for share in shares) / program.cost,
        _borders(owners),
    )


def _with_terms(program: Program, replace: Callable[[Term], list[Term]]) -> Program:
    stages = [Stage([new for term in stage.terms for new in replace(term)], []) for stage in program.stages]
    return dataclasses.replace(program, stages=stages)


def _parts(term: Term) -> list[Term]:
    """Take light additions out of a costly term, whose arithmetic their shares would otherwise repeat."""
    results = range(len(term.body.results))
    light = [
        i for i in results if term.body.results[i][1] == INTO and term.body.only([i])[0].cost <= _LIGHT_COST
    ]
    if not light or 3 * term.body.only(light)[0].cost > term.body.cost:
        return [term]
    return [term.only([i for i in results if i not in light]), term.only(light)]


def _owners(program: Program, count: int, by_sums: bool) -> Owners:
    """The results of one row of a costly term stay together. Rows go by their sums' places, or by all."""
    outputs = enumerate(program.output_rows, len(program.inputs))
    owners: Owners = {buffer: np.full(rows + 2, -1, np.int16) for buffer, rows in outputs}
    for term in sorted(program.terms, key=lambda term: term.body.cost):
        slots = _output_slots(term, owners)
        if not (slots and term.body.loads):
            continue
        sums = [slot for slot in slots if by_sums and term.body.results[slot - term.body.loads][1] == INTO]
        rows = np.flatnonzero(term.index[slots].max(axis=0) >= 0)
        rows = rows[np.argsort(term.index[sums or slots].max(axis=0)[rows], kind="stable")]
        # A sum goes with the last of its rows; in their own order, that would burden the last share.
        mixed = np.random.default_rng(0).permutation(len(rows)) if program.is_ordered else slice(None)
        rows, shares = rows[mixed], _evenly(len(rows), count)[mixed]
        for slot in slots:
            owners[term.buffers[slot]][term.index[slot, rows]] = shares
    return {
        b: np.append(_with_constants(owner[:-2], count), np.full(2, -1, np.int16))
        for b, owner in owners.items()
    }


def _output_slots(term: Term, owners: Owners) -> list[int]:
    return [slot for slot in range(term.body.loads, len(term.buffers)) if term.buffers[slot] in owners]


def _borders(owners: Owners) -> int:
    return sum(int(np.count_nonzero(np.diff(owner[:-2]))) for owner in owners.values())


def _waste(program: Program, owners: Owners) -> float:
    """Rough cycles that a vector of columns loses, to rows that several shares run and to borders."""
    cycles = _CYCLES_AT_A_BORDER * _borders(owners) / 8
    for term in program.terms:
        if slots := _output_slots(term, owners):
            found = np.array([owners[term.buffers[slot]].take(term.index[slot]) for slot in slots])
            cycles += term.body.cost * int(((found >= 0) & (found != found.max(axis=0))).any(axis=0).sum())
    return cycles


def _evenly(size: int, count: int) -> Integers:
    return np.arange(size) * count // max(1, size)


def _with_constants(owner: Integers, count: int) -> Integers:
    """A constant row goes with the computed one before it, as they may have a cache line in common."""
    rows = np.arange(len(owner))
    before = np.maximum.accumulate(np.where(owner >= 0, rows, 0))
    owner = np.where(rows - before <= _NEARBY_ROWS, owner[before], -1)
    owner[owner < 0] = _evenly(int(np.count_nonzero(owner < 0)), count)
    return owner


def _needed(program: Program, owners: Owners, numbers: range) -> Program:
    """The program cut down to the rows and stores that lead to the outputs of the shares in `numbers`."""
    is_live, kept = np.zeros(program.scratch_rows + 2, bool), {}
    for term in reversed(program.terms):
        loads, is_stored = term.body.loads, []
        for (_, mode), buffer, targets in zip(
            term.body.results, term.buffers[loads:], term.index[loads:], strict=True
        ):
            if buffer == program.scratch:
                is_wanted = is_live.take(targets)
                is_live[targets] &= mode == INTO  # before any other store, the rows held something else
            else:
                owner = owners[buffer].take(targets)
                is_wanted = (owner >= numbers.start) & (owner < numbers.stop)
            if mode in FOLD_START:  # a running sum needs all its rows, up to the one that stores it
                ends = np.flatnonzero(targets != CARRY)
                is_wanted = np.repeat(is_wanted[ends], np.diff(ends, prepend=-1))
            is_stored.append(is_wanted)
        rows = np.flatnonzero(np.any(is_stored, axis=0))
        index = term.index.take(rows, axis=1)
        index[loads:][~np.take(is_stored, rows, axis=1)] = -1
        for buffer, sources in zip(term.buffers[:loads], index, strict=False):
            if buffer == program.scratch:
                is_live[sources] = True
        kept[term] = Term(term.body, term.buffers, index, term.data.take(rows, axis=1), None)
    return _closed_up(_with_terms(program, lambda term: [kept[term]]))


def _closed_up(program: Program) -> Program:
    """Renumber the scratch rows that are used, in place."""
    slots = [
        rows
        for t in program.terms
        for b, rows in zip(t.buffers, t.index, strict=True)
        if b == program.scratch
    ]
    is_used = np.zeros(program.scratch_rows + 2, bool)
    for rows in slots:
        is_used[rows] = True
    numbers = np.append(np.cumsum(is_used[:-2]) - 1, [CARRY, -1])
    for rows in slots:
        rows[:] = numbers.take(rows)
    return dataclasses.replace(program, scratch_rows=int(np.count_nonzero(is_used[:-2])))


def _joined(*shares: Term) -> Term:
    starts = np.cumsum([0, *(term.rows for term in shares)], dtype=np.int32)
    index, data = np.hstack([term.index for term in shares]), np.hstack([term.data for term in shares])
    return Term(shares[0].body, shares[0].buffers, index, data, starts)
