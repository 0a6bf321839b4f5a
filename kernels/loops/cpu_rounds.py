"""A thread's native loop: round after round of commands, each on the vectors that have a lane there."""

from typing import Any

from llvmlite import ir

from batchnlp.kernels.cpu.records import STEP, TILE, TILE_BYTES, VIEW
from batchnlp.kernels.ir.commands import ACTIVE, DIRECT, SCRATCH, STATE
from batchnlp.kernels.loops.cpu_masks import copy_rows, mark, nonzero
from batchnlp.kernels.loops.cpu_records import DONE, EVALUATE, PAUSED, TASK, WORKER, command_of
from batchnlp.kernels.loops.cpu_turnover import turn_over, whole_groups
from batchnlp.kernels.tracing.scalars import Record, Words, call, chosen
from batchnlp.kernels.tracing.statements import traced, word_function

_GOING_ON = min(DONE, PAUSED) - 1


def make_rounds() -> ir.Function:
    return word_function(rounds, 1)


@traced
def rounds(address: Any) -> Any:
    """Returns `DONE`, `PAUSED`, or the number of a command that needs Python."""
    worker, outcome = Record(WORKER, address), _GOING_ON
    while outcome == _GOING_ON:
        number = worker.cursor
        command = command_of(worker, number)
        if number == worker.count:
            outcome = chosen(turn_over(worker) == 0, DONE, _GOING_ON)
        elif command.lanes == 0:
            worker.cursor = number + 1
        elif command.credit <= 0:
            outcome = number
        elif worker.budget <= 0:
            outcome = PAUSED
        else:
            _act(worker, command)
            _jump(worker, command, number)
    return outcome


@traced
def _act(worker: Any, command: Any) -> None:
    busy, group = whole_groups(command.lanes, worker.group), worker.group
    vectors = busy.bit_count() >> group.lowest_bit()
    command.entered, command.credit = worker.clock, command.credit - vectors
    worker.clock, worker.budget = worker.clock + command.cost, worker.budget - (1 + command.cost) * vectors
    if command.kind == EVALUATE:
        _evaluate(worker, command, busy)
    elif command.kind == TASK:
        mark(worker, ACTIVE, command.lanes)
        for first in range(0, worker.width, group):
            if busy >> first & 1:
                call(command.task, command.job, 0, first >> group.lowest_bit(), 0)


@traced
def _evaluate(worker: Any, command: Any, busy: Any) -> None:
    """Run the steps on each range of adjacent `busy` lanes."""
    # Lanes that wait elsewhere compute along, and most need not be shielded from the results.
    others, shielded = Words(command.disturbs), 0
    for i in range(1, others[0] + 1):
        shielded |= command_of(worker, others[i]).lanes
    tile, steps = worker.tile, Words(command.steps)
    while busy:
        first = busy.lowest_bit()
        stop = first + (~(busy >> first)).lowest_bit()
        span = (1 << stop) - (1 << first)
        busy -= span
        direct = chosen(shielded & span != 0, worker.shadow, worker.state)
        Record(TILE, tile).width = stop - first
        Record(VIEW, tile + TILE_BYTES, STATE).address = worker.state + 8 * first
        Record(VIEW, tile + TILE_BYTES, DIRECT).address = direct + 8 * first
        Record(VIEW, tile + TILE_BYTES, SCRATCH).address = worker.scratch + 8 * first
        for i in range(1, steps[0] + 1):
            step = Record(STEP, steps[i])
            call(step.kernel, steps[i], tile, 0, step.rows)
        copy_rows(worker, command.moved, worker.state, first, stop, command.lanes & span)
        copy_rows(worker, command.deferred, worker.scratch, first, stop, command.lanes & span)
        if shielded & span:
            copy_rows(worker, command.direct, direct, first, stop, command.lanes & span)


@traced
def _jump(worker: Any, command: Any, number: Any) -> None:
    """Send the command's lanes on, and choose the next command."""
    lanes = passing = command.lanes
    if command.condition >= 0:
        passing = nonzero(worker, command.condition)
    command.lanes = 0
    command_of(worker, command.then).lanes |= lanes & passing
    command_of(worker, command.otherwise).lanes |= lanes & ~passing
    head, worker.cursor = min(command.then, command.otherwise), number + 1
    if (head <= number) & (command.is_inner != 0):
        worker.cursor = chosen(_is_worth_a_pass(worker, command_of(worker, head)), head, number + 1)


@traced
def _is_worth_a_pass(worker: Any, head: Any) -> Any:
    """Whether lanes that go back in an inner loop should do so now, or wait to be joined in the next round.

    Now, their neighbours idle for a pass. Waiting, they idle themselves for the rest of a round.
    """
    waiting, one_pass = head.lanes.bit_count(), worker.clock - head.entered
    neighbours = whole_groups(head.lanes, worker.group).bit_count() - waiting
    rest = max(worker.round_cost, worker.clock - worker.round_began) - one_pass
    is_early = worker.clock - worker.round_began < 4 * worker.round_cost
    return (waiting > 0) & (neighbours * one_pass <= waiting * rest) & is_early
