"""A thread's native loop: round after round of commands, each on the vectors that have a lane there."""

from collections.abc import Callable
from typing import Any

import numpy as np

from batchnlp.kernels.cpu.lanes import lane_operations
from batchnlp.kernels.cpu.native import helper
from batchnlp.kernels.cpu.records import TILE_BYTES, VIEW_BYTES, step_at, tile_at, view_at
from batchnlp.kernels.cpu.words import call, pointer, stack_words
from batchnlp.kernels.ir.commands import ACTIVE, DIRECT, SCRATCH, STATE
from batchnlp.kernels.loops.cpu_records import (
    DONE,
    EVALUATE,
    FACTOR_TASK,
    PAUSED,
    command_at,
    lowest,
    population,
    worker_at,
)
from batchnlp.kernels.loops.cpu_turnover import turn_over, whole_groups

_REAL = np.dtype(np.float64)
_TILE_WORDS = (TILE_BYTES + 3 * VIEW_BYTES) // 8


def _make_copy() -> Any:
    ops = lane_operations(_REAL)
    load, store, where, lanes = ops.load, ops.store, ops.where, ops.width

    @helper
    def copy(worker: Any, copies: int, origin: int, first: int, stop: int, is_masked: bool) -> None:
        """Copy rows from the array at `origin` to the state, in all lanes of a range or the active ones."""
        words, width = pointer(copies, np.int64), worker.width
        source, state = pointer(origin, np.float64), pointer(worker.state, np.float64)
        for item in range(words[0]):
            start, offset = words[3 * item + 2] * width, (words[3 * item + 1] - words[3 * item + 2]) * width
            end = start + words[3 * item + 3] * width
            if not is_masked and stop - first == width:
                for at in range(start, end):
                    state[at] = source[at + offset]
                continue
            while start < end:
                for column in range(first, stop, lanes):
                    at, is_active = start + column, load(state, ACTIVE * width + column) != 0.0
                    store(state, at, where(is_active, load(source, at + offset), load(state, at)))
                start += width

    return copy


def make_rounds() -> Callable[[int], int]:
    copy = _make_copy()

    def rounds(address: int) -> int:
        """Returns `DONE`, `PAUSED`, or the number of a command that needs Python."""
        worker, tile = worker_at(address, 0), stack_words(_TILE_WORDS)
        commands, width, group = worker.commands, worker.width, worker.group
        state, window = pointer(worker.state, np.float64), tile_at(tile, 0)
        window.shift, window.ahead, window.registers = 0, 1, worker.registers
        for buffer in range(3):
            view = view_at(tile + TILE_BYTES, buffer)
            view.row_stride, view.column_stride = 8 * width, 8

        while True:
            number = worker.cursor
            if number == worker.count:
                if not turn_over(address):
                    return DONE
                continue
            command = command_at(commands, number)
            lanes = command.lanes
            if lanes == 0:
                worker.cursor += 1
                continue
            if command.credit <= 0:
                return number
            if worker.budget <= 0:
                return PAUSED

            busy = whole_groups(lanes, group)
            vectors = population(busy) // group
            command.entered, command.credit = worker.clock, command.credit - vectors
            worker.clock, worker.budget = (
                worker.clock + command.cost,
                worker.budget - (1 + command.cost) * vectors,
            )
            for lane in range(width):
                state[ACTIVE * width + lane] = lanes >> lane & 1
            if command.kind == FACTOR_TASK:
                for block in range(width // group):
                    if busy >> block * group & 1:
                        call(command.task, (command.job, np.int64(0), block, np.int64(0)))
            elif command.kind == EVALUATE:
                # Lanes that wait elsewhere compute along, and most need not be shielded from the results.
                others, shielded = pointer(command.disturbs, np.int64), 0
                for i in range(1, others[0] + 1):
                    shielded |= command_at(commands, others[i]).lanes
                while busy:
                    first = lowest(busy)
                    stop = first + lowest(~(busy >> first))
                    span = (1 << stop) - (1 << first)
                    busy -= span
                    window.width = stop - first
                    view_at(tile + TILE_BYTES, STATE).address = worker.state + 8 * first
                    direct = worker.shadow if shielded & span else worker.state
                    view_at(tile + TILE_BYTES, DIRECT).address = direct + 8 * first
                    view_at(tile + TILE_BYTES, SCRATCH).address = worker.scratch + 8 * first
                    steps = pointer(command.steps, np.int64)
                    for i in range(1, steps[0] + 1):
                        step = step_at(steps[i], 0)
                        call(step.kernel, (steps[i], tile, np.int64(0), step.rows))
                    for is_direct in range(2 if shielded & span else 1):
                        copies = command.direct if is_direct else command.deferred
                        copy(
                            worker,
                            copies,
                            direct if is_direct else worker.scratch,
                            first,
                            stop,
                            lanes & span != span,
                        )

            passing = lanes
            if command.condition >= 0:
                passing = 0
                for lane in range(width):
                    passing |= (state[command.condition * width + lane] != 0.0) << lane
            command.lanes = 0
            command_at(commands, command.then).lanes |= lanes & passing
            command_at(commands, command.otherwise).lanes |= lanes & ~passing
            head = min(command.then, command.otherwise)
            is_hurried = head <= number and command.is_inner and _is_worth_a_pass(worker, head)
            worker.cursor = head if is_hurried else number + 1

    return rounds


@helper
def _is_worth_a_pass(worker: Any, number: int) -> bool:
    """Whether lanes that go back in an inner loop should do so now, or wait to be joined in the next round.

    Now, their neighbours idle for a pass. Waiting, they idle themselves for the rest of a round.
    """
    head = command_at(worker.commands, number)
    waiting, one_pass = population(head.lanes), worker.clock - head.entered
    neighbours = population(whole_groups(head.lanes, worker.group)) - waiting
    rest = max(worker.round_cost, worker.clock - worker.round_began) - one_pass
    return (
        waiting > 0
        and neighbours * one_pass <= waiting * rest
        and worker.clock - worker.round_began < 4 * worker.round_cost
    )
