"""A container's quotas, on a host with more cores and memory."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import batchnlp as bn
from batchnlp.cluster.pool import chunk_size
from batchnlp.kernels.runtime import host_arrays, resources
from batchnlp.kernels.runtime.caches import read_caches
from batchnlp.problems import load

LARGE_HOST = """
import os, threading, proclimits
os.sched_getaffinity = lambda _: set(range(16))
proclimits.get_cpu_limit = lambda: {quota}
import numpy as np, threadpoolctl, batchnlp as bn
from batchnlp.problems import load
from batchnlp.timing import CORES
threadpoolctl.threadpool_limits({blas})
blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
bn.BatchModel(load("luksan-vlcek:100")).constraints(np.ones((100, 10_000)))
print(CORES, bn.get_num_threads(), threading.active_count(), max(pool["num_threads"] for pool in blas.info()))
"""


@pytest.mark.parametrize(
    ("quota", "blas", "variables", "expected"),
    [
        (None, 4, {}, "16 16 16 4"),
        (2.0, 4, {}, "2 2 2 2"),
        (2.5, 1, {}, "3 3 3 1"),
        (0.5, 4, {"NUMBA_NUM_THREADS": "5"}, "1 5 5 1"),
    ],
)
def test_threads_keep_to_the_quota_unless_their_number_is_set(quota, blas, variables, expected):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_NUM_THREADS"}
    command = [sys.executable, "-c", LARGE_HOST.format(quota=quota, blas=blas)]
    assert subprocess.check_output(command, env=environment | variables, text=True).strip() == expected


def test_the_command_s_import_and_a_small_call_read_no_quota():
    script = (
        "import sys, batchnlp.cli, batchnlp as bn; from batchnlp.problems import load\n"
        "bm = bn.BatchModel(load('luksan-vlcek:10')); bm.constraints_jacobian(bm.start)\n"
        "print({'proclimits', 'psutil', 'threadpoolctl'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


@pytest.fixture
def quarter_of_a_gib(monkeypatch):
    monkeypatch.setattr("proclimits.get_memory_budget", lambda: SimpleNamespace(limit=1 << 28))
    resources.memory_quota.cache_clear()
    yield 1 << 28
    resources.memory_quota.cache_clear()


def test_results_beyond_the_quota_are_refused(quarter_of_a_gib):
    bm, x = bn.BatchModel(load("luksan-vlcek:100")), np.broadcast_to(np.ones((100, 1)), (100, 700_000))
    with pytest.raises(MemoryError, match=r"need 0\.52 GiB, and this process may use 0\.25"):
        bm.objective_gradient(x)
    with pytest.raises(MemoryError, match=r"may use 0\.25"):
        bn.solve(bm, x0=x)


def test_spare_arrays_and_chunks_take_a_small_part_of_the_quota(quarter_of_a_gib):
    for mib in range(10, 18):
        host_arrays.aligned_empty((mib << 20,), np.dtype(np.uint8))
    assert 0 < sum(map(len, host_arrays._spares)) <= quarter_of_a_gib / 8
    pool = SimpleNamespace(threads_per_call=2, width=1)
    assert chunk_size(pool, 10**4, 1 << 20, "cpu") << 20 <= quarter_of_a_gib / 8


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ({1: "48K", 2: "1280K", 3: "24576K"}, (1280, 24576)),
        ({1: "48K", 2: "2048K", 3: "327680K"}, (2048, 65536)),
        ({1: "64K", 2: "512K"}, (512, 512)),
        ({}, (1024, 32768)),
    ],
)
def test_caches_as_linux_lists_them(tmp_path, listed, expected):
    for level, size in listed.items():
        (folder := tmp_path / f"index{level}").mkdir()
        (folder / "level").write_text(f"{level}\n")
        (folder / "size").write_text(f"{size}\n")
    assert tuple(size >> 10 for size in read_caches(tmp_path)) == expected


def test_no_more_threads_start_than_there_are_cores():
    script = (
        "import os; os.sched_getaffinity = lambda _: {0, 1}\n"
        "import threading, numpy as np, batchnlp as bn; from batchnlp.problems import load\n"
        "bn.set_num_threads(16)\n"
        "bn.BatchModel(load('luksan-vlcek:100')).constraints(np.ones((100, 10_000)))\n"
        "print(bn.get_num_threads(), threading.active_count())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "16 2"
