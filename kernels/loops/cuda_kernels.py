"""The kernels that move lanes from command to command, and instances in and out of lanes."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from batchnlp.kernels.cuda.adapter import IS_SIMULATED, Kernel
from batchnlp.kernels.ir.commands import ACTIVE
from batchnlp.kernels.runtime.launch import Elements, Int64s

IDLE, UNUSED = -1, -2  # in place of a lane's command
NEXT, TOTAL, QUEUE_WORDS = range(3)  # after the lanes' commands: the next instance, and where the queue ends
SEATING_THREADS = 4 if IS_SIMULATED else 256


class Lanes(NamedTuple):
    commands: Int64s  # where each lane is, and then the queue
    instances: Int64s
    state: Elements
    width: int


class Jump(NamedTuple):
    """Send the lanes at `command` on, and make those at `following` the active ones."""

    lanes: Lanes
    command: int
    condition: int
    then: int
    otherwise: int
    following: int


class Transfer(NamedTuple):
    """Copy rows of the state from an array, or with `is_result` to it, for the lanes at `command`."""

    lanes: Lanes
    command: int
    is_result: int
    first_row: int
    rows: int
    array: Elements
    row_stride: int  # in elements
    column_stride: int


class Seating(NamedTuple):
    """In one block: give the next instances, in order, to the lanes that are idle or `finished`."""

    lanes: Lanes
    finished: int


def kernel_for(kind: type) -> Kernel:
    make = {Jump: _make_jump, Transfer: _make_transfer, Seating: _make_seating}[kind]
    return Kernel(make, np.dtype(np.float64), (kind,))


def _make_jump(ops: SimpleNamespace) -> Callable[..., None]:
    cuda = ops.cuda

    def jump(job: Jump) -> None:
        lanes, lane = job.lanes, cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
        if lane < lanes.width:
            command = lanes.commands[lane]
            if command == job.command:
                holds = job.condition < 0 or lanes.state[job.condition * lanes.width + lane] != 0.0
                lanes.commands[lane] = command = job.then if holds else job.otherwise
            lanes.state[ACTIVE * lanes.width + lane] = 1.0 if command == job.following else 0.0

    return jump


def _make_transfer(ops: SimpleNamespace) -> Callable[..., None]:
    cuda = ops.cuda

    def transfer(job: Transfer) -> None:
        lanes, lane = job.lanes, cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
        if lane < lanes.width and lanes.commands[lane] == job.command:
            column, row = lanes.instances[lane] * job.column_stride, cuda.blockIdx.y + 0
            while row < job.rows:
                inner, outer = (job.first_row + row) * lanes.width + lane, column + row * job.row_stride
                if job.is_result:
                    job.array[outer] = lanes.state[inner]
                else:
                    lanes.state[inner] = job.array[outer]
                row += cuda.gridDim.y

    return transfer


def _make_seating(ops: SimpleNamespace) -> Callable[..., None]:
    cuda = ops.cuda

    def seat(job: Seating) -> None:
        commands, width, thread = job.lanes.commands, job.lanes.width, cuda.threadIdx.x
        free = cuda.shared.array(SEATING_THREADS, np.int64)
        share = (width + SEATING_THREADS - 1) // SEATING_THREADS
        first, stop, count = thread * share, min(width, (thread + 1) * share), 0
        for lane in range(first, stop):
            if commands[lane] == IDLE or commands[lane] == job.finished:
                commands[lane], count = IDLE, count + 1
        free[thread] = count
        instance, total = commands[width + NEXT], commands[width + TOTAL]
        cuda.syncthreads()
        if count or thread == SEATING_THREADS - 1:
            for other in range(thread):
                instance += free[other]
        for lane in range(first, stop):
            if commands[lane] == IDLE:
                if instance < total:
                    commands[lane], job.lanes.instances[lane] = 0, instance
                instance += 1
        if thread == SEATING_THREADS - 1:
            commands[width + NEXT] = max(commands[width + NEXT], min(instance, total))

    return seat
