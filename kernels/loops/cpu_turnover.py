"""Between two rounds of a thread: deliver the finished instances, close up the lanes, and start new ones."""

from typing import Any

import numpy as np

from batchnlp.kernels.cpu.native import lane_count
from batchnlp.kernels.loops.cpu_masks import copy_vector, transpose_block
from batchnlp.kernels.loops.cpu_records import TRANSFER, command_of
from batchnlp.kernels.tracing.scalars import Record, Words, chosen
from batchnlp.kernels.tracing.statements import traced

# An instance that starts beside running ones costs this many times the commands before the first loop, since
# it goes on to take other branches than its neighbours.
_OUT_OF_STEP = 3


@traced
def whole_groups(lanes: Any, group: Any) -> Any:
    """All lanes of the groups that hold one of these."""
    whole, result = (1 << group) - 1, 0
    while lanes:
        span = whole << (lanes.lowest_bit() & -group)
        result, lanes = result | span, lanes & ~span
    return result


@traced
def _copy_column(source: Any, source_stride: Any, target: Any, target_stride: Any, rows: Any) -> None:
    for row in range(rows):
        Words(target + row * target_stride)[0] = Words(source + row * source_stride)[0]


@traced
def _transfer_vectors(worker: Any, lanes: Any, transfer: Any, array: Any, is_result: bool) -> Any:
    """Copy for the vectors that are wholly among the lanes, if the array's layout suits. Returns the rest."""
    width, pitch, instances = lane_count(np.dtype(np.float64)), 8 * worker.width, Words(worker.instances)
    whole, start, rows = (1 << width) - 1, worker.state + transfer.first_row * pitch, transfer.rows
    row_stride, column_stride = transfer.row_stride, transfer.column_stride
    for first in range(0, worker.width, width):
        if lanes >> first & whole == whole:
            if (row_stride == 8) & (rows >= width):
                lanes &= ~(whole << first)
                columns = _addresses(array, column_stride, instances, first, width)
                for row in range(0, rows, width):
                    top = min(row, rows - width)
                    transpose_block(start + top * pitch + 8 * first, pitch, columns, 8 * top, is_result)
            elif not is_result and column_stride == 8:  # lanes that start together take adjacent instances
                lanes &= ~(whole << first)
                source = array + 8 * instances[first]
                for row in range(rows):
                    copy_vector(source + row * row_stride, start + row * pitch + 8 * first)
    return lanes


def _addresses(array: Any, column_stride: Any, instances: Words, first: Any, count: int) -> list[Any]:
    return [array + instances[first + lane] * column_stride for lane in range(count)]


@traced
def _transfer(worker: Any, lanes: Any, is_result: bool) -> None:
    """Copy the inputs of these lanes' instances into the state, or their results out of it."""
    state, pitch, instances = worker.state, 8 * worker.width, Words(worker.instances)
    first, stop = (worker.inputs, worker.transfer_count) if is_result else (0, worker.inputs)
    if lanes:
        for number in range(first, stop):
            transfer, array, left = (
                Record(TRANSFER, worker.transfers, number),
                Words(worker.arrays)[number],
                lanes,
            )
            row_stride, column_stride, rows = transfer.row_stride, transfer.column_stride, transfer.rows
            start = state + transfer.first_row * pitch
            if not is_result:
                left = chosen(column_stride == 0, lanes & ~worker.seated, lanes)
            left = _transfer_vectors(worker, left, transfer, array, is_result)
            while left:
                lane, left = left.lowest_bit(), left & left - 1
                outer, inner = array + instances[lane] * column_stride, start + 8 * lane
                if is_result:
                    _copy_column(inner, pitch, outer, row_stride, rows)
                else:
                    _copy_column(outer, row_stride, inner, pitch, rows)


@traced
def _move_live(
    worker: Any, number: Any, source: Any, source_stride: Any, target: Any, target_stride: Any
) -> None:
    """Copy the rows of a column that are live at a command, or none for −1."""
    if number >= 0:
        live = Words(command_of(worker, number).live)
        for item in range(live[0]):
            row, rows = live[3 * item + 1], live[3 * item + 3]
            _copy_column(
                source + row * source_stride, source_stride, target + row * target_stride, target_stride, rows
            )


