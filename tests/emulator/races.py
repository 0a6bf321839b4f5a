"""Finds races through shadow memory.

Blocks run one after the other, and so do the warps of a block between two barriers. Each element of a
region has a cell of two stamps, its last write and its reads. A stamp tells when and by which thread, so
it shows whether anything orders that access before the present one. Time never goes back, so the stamps of
earlier launches are harmless, and shadows are never cleared.
"""

import numpy as np

from tests.emulator.primitives import compiled, lowest_bit, pointer
from tests.emulator.tables import ALL_LANES, WARP, Problem

# A stamp, from its lowest bit: the thread; another lane of its warp that read too; whether any read of this
# launch was `ld.global.nc`; and the time.
_THREAD, _OTHER_LANE_SHIFT, _CONSTANT, _TIME_SHIFT = 1023, 10, 1 << 15, 16
_WRITE, _READS, _CELL_BYTES = 0, 1, 16
_NO_RACE = Problem.NONE.value


@compiled
def reserve(state, size):
    """The address of `size` bytes that last until the launch ends. The caller checks `shadow_top`."""
    state.shadow_top += size
    return state.shadow_top - size


@compiled
def refine(state, region, grain, is_fresh):
    """Give the region a cell for every `1 << grain` bytes."""
    count = (region.size >> grain) + 1
    address = reserve(state, count * _CELL_BYTES)
    if not is_fresh and state.shadow_top <= state.shadow_end:
        old, new = pointer(region.cells, np.int64), pointer(address, np.int64)
        for cell in range(count):
            source = cell >> (region.grain - grain)
            new[2 * cell + _WRITE], new[2 * cell + _READS] = (
                old[2 * source + _WRITE],
                old[2 * source + _READS],
            )
    region.cells, region.grain = address, grain


@compiled
def meet(state, masks, lanes):
    """`bar.warp.sync`: each of `lanes` learns all that the lanes of its mask know."""
    state.clock += 1
    while lanes:
        members = masks[lowest_bit(lanes)] & ALL_LANES
        lanes &= ~members
        if members == ALL_LANES:
            state.warp_met = state.clock
            return
        for earlier in range(WARP):
            latest = state.clock if members >> earlier & 1 else 0
            for lane in range(WARP):
                latest = max(latest, state.seen[earlier, lane] if members >> lane & 1 else 0)
            for lane in range(WARP):
                if members >> lane & 1:
                    state.seen[earlier, lane] = latest


@compiled
def _race(state, time, other, thread, horizon):
    """What keeps an access by `other` at `time` from being ordered before the present one by `thread`."""
    if time < horizon:
        return _NO_RACE
    if time < state.block_began:
        return Problem.RACE_BETWEEN_BLOCKS.value
    if time < state.barrier_passed or other == thread:
        return _NO_RACE
    if other // WARP != thread // WARP:
        return Problem.RACE_BETWEEN_WARPS.value
    if time < state.warp_met or time < state.seen[other % WARP, thread % WARP]:
        return _NO_RACE
    return Problem.RACE_BETWEEN_LANES.value


@compiled
def _race_with_reads(state, stamp, thread, horizon):
    """The race, and the reader that it is with."""
    time, reader = stamp >> _TIME_SHIFT, stamp & _THREAD
    race = _race(state, time, reader, thread, horizon)
    if race == _NO_RACE:
        reader = reader & -WARP | (stamp >> _OTHER_LANE_SHIFT) % WARP
        race = _race(state, time, reader, thread, horizon)
    return race, reader


@compiled
def note_read(state, region, offset, size, thread, horizon, is_constant):
    """The problem with this load, if any. What happened before `horizon` does not count."""
    cells = pointer(region.cells, np.int64)
    for cell in range(offset >> region.grain, (offset + size) >> region.grain):
        written, reads = cells[2 * cell + _WRITE], cells[2 * cell + _READS]
        if written >> _TIME_SHIFT >= horizon:
            state.other_thread = written & _THREAD
            if is_constant:
                return Problem.NOT_CONSTANT.value
            race = _race(state, written >> _TIME_SHIFT, written & _THREAD, thread, horizon)
            if race != _NO_RACE:
                return race
        flag, race, other = _CONSTANT * is_constant, _NO_RACE, thread
        if reads >> _TIME_SHIFT >= horizon:
            flag |= reads & _CONSTANT
            race, other = _race_with_reads(state, reads, thread, horizon)
        if race == _NO_RACE or race == Problem.RACE_BETWEEN_LANES.value:
            other_lane = (thread if race == _NO_RACE else other) % WARP
            reads = state.clock << _TIME_SHIFT | other_lane << _OTHER_LANE_SHIFT | thread
        # Otherwise the older read stays: a write that races with this one also races with that.
        cells[2 * cell + _READS] = reads | flag
    return _NO_RACE


@compiled
def note_write(state, region, offset, size, thread, horizon, is_unchanged):
    """The problem with this store, if any. Threads may store the same value in one place."""
    cells = pointer(region.cells, np.int64)
    for cell in range(offset >> region.grain, (offset + size) >> region.grain):
        written, reads = cells[2 * cell + _WRITE], cells[2 * cell + _READS]
        if reads >> _TIME_SHIFT >= horizon:
            race, state.other_thread = _race_with_reads(state, reads, thread, horizon)
            if reads & _CONSTANT:
                return Problem.NOT_CONSTANT.value
            if race != _NO_RACE:
                return race
        race = _race(state, written >> _TIME_SHIFT, written & _THREAD, thread, horizon)
        if race == _NO_RACE:
            cells[2 * cell + _WRITE] = state.clock << _TIME_SHIFT | thread
        elif not is_unchanged:
            state.other_thread = written & _THREAD
            return race
    return _NO_RACE
