"""Between two rounds of a thread: deliver the finished instances, close up the lanes, and start new ones."""

import functools
from typing import Any

import numpy as np

from batchnlp.kernels.cpu.native import helper
from batchnlp.kernels.cpu.words import atomic_add, atomic_load, pointer
from batchnlp.kernels.loops.cpu_records import command_at, lowest, population, worker_at

_function = functools.partial(helper, forceinline=False)  # one copy each compiles sooner


@_function
def whole_groups(lanes: int, group: int) -> int:
    """All lanes of the groups that hold one of these."""
    whole, result = (1 << group) - 1, 0
    while lanes:
        span = whole << (lowest(lanes) & -group)
        result, lanes = result | span, lanes & ~span
    return result


@_function
def _transfer(address: int, lanes: int, is_result: int) -> None:
    """Copy the inputs of these lanes' instances into the state, or their results out of it."""
    worker = worker_at(address, 0)
    words, pitch = pointer(worker.results if is_result else worker.inputs, np.int64), 8 * worker.width
    while lanes:
        lane, lanes = lowest(lanes), lanes & lanes - 1
        instance = pointer(worker.instances, np.int64)[lane]
        for item in range(words[0]):
            array, row_stride, column_stride = words[5 * item + 1], words[5 * item + 2], words[5 * item + 3]
            outer, inner = (
                array + instance * column_stride,
                worker.state + words[5 * item + 4] * pitch + 8 * lane,
            )
            if is_result:
                _copy_column(inner, pitch, outer, row_stride, words[5 * item + 5])
            else:
                _copy_column(outer, row_stride, inner, pitch, words[5 * item + 5])


@_function
def _copy_column(source: int, source_stride: int, target: int, target_stride: int, rows: int) -> None:
    while rows:
        pointer(target, np.float64)[0] = pointer(source, np.float64)[0]
        source, target, rows = source + source_stride, target + target_stride, rows - 1


@_function
def _swap(address: int, one: int, other: int) -> None:
    """Let a live lane change places with another, which may be idle. Only what they will read moves."""
    worker, places = worker_at(address, 0), (-1, -1)
    for number in range(worker.count):
        lanes = command_at(worker.commands, number).lanes
        places = number if lanes >> one & 1 else places[0], number if lanes >> other & 1 else places[1]
        if (lanes >> one ^ lanes >> other) & 1:
            command_at(worker.commands, number).lanes ^= 1 << one | 1 << other
    pitch, instances = 8 * worker.width, pointer(worker.instances, np.int64)
    instances[one], instances[other] = instances[other], instances[one]
    first, second = worker.state + 8 * one, worker.state + 8 * other
    for number, source, source_stride, target, target_stride in (
        (places[1], second, pitch, worker.spare, np.int64(8)),
        (places[0], first, pitch, second, pitch),
        (places[1], worker.spare, np.int64(8), first, pitch),
    ):
        if number >= 0:
            live = pointer(command_at(worker.commands, number).live, np.int64)
            for item in range(live[0]):
                row, rows = live[3 * item + 1], live[3 * item + 3]
                _copy_column(
                    source + row * source_stride,
                    source_stride,
                    target + row * target_stride,
                    target_stride,
                    rows,
                )


@_function
def _close_up(address: int, lanes: int, pinned: int, is_rare: int) -> None:
    """Gather the lanes into fewer groups if possible: usual ones at the bottom, rare ones at the top."""
    worker = worker_at(address, 0)
    count = -(-population(lanes) // worker.group) * worker.group
    if population(whole_groups(lanes, worker.group)) > count:
        home = (1 << count) - 1 << (worker.width - count if is_rare else 0)
        strays, room = lanes & ~home & ~pinned, home & worker.usable & ~lanes & ~pinned
        while strays and room:
            _swap(address, lowest(strays), lowest(room))
            strays, room = strays & strays - 1, room & room - 1


@helper
def _census(worker: Any) -> tuple[int, int, int]:
    """The live lanes, those of them that are in a rare branch, and those that cannot move."""
    live = rare = pinned = 0
    for number in range(worker.count):
        command = command_at(worker.commands, number)
        live |= command.lanes
        rare |= command.lanes * command.is_rare
        pinned |= command.lanes * command.holds_factor
    return live, rare, pinned


@_function
def turn_over(address: int) -> bool:
    """Returns whether any lane is live."""
    worker = worker_at(address, 0)
    end, group = command_at(worker.commands, worker.count), worker.group
    _transfer(address, end.lanes, 1)
    worker.finished, end.lanes = worker.finished + population(end.lanes), 0
    worker.cursor, worker.round_cost, worker.round_began = 0, worker.clock - worker.round_began, worker.clock

    # The commands before the first loop cost a group as much for one new lane as for all. Where that is more
    # than its idle lanes lose, the lanes close up instead, and only empty groups start.
    has_more, offered = atomic_load(worker.queue) < worker.total, 0
    for attempt in range(3):
        live, rare, pinned = _census(worker)
        idle = worker.usable & ~live
        offered = idle & ~whole_groups(rare, group)
        loss = worker.waste + population(offered) * worker.round_cost
        if has_more and not rare and loss >= population(whole_groups(offered, group)) * worker.entry_cost:
            worker.waste = 0
            break
        if attempt < 2:
            _close_up(address, rare if attempt == 0 else live & ~rare, pinned | rare * attempt, 1 - attempt)
        elif loss >= population(whole_groups(offered, group)) * worker.entry_cost:
            worker.waste = 0
        else:
            worker.waste += population(offered & whole_groups(live, group)) * worker.round_cost
            offered &= ~whole_groups(live, group)

    started = 0
    if has_more and offered:
        instance = atomic_add(worker.queue, population(offered))
        while offered and instance < worker.total:
            pointer(worker.instances, np.int64)[lowest(offered)] = instance
            started, offered, instance = started | offered & -offered, offered & offered - 1, instance + 1
        _transfer(address, started, 0)
        command_at(worker.commands, 0).lanes = started
    return (live | started) != 0
