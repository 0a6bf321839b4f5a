import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import batchnlp as bn
from batchnlp.datasets import Scaled, generation, writing
from batchnlp.datasets.folder import Journal

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals and limits")

COMMAND = "dataset ac-opf:5 --samples 600 --chunk 20 --sampler slow.py --noise 0.1 --out"
SLOW = """
import os, time

def sample(rng):
    time.sleep(float(os.environ.get("DELAY", 0)))
    return {}
"""
LIMITED = """
import resource, sys
from batchnlp.cli import main

resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
main(sys.argv[2:])
"""


def saved():
    checkpoint = Path("data/unfinished.batchnlp/checkpoint.json")
    return sum(json.loads(checkpoint.read_text())["statuses"].values()) if checkpoint.exists() else 0


@contextlib.contextmanager
def running(options=""):
    """The command, once it has saved more samples, in a process group of its own as in a terminal."""
    before, deadline = saved(), time.monotonic() + 300
    command = [sys.executable, "-m", "batchnlp", *f"{COMMAND} data {options}".split()]
    with subprocess.Popen(
        command, env=os.environ | {"DELAY": "0.01"}, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            while saved() == before:
                assert process.poll() is None, process.stderr.read()
                assert time.monotonic() < deadline
                time.sleep(0.02)
            yield process
        finally:
            process.kill()


def on_a_full_disk(most_bytes):
    command = [sys.executable, "-c", LIMITED, str(most_bytes), *f"{COMMAND} data".split()]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    # The kernel cache may warn first, as it is on the same disk.
    assert "Traceback" not in result.stderr and "the same command resumes" in result.stderr.splitlines()[-1]


def assert_unfinished():
    assert [path.name for path in Path("data").iterdir()] == ["unfinished.batchnlp"]
    with pytest.raises(ValueError, match="unfinished"):
        bn.load_dataset("data")


def test_a_run_that_is_stopped_in_every_way_ends_with_the_same_data(run, monkeypatch):
    Path("slow.py").write_text(SLOW)
    assert run(f"{COMMAND} whole")[0] == 0

    with running() as process:
        assert "in use by another run" in run(f"{COMMAND} data")[2]
        os.killpg(process.pid, signal.SIGINT)
        assert (process.wait(60), process.stderr.read()) == (130, "Stopped. The same command resumes.\n")
    assert_unfinished()
    assert "seed is 0 there and 1 here" in run(f"{COMMAND} data --seed 1")[2]

    with running() as process:
        process.kill()
    assert_unfinished()

    journal, before = Path("data/unfinished.batchnlp/records"), saved()
    on_a_full_disk(journal.stat().st_size + 50_001)  # it ends within a record
    assert before < saved() < 600

    with monkeypatch.context() as patch:
        patch.setattr(generation, "write_splits", lambda *_: signal.raise_signal(signal.SIGINT))
        assert run(f"{COMMAND} data")[0] == 130
    on_a_full_disk(30_000)  # now among the HDF5 files
    assert_unfinished()

    assert json.loads(run(f"{COMMAND} data --json")[1])["resumed"] == 600
    assert sorted(os.listdir("data")) == sorted(os.listdir("whole"))
    for split in ("train", "test", "infeasible"):
        whole, resumed = bn.load_dataset("whole", split), bn.load_dataset("data", split)
        for name in set(whole.names) - {"meta/solve_time"}:
            if name.startswith("input") or whole[name].dtype.kind != "f":
                np.testing.assert_array_equal(resumed[name], whole[name])
            else:
                np.testing.assert_allclose(resumed[name], whole[name], rtol=1e-6, atol=1e-7)


def test_files_that_follow_the_journal_equal_those_written_at_the_end(tmp_path, projection, monkeypatch):
    options, append = {"samples": 40, "sampler": Scaled(1, 2), "chunk": 7}, Journal.append

    def append_and_stop(journal, records):
        append(journal, records)
        if journal.done == 21:
            raise KeyboardInterrupt

    bn.generate_dataset(projection, tmp_path / "whole", **options)
    monkeypatch.setattr(writing, "_LEAST_FOLLOWED_BYTES", 1)
    monkeypatch.setattr(Journal, "append", append_and_stop)
    with pytest.raises(KeyboardInterrupt):
        bn.generate_dataset(projection, tmp_path / "followed", **options)
    assert list((tmp_path / "followed" / writing.DRAFTS).iterdir())
    assert bn.generate_dataset(projection, tmp_path / "followed", **options).resumed == 21
    for split in ("train", "test", "infeasible"):
        whole, followed = (bn.load_dataset(tmp_path / name, split) for name in ("whole", "followed"))
        assert len(whole)
        for name in whole.names:
            np.testing.assert_array_equal(followed[name], whole[name])


def test_ctrl_c_stops_local_workers_quietly(run):
    pytest.importorskip("distributed")
    Path("slow.py").write_text(SLOW)
    with running("--workers 2") as process:
        os.killpg(process.pid, signal.SIGINT)
        # The pipe closes only once every worker has gone.
        assert process.communicate(timeout=60)[1] == "Stopped. The same command resumes.\n"
    assert_unfinished()


def test_only_the_same_dataset_may_use_a_folder(tmp_path, projection):
    def make(folder="data", model=projection, samples=10, **options):
        return bn.generate_dataset(model, tmp_path / folder, samples, solve=False, **options)

    assert make().resumed == 0
    written = (tmp_path / "data/train.h5").stat().st_mtime_ns
    assert make(chunk=3).resumed == 10
    changed = projection.model
    changed.minimize(changed["x"][0])
    for options in (
        {"samples": 11},
        {"model": changed},
        {"sampler": Scaled(noise=0.2)},
        {"dtype": "float32"},
    ):
        with pytest.raises(ValueError, match="holds another dataset"):
            make(**options)
    assert (tmp_path / "data/train.h5").stat().st_mtime_ns == written

    make("function", sampler=lambda rng: {"total": 1})
    with pytest.raises(ValueError, match="first_samples_hash differs"):
        make("function", sampler=lambda rng: {"total": 2})
    with pytest.raises(ValueError, match="not empty"):
        make(".")
    with pytest.raises(ValueError, match="is a file"):
        make("data/train.h5")
