"""Run one body for each row on either device. A team works along the row: a vector's lanes, or a CUDA block.

A body is `body(team, row, labels, arrays, sizes, factor)`. It walks a row of `length` elements with
`range(team[0], length, team[1])`, and every member of the team gets the result of a reduction.
"""

import math
import struct
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from batchnlp.kernels.cpu import memory
from batchnlp.kernels.cpu.lanes import Lanes, lane_operations
from batchnlp.kernels.cpu.native import native
from batchnlp.kernels.cpu.thread_count import get_num_threads
from batchnlp.kernels.cpu.threads import run_tasks
from batchnlp.kernels.cpu.vector import Vector
from batchnlp.kernels.cpu.words import WORD, pointer
from batchnlp.kernels.runtime.device import Array, HostDevice

MakeBody = Callable[[SimpleNamespace], Callable[..., None]]

_ARRAYS, _SIZES = 5, 6
_LARGEST_BLOCK = 128
_ELEMENTS_PER_TASK = 1 << 14
_BLOCKS_TO_FILL_A_GPU = 2048


def _lane_team(dtype: np.dtype) -> SimpleNamespace:
    ops = lane_operations(dtype)
    width, add_lanes = ops.width, ops.total

    @intrinsic
    def within(_: Any, count: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
            return memory.lanes_between(builder, width, WORD(0), args[0]).value

        return Lanes(types.boolean, width)(types.int64), emit

    @intrinsic
    def largest(_: Any, team: Any, lanes: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
            return Vector(builder, args[1]).reduced(lambda a, b: b.replace(a > b, a))

        return lanes.element(team, lanes), emit

    total = ops.function(lambda team, lanes: add_lanes(lanes))
    return SimpleNamespace(**vars(ops) | {"within": within, "total": total, "largest": largest})


def _block_team(ops: SimpleNamespace) -> SimpleNamespace:
    cuda = ops.cuda

    def reduction(combine: Callable[[Any, Any], Any]) -> Any:
        @ops.function
        def reduce(team: Any, value: Any) -> Any:
            member, size, shared = team
            shared[member] = value
            cuda.syncthreads()
            half = size >> 1
            while half:
                if member < half:
                    shared[member] = combine(shared[member], shared[member + half])
                cuda.syncthreads()
                half >>= 1
            result = shared[0]
            cuda.syncthreads()
            return result

        return reduce

    def store_first(values: Any, position: int, value: Any, count: int) -> None:
        values[position] = value

    return SimpleNamespace(
        **vars(ops),
        within=ops.function(lambda count: count > 0),
        load_first=ops.function(lambda values, position, count: values[position]),
        store_first=ops.function(store_first),
        total=reduction(ops.function(lambda a, b: a + b)),
        largest=reduction(ops.maximum),
    )


class Body(NamedTuple):
    """The maker of a body, under a `repr` that is the same in every process."""

    make: MakeBody

    def __repr__(self) -> str:
        return self.make.__name__


def _make_task(dtype: np.dtype, of: Body) -> Callable[..., None]:
    ops, real = _lane_team(dtype), dtype.type
    body, width = of.make(ops), ops.width

    def task(job: int, phase: int, index: int, worker: int) -> None:
        words, factor = pointer(job + 8, np.int64), real(pointer(job, np.float64)[0])
        rows, tasks, labels = words[0], words[1], pointer(words[2], np.int64)
        a, b, c = pointer(words[3], real), pointer(words[4], real), pointer(words[5], real)
        arrays = (a, b, c, pointer(words[6], real), pointer(words[7], real))
        sizes = (words[8], words[9], words[10], words[11], words[12], words[13])
        for row in range(rows * index // tasks, rows * (index + 1) // tasks):
            body((np.int64(0), np.int64(width)), row, labels, arrays, sizes, factor)

    return task


def _make_kernel(ops: SimpleNamespace, of: Body) -> Callable[..., None]:
    body, cuda, real = of.make(_block_team(ops)), ops.cuda, ops.real

    def kernel(labels, a, b, c, d, e, i, j, k, m, n, p, factor):  # type: ignore[no-untyped-def]
        team = (cuda.threadIdx.x, cuda.blockDim.x, cuda.shared.array(_LARGEST_BLOCK, real))
        body(team, cuda.blockIdx.x, labels, (a, b, c, d, e), (i, j, k, m, n, p), real(factor))

    return kernel


def cuda_kernel(make: MakeBody, dtype: np.dtype) -> Any:
    from batchnlp.kernels.cuda.adapter import Kernel

    signature: Any = (np.dtype(np.int64), *[dtype] * _ARRAYS, *[int] * _SIZES, float)
    return Kernel(_make_kernel, dtype, signature, (Body(make),))


def team_count(device: HostDevice) -> int:
    """How many rows keep the whole device busy."""
    return get_num_threads() if device.name == "cpu" else _BLOCKS_TO_FILL_A_GPU


def for_each_row(
    device: Any,
    make: MakeBody,
    rows: int,
    labels: Array,
    arrays: Sequence[Array],
    sizes: Sequence[int],
    factor: float,
) -> None:
    """Run a body on contiguous arrays. The first of them is (samples, length of a row)."""
    if not rows or not labels.size:
        return
    first = arrays[0]
    words = [device.address(labels), *map(device.address, arrays), *[0] * (_ARRAYS - len(arrays))]
    words += [*sizes, *[0] * (_SIZES - len(sizes))]
    if device.name == "cpu":
        tasks = min(rows, max(1, math.ceil(first.size / _ELEMENTS_PER_TASK)))
        job = struct.pack(f"d{2 + len(words)}q", factor, rows, tasks, *words)
        run_tasks(native(_make_task, first.dtype, Body(make)), job, tasks, min(tasks, get_num_threads()))
    else:
        members = min(_LARGEST_BLOCK, 1 << (first.shape[1] // 4).bit_length())
        device.kernel(cuda_kernel(make, first.dtype))((rows,), (members,), [*words, factor])
