"""Runs the products of one sparsity pattern on the CPU."""

from typing import NamedTuple

import numpy as np

from batchnlp.kernels.cpu.native import lane_count, native, vector_bytes
from batchnlp.kernels.cpu.thread_count import thread_budget
from batchnlp.kernels.cpu.threads import run_tasks
from batchnlp.kernels.lazy import cached_property
from batchnlp.kernels.runtime.caches import CACHES, STREAMED_BYTES
from batchnlp.kernels.runtime.host_arrays import CACHE_LINE, address_of, aligned_empty
from batchnlp.kernels.runtime.launch import job_struct, packed_job
from batchnlp.kernels.sparse.adjacency import Csr, entry_rows
from batchnlp.kernels.sparse.cpu_kernels import (
    MOST_AHEAD,
    Panel,
    PassLayout,
    ProductJob,
    SampleJob,
    make_product,
    make_sampler,
)
from batchnlp.kernels.sparse.segments import Pass, copying_pass, cut_into_passes, miss_rate, row_order

_LONGEST_SEGMENT = 4096
_ROW_COST = 3  # in entries
_THREAD_WORK = 6000  # the vector multiply-adds that repay one more thread
_TASKS_PER_THREAD = 8
_CACHED_BYTES = CACHES.private  # an X this small needs no prefetching
_PREFETCHED_MISSES = 0.1  # of all entries
_PACKED_BYTES = CACHES.shared // 4  # a smaller copy would mostly have to be fetched from other cores
_PACKED_MISSES = 6  # of each row of X; that many repay an aligned copy
_REMEMBERED_LAYOUTS = 64

_pack_job = job_struct(ProductJob).pack


class _Step(NamedTuple):
    """A pass, laid out for one width. `arrays` keeps alive what `layout` points to."""

    number: int
    task: int
    tasks: int
    threads: int
    layout: int
    partials: tuple[int, int] | None
    arrays: tuple[np.ndarray, ...]


class CpuProducts:
    """Safe to call from several threads at once."""

    def __init__(self, csr: Csr, dtype: np.dtype) -> None:
        self.csr, self.dtype = csr, dtype
        order = row_order(csr)
        misses = miss_rate(csr)
        self.is_scattered = misses > _PREFETCHED_MISSES
        passes = cut_into_passes(csr, order, _LONGEST_SEGMENT)
        self.may_pack = misses * csr.nnz > _PACKED_MISSES * csr.shape[1]
        passes.insert(0, copying_pass(csr.shape[1] if self.may_pack else 0))
        self.passes = [each._replace(columns=np.pad(each.columns, (0, MOST_AHEAD))) for each in passes]
        self.entries = [each.entries for each in passes]
        self._layouts: dict[tuple[int, ...], list[_Step]] = {}

    def multiply(self, values: list[int], x: int, result: int, width: int, shift: float) -> None:
        """result = (A + shift·I)·x, given the addresses of contiguous arrays and of each pass's values."""
        key = (width, x % CACHE_LINE, result % CACHE_LINE, thread_budget())
        steps = self._layouts.get(key)
        if steps is None:
            if len(self._layouts) >= _REMEMBERED_LAYOUTS:
                self._layouts.clear()
            steps = self._layouts[key] = self._lay_out(*key)
        source, partials, kept = x, 0, []
        for step in steps:
            if step.partials:
                kept.append(aligned_empty(step.partials, self.dtype))
                partials = address_of(kept[-1])
            job = _pack_job(step.layout, values[step.number], source, partials, x, result, shift)
            run_tasks(step.task, job, step.tasks, step.threads)
            source = partials

    def sample(self, left: int, right: int, result: int, width: int) -> None:
        """For each entry (i, j), the dot product of row i of `left` and row j of `right`."""
        task, (rows, columns), count = *self._sampler, self.csr.nnz
        tasks, threads = _share(count * (width // lane_count(self.dtype) + 4), thread_budget())
        job = SampleJob(rows.ctypes.data, columns.ctypes.data, left, right, result, width, count, tasks)
        run_tasks(task, packed_job(job), tasks, threads)

    @cached_property
    def _sampler(self) -> tuple[int, np.ndarray]:
        return native(make_sampler, self.dtype), np.array([entry_rows(self.csr), self.csr.indices], np.int32)

    def _lay_out(self, width: int, x_offset: int, result_offset: int, threads: int) -> list[_Step]:
        size, (m, k) = self.dtype.itemsize, self.csr.shape
        elements, pitch = min(lane_count(self.dtype), 1 << (width - 1).bit_length()), width * size
        is_regular = pitch % CACHE_LINE == 0
        is_far = self.is_scattered and k * pitch > _CACHED_BYTES
        # Wide rows are read from the cache line before their start, so that no vector straddles two.
        is_skewed = is_regular and pitch > 4 * CACHE_LINE
        is_streamed = is_regular and m * pitch >= STREAMED_BYTES and (is_skewed or result_offset == 0)
        skew = (result_offset if is_streamed else x_offset) % vector_bytes() // size if is_skewed else 0
        # Narrow rows that straddle lines are worth copying first, when each is fetched many times.
        is_aligned = is_regular and x_offset == skew * size
        is_packed = self.may_pack and k * pitch > _PACKED_BYTES and not is_aligned
        is_packed &= CACHE_LINE <= pitch <= 2 * CACHE_LINE
        padded = width + -width % elements

        vectors = -(-(skew + width) // elements)
        panels = -(-vectors // (17 if vector_bytes() == 64 else 9))  # about half of the registers
        panel = Panel(elements, -(-vectors // panels), skew > 0 or padded > width, 0, 0)
        if panels == 1 < vectors and padded > width:
            panel = panel._replace(is_ragged=False, last_elements=1 << (width % elements - 1).bit_length())
        lines = -(-min(pitch + skew * size, panel.vectors * elements * size) // CACHE_LINE)
        lines += pitch >= CACHE_LINE and not (is_aligned or is_packed)
        steps: list[_Step] = []
        for number in range(0 if is_packed else 1, len(self.passes)):
            each = self.passes[number]
            task = native(
                make_product, self.dtype, panel._replace(fetched_lines=lines * is_far * (number == 1))
            )
            bounds, used = _balanced(each, vectors, threads)
            layout = PassLayout(
                bounds=bounds.ctypes.data,
                starts=each.starts.ctypes.data,
                targets=each.targets.ctypes.data,
                columns=each.columns.ctypes.data,
                width=width,
                skew=skew,
                source_pitch=padded * size if steps else pitch,
                partial_pitch=padded * size,
                is_streamed=int(is_streamed),
            )
            words = np.frombuffer(packed_job(layout), np.int64)
            partials = (each.partials, padded) if each.partials else None
            steps.append(
                _Step(number, task, len(bounds) - 1, used, words.ctypes.data, partials, (words, bounds))
            )
        return steps


def _share(work: int, threads: int) -> tuple[int, int]:
    """How many tasks and threads that much work is worth."""
    threads = max(1, min(threads, work // _THREAD_WORK))
    return 1 if threads == 1 else min(threads * _TASKS_PER_THREAD, work // _THREAD_WORK), threads


def _balanced(each: Pass, vectors: int, threads: int) -> tuple[np.ndarray, int]:
    """The segments at which tasks of equal work start, and the number of threads."""
    done = each.starts + _ROW_COST * np.arange(len(each.starts))
    tasks, threads = _share(int(done[-1]) * (vectors + 1), threads)
    return np.searchsorted(done, done[-1] * np.arange(tasks + 1) // tasks).astype(np.int64), threads
