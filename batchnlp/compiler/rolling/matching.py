"""Find the copies of a template on the tape: back to the first state, and from there forward to the last."""

import functools
import itertools
from typing import NamedTuple

from batchnlp.compiler.rolling.tape import Tape
from batchnlp.compiler.rolling.template import Template

Copy = dict[int, int]  # for states and operations of the template, the values that they are in one step


class Loop(NamedTuple):
    """The copies of a template.

    Attributes:
        steps: The last ones may lack what nothing reads.
        places: For each value that was matched, its operation of the template and its step.
    """

    steps: list[Copy]
    places: dict[int, tuple[int, int]]


def match(tape: Tape, template: Template) -> Loop:
    inner = {*template.following, *template.operations}
    known = [{number: number for number in inner}]
    while (earlier := _step_before(tape, template, known[-1])) is not None:
        known.append(earlier)
    loop = Loop([], {})
    states: Copy = {}
    while True:
        copy = known.pop() if known else states
        taken = {copy[number] for number in template.operations if number in copy}
        for number in itertools.filterfalse(copy.__contains__, template.operations):
            found = [n for n in _alike(tape, number, copy, inner) if n not in loop.places and n not in taken]
            if found:
                copy[number] = min(found, key=functools.partial(_difference, tape, number))
                taken.add(copy[number])
        states = {state: copy[result] for state, result in template.following.items() if result in copy}
        if not states:
            return loop
        loop.places.update({copy[n]: (n, len(loop.steps)) for n in template.operations if n in copy})
        loop.steps.append(copy)


def _step_before(tape: Tape, template: Template, later: Copy) -> Copy | None:
    """The states and recurrent operations of a whole step that leads to the `later` one, if there is one."""
    copy = {result: later[state] for state, result in template.following.items()}
    for number in sorted(template.recurrent, reverse=True):
        ours, theirs = tape.values[number], tape.values[copy[number]]
        if ours.signature != theirs.signature:
            return None
        for arg, other in zip(ours.args, theirs.args, strict=True):
            is_inner = arg in template.recurrent or arg in template.following
            if is_inner and copy.setdefault(arg, other) != other:
                return None
    return copy


def _alike(tape: Tape, number: int, copy: Copy, inner: set[int]) -> list[int]:
    """The values that do to the `copy` so far what `number` does in the template, on operands no deeper."""
    values, (_, signature, args, *_) = tape.values, tape.values[number]
    first = next(arg for arg in args if arg in inner)
    return [
        user
        for user in (tape.users[copy[first]] if first in copy else ())
        if values[user].signature == signature
        and all(
            copy.get(arg) == other if arg in inner else values[other].height <= values[arg].height
            for arg, other in zip(args, values[user].args, strict=True)
        )
    ]


def _difference(tape: Tape, number: int, other: int) -> int:
    """Between the arguments of two operations. It tells a·s from b·s, which only the operands distinguish."""
    pairs = zip(tape.values[number].args, tape.values[other].args, strict=True)
    values = [(tape.values[a], tape.values[b]) for a, b in pairs if a != b]
    return sum(1 + (a.signature != b.signature) + (a.height != b.height) for a, b in values)