@traced
def _swap(worker: Any, one: Any, other: Any) -> None:
    """Let a live lane change places with another, which may be idle. Only what they will read moves."""
    one_at = other_at = -1
    for number in range(worker.count):
        lanes = command_of(worker, number).lanes
        one_at = chosen(lanes >> one & 1 != 0, number, one_at)
        other_at = chosen(lanes >> other & 1 != 0, number, other_at)
        if (lanes >> one ^ lanes >> other) & 1:
            command_of(worker, number).lanes ^= 1 << one | 1 << other
    pitch, instances = 8 * worker.width, Words(worker.instances)
    instances[one], instances[other] = instances[other], instances[one]
    first, second = worker.state + 8 * one, worker.state + 8 * other
    _move_live(worker, other_at, second, pitch, worker.spare, 8)
    _move_live(worker, one_at, first, pitch, second, pitch)
    _move_live(worker, other_at, worker.spare, 8, first, pitch)


@traced
def _close_up(worker: Any, lanes: Any, pinned: Any, is_rare: Any) -> None:
    """Gather the lanes into fewer groups if possible: usual ones at the bottom, rare ones at the top."""
    count = lanes.bit_count() + worker.group - 1 & -worker.group
    if whole_groups(lanes, worker.group).bit_count() > count:
        home = (1 << count) - 1 << chosen(is_rare, worker.width - count, 0)
        strays, room = lanes & ~home & ~pinned, home & worker.usable & ~lanes & ~pinned
        while (strays != 0) & (room != 0):
            _swap(worker, strays.lowest_bit(), room.lowest_bit())
            strays, room = strays & strays - 1, room & room - 1


@traced
def _census(worker: Any) -> tuple[Any, Any, Any]:
    """The live lanes, those of them that are in a rare branch, and those that cannot move."""
    live = rare = pinned = 0
    for number in range(worker.count):
        command = command_of(worker, number)
        live |= command.lanes
        rare |= command.lanes * command.is_rare
        pinned |= command.lanes * command.holds_factor
    return live, rare, pinned


@traced
def turn_over(worker: Any) -> Any:
    """Returns the lanes that are live."""
    end, group, queue = command_of(worker, worker.count), worker.group, Words(worker.queue)
    _transfer(worker, end.lanes, True)
    worker.finished, end.lanes = worker.finished + end.lanes.bit_count(), 0
    worker.cursor, worker.round_cost, worker.round_began = 0, worker.clock - worker.round_began, worker.clock

    # The commands before the first loop cost a group as much for one new lane as for all. Where that is more
    # than its idle lanes lose, the lanes close up instead: first the rare ones, and then the others. If that
    # does not help either, only empty groups start.
    has_more = queue.atomic_load() < worker.total
    live: Any = 0
    offered: Any = 0
    for attempt in range(3):
        live, rare, pinned = _census(worker)
        offered = worker.usable & ~live & ~whole_groups(rare, group)
        loss = worker.waste + offered.bit_count() * worker.round_cost
        pays = loss >= whole_groups(offered, group).bit_count() * worker.entry_cost * _OUT_OF_STEP
        if pays & ((has_more & (rare == 0)) | (attempt == 2)):
            worker.waste = 0
            break
        if attempt < 2:
            _close_up(worker, chosen(attempt == 0, rare, live & ~rare), pinned | rare * attempt, attempt == 0)
        else:
            beside = whole_groups(live, group)
            worker.waste += (offered & beside).bit_count() * worker.round_cost
            offered &= ~beside

    started = 0
    if has_more & (offered != 0):
        instance = queue.atomic_add(offered.bit_count())
        while (offered != 0) & (instance < worker.total):
            Words(worker.instances)[offered.lowest_bit()] = instance
            started, offered, instance = started | offered & -offered, offered & offered - 1, instance + 1
        _transfer(worker, started, False)
        command_of(worker, 0).lanes, worker.seated = started, worker.seated | started
    return live | started
