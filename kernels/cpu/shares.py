"""Share out a program by its outputs: each thread runs just the rows of each term that its own outputs need.

A row that two shares need is run twice. In return no thread waits for another or reads what it wrote.
"""

import dataclasses
import weakref
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchnlp.kernels.program import FOLD_START, INTO, Program, Stage, Term

_MOST_SHARES = 32
_FEWEST_ROWS = 4  # of an average term in each share
_NEARBY_ROWS = 8
_LIGHT_COST = 4
_MOST_REPEATS = 4  # of the average row, with five shares or more
_CYCLES_AT_A_BORDER = 400  # for a cache line to go back and forth

Integers = NDArray[np.integer]


class _Sharing(NamedTuple):
    """`largest` is the most that a share does of the original's work. At `borders` outputs change hands."""

    program: Program
    largest: float
    borders: int


_known: weakref.WeakKeyDictionary[Program, dict[int, _Sharing | None]] = weakref.WeakKeyDictionary()


def shared_out(program: Program, threads: int, cycles: float, to_beat: float) -> Program | None:
    """The program in shares, if a call of so many `cycles` in all then lasts fewer than `to_beat`."""
    known, count = _known.setdefault(program, {}), min(threads, _MOST_SHARES)
    sharing = known[count] if count in known else known.setdefault(count, _share_out(program, count))
    if sharing is None:
        return None
    time = sharing.largest * cycles + _CYCLES_AT_A_BORDER * sharing.borders / count
    return sharing.program if time < to_beat else None


def _share_out(whole: Program, count: int) -> _Sharing | None:
    if whole.products or sum(term.rows for term in whole.terms) < _FEWEST_ROWS * count * len(whole.terms):
        return None
    program = _with_terms(whole, _parts)
    owners, shares, scratch_rows, largest = _owners(program, count), [], 0, 0.0
    for number in range(count):
        shares.append(_needed_rows(program, {buffer: owner == number for buffer, owner in owners.items()}))
        largest = max(largest, sum(term.rows * term.body.cost for term in shares[-1]) / whole.cost)
        if largest * count > _MOST_REPEATS * min(1, count / 5):
            return None
        scratch_rows = max(scratch_rows, _close_up(shares[-1], program))
    joined = dict(zip(program.terms, map(_joined, *shares), strict=True))
    program = _with_terms(program, lambda term: [joined[term]] if joined[term].rows else [])
    borders = sum(int(np.count_nonzero(np.diff(owner))) for owner in owners.values())
    return _Sharing(dataclasses.replace(program, scratch_rows=scratch_rows, shares=count), largest, borders)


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


def _owners(program: Program, count: int) -> dict[int, Integers]:
    """The share of each row of each output. The results of one row of a costly term stay together."""
    outputs = dict(enumerate(program.output_rows, len(program.inputs)))
    owners = {
        buffer: np.full(rows + 2, -1, np.int8) for buffer, rows in outputs.items()
    }  # and two to drop into
    for term in sorted(program.terms, key=lambda term: term.body.cost):
        slots = [slot for slot in range(term.body.loads, len(term.buffers)) if term.buffers[slot] in outputs]
        if slots and term.body.loads:
            last_target = term.index[slots].max(axis=0)
            rows = np.argsort(last_target, kind="stable")[np.count_nonzero(last_target < 0) :]
            # A sum goes with the last of its rows; in their own order, that would burden the last share.
            mixed = np.random.default_rng(0).permutation(len(rows)) if program.is_ordered else slice(None)
            rows, shares = rows[mixed], _evenly(len(rows), count)[mixed]
            for slot in slots:
                owners[term.buffers[slot]][term.index[slot, rows]] = shares
    return {buffer: _with_constants(owner[:-2], count) for buffer, owner in owners.items()}


def _evenly(size: int, count: int) -> Integers:
    return np.arange(size) * count // max(1, size)


def _with_constants(owner: Integers, count: int) -> Integers:
    """A constant row goes with the computed one before it, as they may have a cache line in common."""
    rows = np.arange(len(owner))
    before = np.maximum.accumulate(np.where(owner >= 0, rows, 0))
    owner = np.where(rows - before <= _NEARBY_ROWS, owner[before], -1)
    owner[owner < 0] = _evenly(int(np.count_nonzero(owner < 0)), count)
    return owner


def _needed_rows(program: Program, wanted: dict[int, NDArray[np.bool_]]) -> list[Term]:
    """Each term, cut down to the rows and stores that lead to the `wanted` rows of the outputs."""
    wanted = wanted | {program.scratch: np.zeros(program.scratch_rows, bool)}
    wanted = {buffer: np.append(rows, [False, False]) for buffer, rows in wanted.items()}  # for −1 and CARRY
    scratch, kept = wanted[program.scratch], []
    for term in reversed(program.terms):
        loads, is_stored = term.body.loads, []
        for (_, mode), buffer, targets in zip(
            term.body.results, term.buffers[loads:], term.index[loads:], strict=True
        ):
            is_wanted = wanted[buffer].take(targets)
            if mode in FOLD_START and term.starts is not None:
                is_wanted = np.repeat(is_wanted[term.starts[1:] - 1], np.diff(term.starts))
            if buffer == program.scratch and mode != INTO:
                scratch[targets] = False  # before this store, the rows held something else
            is_stored.append(is_wanted)
        rows = np.flatnonzero(np.any(is_stored, axis=0))
        index = term.index.take(rows, axis=1)
        index[loads:][~np.take(is_stored, rows, axis=1)] = -1
        for buffer, sources in zip(term.buffers[:loads], index, strict=False):
            if buffer == program.scratch:
                scratch[sources] = True
        kept.append(Term(term.body, term.buffers, index, term.data.take(rows, axis=1), None))
    return kept[::-1]


def _close_up(terms: list[Term], program: Program) -> int:
    """Renumber the scratch rows that `terms` use, and return how many there are."""
    slots = [rows for t in terms for b, rows in zip(t.buffers, t.index, strict=True) if b == program.scratch]
    is_used = np.zeros(program.scratch_rows + 2, bool)
    for rows in slots:
        is_used[rows] = True
    numbers = np.append(np.cumsum(is_used[:-2]) - 1, [-2, -1])
    for rows in slots:
        rows[:] = numbers.take(rows)
    return int(np.count_nonzero(is_used[:-2]))


def _joined(*shares: Term) -> Term:
    starts = np.cumsum([0, *(term.rows for term in shares)], dtype=np.int32)
    index, data = np.hstack([term.index for term in shares]), np.hstack([term.data for term in shares])
    return Term(shares[0].body, shares[0].buffers, index, data, starts)
