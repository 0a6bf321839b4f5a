"""Runs a `Program` on a GPU: a launch or so for each stage, on the caller's stream, with no host sync."""

import functools
from collections import Counter

import numpy as np

from batchnlp.kernels.cuda.device import CudaDevice
from batchnlp.kernels.cuda.interpreter import interpreted_launch
from batchnlp.kernels.cuda.term_kernel import Launch, plan_launches
from batchnlp.kernels.device import Runner, Strides
from batchnlp.kernels.program import Body, Program

_BLOCK = 128
_MOST_COLUMN_BLOCKS = 65535  # CUDA's limit on a grid's second axis
_SCRATCH_BYTES = 256 << 20
_WARP = 32
# Compiling takes some milliseconds a line. Past this many, the terms with the fewest rows are interpreted.
_MOST_COMPILED_LINES = 3000


def plan_stages(program: Program) -> list[list[Launch]]:
    """The launches of each stage."""
    rows: Counter[Body] = Counter()
    for term in program.terms:
        rows[term.body] += term.rows
    compiled, lines = set(), 0
    for body, _ in rows.most_common():
        own_lines = 12 + 2 * body.loads + body.data + len(body.instructions) + 3 * len(body.results)
        if lines + own_lines <= _MOST_COMPILED_LINES:
            compiled.add(body)
            lines += own_lines
    stages = []
    for stage in program.stages:
        stages.append(plan_launches([term for term in stage.terms if term.body in compiled]))
        if others := [term for term in stage.terms if term.body not in compiled]:
            stages[-1].append(interpreted_launch(others, program.scratch + 1))
    return stages


class _Loaded:
    """A launch with its kernel and its tables on the card."""

    def __init__(self, device: CudaDevice, launch: Launch, dtype: np.dtype) -> None:
        self.buffers, self.chunks = launch.buffers, launch.chunks
        self.launch = device.kernel(launch.kernel(dtype))
        with np.errstate(over="ignore"):
            self._tables = [
                device.upload(t) for t in (launch.layout, launch.index, launch.data.astype(dtype))
            ]
        self.tables = [device.address(table) for table in self._tables]


class CudaExecutor:
    def __init__(self, device: CudaDevice, program: Program, dtype: np.dtype) -> None:
        self.device, self.program, self.dtype = device, program, dtype
        launches = plan_stages(program)
        self._source = "\n\n".join(dict.fromkeys(launch.source for stage in launches for launch in stage))
        self.stages = [[_Loaded(device, launch, dtype) for launch in stage] for stage in launches]
        self.matrices = {product: product.load(device, dtype) for product in program.products}

    def source(self) -> str:
        return self._source

    def prepare(self, columns: int, strides: list[Strides]) -> Runner:
        return functools.partial(self._run, columns, strides)

    def _run(self, columns: int, strides: list[Strides], addresses: list[int]) -> None:
        size, rows = self.dtype.itemsize, self.program.scratch_rows
        # Adjacent threads take adjacent memory: columns as a rule, but rows if the batch comes first.
        is_batch_first = not self.program.products and any(row == size < step for row, step in strides)
        is_batch_first &= all(step != size for _, step in strides)
        across = 1 if is_batch_first else min(_BLOCK, 1 << (columns - 1).bit_length())
        fitting = _SCRATCH_BYTES // max(1, rows * size)
        width = min(columns, across * _MOST_COLUMN_BLOCKS, max(1, fitting // _WARP * _WARP or fitting))
        # CuPy's pool hands this out again only to later work on the same stream.
        space = self.device.empty((max(1, rows * width),), self.dtype)
        for first in range(0, columns, width):
            count = min(width, columns - first)
            views = [
                (a + first * step, row // size, step // size)
                for a, (row, step) in zip(addresses, strides, strict=True)
            ]
            views.append((self.device.address(space), *((1, rows) if is_batch_first else (count, 1))))
            for stage, launches in zip(self.program.stages, self.stages, strict=True):
                for each in launches:
                    down = min(_BLOCK // across, each.chunks)
                    grid = (-(-each.chunks // down), -(-count // across))
                    args = [word for buffer in each.buffers for word in views[buffer]]
                    each.launch(grid, (across, down), [*args, *each.tables, count])
                for product in stage.products:
                    product.run(
                        self.device.xp, self.matrices.get(product), space[: rows * count].reshape(rows, count)
                    )
