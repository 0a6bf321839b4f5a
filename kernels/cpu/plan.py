"""The plan of a call on the CPU: its tiles, views and steps for one layout of the arrays."""

import struct
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchnlp.kernels.cpu import memory, records as at, tiling
from batchnlp.kernels.cpu.copy_kernel import make_copy_kernel
from batchnlp.kernels.cpu.native import lane_count, native, vector_bytes
from batchnlp.kernels.cpu.steps import Steps
from batchnlp.kernels.cpu.threads import run_tasks
from batchnlp.kernels.cpu.tiling import IN_SCRATCH
from batchnlp.kernels.cpu.tracing import Access
from batchnlp.kernels.device import Strides
from batchnlp.kernels.host_arrays import CACHE_LINE
from batchnlp.kernels.program import Program

# Outputs this large would only push everything else out of the cache; inputs this large are not in it.
_STREAMED_BYTES = 7 << 20
_PREFETCHED_BYTES = 32 << 20
_PREFETCH_AHEAD_BYTES = 1024
_ALIGNED_COLUMNS = 256


class Layout(NamedTuple):
    """Of the inputs and outputs: `offsets` are their addresses within a vector's size, where that matters."""

    columns: int
    strides: list[Strides]
    offsets: tuple[int, ...]
    threads: int


def alignment_matters(program: Program, dtype: np.dtype, columns: int) -> bool:
    """Aligning costs each row one more vector, which only wide or streamed rows repay."""
    return (
        columns >= _ALIGNED_COLUMNS or sum(program.output_rows) * columns * dtype.itemsize >= _STREAMED_BYTES
    )


def _choose_staging(program: Program, dtype: np.dtype, layout: Layout) -> tuple[list[int], int, bool]:
    """The arrays that pass through the scratch, their rows in all, and whether most traffic is direct."""
    size, inputs, rows = dtype.itemsize, len(program.inputs), [len(span) for span in program.spans]
    if layout.columns == 1:  # kernels need adjacent rows
        lanes = lane_count(dtype)
        staged = [i for i, (row, _) in enumerate(layout.strides[:inputs]) if row != size and rows[i] > lanes]
    else:  # kernels need adjacent or repeated columns
        staged = [i for i, (_, step) in enumerate(layout.strides) if step not in (0, size)]
    copied = sum(rows[i] for i in staged)
    direct = [count * (step == size) for count, (_, step) in zip(rows, layout.strides, strict=True)]
    return staged, copied, copied < sum(direct) + 8 * sum(direct[inputs:])  # stores weigh more


