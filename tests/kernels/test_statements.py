"""Traced loops and branches do what Python's do."""

from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

from batchnlp.kernels.cpu.native import native
from batchnlp.kernels.cpu.threads import run_tasks
from batchnlp.kernels.cpu.traced_task import traced_task
from batchnlp.kernels.runtime.launch import Elements, Int32s, flattened, packed_job

VERSION = Path(__file__).read_text()  # the cache hashes only the package's own files


class Output(NamedTuple):
    data: Elements
    step: float


class Job(NamedTuple):
    bounds: Int32s
    output: Output


def make_control(ops):
    load, store, splat = ops.load, ops.store, ops.splat

    @ops.function
    def add(output, position, value):
        if position == 3:
            return
        store(output.data, position, load(output.data, position) + value)

    @ops.function
    def task(job, phase, index, worker):
        count, pair = job.bounds[index], (splat(0.0), job.output.step)
        for i in range(count - 1, -1, -1):
            for k in range(2):
                if not i > k:
                    pair = pair[1], pair[0] + pair[1]
                elif (i == 5) | (i == 7):
                    pair = pair[0] * 0.5, pair[1]
            add(job.output, i, pair[0])
        for i in range(9):
            if i * 2 > count:
                break
            count -= 1
        while count > 0:
            add(job.output, max(1, min(count, 4)), pair[1])
            count -= 2

    return task


def make_task(dtype, _):
    return traced_task(make_control, Job, dtype, 1)


@pytest.mark.parametrize("dtype", [np.dtype("f8"), np.dtype("f4")])
def test_traced_control_agrees_with_python(dtype):
    bounds, found, expected = np.array([0, 1, 4, 9, 30], np.int32), np.zeros(30, dtype), np.zeros(30, dtype)
    job = Job(bounds.ctypes.data, Output(found.ctypes.data, 1.5))
    assert flattened(job) == (bounds.ctypes.data, found.ctypes.data, 1.5)
    run_tasks(native(make_task, dtype, VERSION), packed_job(job), len(bounds), 1)

    plain = SimpleNamespace(
        function=lambda f: f, load=np.ndarray.__getitem__, store=np.ndarray.__setitem__, splat=float
    )
    for index in range(len(bounds)):
        make_control(plain)(Job(bounds, Output(expected, 1.5)), 0, index, 0)
    assert expected.any()
    np.testing.assert_array_equal(found, expected)


def make_chained(ops):
    @ops.function
    def task(job, phase, index, worker):
        if 0 < index < 2:
            pass

    return task


def make_deleting(ops):
    @ops.function
    def task(job, phase, index, worker):
        del index

    return task


@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [(make_chained, TypeError, "combine tests with &"), (make_deleting, SyntaxError, "cannot be traced")],
)
def test_what_cannot_be_traced_is_refused(make, kind, message):
    with pytest.raises(kind, match=message):
        traced_task(make, Job, np.dtype("f8"), 1)
