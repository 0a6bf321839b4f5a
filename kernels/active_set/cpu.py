"""Carry out a `Pivot` on the CPU: one lane after another, with vectors along its arrays."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from llvmlite import ir

from batchnlp.kernels.active_set.in_lanes import REAL
from batchnlp.kernels.active_set.pivoting import Columns, make_pivoting
from batchnlp.kernels.active_set.tables import Job
from batchnlp.kernels.active_set.vectors import Line
from batchnlp.kernels.cpu.native import lane_count, native
from batchnlp.kernels.cpu.traced_task import traced_task
from batchnlp.kernels.cpu.vector import Vector, splat, transposed
from batchnlp.kernels.ir.commands import ACTIVE, Pivot
from batchnlp.kernels.tracing.scalars import WORD, Scalar, Word, chosen, smaller, word


def pivot_cost(command: Pivot) -> int:
    """Rough cycles for one vector of lanes, as in `Body.cost`."""
    sizes = command.tables.sizes
    return 500 + (sizes.rank + 30) * sizes.pitch + sizes.rank**3 // 2


def cpu_pivot_task(group: int) -> int:
    """The address of `task(job, phase, number, thread)`, which takes the group of lanes with this number."""
    return native(_make_task, group)


def _make_task(group: int) -> ir.Function:
    return traced_task(functools.partial(_make_group, group), Job, REAL, lane_count(REAL))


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
