"""Guesses at one step of a loop, from stretches of the tape in which the operators repeat."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from batchnlp.compiler.rolling.tape import Tape
from batchnlp.graph.nodes import Constant, Input

_PROBES = (0.5, 0.25, 0.75)  # along the tape
_PROBE_LENGTH = 16
_MOST_PERIODS_TRIED, _MOST_GUESSES = 256, 3
_REPEATS = 3


class Template(NamedTuple):
    """One step, as values of the tape. What it reads besides its states and itself are its *operands*.

    Attributes:
        following: For each state that the step reads, the value that replaces it for the next step.
        recurrent: The operations that lead from the states to those values.
        operations: These and the others that depend on the states, in order.
    """

    following: dict[int, int]
    recurrent: set[int]
    operations: list[int]


def templates(tape: Tape, longest: int) -> Iterator[Template]:
    letters: dict[object, str] = {}
    text = "".join([letters.setdefault(tape.values[i].signature, chr(len(letters))) for i in tape.operations])
    for share in _PROBES:
        middle = int(share * len(text))
        for period in itertools.islice(_periods(text, middle, longest), _MOST_GUESSES):
            start = _boundary(tape, tape.operations[middle - period : middle + period + 1]) + middle - period
            if template := _template(tape, start, period):
                yield template


def _periods(text: str, middle: int, longest: int) -> Iterator[int]:
    """The lengths of the stretches that repeat around `middle`, shortest first."""
    probe, at = text[middle : middle + _PROBE_LENGTH], middle
    for _ in range(_MOST_PERIODS_TRIED):
        at = text.find(probe, at + 1, middle + longest + _PROBE_LENGTH)
        period = at - middle
        first = middle - max(period, _PROBE_LENGTH) * _REPEATS // 2
        if at < 0 or first < 0 or middle < 2 * period:
            return
        if text[first : 2 * middle - first - period] == text[first + period : 2 * middle - first]:
            yield period


def _boundary(tape: Tape, window: list[int]) -> int:
    """Where in a `window` of two periods a step begins: where the fewest values are carried across."""
    period, position = len(window) // 2, {number: i for i, number in enumerate(window)}
    crossings = np.zeros(period + 1, np.int64)  # changes, from one place of a period to the next
    for i, number in enumerate(window[:period]):
        reach = [position[user] - i for user in tape.users[number] if user in position]
        last = i + max((distance for distance in reach if distance <= period), default=0)
        for first, stop in ((i, min(last, period)), (0, max(0, last - period))):
            crossings[first] += 1
            crossings[stop] -= 1
    counts = np.cumsum(crossings[:-1])
    fewest = np.flatnonzero(counts == counts.min())
    # Some may lie between the updates of the states. The bulk of the next step follows the last of them.
    return int(fewest[np.argmax(np.diff(fewest, append=fewest[0] + period))]) + 1


def _template(tape: Tape, start: int, period: int) -> Template | None:
    """The step that `period` operations from the `start`-th would be, if they hold a nonlinear recurrence."""
    values, operations = tape.values, tape.operations[start : start + period]
    earlier = tape.operations[max(0, start - 2 * period) : start - period]
    if start < period or len(operations) < period or not earlier:
        return None
    read = {arg for number in operations for arg in values[number].args}
    if any(_is_unseen_state(tape, arg, earlier) for arg in read):
        return None
    pairs = zip(tape.operations[start - period : start], operations, strict=True)
    following = {state: result for state, result in pairs if state in read}
    # A running total stays outside, and so does whatever else nothing in the recurrence reads.
    outside = {state for state, result in following.items() if _is_total(tape, state, result)}
    while True:
        following = {state: result for state, result in following.items() if state not in outside}
        varying = _depending(tape, operations, set(following)) - _depending(tape, operations, outside)
        recurrent = {result for result in following.values() if result in varying}
        for number in reversed(operations):
            recurrent.update(varying.intersection(values[number].args) if number in recurrent else ())
        recurrent_reads = {arg for number in recurrent for arg in values[number].args}
        idle = {s for s, result in following.items() if result not in varying or s not in recurrent_reads}
        if not idle:
            break
        outside |= {state for state in idle if following[state] in varying}
        following = {state: result for state, result in following.items() if state not in idle}
    if all(_is_linear(tape, number) for number in recurrent):
        return None  # a solver can tell that the loop is linear, but not that a scan is
    return Template(following, recurrent, sorted(varying))


def _is_unseen_state(tape: Tape, number: int, earlier: list[int]) -> bool:
    """Whether a value comes from the step before the last, or from a large node of the loop."""
    value = tape.values[number]
    if value.op is not None:  # a shallow one is only an invariant, which an early step computed first
        return earlier[0] <= number <= earlier[-1] and value.height > tape.values[earlier[0]].height / 2 > 1
    is_computed = not isinstance(value.node, Constant | Input)
    return is_computed and value.node.serial > tape.values[earlier[-1]].node.serial


def _is_total(tape: Tape, state: int, result: int) -> bool:
    """Whether the step only adds to the state, and nothing else reads it."""
    while state < result:
        users = tape.users[state]
        if len(users) != 1 or state in tape.results or tape.values[users[0]].op not in ("add", "sub"):
            return False
        state = users[0]
    return state == result


def _depending(tape: Tape, operations: list[int], sources: set[int]) -> set[int]:
    found = set(sources)
    for number in operations:
        if not found.isdisjoint(tape.values[number].args):
            found.add(number)
    return found - sources


def _is_linear(tape: Tape, number: int) -> bool:
    """In the variables, if its arguments are."""
    op, _, args, *_ = tape.values[number]
    moves = ["x" in tape.values[arg].node.reads for arg in args]
    match op:
        case "add" | "sub" | "neg":
            return True
        case "mul":
            return not all(moves)
        case "div":
            return not moves[1]
        case "where":
            return not moves[0]
    return not any(moves)
