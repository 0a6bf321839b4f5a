"""The instructions in which the lanes of a warp exchange registers. `decoding` gives the operands' order."""

import numpy as np

from tests.emulator.primitives import ballot, bit_count, compiled, reinterpreted
from tests.emulator.tables import ALL_LANES, WARP, Mode

_TF32 = 0xFFFFE000  # the bits of a float32 that tensor cores read


@compiled
def broadcast(registers, number, mask, value):
    for lane in range(WARP):
        if mask >> lane & 1:
            registers[number, lane] = value


@compiled
def tally(mode, ayes, voters):
    """The outcome of a vote in which `ayes` of `voters` threads held true."""
    if mode == Mode.POPC:
        return ayes
    if mode == Mode.ANY:
        return np.int64(ayes > 0)
    return np.int64(ayes == voters or (mode == Mode.UNI and ayes == 0))


@compiled
def vote(instruction, registers, mask):
    operands = instruction.operands
    ayes = ballot(registers, operands[1])
    for lane in range(WARP):
        if mask >> lane & 1:
            voters = registers[operands[0], lane] & mask
            outcome = tally(instruction.mode, bit_count(ayes & voters), bit_count(voters))
            registers[operands[2], lane] = ayes & voters if instruction.mode == Mode.BALLOT else outcome


@compiled
def shuffle(state, instruction, registers, mask):
    operands, mode = instruction.operands, instruction.mode
    for lane in range(WARP):
        state.spare[lane] = registers[operands[1], lane]
    for lane in range(WARP):
        if mask >> lane & 1:
            distance, bounds = registers[operands[2], lane] % WARP, registers[operands[3], lane]
            segment = (bounds >> 8) % WARP
            limit = lane & segment | bounds % WARP & ~segment
            if mode == Mode.UP:
                source = lane - distance
            elif mode == Mode.DOWN:
                source = lane + distance
            elif mode == Mode.BFLY:
                source = lane ^ distance
            else:
                source = lane & segment | distance & ~segment
            is_in_range = source >= limit if mode == Mode.UP else source <= limit
            source = source if is_in_range else lane
            is_defined = (registers[operands[0], lane] & mask) >> source & 1
            registers[operands[4], lane] = state.spare[source] if is_defined else ALL_LANES  # poison
            registers[operands[5], lane] = is_in_range


@compiled
def multiply(state, instruction, registers):
    """`mma.sync` of shape m16n8k4; m8n8k4 is its upper half. Sums are rounded where a card truncates.

    Lane 4g + t holds A(g, t), A(g + 8, t) and B(t, g); and (g, 2t), (g, 2t + 1), (g + 8, 2t) and
    (g + 8, 2t + 1) of C and of D.
    """
    operands, size = instruction.operands, instruction.size
    for lane in range(WARP):
        for i in range(4):
            row, column = lane // 4, 2 * (lane % 4) + i % 2
            total = _real(registers[operands[4 + i], lane], size, ALL_LANES)
            for k in range(4):
                a = _real(registers[operands[1 + i // 2], 4 * row + k], size, _TF32)
                total += a * _real(registers[operands[3], 4 * column + k], size, _TF32)
            single = np.int64(reinterpreted(np.float32(total), np.uint32))
            state.spare[i * WARP + lane] = reinterpreted(total, np.int64) if size == 8 else single
    for i in range(4):
        for lane in range(WARP):
            registers[operands[8 + i], lane] = state.spare[i * WARP + lane]


@compiled
def _real(word, size, kept):
    if size == 8:
        return reinterpreted(word, np.float64)
    return np.float64(reinterpreted(np.uint32(word & kept), np.float32))
