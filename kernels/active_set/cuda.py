"""Carry out a `Pivot` on CUDA, with a thread for each lane."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from batchnlp.kernels.active_set.in_lanes import REAL, pivot_job
from batchnlp.kernels.active_set.pivoting import Columns, make_pivoting
from batchnlp.kernels.active_set.tables import Job
from batchnlp.kernels.active_set.vectors import Line
from batchnlp.kernels.cuda.adapter import Kernel
from batchnlp.kernels.ir.commands import ACTIVE, Pivot
from batchnlp.kernels.runtime.device import Array
from batchnlp.kernels.runtime.launch import flattened

_THREADS = 64


def cuda_pivot_launch(
    command: Pivot, device: Any, tables: tuple[Array, Array], state: Array
) -> Callable[[], None]:
    lanes = state.shape[1]
    job, scratch = pivot_job(command, device, tables, state, lanes)
    launch, threads = device.kernel(Kernel(_make_kernel, REAL, (Job,), is_traced=True)), min(lanes, _THREADS)
    return lambda _held=scratch: launch((-(-lanes // threads),), (threads,), flattened(job))  # type: ignore[misc]


def _make_kernel(ops: SimpleNamespace) -> Callable[..., None]:
    cuda, real = ops.cuda, ops.real

    single = dict.fromkeys(("total", "greatest", "any_lane"), lambda value: value) | {
        "load_splat": ops.load,
        "load_number": ops.load,
        "store_one": ops.store,
        "store_number": ops.store,
        "elements": lambda: real(0.0),
        "one_if": lambda test: ops.chosen(test, 1, 0),
        "real_of": real,
    }
    run = make_pivoting(SimpleNamespace(**vars(ops), **single))

    @ops.function
    def kernel(job: Job) -> None:
        lane, lanes, at = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x, job.width, job.rows
        if lane >= lanes:
            return
        if job.state[ACTIVE * lanes + lane] != 0:
            run(
                job,
                Line(job.state, lane, lanes),
                Columns(
                    Line(job.state, at.lower * lanes + lane, lanes),
                    Line(job.state, at.upper * lanes + lane, lanes),
                    Line(job.state, at.multipliers * lanes + lane, lanes),
                    Line(job.state, at.primal * lanes + lane, lanes),
                    Line(job.state, at.dual * lanes + lane, lanes),
                ),
                Line(job.scratch, lane, lanes),
                Line(job.numbers, lane, lanes),
            )

    return kernel
