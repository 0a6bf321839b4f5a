"""One run at a time has a checkpoint or a dataset, and a dead one's passes on."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import batchnlp as bn
from batchnlp.files import claims
from batchnlp.problems import load

ON_ANOTHER_NODE = """
import os, socket
socket.gethostname = lambda: "another-node"

import batchnlp as bn
from batchnlp.datasets.folder import Journal
from batchnlp.files import claims
from batchnlp.problems import load

claims.LEASE_SECONDS, append = 0.8, Journal.append
Journal.append = lambda *arguments: [append(*arguments), os._exit(9)]
model = load("shop.py")
bn.train(model, checkpoint="c.npz", checkpoint_every=1,
         callback=lambda *_: bn.generate_dataset(model, "d", 10, solve=False, chunk=4))
"""


def test_two_runs_cannot_share_a_checkpoint(run):
    errors = []

    def second_run(step, objective):
        errors.append(run("train shop.py --steps 5 --checkpoint ./c.npz")[2])

    bn.train(load("shop.py"), steps=1, checkpoint="c.npz", callback=second_run)
    assert errors == ["Error: c.npz is in use by another run\n"]
    assert bn.train(load("shop.py"), steps=5, checkpoint="c.npz").resumed_at == 1


@pytest.mark.skipif(os.name != "posix", reason="takes flock away")
def test_a_crashed_run_resumes_on_another_node_without_flock(monkeypatch):
    def no_flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    assert subprocess.run([sys.executable, "-c", ON_ANOTHER_NODE]).returncode == 9
    monkeypatch.setattr("fcntl.flock", no_flock)
    monkeypatch.setattr(claims, "LEASE_SECONDS", 0.8)
    assert bn.generate_dataset(load("shop.py"), "d", 10, solve=False).resumed == 4
    assert bn.train(load("shop.py"), steps=3, checkpoint="c.npz").resumed_at == 1


def test_a_run_whose_claim_was_taken_writes_nothing_more():
    def lose(step, objective):
        Path(".c.npz.lease").unlink()

    with pytest.raises(ValueError, match="taken over"):
        bn.train(load("shop.py"), steps=5, checkpoint="c.npz", checkpoint_every=1, callback=lose)
    assert len(np.load("c.npz")["history"]) == 1

    def sample(rng):
        Path("d/unfinished.batchnlp/lease").unlink(missing_ok=True)
        return {}

    with pytest.raises(ValueError, match="taken over"):
        bn.generate_dataset(load("shop.py"), "d", 10, solve=False, sampler=sample)
    assert Path("d/unfinished.batchnlp/records").stat().st_size == 0
