"""The plan of a call on the CPU: its tiles, views and steps for one layout of the arrays."""

from collections.abc import Callable, Sequence

import numpy as np

from batchnlp.kernels.cpu import memory, task
from batchnlp.kernels.cpu.copy_kernel import copy_kernel
from batchnlp.kernels.cpu.native import native
from batchnlp.kernels.cpu.packing import packed
from batchnlp.kernels.cpu.records import new_step
from batchnlp.kernels.cpu.routes import Layout, choose_access, choose_route
from batchnlp.kernels.cpu.steps import Steps
from batchnlp.kernels.cpu.threads import run_tasks
from batchnlp.kernels.cpu.tiling import Tiling, choose_tiling
from batchnlp.kernels.cpu.tracing import Access
from batchnlp.kernels.ir.program import Program
from batchnlp.kernels.runtime.host_arrays import CACHE_LINE
from batchnlp.kernels.runtime.launch import job_struct, packed_job

_PREFETCH_AHEAD_BYTES = 1024


class Plan:
    """The record that `task.make_task` reads, with everything that it points to."""

    def __init__(
        self,
        programs: Callable[[bool], Program],
        dtype: np.dtype,
        layout: Layout,
        steps_for: Callable[[Program, tuple[Access, ...]], Steps],
    ) -> None:
        self.dtype, self.layout = dtype, layout
        self._route = route = choose_route(programs(True), dtype, layout)
        cut = choose_tiling(
            lambda ordered: packed(programs(ordered), route.packed),
            dtype,
            route,
            layout.columns,
            layout.threads,
        )
        self.program = cut.program
        shift, access = choose_access(cut.program, dtype, layout, route)
        self._steps, self._vectors = steps_for(cut.program, access), route.vectors(layout.columns)
        self._steps.count(self._vectors)  # chooses the first kernels, and so the room for registers

        views, slot_bytes = self._lay_out(self._pitch(cut.tile, shift))
        self._order_steps(cut.per_worker)
        self._views = np.array(views, task.PLANNED_VIEW)
        record = self._describe(cut, shift, slot_bytes)
        self._record = np.frombuffer(packed_job(record), np.int64)
        self._address, self._task = self._record.ctypes.data, native(task.make_task)
        self._pack = job_struct(task.Evaluation, cut.program.scratch).pack
        self._scratch_bytes = record.registers + cut.threads * record.register_bytes
        self._tasks, self._threads = cut.tiles * cut.pieces, cut.threads

    def run(self, addresses: Sequence[int]) -> None:
        self._steps.count(self._vectors)
        address, _space = memory.scratch(self._scratch_bytes)
        job = self._pack(self._address, address, self.layout.columns, *addresses)
        run_tasks(self._task, job, self._tasks, self._threads, self._phases)

    def run_by_stages(self, addresses: Sequence[int], after: Callable[[int, np.ndarray], None]) -> None:
        """Call `after` at the end of each stage, with its number and the scratch as one matrix."""
        self._steps.count(self._vectors)
        (address, space), columns = memory.scratch(self._scratch_bytes), self.layout.columns
        rows = np.ndarray((self.program.scratch_rows, columns), self.dtype, space)
        job, first = self._pack(self._address, address, columns, *addresses), 0
        for phase, stage in enumerate(self._stages):
            if stage is not None and self.program.stages[stage].products:
                run_tasks(self._task, job, self._tasks, self._threads, range(first, phase + 1))
                after(stage, rows)
                first = phase + 1
        run_tasks(self._task, job, self._tasks, self._threads, range(first, len(self._stages)))

    def _pitch(self, tile: int, shift: int) -> int:
        """The bytes of a scratch row. An odd number of vectors keeps rows from colliding in the cache."""
        columns, width, size = self.layout.columns, self._route.width, self.dtype.itemsize
        if columns < width or self.program.products:
            return size * columns
        return size * (tile // width + bool(shift) | 1) * width

    def _lay_out(self, pitch: int) -> tuple[list[tuple[int, ...]], int]:
        """The views, and the bytes of one tile's scratch. Also makes the steps that copy in and out."""
        program, strides, size = self.program, self.layout.strides, self.dtype.itemsize
        views: list[tuple[int, ...]] = [(0, *strides[i], i) for i in range(program.scratch)]
        views.append((0, pitch, size, task.IN_SCRATCH))
        used = _whole_lines(program.scratch_rows * pitch)
        self._copies: tuple[list[np.ndarray], ...] = [], []
        for i in self._route.staged:
            span, is_output = program.spans[i], i >= len(program.inputs)
            record = new_step([i, len(views)] if is_output else [len(views), i])  # source and target
            record["rows"], record["index"] = len(span), span.start
            record["kernel"], record["chunks"] = copy_kernel(self.dtype, len(span), strides[i], is_output)
            self._copies[is_output].append(record)
            views.append(views[i])
            views[i] = (used - span.start * pitch, pitch, size, task.IN_SCRATCH)
            used += _whole_lines(len(span) * pitch)
        return views, used

    def _order_steps(self, per_worker: bool) -> None:
        """Group the steps into phases, between which threads wait: one a stage, or one `per_worker`."""
        phases = [(None, self._copies[0]), *enumerate(self._steps.stages), (None, self._copies[1])]
        phases = [(stage, records) for stage, records in phases if records or stage is not None]
        self._stages = [stage for stage, _ in phases]
        self._order = np.array([record.ctypes.data for _, records in phases for record in records], np.int64)
        lengths = [len(self._order)] if per_worker else [len(records) for _, records in phases]
        self._phases, self._phase_starts = range(len(lengths)), np.cumsum([0, *lengths], dtype=np.int64)

    def _describe(self, cut: Tiling, shift: int, slot_bytes: int) -> task.PlanRecord:
        return task.PlanRecord(
            tile=cut.tile,
            tiles=cut.tiles,
            shift=shift,
            ahead=max(1, _PREFETCH_AHEAD_BYTES // (cut.tile * self.dtype.itemsize)),
            pieces=cut.pieces,
            per_worker=int(cut.per_worker),
            slot_bytes=slot_bytes,
            registers=slot_bytes * (cut.threads if cut.per_worker else cut.tiles),
            register_bytes=self._steps.register_bytes,
            steps=self._order.ctypes.data,
            phases=self._phase_starts.ctypes.data,
            views=self._views.ctypes.data,
            buffers=len(self._views),
        )


def _whole_lines(size: int) -> int:
    return size + -size % CACHE_LINE
