"""Runs a `Program` on NumPy arrays."""

import functools
from typing import Any

import numpy as np

from batchnlp.kernels.cpu import records as at
from batchnlp.kernels.cpu.native import vector_bytes
from batchnlp.kernels.cpu.plan import ALIGNED_COLUMNS, Layout, Plan
from batchnlp.kernels.cpu.steps import Steps
from batchnlp.kernels.cpu.thread_count import get_num_threads
from batchnlp.kernels.cpu.tracing import Access
from batchnlp.kernels.device import HostDevice, Runner, Strides
from batchnlp.kernels.program import Program

_PRODUCT_SCRATCH_BYTES = 128 << 20


class CpuExecutor:
    """Safe to call from several threads at once."""

    def __init__(self, program: Program, dtype: np.dtype) -> None:
        self.program, self.dtype = program, dtype
        self._steps: dict[tuple[Access, ...], Steps] = {}

    def source(self) -> str:
        return self.program.source()

    def prepare(self, columns: int, strides: list[Strides]) -> Runner:
        if self.program.products:
            return self._with_products(columns, strides)
        plans: dict[tuple[int, tuple[int, ...]], Plan] = {}
        size = vector_bytes()

        def run(addresses: list[int]) -> None:
            offsets = tuple([a % size for a in addresses]) if columns >= ALIGNED_COLUMNS else ()
            plan = plans.get(key := (get_num_threads(), offsets))
            if plan is None:
                if len(plans) > size:
                    plans.clear()
                plan = plans[key] = self._plan(Layout(columns, strides, offsets, key[0]))
            else:
                plan.steps.count(plan.vectors)
            plan.run(addresses, plan.phases)

        return run

    def _plan(self, layout: Layout) -> Plan:
        def steps_for(access: tuple[Access, ...]) -> Steps:
            return self._steps.get(access) or self._steps.setdefault(
                access, Steps(self.program, self.dtype, access)
            )

        return Plan(self.program, self.dtype, layout, steps_for)

    def _with_products(self, columns: int, strides: list[Strides]) -> Runner:
        """Libraries do the products, so Python goes through the stages, for one wide tile at a time."""
        program, size = self.program, self.dtype.itemsize
        width = max(1, min(at.WIDEST_TILE, _PRODUCT_SCRATCH_BYTES // (program.scratch_rows * size)))
        plan_for = functools.cache(lambda count, threads: self._plan(Layout(count, strides, (), threads)))

        def run(addresses: list[int]) -> None:
            for first in range(0, columns, width):
                count = min(width, columns - first)
                plan = plan_for(count, get_num_threads())
                plan.steps.count(plan.vectors)
                moved = [start + first * step for start, (_, step) in zip(addresses, strides, strict=True)]
                address, space = plan.scratch()
                rows = space[: program.scratch_rows * count * size].view(self.dtype).reshape(-1, count)
                for phase, stage in enumerate(plan.stages):
                    plan.run(moved, range(phase, phase + 1), address)
                    with np.errstate(all="ignore"):
                        for product in program.stages[stage].products if stage is not None else ():
                            product.run(np, self._matrices.get(product), rows)

        return run

    @functools.cached_property
    def _matrices(self) -> dict[Any, Any]:
        return {product: product.load(HostDevice(), self.dtype) for product in self.program.products}
