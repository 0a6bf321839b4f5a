"""Run one body for each row on either device. A team works along the row: a SIMD vector, or a CUDA block.

A body is `body(team, row, job)`. It walks a row of `length` elements with
`range(team.member, length, team.stride)`, and every member of the team gets the result of a reduction.
"""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from batchnlp.kernels.cpu import memory
from batchnlp.kernels.cpu.lanes import Lanes, lane_operations
from batchnlp.kernels.cpu.native import native
from batchnlp.kernels.cpu.thread_count import thread_budget
from batchnlp.kernels.cpu.threads import run_tasks
from batchnlp.kernels.cpu.vector import Vector
from batchnlp.kernels.margin.bodies import BODIES
from batchnlp.kernels.runtime.device import Array, Device
from batchnlp.kernels.runtime.launch import job_reader, job_struct, packed_job
from batchnlp.kernels.tracing.scalars import WORD

_LARGEST_BLOCK = 128
_ELEMENTS_PER_TASK = 1 << 14
_BLOCKS_TO_FILL_A_GPU = 2048


class Team(NamedTuple):
    member: int  # on the CPU 0, as one thread holds the whole vector
    stride: int
    shared: Any  # on CUDA, the block's memory for reductions


class Rows(NamedTuple):
    """How the CPU's tasks divide the rows. The body's job follows it."""

    rows: int
    tasks: int


def _vector_team(dtype: np.dtype) -> SimpleNamespace:
    ops = lane_operations(dtype)
    width, add_elements = ops.width, ops.total

    @intrinsic
    def within(_: Any, count: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
            return memory.lanes_between(builder, width, WORD(0), args[0]).value

        return Lanes(types.boolean, width)(types.int64), emit

    @intrinsic
    def largest(_: Any, team: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
            return Vector(builder, args[1]).reduced(lambda a, b: b.replace(a > b, a))

        return vector.element(team, vector), emit

    total = ops.function(lambda team, vector: add_elements(vector))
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

    return SimpleNamespace(
        **vars(ops),
        within=ops.function(lambda count: count > 0),
        total=reduction(ops.function(lambda a, b: a + b)),
        largest=reduction(ops.maximum),
    )


def _make_task(dtype: np.dtype, kind: type) -> Callable[..., None]:
    ops, job_offset = _vector_team(dtype), job_struct(Rows).size
    body, width = BODIES[kind](ops), ops.width
    read_rows, read_job = job_reader(Rows), job_reader(kind, dtype)

    def task(address: int, phase: int, index: int, worker: int) -> None:
        (rows, tasks), job = read_rows(address), read_job(address + job_offset)
        for row in range(rows * index // tasks, rows * (index + 1) // tasks):
            body(Team(0, width, 0), row, job)

    return task


def _make_kernel(ops: SimpleNamespace, kind: type) -> Callable[..., None]:
    body, cuda, real = BODIES[kind](_block_team(ops)), ops.cuda, ops.real

    def kernel(job: Any) -> None:
        team = Team(cuda.threadIdx.x, cuda.blockDim.x, cuda.shared.array(_LARGEST_BLOCK, real))
        body(team, cuda.blockIdx.x, job)

    return kernel


def cuda_kernel(kind: type, dtype: np.dtype) -> Any:
    """The kernel for jobs of this class."""
    from batchnlp.kernels.cuda.adapter import Kernel

    return Kernel(_make_kernel, dtype, (kind,), (kind,))


def team_count(device: Device) -> int:
    """How many rows keep the whole device busy."""
    return device.select(cpu=thread_budget(), cuda=_BLOCKS_TO_FILL_A_GPU)


def _run_on_cpu(device: Device, job: tuple[Any, ...], rows: int, walked: Array) -> None:
    tasks = min(rows, max(1, math.ceil(walked.size / _ELEMENTS_PER_TASK)))
    task, words = native(_make_task, walked.dtype, type(job)), packed_job(Rows(rows, tasks)) + packed_job(job)
    run_tasks(task, words, tasks, min(tasks, thread_budget()))


def _run_on_cuda(device: Any, job: tuple[Any, ...], rows: int, walked: Array) -> None:
    members = min(_LARGEST_BLOCK, 1 << (walked.shape[1] // 4).bit_length())
    device.kernel(cuda_kernel(type(job), walked.dtype))((rows,), (members,), job)


def for_each_row(device: Device, job: tuple[Any, ...], rows: int, walked: Array) -> None:
    """Run the job's body, on contiguous arrays. `walked` is the one whose rows the teams walk along."""
    if rows and len(walked):
        device.select(cpu=_run_on_cpu, cuda=_run_on_cuda)(device, job, rows, walked)
