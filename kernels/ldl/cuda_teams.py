"""Run a numeric body on CUDA. A block's x runs across its instances, and its y down the workers of each."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from batchnlp.kernels.cuda.adapter import IS_SIMULATED, Kernel
from batchnlp.kernels.cuda.grids import SECTOR, WARP, power_of_two
from batchnlp.kernels.ldl import tables as layout
from batchnlp.kernels.ldl.access import Block, Seat
from batchnlp.kernels.ldl.jobs import FactorJob, Job, SolveJob, with_scratch
from batchnlp.kernels.ldl.pattern import REAL
from batchnlp.kernels.ldl.schedule import KIND, TILED
from batchnlp.kernels.ldl.teams import BODIES
from batchnlp.kernels.runtime.launch import flattened

# Four blocks of this size fit a multiprocessor, with the 72 registers that a solve needs.
MOST_THREADS = 12 if IS_SIMULATED else 7 * WARP  # simulated threads are slow
_BLOCKS = 512  # about four for each multiprocessor
_THREADS = 1 << 15  # with fewer in all, the card has room for idle ones
_LEAST_BUSY = 0.65
_SECTOR_LANES = SECTOR // REAL.itemsize


class CudaTeams:
    """One launch for each call: a block's threads go through the levels of the schedule together."""

    def __init__(self, device: Any, tables: layout.Tables) -> None:
        self.device = device
        self.has_tiles = bool((tables[layout.ELIMINATION + 1][:, KIND] == TILED).any())
        size, nnz = len(tables[layout.ORDER]), len(tables[layout.ROWS])
        # Loading the factor and taking a residual need no levels. They count as so many independent tasks.
        self._busy_workers: dict[type, int] = {
            FactorJob: _busy_workers([tables[layout.ELIMINATION]], nnz // 2),
            SolveJob: _busy_workers([tables[layout.FORWARD], tables[layout.BACKWARD]], 2 * size),
        }

    def lanes(self, batch: int) -> int:
        """Enough lanes that an entry fills a 32-byte sector, unless most of the card would get no block."""
        if 2 * batch < _BLOCKS:
            return 1
        return min(WARP, max(_SECTOR_LANES, _rounded_down(batch // _BLOCKS)))

    def workers(self, kind: type, batch: int, lanes: int) -> int:
        """How many threads share each lane of a block, in a job of this class."""
        workers = max(self._busy_workers[kind], _rounded_down(_THREADS // batch), WARP // lanes)
        return max(1, min(workers, MOST_THREADS // lanes))

    def run(self, job: Job, lanes: int) -> None:
        self.bound(job, lanes)()

    def bound(self, job: Job, lanes: int) -> Callable[[], None]:
        """The launch of the job, which holds its scratch."""
        blocks, workers = -(-job.blocks.batch // lanes), self.workers(type(job), job.blocks.batch, lanes)
        room = job.blocks.room + workers
        space = self.device.scratch(blocks * room * lanes, REAL)
        job = with_scratch(job, self.device.address(space), room)
        launch = self.device.kernel(cuda_kernel(type(job), self.has_tiles and isinstance(job, FactorJob)))
        return lambda _held=space: launch((blocks,), (lanes, workers), flattened(job))  # type: ignore[misc]


def _rounded_down(count: int) -> int:
    """To a power of two."""
    return 1 << max(0, count.bit_length() - 1)


def _busy_workers(sweeps: list[np.ndarray], free_tasks: int) -> int:
    """The most workers that these sweeps keep busy, together with tasks that wait for nothing."""
    tasks = np.concatenate([*(np.diff(levels[1:], prepend=0) for levels in sweeps), [free_tasks]])
    workers = power_of_two(MOST_THREADS)
    while workers > 1 and tasks.sum() < _LEAST_BUSY * workers * (-(-tasks // workers)).sum():
        workers //= 2
    return workers


def cuda_kernel(kind: type, has_tiles: bool) -> Kernel:
    blocks = 2 if has_tiles else 4  # on a multiprocessor
    return Kernel(_make_kernel, REAL, (kind,), (kind, has_tiles), (MOST_THREADS, blocks), is_traced=True)


def _make_kernel(ops: SimpleNamespace, kind: type, has_tiles: bool) -> Callable[..., None]:
    cuda = ops.cuda

    team = SimpleNamespace(
        **vars(ops),
        is_shared=True,
        has_tiles=has_tiles,
        tile_columns=layout.TILE,
        wait=lambda: cuda.syncthreads(),  # the simulator's `cuda` exists only while the kernel runs
        any_lane=lambda mask: cuda.syncthreads_or(mask) != 0,
        any_here=lambda mask: mask,
        negated=lambda mask: mask ^ True,
        load_splat=ops.load,
        prefetch=lambda values, position: None,  # other warps hide the wait
    )
    body, restrict = BODIES[kind](team), ops.restrict_first

    @ops.function
    def kernel(job: Job) -> None:
        restrict()  # the tables
        blocks, lanes, lane = job.blocks, cuda.blockDim.x, cuda.threadIdx.x
        first = cuda.blockIdx.x * lanes
        factor = Block(blocks.storage, first * blocks.stored + lane, lanes)
        space = Block(blocks.scratch, first * blocks.room + lane, lanes)
        body(
            job,
            factor,
            space,
            Seat(first + lane, blocks.batch - first - lane, cuda.threadIdx.y, cuda.blockDim.y),
        )

    return kernel
