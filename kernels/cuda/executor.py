"""Runs a `Program` on a GPU: in one launch or a few, on the caller's stream, with no host sync."""

import functools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from batchnlp.kernels.cuda.block_kernel import BlockLaunch, plan_blocks
from batchnlp.kernels.cuda.device import CudaDevice, Launcher
from batchnlp.kernels.cuda.grids import (
    BLOCK,
    MOST_BLOCKS_ACROSS,
    SECTOR,
    WARP,
    LaunchShape,
    launch_shape,
    power_of_two,
)
from batchnlp.kernels.cuda.interpreter import interpreted_launch
from batchnlp.kernels.cuda.term_kernel import Launch, plan_launches
from batchnlp.kernels.ir.program import Body, MatrixProduct, Program
from batchnlp.kernels.runtime.device import Array, Runner, Strides

SCRATCH_BYTES = 256 << 20  # of one tile of columns
# Compiling takes about a millisecond a line. Past this many, the terms with the fewest rows are interpreted.
_MOST_COMPILED_LINES = 12_000


def plan_stages(program: Program, is_guarded: bool = False) -> list[list[Launch]]:
    """Each stage's launches. If `is_guarded`, they skip columns with 0 in the first input's row 0."""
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
        stages.append(plan_launches([term for term in stage.terms if term.body in compiled], is_guarded))
        if others := [term for term in stage.terms if term.body not in compiled]:
            stages[-1].append(interpreted_launch(others, program.scratch + 1, is_guarded))
    return stages


class LoadedLaunch(NamedTuple):
    """A launch's kernel and tables on the card."""

    launch: Launcher
    tables: list[Array]


def load_launch(device: CudaDevice, launch: Launch, dtype: np.dtype) -> LoadedLaunch:
    with np.errstate(over="ignore"):
        tables: list[np.ndarray] = [launch.layout, launch.index, launch.data.astype(dtype)]
    return LoadedLaunch(device.kernel(launch.kernel(dtype)), [*map(device.upload, tables)])


class _Step(NamedTuple):
    """A launch for one layout. It lacks only the addresses of its buffers, which are its first arguments."""

    launch: Launcher
    grid: tuple[int, int]
    block: tuple[int, int]
    buffers: list[int]
    other_arguments: list[int]
    shared_bytes: int


class _Tile(NamedTuple):
    """The work on some columns, stage by stage."""

    columns: int
    scratch_rows: int
    stages: list[tuple[list[_Step], list[MatrixProduct]]]


class CudaExecutor:
    """A layout runs block by block where that spares memory traffic, and else stage by stage.

    Kernels are compiled when the first layout needs them.
    """

    def __init__(self, device: CudaDevice, program: Program, dtype: np.dtype) -> None:
        self.device, self.program, self.dtype = device, program, dtype
        self._launches = plan_stages(program)
        self.matrices = {product: product.load(device, dtype) for product in program.products}
        self._block_launches: dict[tuple[bool, tuple[int, ...]], BlockLaunch | None] = {}
        self._loaded: dict[Launch, LoadedLaunch] = {}
        self._accesses: Counter[int] = Counter()  # of one instance, to each buffer
        for term in program.terms:
            for buffer in term.buffers:
                self._accesses[buffer] += term.rows

    def source(self) -> str:
        return "\n\n".join(dict.fromkeys(launch.source for stage in self._launches for launch in stage))

    def prepare(self, columns: int, strides: list[Strides]) -> Runner:
        size, is_batch_first = self.dtype.itemsize, self._is_batch_first(strides)
        pitches = [(row // size, step // size) for row, step in strides]
        if blocks := self._blocks(is_batch_first, pitches):
            width = min(columns, MOST_BLOCKS_ACROSS * blocks.columns)
            tile = functools.partial(self._tile_by_blocks, blocks, pitches)
        else:
            scratch_bytes = self.program.scratch_rows * size
            fitting = SCRATCH_BYTES // scratch_bytes if scratch_bytes else columns
            addressable = MOST_BLOCKS_ACROSS * (1 if is_batch_first else BLOCK)
            width = min(columns, addressable, max(1, fitting // WARP * WARP or fitting))
            tile = functools.partial(self._tile_by_stages, is_batch_first, pitches)
        whole = tile(width)
        if width == columns:
            return functools.partial(self._run, whole)
        last = tile(columns % width or width)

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

    def _blocks(self, is_batch_first: bool, pitches: list[Strides]) -> BlockLaunch | None:
        outputs = range(len(self.program.inputs), self.program.scratch)
        key = (
            is_batch_first,
            tuple(buffer for buffer in outputs if pitches[buffer][0] == 1 < abs(pitches[buffer][1])),
        )
        if key not in self._block_launches:
            self._block_launches.setdefault(key, plan_blocks(self.program, self.dtype.itemsize, *key))
        return self._block_launches[key]

    def _step(
        self, launch: Launch, shape: LaunchShape, pitches: list[Strides], count: int, shared_bytes: int = 0
    ) -> _Step:
        loaded = self._loaded.get(launch) or self._loaded.setdefault(
            launch, load_launch(self.device, launch, self.dtype)
        )
        others = [word for buffer in launch.buffers for word in pitches[buffer]]
        others += [*map(self.device.address, loaded.tables), count]
        return _Step(loaded.launch, *shape, launch.buffers, others, shared_bytes)

    def _tile_by_blocks(self, blocks: BlockLaunch, pitches: list[Strides], count: int) -> _Tile:
        across = min(blocks.columns, power_of_two(count))
        shape = (blocks.launch.chunks, -(-count // across)), (across, blocks.threads // across)
        step = self._step(blocks.launch, shape, pitches, count, across * blocks.slots * self.dtype.itemsize)
        return _Tile(count, 0, [([step], [])])

    def _tile_by_stages(self, is_batch_first: bool, pitches: list[Strides], count: int) -> _Tile:
        outputs = zip(self.program.output_rows, pitches[len(self.program.inputs) :], strict=True)
        has_columns = any(rows > 1 and abs(step) == 1 for rows, (_, step) in outputs)
        least = SECTOR // self.dtype.itemsize if has_columns else 1  # so that stores fill their sectors
        pitches = [*pitches, (1, self.program.scratch_rows) if is_batch_first else (count, 1)]

        def step(launch: Launch) -> _Step:
            room = max(least, BLOCK // power_of_two(launch.chunks)) if is_batch_first else BLOCK
            across = min(room, power_of_two(count))
            return self._step(
                launch, launch_shape(launch.chunks, across, -(-count // across)), pitches, count
            )

        self.device.load(launch.kernel(self.dtype) for launches in self._launches for launch in launches)
        pairs = zip(self._launches, self.program.stages, strict=True)
        stages = [([*map(step, launches)], stage.products) for launches, stage in pairs]
        return _Tile(count, self.program.scratch_rows, stages)

    def _run(self, tile: _Tile, addresses: Sequence[int]) -> None:
        device, rows = self.device, tile.scratch_rows
        space: Array = device.scratch(rows * tile.columns, self.dtype) if rows else None
        addresses = [*addresses, device.address(space) if rows else 0]
        for steps, products in tile.stages:
            for launch, grid, block, buffers, others, shared_bytes in steps:
                launch(grid, block, [addresses[buffer] for buffer in buffers] + others, shared_bytes)
            for product in products:
                matrix = self.matrices.get(product)
                product.run(device.xp, device.matmul, matrix, space.reshape(rows, tile.columns))
