import os
import signal
import subprocess
import sys
import uuid
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import batchnlp as bn
from batchnlp.cluster import open_pool
from batchnlp.cluster.solving import solve
from batchnlp.problems import load
from batchnlp.scorecard import scoring

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    from batchnlp.cluster.dask_pool import local_cluster

    with local_cluster(2) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


def witness():
    class Witness:  # local, so that it is pickled by value
        def __reduce__(self):
            return type(self), ()

        def __init__(self):
            self.copy = uuid.uuid4()

        def __call__(self, item):
            return item, os.getpid(), self.copy

    return Witness()


def test_without_options_the_job_runs_here_and_needs_no_dask():
    script = (
        "import sys; sys.modules['distributed'] = None\n"
        "from batchnlp.cluster import open_pool\n"
        "with open_pool(abs) as pool: assert list(pool.map([-1, 2])) == [1, 2]\n"
        "open_pool(abs, workers=2)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "its `distributed` extra" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 2, "client": object()}, "only one of workers and client"),
        ({"workers": 0}, "from 1 to"),
        ({"workers": 1.5}, "from 1 to"),
        ({"scheduler": " "}, "must be an address"),
        ({"client": "local"}, "distributed.Client"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message), open_pool(abs, **options):
        pass


def test_a_worker_keeps_the_last_model_for_the_next_job(client):
    def mark(bm, item):
        return os.getpid(), vars(bm).setdefault("mark", uuid.uuid4())

    def marks(bm):
        with open_pool(partial(mark, bm), client=client) as pool:
            return set(pool.map(range(20)))

    bm = bn.BatchModel(load("dc-opf:5"))
    both = marks(bm) | marks(bm)
    assert len(both) == len(dict(both)) and not both & marks(bn.BatchModel(load("dc-opf:6")))


def test_results_are_ordered_work_is_bounded_and_each_worker_unpickles_once(client):
    taken, results = [], []

    def items():
        for item in range(60):
            taken.append(item)
            assert len(taken) - len(results) <= 6
            yield (len, str(item))  # Dask would take this for a task

    with open_pool(witness(), scheduler=client.scheduler.address) as pool:
        results.extend(pool.map(items()))
    assert [item for item, _, _ in results] == [(len, str(item)) for item in range(60)]
    assert len({pid for _, pid, _ in results}) == len({copy for _, _, copy in results}) == 2
    left = client.run(lambda dask_worker: [name for name in dask_worker.plugins if "batchnlp" in name])
    assert not any(left.values())


def test_a_job_s_error_reaches_the_caller(client):
    with open_pool(int, client=client) as pool, pytest.raises(ValueError, match="invalid literal"):
        list(pool.map(["1", "x"]))


SCHEDULER = """
import asyncio, sys
sys.modules.update(batchnlp=None, numba=None)
from distributed import Scheduler

async def serve():
    local = {"host": "127.0.0.1", "port": 0, "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    async with Scheduler(**local) as scheduler:
        print(scheduler.address, flush=True)
        await scheduler.finished()

asyncio.run(serve())
"""


def test_the_scheduler_needs_no_batchnlp():
    def job(item):
        if item is None:
            raise bn.TooLargeError("an error of our own")
        return item

    with ExitStack() as stack:

        def start(*arguments):
            process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        address = start("-c", SCHEDULER).stdout.readline().strip()
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        start("-m", "distributed.cli.dask_worker", address, "--no-nanny", "--nthreads", "1", *local)
        pool = stack.enter_context(open_pool(job, scheduler=address))
        assert next(pool.map([bn.Status.INFEASIBLE])) is bn.Status.INFEASIBLE
        with pytest.raises(bn.TooLargeError, match="of our own"):
            next(pool.map([None]))


def test_scoring_on_a_cluster_equals_scoring_here(client, tmp_path, monkeypatch):
    monkeypatch.setattr(scoring, "_MOST_COLUMNS", 32)
    bm = bn.BatchModel(load("ac-opf:5"))
    here = bn.score(bm, batch=500, out=tmp_path / "here.npz")
    there = bn.score(bm, batch=500, out=tmp_path / "there.npz", client=client)
    assert there.objective.mean == pytest.approx(here.objective.mean)
    assert there.constraints["kcl_p"].worst_instance == here.constraints["kcl_p"].worst_instance
    for name, values in np.load(tmp_path / "here.npz").items():
        np.testing.assert_allclose(np.load(tmp_path / "there.npz")[name], values, atol=1e-10)


def test_solving_on_a_cluster_equals_solving_here(client):
    bm = bn.BatchModel(load("ac-opf:5"))
    theta = bm.theta[:, None] * np.r_[np.linspace(0.8, 1, 30), 9]
    here, there = bn.solve(bm, theta), solve(bm, theta, bm.start, client=client)
    assert there.status.tolist() == here.status.tolist() == [0] * 30 + [bn.Status.INFEASIBLE]
    np.testing.assert_allclose(there.x[:, :30], here.x[:, :30], atol=1e-7)
    assert set(solve(bm, theta, here, client=client, time_limit=0).status) == {bn.Status.TIME_LIMIT}
    assert np.array_equal(there["pg"], there.x[bm.model.variables["pg"]])
    start, loads = bn.Start({"pg": here["pg"]}, y=here.y[:, 0]), {"pd": here["pd"]}
    here, there = (run(bm, loads, start, time_limit=0) for run in (bn.solve, partial(solve, client=client)))
    assert np.array_equal(there.x, here.x) and np.array_equal(there.y, here.y)
    assert np.array_equal(there["pd"], loads["pd"])
    with pytest.raises(ValueError, match="log cannot be used on a cluster"):
        solve(bm, theta, client=client, log=20)


def test_a_dataset_survives_a_killed_worker(client, tmp_path):
    parent, marker = os.getpid(), tmp_path / "killed"

    def sample(rng):
        scale = rng.uniform(0.8, 1)
        if os.getpid() != parent and scale > 0.998 and not Path(marker).exists():
            Path(marker).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return {"pd": scale * defaults}

    model = load("ac-opf:5")
    defaults = bn.BatchModel(model).theta[model.parameters["pd"]]
    options = {"sampler": sample, "layout": "blocks"}
    bn.generate_dataset(model, tmp_path / "here", 600, **options)
    bn.generate_dataset(model, tmp_path / "there", 600, chunk=25, client=client, **options)
    assert marker.exists()
    for split in ("train", "test"):
        here, there = (bn.load_dataset(tmp_path / name, split) for name in ("here", "there"))
        np.testing.assert_array_equal(there.theta, here.theta)
        np.testing.assert_allclose(there.x, here.x, atol=1e-7)


def test_local_workers_listen_on_loopback_only_and_end_with_the_pool():
    psutil = pytest.importorskip("psutil")
    with open_pool(witness(), workers=1) as pool:
        ((_, pid, _),) = pool.map([0])
        sockets = [socket for p in (os.getpid(), pid) for socket in psutil.Process(p).net_connections()]
        assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}
    assert not psutil.pid_exists(pid)
