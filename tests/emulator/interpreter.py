"""Runs the blocks of a launch, a warp at a time from barrier to barrier."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path

import numba
import numpy as np

from tests.emulator import collectives, races, tables
from tests.emulator.accesses import access
from tests.emulator.primitives import ballot, bit_count, call, compiled, lowest_bit, pointer
from tests.emulator.tables import ALL_LANES, WARP, Mode, Opcode, Problem

_NOWHERE = 1 << 62
_OPERANDS = tables.INSTRUCTION.fields["operands"][1]
_INSTRUCTION_BYTES = tables.INSTRUCTION.itemsize
_FIRST_CONSTANT = len(tables.SPECIAL_REGISTERS)
_SOURCES = ("accesses", "collectives", "interpreter", "primitives", "races", "tables")


@functools.cache
def interpreter() -> Callable[..., None]:
    """`run(states, regions, code, constants, files, blocks)`, which reports in `states[0]`.

    `files` has the registers of each warp, or one set for all if the kernel has no barrier.
    """
    sources = b"".join(Path(__file__).with_name(f"{name}.py").read_bytes() for name in _SOURCES)
    version = hashlib.sha256(sources).hexdigest()

    @numba.njit(cache=True, _nrt=False)
    def run(states, regions, code, constants, files, blocks):
        _ = version  # Numba's cache watches this file alone, but its key includes the closure
        _run_launch(states[0], regions, code, constants, files, blocks)

    return run


@compiled
def _run_launch(state, regions, code, constants, files, blocks):
    state.clock += 1
    state.launch_began = state.clock
    for warp in range(len(files)):
        registers = files[warp]
        for number in range(len(constants)):
            collectives.broadcast(registers, _FIRST_CONSTANT + number, ALL_LANES, constants[number])
        for axis in range(3):
            collectives.broadcast(registers, tables.BLOCK_SIZE + axis, ALL_LANES, state.shape[axis])
            collectives.broadcast(registers, tables.GRID_SIZE + axis, ALL_LANES, state.grid[axis])
        collectives.broadcast(registers, tables.DYNAMIC_SHARED, ALL_LANES, state.dynamic_shared)
    for block in blocks:
        state.block = block
        _run_block(state, regions, code, files)
        if state.problem:
            return


@compiled
def _run_block(state, regions, code, files):
    threads = state.shape[0] * state.shape[1] * state.shape[2]
    warps = -(-threads // WARP)
    for warp in range(warps):
        state.live[warp] = (1 << min(WARP, threads - warp * WARP)) - 1
    _poison(state.local, threads * state.local_bytes)
    for row in range(tables.FIRST_SHARED, tables.FIRST_SHARED + state.shared_variables):
        _poison(regions[row].host, regions[row].size)
    state.clock += 1
    state.block_began, state.steps, pc = state.clock, 0, 0
    while True:
        state.barrier_passed, state.barrier, longest = state.clock, -1, 0
        for warp in range(warps):
            registers, state.warp, before = files[warp % len(files)], warp, state.warp_instructions
            if pc == 0:
                _seat(state, registers)
            _run_warp(state, regions, code, registers, pc)
            if state.problem:
                return
            longest = max(longest, state.warp_instructions - before)
        state.critical_path += longest
        state.thread_slots += longest * threads
        if state.barrier < 0:
            return
        if code[state.barrier].mode != Mode.PLAIN:
            _reduce(state, code[state.barrier], files)
        state.barriers += 1
        state.clock += 1
        pc = state.barrier + 1


@compiled
def _poison(address, size):
    for offset in range(size):
        pointer(address, np.uint8)[offset] = tables.POISON


@compiled
def _seat(state, registers):
    """Tell the running warp's threads who they are."""
    block, first = state.block, state.warp * WARP
    for axis in range(3):
        collectives.broadcast(registers, tables.BLOCK_INDEX + axis, ALL_LANES, block % state.grid[axis])
        block //= state.grid[axis]
    width, height = state.shape[0], state.shape[1]
    x, y, z = first % width, first // width % height, first // (width * height)
    for lane in range(WARP):
        registers[tables.LANE, lane], registers[tables.WARP_INDEX, lane] = lane, state.warp
        registers[tables.THREAD_INDEX, lane] = x
        registers[tables.THREAD_INDEX + 1, lane] = y
        registers[tables.THREAD_INDEX + 2, lane] = z
        x += 1
        if x == width:
            x, y, z = (0, 0, z + 1) if y + 1 == height else (0, y + 1, z)


@compiled
def _reduce(state, barrier, files):
    """`bar.red`."""
    ayes = voters = 0
    for warp in range(len(files)):
        ayes += bit_count(ballot(files[warp], barrier.operands[1]) & state.live[warp])
        voters += bit_count(state.live[warp])
    outcome = collectives.tally(barrier.mode, ayes, voters)
    for warp in range(len(files)):
        collectives.broadcast(files[warp], barrier.operands[2], ALL_LANES, outcome)


