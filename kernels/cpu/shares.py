"""Share out a program among threads, which then need not wait, and keep a large model's sums in the cache."""

import dataclasses
import functools
import weakref
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchnlp.kernels.ir.program import INTO, Program, Term
from batchnlp.kernels.ir.shares import MOST_PARTS, Owners, cut_down, light_results_apart, with_terms

_FEWEST_ROWS = 4  # of an average term in each share
_NEARBY_ROWS = 8
_MOST_REPEATS = 1.5  # the work of two halves, over that of the whole
_CYCLES_AT_A_BORDER = 400  # for a cache line to go back and forth

Integers = NDArray[np.integer]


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
        count, min(MOST_PARTS, sum(term.rows for term in terms) // _FEWEST_ROWS) // max(1, len(terms))
    )
    if count < 2 or program.products or program.is_recurrent:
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
    program = with_terms(whole, _parts)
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
        pending += [(cut_down(part, owners, half), half) for half in (numbers[middle:], numbers[:middle])]
        if part is program and sum(half.cost for half, _ in pending) > _MOST_REPEATS * whole.cost:
            return None
    joined = dict(zip(program.terms, map(_joined, *(share.terms for share in shares)), strict=True))
    program = with_terms(program, lambda term: [joined[term]] if joined[term].rows else [])
    return _Sharing(
        dataclasses.replace(program, scratch_rows=max(share.scratch_rows for share in shares), shares=count),
        max(share.cost for share in shares) / program.cost,
        _borders(owners),
    )


def _parts(term: Term) -> list[Term]:
    return [*light_results_apart(term, [i for i, (_, mode) in enumerate(term.body.results) if mode == INTO])]


def _owners(program: Program, count: int, by_sums: bool) -> Owners:
    """Give each row of the outputs to a share, so that the results of one row of a costly term stay together.

    Each term's rows are sorted by the last output row that they write, counting only their sums if `by_sums`,
    and dealt out evenly. Costlier terms come later, and overrule the others.
    """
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


def _joined(*shares: Term) -> Term:
    starts = np.cumsum([0, *(term.rows for term in shares)], dtype=np.int32)
    index, data = np.hstack([term.index for term in shares]), np.hstack([term.data for term in shares])
    return Term(shares[0].body, shares[0].buffers, index, data, starts)
