"""`np.random.default_rng(seed).random(count)` for a range of seeds, bit for bit.

Making one of NumPy's generators takes longer than a power flow. NumPy promises never to change the streams
of `SeedSequence` and `PCG64`, which are O'Neill's seed_seq_fe and PCG XSL RR 128/64.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types, uint32, uint64
from numba.extending import intrinsic

from batchnlp.kernels.cpu.native import helper, native
from batchnlp.kernels.cpu.threads import run_tasks
from batchnlp.kernels.cpu.words import pointer, stack_words
from batchnlp.kernels.runtime.launch import Elements, job_reader, packed_job
from batchnlp.kernels.tracing.scalars import WORD

_REAL, _WIDE = np.dtype(np.float64), ir.IntType(128)
_PCG_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
_POOL = 4  # words of 32 bits
_ABSORBING, _ABSORBING_STEP = 0x43B0D7E5, 0x931E8875
_EMITTING, _EMITTING_STEP = 0x8B51F9DD, 0x58F38DED
_MIX_LEFT, _MIX_RIGHT = 0xCA01F9DD, 0x4973F715


class UniformsJob(NamedTuple):
    result: Elements
    first_seed: int
    columns: int


@intrinsic
def _advanced(_: Any, state: Any, increment: Any) -> Any:
    """state · multiplier + increment, on numbers of 128 bits as pairs (high, low)."""
    pair = types.UniTuple(uint64, 2)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        def joined(halves: Any) -> Any:
            high, low = (builder.zext(builder.extract_value(halves, half), _WIDE) for half in range(2))
            return builder.or_(builder.shl(high, _WIDE(64)), low)

        result = builder.add(builder.mul(joined(args[0]), _WIDE(_PCG_MULTIPLIER)), joined(args[1]))
        halves = [builder.trunc(half, WORD) for half in (builder.lshr(result, _WIDE(64)), result)]
        return context.make_tuple(builder, pair, halves)

    return pair(pair, pair), emit


@helper
def _hashed(word: Any, key: Any, step: int) -> tuple[Any, Any]:
    """The hash, and the key for the next word."""
    next_key = uint32(key * uint32(step))
    product = uint32((word ^ key) * next_key)
    return uint32(product ^ (product >> uint32(16))), next_key


@helper
def _seeded(seed: int) -> tuple[Any, Any]:
    """The generator's state and increment."""
    pool, key = pointer(stack_words(2), np.uint32), uint32(_ABSORBING)
    for i in range(_POOL):
        pool[i], key = _hashed(uint32(seed >> 32 * i if i < 2 else 0), key, _ABSORBING_STEP)
    for source in range(_POOL):
        for target in range(_POOL):
            if source != target:
                hashed, key = _hashed(pool[source], key, _ABSORBING_STEP)
                mixed = uint32(uint32(_MIX_LEFT) * pool[target] - uint32(_MIX_RIGHT) * hashed)
                pool[target] = mixed ^ (mixed >> uint32(16))

    words, key = pointer(stack_words(4), np.uint64), uint32(_EMITTING)
    for i in range(4):
        low, key = _hashed(pool[2 * i % _POOL], key, _EMITTING_STEP)
        high, key = _hashed(pool[(2 * i + 1) % _POOL], key, _EMITTING_STEP)
        words[i] = uint64(high) << uint64(32) | uint64(low)
    one = uint64(1)
    increment = words[2] << one | words[3] >> uint64(63), words[3] << one | one
    low_sum = words[1] + increment[1]
    return _advanced((words[0] + increment[0] + uint64(low_sum < words[1]), low_sum), increment), increment


def _make_task() -> Callable[..., None]:
    read_job = job_reader(UniformsJob, _REAL)

    def task(address: int, phase: int, row: int, worker: int) -> None:
        job = read_job(address)
        state, increment = _seeded(job.first_seed + row)
        for i in range(row * job.columns, (row + 1) * job.columns):
            state = _advanced(state, increment)
            folded, turn = state[0] ^ state[1], state[0] >> uint64(58)
            bits = folded >> turn | folded << ((uint64(64) - turn) & uint64(63))
            job.result[i] = np.int64(bits >> uint64(11)) * 2.0**-53

    return task


def uniforms(seeds: range, count: int) -> np.ndarray:
    """A row of `count` numbers from [0, 1) for each of these consecutive seeds, which are below 2⁶³."""
    result = np.empty((len(seeds), count))
    if result.size:
        run_tasks(
            native(_make_task), packed_job(UniformsJob(result.ctypes.data, seeds.start, count)), len(seeds), 1
        )
    return result
