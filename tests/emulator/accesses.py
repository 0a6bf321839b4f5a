"""A warp's loads and stores: checked, counted and carried out."""

import numpy as np

from tests.emulator import races, tables
from tests.emulator.primitives import compiled, lowest_bit, pointer
from tests.emulator.tables import SECTOR, VISIT, WARP, Mode, Opcode, Problem

_BANKS = 32  # of shared memory, four bytes wide
_VISIT_BYTES = VISIT.itemsize


@compiled
def access(state, regions, instruction, registers, mask):
    """Whether it went well. If not, `state` says why."""
    is_store = instruction.opcode == Opcode.STORE
    size = instruction.size * instruction.count
    global_lanes = shared_words = 0
    state.request += 1
    # Most loads are of indices and parameters, which many lanes share and which nobody may write.
    is_repeatable = instruction.is_constant or instruction.mode == Mode.PARAM
    last_lane = last_base = -1
    while mask:
        lane = lowest_bit(mask)
        mask &= mask - 1
        base = registers[instruction.operands[0], lane]
        if is_repeatable and last_lane >= 0 and base == last_base:
            for element in range(instruction.count):
                number = instruction.operands[1 + element]
                registers[number, lane] = registers[number, last_lane]
            global_lanes += instruction.is_constant
            continue
        last_lane, last_base = lane, base
        space, address = _resolve(instruction, base)
        thread = state.warp * WARP + lane
        problem = Problem.MISALIGNED.value if address & (size - 1) else Problem.NONE.value
        if space == Mode.PARAM.value:
            host, offset, room = state.parameters, address, state.parameter_bytes
        elif space == Mode.LOCAL.value:
            host, offset, room = state.local + thread * state.local_bytes, address, state.local_bytes
        else:
            is_shared = space == Mode.SHARED.value
            row = address >> tables.SLOT_BITS
            if is_shared:
                row = tables.FIRST_SHARED + (address >> tables.SHARED_SLOT_BITS)
            region = regions[row if 0 <= row < len(regions) else 0]
            host, offset, room = region.host, address - region.start, region.size
            if not problem and 0 <= offset <= room - size:
                if region.launch != state.launch_began or instruction.size < 1 << region.grain:
                    problem = _open(state, region, instruction.size)
                if not problem:
                    horizon = state.block_began if is_shared else state.launch_began
                    if is_store:
                        is_same = _is_stored(instruction, registers, lane, host + offset)
                        problem = races.note_write(state, region, offset, size, thread, horizon, is_same)
                    else:
                        is_constant = instruction.is_constant
                        problem = races.note_read(state, region, offset, size, thread, horizon, is_constant)
                if state.is_counting and not problem:
                    if is_shared:
                        shared_words = _list_words(state, address, size, shared_words)
                    else:
                        global_lanes += 1
                        _visit(state, region, offset, is_store)
        if not 0 <= offset <= room - size:
            problem = Problem.OUT_OF_BOUNDS.value
        if problem:
            state.problem, state.lane, state.address = problem, lane, address
            return False
        for element in range(instruction.count):
            place, number = host + offset + element * instruction.size, instruction.operands[1 + element]
            if is_store:
                _store(place, instruction.size, registers[number, lane])
            else:
                registers[number, lane] = _load(place, instruction.size, instruction.is_signed)
    if state.is_counting:
        _count(state, is_store, global_lanes * size, shared_words)
    return True


@compiled
def _resolve(instruction, base):
    """The space, and the address in it."""
    space, address = np.int64(instruction.mode), base + instruction.immediate
    if space == Mode.GENERIC.value:
        window = address >> tables.SLOT_BITS << tables.SLOT_BITS
        if window == tables.LOCAL_WINDOW:
            return Mode.LOCAL.value, address - window
        space = Mode.SHARED.value if window == tables.SHARED_WINDOW else Mode.GLOBAL.value
    return space, address & 0xFFFFFFFF if space == Mode.SHARED.value else address


@compiled
def _open(state, region, size):
    """Make the region's shadow, at the launch's first access to it or at a narrower one."""
    if region.card != state.card and region.card != tables.EVERY_CARD:
        return Problem.OTHER_CARD.value
    is_fresh = region.launch != state.launch_began
    if is_fresh:
        region.launch = state.launch_began
        region.sectors = races.reserve(state, 8 * (region.size // SECTOR + 1))
    races.refine(state, region, lowest_bit(size), is_fresh)
    return Problem.NONE.value if state.shadow_top <= state.shadow_end else Problem.SHADOW_FULL.value


@compiled
def _load(place, size, is_signed):
    if size == 8:
        return pointer(place, np.int64)[0]
    if size == 4:
        value = np.int64(pointer(place, np.int32)[0])
    elif size == 2:
        value = np.int64(pointer(place, np.int16)[0])
    else:
        value = np.int64(pointer(place, np.int8)[0])
    return value if is_signed else value & ((1 << 8 * size) - 1)


@compiled
def _store(place, size, value):
    if size == 8:
        pointer(place, np.int64)[0] = value
    elif size == 4:
        pointer(place, np.int32)[0] = value
    elif size == 2:
        pointer(place, np.int16)[0] = value
    else:
        pointer(place, np.int8)[0] = value


@compiled
def _is_stored(instruction, registers, lane, place):
    """Whether memory already holds what the lane stores."""
    for element in range(instruction.count):
        held = _load(place + element * instruction.size, instruction.size, False)
        if (held ^ registers[instruction.operands[1 + element], lane]) << (64 - 8 * instruction.size):
            return False
    return True


@compiled
def _visit(state, region, offset, is_store):
    """Count a sector once for each request. Its row is believed only if that row names it."""
    rows, sector = pointer(region.sectors, np.int64), (region.start + offset) // SECTOR
    row = rows[offset // SECTOR]
    if not 0 <= row < state.visit_count or _visit_at(state, row).sector != sector:
        row = rows[offset // SECTOR] = state.visit_count
        state.visit_count += 1
        first = _visit_at(state, row)
        first.sector, first.loads, first.stores, first.last_request = sector, 0, 0, 0
    visit = _visit_at(state, row)
    if visit.last_request != state.request:
        visit.last_request = state.request
        visit.stores += is_store
        visit.loads += not is_store


@compiled
def _visit_at(state, row):
    return pointer(state.visits + row * _VISIT_BYTES, VISIT)


@compiled
def _list_words(state, address, size, count):
    """Add an access's words of shared memory to the request's distinct ones, and return their number."""
    for word in range(address // 4, (address + size + 3) // 4):
        position = 0
        while position < count and state.spare[position] != word:
            position += 1
        state.spare[position] = word
        count = max(count, position + 1)
    return count


@compiled
def _count(state, is_store, global_bytes, shared_words):
    if is_store:
        state.store_requests += global_bytes > 0
        state.store_bytes += global_bytes
    else:
        state.load_requests += global_bytes > 0
        state.load_bytes += global_bytes
    if shared_words:
        # A bank serves one word at a time. A request has at most 4 * WARP, so the tallies fit after them.
        tallies, most = 4 * WARP, 0
        for bank in range(_BANKS):
            state.spare[tallies + bank] = 0
        for position in range(shared_words):
            tally = tallies + state.spare[position] % _BANKS
            state.spare[tally] += 1
            most = max(most, state.spare[tally])
        state.shared_requests += 1
        state.shared_wavefronts += most