@compiled
def _run_warp(state, regions, code, registers, pc):
    """Run until each lane has exited or is at the block's barrier.

    The `active` lanes are at `pc`, and `waiting` ones further on, the nearest at `rejoin`. `blocked` ones
    are at an instruction that needs lanes which have not come yet.
    """
    active, waiting, blocked, rejoin, last_retry = state.live[state.warp], 0, 0, _NOWHERE, -1
    while True:
        if pc >= rejoin or not active:
            _suspend(state, active, pc)
            waiting |= active
            if not waiting:
                if not blocked:
                    return
                if last_retry == state.steps:
                    return _stop(state, Problem.DIVERGENT_WARP, state.resume_at[lowest_bit(blocked)], blocked)
                waiting, blocked, last_retry = blocked, 0, state.steps
            pc, active, rejoin = _earliest(state, waiting)
            waiting &= ~active

        instruction = code[pc]
        opcode, mask, counted = instruction.opcode, active, active
        if instruction.guard >= 0:
            holds = ballot(registers, instruction.guard)
            mask &= ~holds if instruction.is_negated else holds
            counted = active if opcode == Opcode.BRANCH else mask
        following = pc + 1
        if not mask:
            pass
        elif opcode == Opcode.COMPUTE:
            operands = code.ctypes.data + pc * _INSTRUCTION_BYTES + _OPERANDS
            call(instruction.immediate, registers.ctypes.data, operands, mask)
        elif opcode == Opcode.LOAD or opcode == Opcode.STORE:
            if not access(state, regions, instruction, registers, mask):
                state.pc = pc
                return
        elif opcode == Opcode.ACTIVE_MASK:
            collectives.broadcast(registers, instruction.operands[0], mask, mask)
        elif opcode >= Opcode.BRANCH.value:
            if mask != active:
                _suspend(state, active & ~mask, following)
                waiting, active, rejoin = waiting | active & ~mask, mask, following
            if opcode == Opcode.BRANCH:
                following = instruction.immediate
                if state.steps > state.most_steps:
                    return _stop(state, Problem.ENDLESS, pc, mask)
            elif opcode == Opcode.EXIT:
                state.live[state.warp] &= ~mask
                active = 0
            elif opcode == Opcode.TRAP:
                return _stop(state, Problem.TRAP, pc, mask)
            elif opcode == Opcode.BARRIER:
                if state.barrier >= 0 and state.barrier != pc:
                    return _stop(state, Problem.DIVERGENT_BARRIER, pc, mask)
                state.barrier, active = pc, 0
            elif not _exchange(state, instruction, registers, mask):
                _suspend(state, mask, pc)
                blocked, active = blocked | mask, 0
                continue
        state.steps += 1
        state.warp_instructions += instruction.cost
        state.thread_instructions += instruction.cost * bit_count(counted)
        pc = following


@compiled
def _exchange(state, instruction, registers, mask):
    """Run an instruction of the warp, unless a lane of its masks is missing or is not in its own."""
    masks, opcode = registers[instruction.operands[0]], instruction.opcode
    needed = ALL_LANES if opcode == Opcode.MMA else state.live[state.warp]
    for lane in range(WARP):
        if mask >> lane & 1 and (masks[lane] & needed & ~mask or not masks[lane] >> lane & 1):
            return False
    if opcode == Opcode.WARP_BARRIER:
        races.meet(state, masks, mask)
    elif opcode == Opcode.SHUFFLE:
        state.shuffles += 1
        collectives.shuffle(state, instruction, registers, mask)
    elif opcode == Opcode.VOTE:
        collectives.vote(instruction, registers, mask)
    else:
        state.mmas += 1
        collectives.multiply(state, instruction, registers)
    return True


@compiled
def _suspend(state, lanes, pc):
    while lanes:
        state.resume_at[lowest_bit(lanes)] = pc
        lanes &= lanes - 1


@compiled
def _earliest(state, lanes):
    """The first place at which any of `lanes` are, those lanes, and the second place."""
    first, chosen, second = _NOWHERE, 0, _NOWHERE
    while lanes:
        pc, bit = state.resume_at[lowest_bit(lanes)], lanes & -lanes
        lanes ^= bit
        if pc < first:
            first, chosen, second = pc, bit, first
        elif pc == first:
            chosen |= bit
        else:
            second = min(second, pc)
    return first, chosen, second


@compiled
def _stop(state, problem, pc, lanes):
    state.problem, state.pc, state.lane = problem.value, pc, lowest_bit(lanes)
