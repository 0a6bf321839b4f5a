"""Zero the values whose gate is at most zero. It compares bits, so one body serves every precision."""

import struct
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from batchnlp.kernels.cpu.native import helper, native
from batchnlp.kernels.cpu.thread_count import get_num_threads
from batchnlp.kernels.cpu.threads import run_tasks
from batchnlp.kernels.cpu.words import pointer
from batchnlp.kernels.runtime.device import Array

_ELEMENTS_PER_TASK = 1 << 15
_BLOCK = 256


def _gated(gate: int, value: int, minus_infinity: int) -> int:
    # As signed integers, the floats from −0 to −∞ come first, and negative NaNs after them.
    return 0 if (gate == 0) | (gate <= minus_infinity) else value


def _make_task(bits: np.dtype) -> Callable[..., None]:
    gated, word = helper(_gated), bits.type

    def task(job: int, phase: int, index: int, worker: int) -> None:
        words = pointer(job, np.int64)
        gates, values, result = pointer(words[0], word), pointer(words[1], word), pointer(words[2], word)
        start, minus_infinity = index * _ELEMENTS_PER_TASK, word(words[4])
        for i in range(start, min(start + _ELEMENTS_PER_TASK, words[3])):
            result[i] = gated(gates[i], values[i], minus_infinity)

    return task


def _make_kernel(ops: SimpleNamespace) -> Callable[..., None]:
    gated, cuda = ops.function(_gated), ops.cuda

    def kernel(gates: Any, values: Any, result: Any, count: int, minus_infinity: int) -> None:
        i = cuda.blockIdx.x * _BLOCK + cuda.threadIdx.x
        if i < count:
            result[i] = gated(gates[i], values[i], minus_infinity)

    return kernel


def cuda_kernel(bits: np.dtype) -> Any:
    from batchnlp.kernels.cuda.adapter import Kernel

    return Kernel(_make_kernel, np.dtype(np.float32), (bits, bits, bits, int, int))


def apply_gate(device: Any, gates: Array, values: Array) -> Array:
    """`values`, with zero where `gates <= 0`. Both are contiguous, and alike in shape and dtype."""
    result, bits = device.empty(gates.shape, gates.dtype), np.dtype(f"i{gates.itemsize}")
    minus_infinity = int(np.array(-np.inf, gates.dtype).view(bits))
    words = [*map(device.address, (gates, values, result)), gates.size, minus_infinity]
    if device.name == "cpu":
        tasks = -(-gates.size // _ELEMENTS_PER_TASK)
        run_tasks(native(_make_task, bits), struct.pack("5q", *words), tasks, min(tasks, get_num_threads()))
    elif gates.size:
        device.kernel(cuda_kernel(bits))((-(-gates.size // _BLOCK),), (_BLOCK,), words)
    return result
