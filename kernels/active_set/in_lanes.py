"""Carry out a `Pivot` on the lanes of a state: in turn on the CPU, and a thread for each on CUDA."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from llvmlite import ir

from batchnlp.kernels.active_set.pivoting import make_pivoting
from batchnlp.kernels.active_set.tables import Job, Rows
from batchnlp.kernels.active_set.vectors import Line
from batchnlp.kernels.cpu.native import lane_count, native
from batchnlp.kernels.cpu.scalars import Scalar, Word, chosen, word
from batchnlp.kernels.cpu.traced_task import traced_task
from batchnlp.kernels.cpu.vector import Vector, splat
from batchnlp.kernels.cpu.words import WORD
from batchnlp.kernels.ir.commands import ACTIVE, Pivot
from batchnlp.kernels.runtime.device import Array, Device
from batchnlp.kernels.runtime.host_arrays import CACHE_LINE
from batchnlp.kernels.runtime.launch import flattened

_REAL = np.dtype(np.float64)
_THREADS = 64


def shared_tables(command: Pivot, device: Device) -> tuple[Array, Array]:
    reals = _aligned(device, len(command.tables.reals))
    reals[:] = device.xp.asarray(command.tables.reals)
    return reals, device.upload(command.tables.first_rows)


def _aligned(device: Device, size: int) -> Array:
    memory = device.xp.zeros(size + CACHE_LINE // _REAL.itemsize)
    return memory[-device.address(memory) % CACHE_LINE // _REAL.itemsize :][:size]


def pivot_job(
    command: Pivot, device: Device, tables: tuple[Array, Array], state: Array, workers: int
) -> tuple[Job, Any]:
    """The job for so many instances at a time, and the scratch that must outlive it."""
    reals, numbers = command.tables.scratch_sizes
    scratch = _aligned(device, reals * workers), device.xp.zeros(numbers * workers, np.int64)
    rows, address = Rows(*(span.start for span in command.spans)), device.address
    shared = address(tables[0]), address(tables[1]), command.tables.sizes
    return Job(
        *shared, address(state), state.shape[1], rows, address(scratch[0]), address(scratch[1])
    ), scratch


def pivot_cost(command: Pivot) -> int:
    """Rough cycles for one vector of lanes, as in `Body.cost`."""
    sizes = command.tables.sizes
    return 500 + (sizes.rank + 30) * sizes.pitch + sizes.rank**3 // 2


def cpu_pivot_task(group: int) -> int:
    """The address of `task(job, phase, number, thread)`, which takes the group of lanes with this number."""
    return native(_make_task, group)


def _make_task(group: int) -> ir.Function:
    def make(ops: SimpleNamespace) -> Callable[..., None]:
        run, load_splat, holds = make_pivoting(_with_single_numbers(ops)), ops.load_splat, ops.any_lane

        @ops.function
        def task(job: Job, phase: int, number: int, thread: int) -> None:
            for lane in range(number * group, (number + 1) * group):
                if holds(load_splat(job.state, ACTIVE * job.width + lane) != 0.0):
                    run(
                        job,
                        Line(job.state, lane, job.width),
                        Line(job.scratch, 0, 1),
                        Line(job.numbers, 0, 1),
                    )

        return task

    return traced_task(make, Job, _REAL, lane_count(_REAL))


def _with_single_numbers(ops: SimpleNamespace) -> SimpleNamespace:
    """The operations that `vectors` lists."""
    builder, width, kind = ops.splat(0.0).builder, ops.width, ops.splat(0.0).value.type

    def place(values: Scalar, position: Word | int) -> ir.Value:
        return builder.gep(values.value, [word(position)])

    def first(vector: Vector) -> ir.Value:
        return builder.extract_element(vector.value, WORD(0))

    def load_number(values: Scalar, position: Word | int) -> Word:
        return Word(builder, builder.sext(builder.load(place(values, position)), WORD))

    return SimpleNamespace(
        **vars(ops),
        store_one=lambda values, position, vector: builder.store(first(vector), place(values, position)),
        load_number=load_number,
        store_number=lambda values, position, number: builder.store(word(number), place(values, position)),
        total=lambda vector: splat(builder, vector.reduced(lambda a, b: a + b), width),
        greatest=lambda vector: splat(builder, vector.reduced(lambda a, b: b.replace(a > b, a)), width),
        elements=lambda: Vector(builder, kind([float(i) for i in range(width)])),
        whole=lambda vector: Word(builder, builder.fptosi(first(vector), WORD)),
        real_of=lambda number: splat(builder, builder.sitofp(word(number), kind.element), width),
        one_if=lambda mask: chosen(ops.any_lane(mask), 1, 0),
    )


def cuda_pivot_launch(
    command: Pivot, device: Any, tables: tuple[Array, Array], state: Array
) -> Callable[[], None]:
    from batchnlp.kernels.cuda.adapter import Kernel

    lanes = state.shape[1]
    job, scratch = pivot_job(command, device, tables, state, lanes)
    launch, threads = device.kernel(Kernel(_make_kernel, _REAL, (Job,))), min(lanes, _THREADS)
    return lambda _held=scratch: launch((-(-lanes // threads),), (threads,), flattened(job))  # type: ignore[misc]


def _make_kernel(ops: SimpleNamespace) -> Callable[..., None]:
    cuda, real = ops.cuda, ops.real

    @ops.function
    def itself(value: Any) -> Any:
        return value

    @ops.function
    def load_first(values: Any, position: int, count: int) -> Any:
        return values[position] if count > 0 else real(0.0)

    @ops.function
    def elements() -> Any:
        return real(0.0)

    @ops.function
    def whole(value: Any) -> int:
        return int(value)

    single = dict.fromkeys(("total", "greatest", "any_lane"), itself)
    single |= {
        "load_splat": ops.load,
        "load_number": ops.load,
        "store_one": ops.store,
        "store_number": ops.store,
    }
    single |= {
        "load_first": load_first,
        "elements": elements,
        "whole": whole,
        "one_if": whole,
        "real_of": real,
    }
    run = make_pivoting(SimpleNamespace(**vars(ops) | single | {"function": ops.subroutine}))

    def kernel(job: Job) -> None:
        lane, lanes = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x, job.width
        if lane < lanes and job.state[ACTIVE * lanes + lane] != 0:
            run(
                job,
                Line(job.state, lane, lanes),
                Line(job.scratch, lane, lanes),
                Line(job.numbers, lane, lanes),
            )

    return kernel