class Plan:
    """The words that `tiling.make_task` reads, with everything that they point to."""

    def __init__(
        self,
        programs: Callable[[bool], Program],
        dtype: np.dtype,
        layout: Layout,
        steps_for: Callable[[Program, tuple[Access, ...]], Steps],
    ) -> None:
        self.dtype, self.layout = dtype, layout
        columns, size, lanes = layout.columns, dtype.itemsize, lane_count(dtype)
        self._staged, copied, is_direct = _choose_staging(programs(True), dtype, layout)
        cut = tiling.choose_tiling(programs, dtype, columns, copied, is_direct, layout.threads)
        program = self.program = cut.program

        shift, access = self._choose_access()
        self.steps, self.vectors = steps_for(program, access), -(-columns // lanes)
        self.steps.count(self.vectors)
        is_tight = columns < lanes or program.products
        pitch = size * (columns if is_tight else (cut.tile // lanes + bool(shift) | 1) * lanes)
        views, slot_bytes = self._lay_out(pitch)

        phases = [(None, self._copies[0]), *enumerate(self.steps.stages), (None, self._copies[1])]
        phases = [(stage, records) for stage, records in phases if records or stage is not None]
        self.stages = [stage for stage, _ in phases]
        self._order = np.array([record.ctypes.data for _, records in phases for record in records], np.int64)
        lengths = [len(self._order)] if cut.per_worker else [len(records) for _, records in phases]
        self._phase_starts = np.cumsum([0, *lengths], dtype=np.int64)

        registers = slot_bytes * (cut.threads if cut.per_worker else cut.tiles)
        fields = {
            tiling.TILE: cut.tile,
            tiling.TILES: cut.tiles,
            tiling.SHIFT: shift,
            tiling.AHEAD: max(1, _PREFETCH_AHEAD_BYTES // (cut.tile * size)),
            tiling.PIECES: cut.pieces,
            tiling.PER_WORKER: cut.per_worker,
            tiling.SLOT_BYTES: slot_bytes,
            tiling.REGISTER_BYTES: self.steps.register_bytes,
            tiling.REGISTERS: registers,
            tiling.STEPS: self._order.ctypes.data,
            tiling.PHASES: self._phase_starts.ctypes.data,
            tiling.VIEWS: len(views),
        }
        self._words = np.array([*(fields[i] for i in range(tiling.PLAN_WORDS)), *np.ravel(views)], np.int64)
        self._address, self._task = self._words.ctypes.data, native(tiling.make_task)
        self._pack = struct.Struct(f"{tiling.ARRAYS + program.scratch}q").pack
        self._scratch_bytes = registers + cut.threads * self.steps.register_bytes
        self._tasks, self._threads, self.phases = cut.tiles * cut.pieces, cut.threads, range(len(lengths))

    def run(self, addresses: list[int], phases: range, scratch_address: int | None = None) -> None:
        address, _space = (scratch_address, None) if scratch_address else self.scratch()
        job = self._pack(self._address, address, self.layout.columns, *addresses)
        run_tasks(self._task, job, self._tasks, self._threads, phases)

    def scratch(self) -> tuple[int, NDArray[np.uint8]]:
        return memory.scratch(self._scratch_bytes)

    def _choose_access(self) -> tuple[int, tuple[Access, ...]]:
        """How many columns the first vector starts early, and how kernels reach each buffer."""
        program, (columns, strides, offsets, _), size = self.program, self.layout, self.dtype.itemsize
        inputs = len(program.inputs)
        if columns == 1:
            is_dense = [row == size or i in self._staged for i, (row, _) in enumerate(strides)]
            return 0, tuple(Access.COUNTING if dense else Access.SINGLE for dense in (*is_dense, True))
        direct = [i for i, (_, step) in enumerate(strides) if step == size]
        touched = {i: len(program.spans[i]) * columns * size for i in direct}
        regular = [
            i for i in direct if offsets and strides[i][0] % vector_bytes() == 0 and offsets[i] % size == 0
        ]
        streams = sum(touched[i] for i in direct if i >= inputs) >= _STREAMED_BYTES
        leader = max(
            regular, key=lambda i: touched[i] * (1 if i < inputs else 64 if streams else 4), default=None
        )
        offset = (
            0 if leader is None or program.products or columns < lane_count(self.dtype) else offsets[leader]
        )
        access = [Access.REPEATED if step == 0 else Access.PLAIN for _, step in strides] + [Access.PLAIN]
        for i in direct:
            if i >= inputs and streams and i in regular and offsets[i] == offset:
                access[i] = Access.STREAMED
            elif sum(touched.values()) >= _PREFETCHED_BYTES and touched[i] >= _PREFETCHED_BYTES / 16:
                access[i] = Access.PREFETCHED
        return offset // size, tuple(access)

    def _lay_out(self, pitch: int) -> tuple[list[list[int]], int]:
        """The views, and the bytes of one tile's scratch. Also makes the steps that copy in and out."""
        program, size = self.program, self.dtype.itemsize
        views = [[0, *self.layout.strides[i], i] for i in range(program.scratch)]
        views.append([0, pitch, size, IN_SCRATCH])
        used = _whole_lines(program.scratch_rows * pitch)
        self._copies: tuple[list[NDArray[np.int64]], ...] = [], []
        for i in self._staged:
            span, is_output = program.spans[i], i >= len(program.inputs)
            record = np.array([0] * at.STEP_BUFFERS + [len(views), i][:: -1 if is_output else 1], np.int64)
            record[[at.ROWS, at.CHUNKS, at.INDEX]] = len(span), len(span), span.start
            record[at.KERNEL] = native(make_copy_kernel, self.dtype)
            self._copies[is_output].append(record)
            views.append(views[i])
            views[i] = [used - span.start * pitch, pitch, size, IN_SCRATCH]
            used += _whole_lines(len(span) * pitch)
        return views, used


def _whole_lines(size: int) -> int:
    return size + -size % CACHE_LINE
