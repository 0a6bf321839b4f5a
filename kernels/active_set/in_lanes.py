"""Carry out a `Pivot` on the lanes of a state: in turn on the CPU, and a thread for each on CUDA."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from llvmlite import ir

from batchnlp.kernels.active_set.pivoting import Columns, make_pivoting
from batchnlp.kernels.active_set.tables import Job, Rows
from batchnlp.kernels.active_set.vectors import Line
from batchnlp.kernels.cpu.native import lane_count, native
from batchnlp.kernels.cpu.scalars import Scalar, Word, chosen, smaller, word
from batchnlp.kernels.cpu.traced_task import traced_task
from batchnlp.kernels.cpu.vector import Vector, splat, transposed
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
    (reals, numbers), address = command.tables.scratch_sizes, device.address
    rows, counts = Rows(*(span.start for span in command.spans)), Rows(*map(len, command.spans))
    sizes = command.tables.sizes._replace(primal=counts.primal)  # none, if nothing reads them
    columns = _aligned(device, lane_count(_REAL) * sizes.column_room)
    scratch = _aligned(device, reals * workers), device.xp.zeros(numbers * workers, np.int64), columns
    return Job(
        address(tables[0]),
        address(tables[1]),
        sizes,
        address(state),
        state.shape[1],
        rows,
        *map(address, scratch),
    ), scratch


def pivot_cost(command: Pivot) -> int:
    """Rough cycles for one vector of lanes, as in `Body.cost`."""
    sizes = command.tables.sizes
    return 500 + (sizes.rank + 30) * sizes.pitch + sizes.rank**3 // 2


def cpu_pivot_task(group: int) -> int:
    """The address of `task(job, phase, number, thread)`, which takes the group of lanes with this number."""
    return native(_make_task, group)


def _make_task(group: int) -> ir.Function:
    return traced_task(functools.partial(_make_group, group), Job, _REAL, lane_count(_REAL))


def _make_group(group: int, ops: SimpleNamespace) -> Callable[..., None]:
    """The long operands and results of a vector of lanes pass through a line of scratch for each lane."""
    run, width = make_pivoting(_with_single_numbers(ops)), ops.width

    def lanes_at(job: Job, row: Any, first: Any) -> Vector:
        return ops.load_first(job.state, row * job.width + first, job.width - first)

    def unpack_block(job: Job, first: Any, row: Any, last: Any, at: Any) -> None:
        rows = [lanes_at(job, smaller(row + i, last), first) for i in range(width)]
        for lane, line in enumerate(transposed(rows)):
            ops.store(job.columns, lane * job.sizes.column_room + at, line)

    def packed_block(job: Job, at: Any) -> list[Vector]:
        return transposed([ops.load(job.columns, lane * job.sizes.column_room + at) for lane in range(width)])

    @ops.function
    def unpack(job: Job, first: int, row: int, count: int, at: int) -> None:
        for i in range(0, count, width):
            unpack_block(job, first, row + i, row + count - 1, at + i)

    @ops.function
    def pack(job: Job, first: int, row: int, count: int, at: int) -> None:
        is_active = lanes_at(job, ACTIVE, first) != 0.0
        for i in range(0, count, width):
            rows = packed_block(job, at + i)
            for k in range(width):
                if i + k < count:
                    merged = ops.where(is_active, rows[k], lanes_at(job, row + i + k, first))
                    ops.store_first(job.state, (row + i + k) * job.width + first, merged, job.width - first)

    @ops.function
    def task(job: Job, phase: int, number: int, thread: int) -> None:
        sizes, rows, span = job.sizes, job.rows, job.sizes.flat_at
        for first in range(number * group, (number + 1) * group, width):
            unpack(job, first, rows.lower, sizes.rows, 0)
            unpack(job, first, rows.upper, sizes.rows, span)
            for lane in range(first, min(first + width, job.width)):
                if ops.any_lane(ops.load_splat(job.state, ACTIVE * job.width + lane) != 0.0):
                    columns = _columns(job, lane - first)
                    run(
                        job,
                        Line(job.state, lane, job.width),
                        columns,
                        Line(job.scratch, 0, 1),
                        Line(job.numbers, 0, 1),
                    )
            pack(job, first, rows.multipliers, sizes.rows, 0)
            pack(job, first, rows.primal, sizes.primal, span + sizes.primal_at)
            pack(job, first, rows.dual, sizes.dual, span + sizes.dual_at)

    return task


def _columns(job: Job, lane: Any) -> Columns:
    """The multipliers replace the lower bounds."""
    sizes = job.sizes
    places = 0, sizes.flat_at, 0, sizes.flat_at + sizes.primal_at, sizes.flat_at + sizes.dual_at
    return Columns(*(Line(job.columns, lane * sizes.column_room + at, 1) for at in places))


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
        lane, lanes, at = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x, job.width, job.rows
        if lane < lanes and job.state[ACTIVE * lanes + lane] != 0:
            run(
                job,
                Line(job.state, lane, lanes),
                Columns(
                    Line(job.state, at.lower * lanes + lane, lanes),
                    Line(job.state, at.upper * lanes + lane, lanes),
                    Line(job.state, at.multipliers * lanes + lane, lanes),
                    Line(job.state, at.primal * lanes + lane, lanes),
                    Line(job.state, at.dual * lanes + lane, lanes),
                ),
                Line(job.scratch, lane, lanes),
                Line(job.numbers, lane, lanes),
            )

    return kernel
