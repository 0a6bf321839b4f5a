"""Zero the values whose gate is at most zero. It compares bits, so one body serves every precision."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from batchnlp.kernels.cpu.native import helper, native
from batchnlp.kernels.cpu.thread_count import thread_budget
from batchnlp.kernels.cpu.threads import run_tasks
from batchnlp.kernels.runtime.device import Array, Device
from batchnlp.kernels.runtime.launch import Elements, job_reader, packed_job

_ELEMENTS_PER_TASK = 1 << 15
_BLOCK = 256


class GateJob(NamedTuple):
    """The launch's dtype is the signed integer of the floats' width."""

    gates: Elements
    values: Elements
    result: Elements
    size: int
    minus_infinity: int


def _gated(gate: int, value: int, minus_infinity: int) -> int:
    # As signed integers, the floats from −0 to −∞ come first, and negative NaNs after them.
    return 0 if (gate == 0) | (gate <= minus_infinity) else value


def _make_task(bits: np.dtype) -> Callable[..., None]:
    gated, word, read_job = helper(_gated), bits.type, job_reader(GateJob, bits)

    def task(address: int, phase: int, index: int, worker: int) -> None:
        job, start = read_job(address), index * _ELEMENTS_PER_TASK
        for i in range(start, min(start + _ELEMENTS_PER_TASK, job.size)):
            job.result[i] = gated(job.gates[i], job.values[i], word(job.minus_infinity))

    return task


def _make_kernel(ops: SimpleNamespace) -> Callable[..., None]:
    gated, cuda = ops.function(_gated), ops.cuda

    def kernel(job: GateJob) -> None:
        i = cuda.blockIdx.x * _BLOCK + cuda.threadIdx.x
        if i < job.size:
            job.result[i] = gated(job.gates[i], job.values[i], job.minus_infinity)

    return kernel


def cuda_kernel(bits: np.dtype) -> Any:
    from batchnlp.kernels.cuda.adapter import Kernel

    return Kernel(_make_kernel, bits, (GateJob,))


def _run_on_cpu(device: Device, bits: np.dtype, job: GateJob) -> None:
    tasks = -(-job.size // _ELEMENTS_PER_TASK)
    run_tasks(native(_make_task, bits), packed_job(job), tasks, min(tasks, thread_budget()))


def _run_on_cuda(device: Any, bits: np.dtype, job: GateJob) -> None:
    device.kernel(cuda_kernel(bits))((-(-job.size // _BLOCK),), (_BLOCK,), job)


def apply_gate(device: Device, gates: Array, values: Array) -> Array:
    """`values`, with zero where `gates <= 0`. Both are contiguous, and alike in shape and dtype."""
    result, bits = device.empty(gates.shape, gates.dtype), np.dtype(f"i{gates.itemsize}")
    minus_infinity = int(np.array(-np.inf, gates.dtype).view(bits))
    job = GateJob(
        device.address(gates), device.address(values), device.address(result), gates.size, minus_infinity
    )
    if job.size:
        device.select(cpu=_run_on_cpu, cuda=_run_on_cuda)(device, bits, job)
    return result
