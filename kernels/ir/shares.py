"""Shares of a program: each gives some rows of the outputs, and runs just the terms' rows that those need.

A row that two shares need is run twice. In return no share waits for another or reads what it wrote.
"""

import dataclasses
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from batchnlp.kernels.ir.program import CARRY, FOLD_START, INTO, Program, Stage, Term

MOST_PARTS = 4096  # shares times terms, each of which takes Python 0.1 ms or more to make
_LIGHT_COST = 4

# For each output buffer, the share of each row. Two entries of −1 follow, which rows −1 and `CARRY` index.
Owners = dict[int, NDArray[np.integer]]


def with_terms(program: Program, replace: Callable[[Term], list[Term]]) -> Program:
    stages = [Stage([new for term in stage.terms for new in replace(term)], []) for stage in program.stages]
    return dataclasses.replace(program, stages=stages)


def light_results_apart(term: Term, summands: list[int]) -> tuple[Term, ...]:
    """Give the cheap `summands` of a costly term a term of their own, so that their shares repeat less."""
    light = [i for i in summands if term.body.only([i])[0].cost <= _LIGHT_COST]
    if not light or 3 * term.body.only(light)[0].cost > term.body.cost:
        return (term,)
    return term.only([i for i in range(len(term.body.results)) if i not in light]), term.only(light)


def cut_down(program: Program, owners: Owners, numbers: range) -> Program:
    """The program cut down to the rows and stores that lead to the outputs whose owners are in `numbers`."""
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
        kept[term] = Term(term.body, term.buffers, index, term.data.take(rows, axis=1), None)
        for buffer, sources in zip(term.buffers[:loads], kept[term].reached, strict=False):
            if buffer == program.scratch:
                is_live[sources] = True
    return _closed_up(with_terms(program, lambda term: [kept[term]]))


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
