"""The CPU's tasks for the sparse product and the sampled dense product."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from batchnlp.kernels.cpu import memory
from batchnlp.kernels.cpu.lanes import lane_operations
from batchnlp.kernels.cpu.vector import Vector, splat
from batchnlp.kernels.runtime.host_arrays import CACHE_LINE
from batchnlp.kernels.runtime.launch import Elements, Int32s, Int64s, job_reader
from batchnlp.kernels.tracing.scalars import WORD

MOST_AHEAD = 32  # entries; the columns are padded by as many


class PassLayout(NamedTuple):
    """What the products of one width share in one pass. Pitches are in bytes."""

    bounds: Int64s  # each task's first segment
    starts: Int64s  # each segment's first entry
    targets: Int32s  # each segment's row of the result, or the complement of its row of the partial sums
    columns: int  # the address of each entry's row of the source
    width: int
    skew: int  # rows start so many elements early, to align their vectors
    source_pitch: int
    partial_pitch: int
    is_streamed: int


class ProductJob(NamedTuple):
    """One pass of result = (A + shift·I)·features. All but `shift` are addresses."""

    layout: int
    values: int
    source: int  # the features, or the partial sums of the pass before
    partials: int
    features: int
    result: int
    shift: float


class SampleJob(NamedTuple):
    """result[e] = left[rows[e]] · right[columns[e]], for each entry e."""

    rows: Int32s
    columns: Int32s
    left: Elements
    right: Elements
    result: Elements
    width: int
    entries: int
    tasks: int


class Panel(NamedTuple):
    """The part of a row whose sums stay in registers.

    Attributes:
        elements: Of a vector.
        is_ragged: Whether the first and the last vector are masked.
        last_elements: If not 0, the last vector has only so many and ends with the row, overlapping the one
            before. Even masked out, a load that reaches into one more cache line costs a second access.
        fetched_lines: How many cache lines of a coming row to prefetch.
    """

    elements: int
    vectors: int
    is_ragged: bool
    last_elements: int
    fetched_lines: int


def _segment_summer(dtype: np.dtype, panel: Panel) -> Any:
    """An intrinsic that computes and stores one panel of one segment, unrolled across the panel."""
    kind, step = memory.vector_type(dtype, panel.elements), panel.elements * dtype.itemsize
    ahead = min(MOST_AHEAD, max(4, 64 // max(1, panel.fetched_lines)))
    chains = 2 if panel.vectors <= 2 else 1  # independent sums hide the latency of a multiply-add

    def emit(context: Any, b: ir.IRBuilder, _: Any, args: Any) -> None:
        first, last, columns, values, source, pitch, own = cgutils.unpack_tuple(b, args[0])
        (target, head, tail, stream), shift = cgutils.unpack_tuple(b, args[1]), args[2]
        masks: list[Any] = [None] * panel.vectors
        for i in {0, panel.vectors - 1} if panel.is_ragged else ():
            masks[i] = memory.lanes_between(
                b, panel.elements, *(b.sub(end, WORD(i * panel.elements)) for end in (head, tail))
            )
        kinds, offsets = [kind] * panel.vectors, [WORD(i * step) for i in range(panel.vectors)]
        if panel.last_elements:
            kinds[-1] = memory.vector_type(dtype, panel.last_elements)
            offsets[-1] = b.mul(b.sub(tail, WORD(panel.last_elements)), WORD(dtype.itemsize))
        sums = [[cgutils.alloca_once_value(b, each(None)) for each in kinds] for _ in range(chains)]

        def row_of(entry: ir.Value) -> ir.Value:
            return b.add(
                source, b.mul(b.zext(memory.element(b, columns, entry, ir.IntType(32)), WORD), pitch)
            )

        def add_row(slots: list[ir.Value], row: ir.Value, weight: ir.Value) -> None:
            for slot, each, offset, mask in zip(slots, kinds, offsets, masks, strict=True):
                x = memory.load(b, each, b.add(row, offset), mask)
                b.store((x * splat(b, weight, each.count) + Vector(b, b.load(slot))).value, slot)

        def add_entry(slots: list[ir.Value], entry: ir.Value) -> None:
            coming = row_of(b.add(entry, WORD(ahead)))
            for line in range(panel.fetched_lines):
                memory.prefetch(b, b.add(coming, WORD(line * CACHE_LINE)))
            add_row(slots, row_of(entry), memory.element(b, values, entry, kind.element))

        with b.if_then(b.icmp_signed("!=", own, WORD(0)), likely=False):
            add_row(sums[0], own, shift)
        odd = b.and_(b.sub(last, first), WORD(chains - 1))
        with b.if_then(b.icmp_signed("!=", odd, WORD(0))):
            add_entry(sums[-1], first)
        with cgutils.for_range_slice(b, b.add(first, odd), last, WORD(chains)) as (entry, _):
            for chain, slots in enumerate(sums):
                add_entry(slots, b.add(entry, WORD(chain)))
        parts = [[Vector(b, b.load(slot)) for slot in slots] for slots in zip(*sums, strict=True)]
        stores = [(sum(part[1:], part[0]), b.add(target, offsets[i])) for i, part in enumerate(parts)]
        with b.if_else(b.icmp_signed("!=", stream, WORD(0))) as branches:
            for branch, write in zip(branches, (memory.stream, memory.store), strict=True):
                with branch:
                    for (total, address), mask in zip(stores, masks, strict=True):
                        if mask is None:
                            write(total, address)
                        else:
                            memory.store(total, address, mask)

    @intrinsic
    def sum_segment(_: Any, read: Any, written: Any, shift: Any) -> Any:
        return types.void(
            *(types.UniTuple(types.int64, len(words)) for words in (read, written)), shift
        ), emit

    return sum_segment


def make_product(dtype: np.dtype, panel: Panel) -> Callable[..., None]:
    """Task i computes the segments from `bounds[i]` to `bounds[i + 1]`, a panel at a time."""
    sum_segment, size = _segment_summer(dtype, panel), dtype.itemsize
    read_job, read_layout = job_reader(ProductJob, dtype), job_reader(PassLayout)
    elements, span = panel.elements, panel.elements * panel.vectors

    def multiply(address: int, phase: int, task: int, worker: int) -> None:
        job = read_job(address)
        layout, values, shift = read_layout(job.layout), job.values, job.shift
        bounds, starts, targets, columns = layout.bounds, layout.starts, layout.targets, layout.columns
        width, skew, stream = layout.width, layout.skew, layout.is_streamed
        source_pitch, partial_pitch, pitch = layout.source_pitch, layout.partial_pitch, width * size
        covered = (skew + width + elements - 1) // elements * elements
        for position in range(0, covered, span):
            start = min(position, covered - span) - skew  # the last panel may overlap the one before
            head, tail = max(0, -start), min(span, width - start)
            source, partials = job.source + start * size, job.partials + start * size
            features, result = job.features + start * size, job.result + start * size
            for segment in range(bounds[task], bounds[task + 1]):
                row = np.int64(targets[segment])
                target = result + row * pitch if row >= 0 else partials + ~row * partial_pitch
                own = features + row * pitch if (row >= 0) & (shift != 0) else 0
                first, last, is_streamed = starts[segment], starts[segment + 1], stream if row >= 0 else 0
                read = first, last, columns, values, source, source_pitch, own
                sum_segment(read, (target, head, tail, is_streamed), shift)

    return multiply


def make_sampler(dtype: np.dtype) -> Callable[..., None]:
    """Task i computes the i-th of `tasks` equal runs of entries."""
    o, read_job = lane_operations(dtype), job_reader(SampleJob, dtype)
    elements, load, load_first, prefetch, total = o.width, o.load, o.load_first, o.prefetch, o.total

    def sample(address: int, phase: int, task: int, worker: int) -> None:
        job = read_job(address)
        rows, columns, left, right = job.rows, job.columns, job.left, job.right
        width, count, tasks = job.width, job.entries, job.tasks
        whole = (width - 1) // elements * elements
        for entry in range(count * task // tasks, count * (task + 1) // tasks):
            a, b = rows[entry] * width, columns[entry] * width
            coming = columns[min(entry + 8, count - 1)] * width
            prefetch(right, coming + width - 1)
            dot = load_first(left, a + whole, width - whole) * load_first(right, b + whole, width - whole)
            for i in range(0, whole, elements):
                prefetch(right, coming + i)
                dot += load(left, a + i) * load(right, b + i)
            job.result[entry] = total(dot)

    return sample
