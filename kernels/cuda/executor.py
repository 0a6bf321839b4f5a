"""Runs a `Program` on a GPU: a launch or so for each stage, on the caller's stream, with no host sync."""

import functools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from batchnlp.kernels.cuda.device import CudaDevice, Launcher
from batchnlp.kernels.cuda.grids import BLOCK, MOST_BLOCKS_ACROSS, WARP, launch_shape, power_of_two
from batchnlp.kernels.cuda.interpreter import interpreted_launch
from batchnlp.kernels.cuda.term_kernel import Launch, plan_launches
from batchnlp.kernels.device import Array, Runner, Strides
from batchnlp.kernels.program import Body, MatrixProduct, Program

SCRATCH_BYTES = 256 << 20  # of one tile of columns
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
            tables = launch.layout, launch.index, launch.data.astype(dtype)
        self.tables = [device.upload(table) for table in tables]


class _Step(NamedTuple):
    """A launch for one layout. It lacks only the addresses of its buffers, which are its first arguments."""

    launch: Launcher
    grid: tuple[int, int]
    block: tuple[int, int]
    buffers: list[int]
    other_arguments: list[int]


class _Tile(NamedTuple):
    """The work on some columns, stage by stage."""

    columns: int
    stages: list[tuple[list[_Step], list[MatrixProduct]]]


class CudaExecutor:
    def __init__(self, device: CudaDevice, program: Program, dtype: np.dtype) -> None:
        self.device, self.program, self.dtype = device, program, dtype
        launches = plan_stages(program)
        self._source = "\n\n".join(dict.fromkeys(launch.source for stage in launches for launch in stage))
        self.stages = [[_Loaded(device, launch, dtype) for launch in stage] for stage in launches]
        self.matrices = {product: product.load(device, dtype) for product in program.products}
        self._accesses: Counter[int] = Counter()  # of one instance, to each buffer
        for term in program.terms:
            for buffer in term.buffers:
                self._accesses[buffer] += term.rows

    def source(self) -> str:
        return self._source

    def prepare(self, columns: int, strides: list[Strides]) -> Runner:
        size, is_batch_first = self.dtype.itemsize, self._is_batch_first(strides)
        fitting = (
            SCRATCH_BYTES // (self.program.scratch_rows * size) if self.program.scratch_rows else columns
        )
        addressable = MOST_BLOCKS_ACROSS * (1 if is_batch_first else BLOCK)
        width = min(columns, addressable, max(1, fitting // WARP * WARP or fitting))
        pitches = [(row // size, step // size) for row, step in strides]
        whole = self._tile(width, pitches, is_batch_first)
        if width == columns:
            return functools.partial(self._run, whole)
        last = self._tile(columns % width or width, pitches, is_batch_first)

        def run_tiles(addresses: Sequence[int]) -> None:
            for first in range(0, columns, width):
                moved = [a + first * step for a, (_, step) in zip(addresses, strides, strict=True)]
                self._run(whole if first + width < columns else last, moved)

        return run_tiles

    def _is_batch_first(self, strides: list[Strides]) -> bool:
        """Whether adjacent threads should take rows instead of columns, for most accesses to be adjacent."""
        size, votes = self.dtype.itemsize, 0
        for buffer, (row, step) in enumerate(strides):
            votes += self._accesses[buffer] * ((abs(row) == size < abs(step)) - (abs(step) == size))
        return votes > 0 and not self.program.products

    def _tile(self, count: int, pitches: list[Strides], is_batch_first: bool) -> _Tile:
        pitches = [*pitches, (1, self.program.scratch_rows) if is_batch_first else (count, 1)]

        def step(each: _Loaded) -> _Step:
            room = max(1, BLOCK // power_of_two(each.chunks)) if is_batch_first else BLOCK
            across = min(room, power_of_two(count))
            grid, block = launch_shape(each.chunks, across, -(-count // across))
            others = [word for buffer in each.buffers for word in pitches[buffer]]
            others += [*map(self.device.address, each.tables), count]
            return _Step(each.launch, grid, block, each.buffers, others)

        pairs = zip(self.stages, self.program.stages, strict=True)
        return _Tile(count, [([*map(step, loaded)], stage.products) for loaded, stage in pairs])

    def _run(self, tile: _Tile, addresses: Sequence[int]) -> None:
        device, rows = self.device, self.program.scratch_rows
        space: Array = device.scratch(rows * tile.columns, self.dtype) if rows else None
        addresses = [*addresses, device.address(space) if rows else 0]
        for steps, products in tile.stages:
            for launch, grid, block, buffers, others in steps:
                launch(grid, block, [addresses[buffer] for buffer in buffers] + others)
            for product in products:
                product.run(device.xp, self.matrices.get(product), space.reshape(rows, tile.columns))
