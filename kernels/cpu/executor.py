"""Runs a `Program` on NumPy arrays."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from batchnlp.kernels.cpu.dense import matmul
from batchnlp.kernels.cpu.native import vector_bytes
from batchnlp.kernels.cpu.plan import Plan
from batchnlp.kernels.cpu.records import WIDEST_TILE
from batchnlp.kernels.cpu.routes import Layout, alignment_matters, choose_route
from batchnlp.kernels.cpu.steps import Steps
from batchnlp.kernels.cpu.thread_count import thread_budget
from batchnlp.kernels.cpu.tiling import useful_threads
from batchnlp.kernels.cpu.tracing import Access
from batchnlp.kernels.ir.program import MatrixProduct, Program
from batchnlp.kernels.runtime.device import HostMemory, Runner, Strides
from batchnlp.kernels.runtime.host_arrays import view_at
from batchnlp.kernels.runtime.resources import memory_share

_PRODUCT_SCRATCH_BYTES = 128 << 20


class CpuExecutor:
    """Safe to call from several threads at once."""

    def __init__(self, program: Callable[[bool], Program], dtype: np.dtype) -> None:
        self._program, self.dtype = program, dtype
        self._steps: dict[tuple[Program, tuple[Access, ...]], Steps] = {}
        self._matrices: dict[MatrixProduct, Any] = {}

    def source(self) -> str:
        return self._program(True).source()

    def prepare(self, columns: int, strides: list[Strides]) -> Runner:
        if self._program(True).products:
            return self._with_products(columns, strides)
        plans: dict[tuple[int, tuple[int, ...]], Plan] = {}
        size, aligns = vector_bytes(), alignment_matters(self._program(True), self.dtype, columns)
        # A small call need not pay for finding out how many cores there are.
        alone = choose_route(self._program(True), self.dtype, Layout(columns, strides, (), 1))
        is_small = useful_threads(self._program(True), alone, columns) == 1

        def run(addresses: Sequence[int]) -> None:
            offsets = tuple([a % size for a in addresses]) if aligns else ()
            plan = plans.get(key := (1 if is_small else thread_budget(), offsets))
            if plan is None:
                if len(plans) > size:
                    plans.clear()
                plan = plans[key] = self._plan(Layout(columns, strides, offsets, key[0]))
            plan.run(addresses)

        return run

    def _plan(self, layout: Layout) -> Plan:
        return Plan(self._program, self.dtype, layout, self._steps_for)

    def _steps_for(self, program: Program, access: tuple[Access, ...]) -> Steps:
        known = self._steps.get((program, access))
        return known or self._steps.setdefault((program, access), Steps(program, self.dtype, access))

    def _with_products(self, columns: int, strides: list[Strides]) -> Runner:
        """Libraries do the products, so Python goes through the stages, for one wide tile at a time."""
        size = self.dtype.itemsize
        column_bytes = self._program(True).scratch_rows * size
        width = max(1, min(WIDEST_TILE, memory_share(_PRODUCT_SCRATCH_BYTES) // column_bytes))
        plan_for = functools.cache(lambda count, threads: self._plan(Layout(count, strides, (), threads)))

        def run(addresses: Sequence[int]) -> None:
            def multiply(stage: int, rows: np.ndarray) -> None:
                for product in plan.program.stages[stage].products:
                    self._multiply(product, rows, moved, strides)

            for first in range(0, columns, width):
                plan = plan_for(min(width, columns - first), thread_budget())
                moved = [start + first * step for start, (_, step) in zip(addresses, strides, strict=True)]
                plan.run_by_stages(moved, multiply)

        return run

    def _multiply(
        self, product: MatrixProduct, rows: np.ndarray, addresses: list[int], strides: list[Strides]
    ) -> None:
        if product not in self._matrices:
            self._matrices[product] = product.load(HostMemory(), self.dtype)
        matrix, (m, k, _), source = self._matrices[product], product.dims, product.right_input
        with np.errstate(all="ignore"):
            if source is None:
                product.run(np, matmul, matrix, rows)
                return
            start = addresses[source] + product.right * strides[source][0]
            right = view_at(start, (k, rows.shape[1]), strides[source], self.dtype)
            matmul(matrix, right, rows[product.result : product.result + m])
