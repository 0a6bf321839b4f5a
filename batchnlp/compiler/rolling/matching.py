"""Find the copies of a template on the tape: back to the first state, and from there forward to the last."""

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
    states = {state: state for state in template.following}
    while (earlier := _states_before(tape, template, states)) is not None:
        states = earlier
    loop, inner = Loop([], {}), {*template.following, *template.operations}
    while True:
        copy, places = dict(states), {}
        for number in template.operations:
            found = (each for each in _alike(tape, number, copy, inner) if each not in loop.places)
            if (chosen := next((each for each in found if each not in places), None)) is not None:
                copy[number], places[chosen] = chosen, (number, len(loop.steps))
        states = {state: copy[result] for state, result in template.following.items() if result in copy}
        if not states:
            return loop
        loop.steps.append(copy)
        loop.places.update(places)


def _states_before(tape: Tape, template: Template, states: Copy) -> Copy | None:
    """Those from which one whole step leads to `states`, if there are any."""
    copy = {result: states[state] for state, result in template.following.items()}
    for number in sorted(template.recurrent, reverse=True):
        ours, theirs = tape.values[number], tape.values[copy[number]]
        if ours.signature != theirs.signature:
            return None
        for arg, other in zip(ours.args, theirs.args, strict=True):
            is_inner = arg in template.recurrent or arg in template.following
            if is_inner and copy.setdefault(arg, other) != other:
                return None
    return {state: copy[state] for state in template.following}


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
