"""One hand-written body, on vectors of the CPU and on threads of CUDA."""

from pathlib import Path

import numpy as np
import pytest

from batchnlp.kernels.cpu.lanes import lane_operations
from batchnlp.kernels.cpu.native import native
from batchnlp.kernels.cpu.threads import run_tasks
from batchnlp.kernels.cpu.words import pointer
from batchnlp.kernels.devices import open_device

VERSION = Path(__file__).read_text()  # the cache hashes only the package's own files


def make_body(ops):
    load, store, where, exp, maximum, real = ops.load, ops.store, ops.where, ops.exp, ops.maximum, ops.real

    @ops.function
    def body(values, i):
        v = load(values, i)
        v += real(1)
        store(values, i, where((v > real(0)) & (v != real(3)), exp(-v) / v, maximum(abs(v), real(2)) * v))

    return body


def make_task(dtype, _):
    ops, real = lane_operations(dtype), dtype.type
    body, width = make_body(ops), ops.width

    def task(job, phase, index, worker):
        body(pointer(pointer(job, np.int64)[0], real), index * width)

    return task


def make_kernel(ops, _):
    body, cuda = make_body(ops), ops.cuda

    def kernel(values):
        body(values, cuda.threadIdx.x)

    return kernel


@pytest.mark.parametrize("dtype", [np.dtype("f8"), np.dtype("f4")])
def test_one_body_serves_both_devices(device, dtype):
    place, v = open_device(device), np.linspace(-4, 4, 32, dtype=dtype)
    values = place.upload(v - 1)
    if device == "cpu":
        run_tasks(
            native(make_task, dtype, VERSION),
            np.int64(place.address(values)).tobytes(),
            32 // lane_operations(dtype).width,
            2,
        )
    else:
        from batchnlp.kernels.cuda.adapter import Kernel

        place.kernel(Kernel(make_kernel, dtype, (dtype,), (VERSION,)))((1,), (32,), [place.address(values)])
    np.testing.assert_allclose(
        place.to_host(values), np.where(v > 0, np.exp(-v) / v, np.maximum(-v, 2) * v), 1e-5
    )


def test_the_body_assembles(tmp_path):
    pytest.importorskip("numba_cuda")
    from batchnlp.kernels.cuda.adapter import Kernel
    from tests.cuda.ptx import assemble

    dtype = np.dtype("f4")
    assert "ex2" in assemble(Kernel(make_kernel, dtype, (dtype,), (VERSION,)), tmp_path)[0]
