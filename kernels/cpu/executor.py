"""Runs a `Program` on NumPy arrays."""

import functools
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchnlp.kernels.cpu import memory, tiling
from batchnlp.kernels.cpu import records as at
from batchnlp.kernels.cpu.copy_kernel import make_copy_kernel
from batchnlp.kernels.cpu.native import lane_count, native, vector_bytes
from batchnlp.kernels.cpu.steps import Steps
from batchnlp.kernels.cpu.thread_count import get_num_threads
from batchnlp.kernels.cpu.threads import run_tasks
from batchnlp.kernels.cpu.tiling import IN_SCRATCH, Tiling
from batchnlp.kernels.device import CACHE_LINE
from batchnlp.kernels.program import Program

# Outputs this large would only push everything else out of the cache.
_STREAMED_BYTES = 12 << 20
_REMEMBERED_LAYOUTS = 64

Strides = tuple[int, int]


class CpuExecutor:
    """Safe to call from several threads at once."""

    def __init__(self, program: Program, dtype: np.dtype) -> None:
        self.program, self.dtype = program, dtype
        self.lanes = lane_count(dtype)
        self._steps: dict[bool, Steps] = {}
        self.task = _task()
        self.pack = struct.Struct(f"{tiling.ARRAYS + program.scratch}q").pack
        self.has_products = any(stage.products for stage in program.stages)
        self.largest = len(program.inputs) + int(np.argmax(program.output_rows))
        self._plans: dict[tuple[Any, ...], _Plan] = {}

    def source(self) -> str:
        return self.program.source()

    def run(self, columns: int, addresses: list[int], strides: list[Strides]) -> None:
        """Evaluate `columns` columns, given each input's and output's address and byte strides."""
        steps = self._steps.get(is_single := columns == 1)
        if steps is None:
            steps = self._steps.setdefault(is_single, Steps(self.program, self.dtype, is_single))
        steps.vectors += -(-columns // self.lanes)
        if steps.vectors >= steps.next_choice:
            steps.choose_kernels()
        if self.has_products and columns > (width := self._product_width()):
            for first in range(0, columns, width):
                moved = [
                    address + first * stride[1] for address, stride in zip(addresses, strides, strict=True)
                ]
                self.run(min(width, columns - first), moved, strides)
            return
        misalignment, threads = addresses[self.largest] % CACHE_LINE, get_num_threads()
        key = (columns, misalignment, threads, *strides)
        plan = self._plans.get(key)
        if plan is None:
            if len(self._plans) >= _REMEMBERED_LAYOUTS:
                self._plans.clear()
            plan = self._plans[key] = _Plan(self, steps, columns, misalignment, threads, strides)
        address, space = memory.scratch(plan.scratch_bytes)
        job = self.pack(plan.address, address, columns, *addresses)
        if not self.has_products:
            run_tasks(self.task, job, plan.tasks, plan.threads, plan.phases)
            return
        rows = space[: self.program.scratch_rows * columns * self.dtype.itemsize].view(self.dtype)
        for phase, stage in zip(plan.phases, plan.stages, strict=True):
            run_tasks(self.task, job, plan.tasks, plan.threads, range(phase, phase + 1))
            with np.errstate(all="ignore"):
                for product in self.program.stages[stage].products if stage is not None else ():
                    product.run(np, self._matrices.get(product), rows.reshape(-1, columns))

    def _product_width(self) -> int:
        return max(1, min(at.WIDEST_TILE, (128 << 20) // (self.program.scratch_rows * self.dtype.itemsize)))

    @functools.cached_property
    def _matrices(self) -> dict[Any, NDArray[Any]]:
        products = [product for stage in self.program.stages for product in stage.products]
        return {p: p.left.astype(self.dtype, copy=False) for p in products if not isinstance(p.left, int)}

    @functools.cached_property
    def spans(self) -> list[range]:
        """The rows that the program touches in each input and output."""
        low, high = [2**31] * (self.program.scratch + 1), [0] * (self.program.scratch + 1)
        for term in self.program.terms:
            for buffer, least, most in zip(term.buffers, term.index.min(1), term.index.max(1), strict=True):
                low[buffer], high[buffer] = min(low[buffer], max(0, least)), max(high[buffer], most + 1)
        return [range(int(start), int(stop)) for start, stop in zip(low[:-1], high[:-1], strict=True)]


@functools.cache
def _task() -> int:
    return native(tiling.make_task)


class _Plan:
    """The words that tasks read, for one number of columns and one layout of the arrays."""

    def __init__(
        self,
        executor: CpuExecutor,
        steps: Steps,
        columns: int,
        misalignment: int,
        threads: int,
        strides: list[Strides],
    ) -> None:
        program, lanes, size = executor.program, executor.lanes, executor.dtype.itemsize
        inputs = len(program.inputs)
        # Kernels need adjacent columns. Other arrays pass through the scratch, a tile at a time.
        staged = {i: executor.spans[i] for i, (_, step) in enumerate(strides) if step != size and columns > 1}
        repeated = {i for i in staged if strides[i][1] == 0}
        rows = program.scratch_rows + sum(len(span) for i, span in staged.items() if i not in repeated)
        vectors = -(-columns // lanes)
        cycles = vectors * (steps.work + 4 * (rows - program.scratch_rows))
        cut = tiling.choose_tiling(columns, lanes, size, rows or len(repeated), cycles, threads)

        is_large = sum(program.output_rows) * columns * size >= _STREAMED_BYTES
        is_regular = executor.largest not in staged and strides[executor.largest][0] % vector_bytes() == 0
        shift = misalignment % vector_bytes() // size if is_large and is_regular else 0
        pitch = size * (columns if columns < lanes else (cut.tile // lanes + bool(shift) | 1) * lanes)
        if executor.has_products:  # BLAS takes the scratch as one matrix without gaps
            cut = Tiling(columns, 1, 1 if cut.threads == 1 else 2 * cut.threads, cut.threads, False)
            shift, pitch = 0, columns * size

        views = [[0, *strides[i], is_large and i >= inputs, i] for i in range(program.scratch)]
        views.append([0, pitch, size, False, IN_SCRATCH])
        used = _whole_lines(program.scratch_rows * pitch)
        self.copies: list[list[NDArray[np.int64]]] = [[], []]
        for i, span in staged.items():
            row, column = (vector_bytes(), 0) if i in repeated else (pitch, size)
            pair = [len(views), i] if i < inputs else [i, len(views)]
            views.append(views[i])
            views[i] = [used - span.start * row, row, column, False, IN_SCRATCH]
            used += _whole_lines(len(span) * row)
            record = np.array([0] * at.STEP_BUFFERS + pair, np.int64)
            record[[at.ROWS, at.CHUNKS, at.INDEX]] = len(span), len(span), span.start
            record[at.KERNEL] = native(make_copy_kernel, executor.dtype)
            self.copies[i >= inputs].append(record)

        phases = [(None, self.copies[0]), *enumerate(steps.stages), (None, self.copies[1])]
        phases = [(stage, records) for stage, records in phases if records or stage is not None]
        self.stages = [stage for stage, _ in phases]
        self.steps = np.array([record.ctypes.data for _, records in phases for record in records], np.int64)
        lengths = [len(self.steps)] if cut.per_worker else [len(records) for _, records in phases]
        self.phase_starts = np.cumsum([0, *lengths], dtype=np.int64)

        registers = used * (cut.threads if cut.per_worker else cut.tiles)
        fields = {
            tiling.TILE: cut.tile,
            tiling.TILES: cut.tiles,
            tiling.SHIFT: shift,
            tiling.PIECES: cut.pieces,
            tiling.PER_WORKER: cut.per_worker,
            tiling.SLOT_BYTES: used,
            tiling.REGISTER_BYTES: steps.register_bytes,
            tiling.REGISTERS: registers,
            tiling.STEPS: self.steps.ctypes.data,
            tiling.PHASES: self.phase_starts.ctypes.data,
            tiling.VIEWS: len(views),
        }
        self.words = np.array([*(fields[i] for i in range(tiling.PLAN_WORDS)), *np.ravel(views)], np.int64)
        self.address = self.words.ctypes.data
        self.scratch_bytes = registers + cut.threads * steps.register_bytes
        self.tasks, self.threads, self.phases = cut.tiles * cut.pieces, cut.threads, range(len(lengths))


def _whole_lines(size: int) -> int:
    return size + -size % CACHE_LINE
