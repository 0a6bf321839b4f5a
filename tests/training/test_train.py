import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import batchnlp as bn
from batchnlp.cli import main
from batchnlp.problems import load
from batchnlp.problems.graph_classifier import community_graph


def allocation(sense=1):
    """The point nearest to the demands on average, within a budget and below every scenario's cap."""
    model = bn.Model()
    demand, cap = model.parameter("demand", np.zeros(3)), model.parameter("cap", 9.0)
    x = model.variable("x", 3, lower=0, upper=bn.stack([cap, 9, 9]))
    (model.minimize if sense == 1 else model.maximize)(sense * bn.sum((x - demand) ** 2))
    model.constraint("budget", bn.sum(x), upper=2)
    return model


NOISE = np.random.default_rng(0).normal(0, 0.3, (3, 50))
THETA = np.vstack([NOISE - NOISE.mean(axis=1, keepdims=True) + [[3], [2], [-1]], np.linspace(1, 2, 50)])
OPTIMUM, BUDGET_PRICE = [1, 1, 0], 2
SHORT = {"steps": 40, "batch_size": 16, "optimizer": bn.Adam(0.1)}


@pytest.mark.parametrize(
    ("sense", "batch_size", "tolerance"), [(1, None, 1e-6), (-1, None, 1e-6), (1, 10, 0.02)]
)
def test_a_stochastic_program_reaches_its_optimum(sense, batch_size, tolerance):
    result = bn.train(allocation(sense), THETA, batch_size=batch_size, optimizer=bn.SGD(0.03, lr_decay=0.01))
    np.testing.assert_allclose(result.x, OPTIMUM, atol=tolerance)
    assert result.y.mean() == pytest.approx(BUDGET_PRICE, abs=10 * tolerance)
    assert result.violation < tolerance
    assert result.objective == pytest.approx(
        sense * ((result.x[:, None] - THETA[:3]) ** 2).sum(axis=0).mean()
    )


def test_constraints_hold_in_every_scenario():
    model = bn.Model()
    x, slope = model.variable("x", 2), model.parameter("slope", 1.0)
    model.minimize(bn.sum((x - 2) ** 2))
    model.constraint("limit", slope * x[0], upper=1)
    model.constraint("tie", x[1] - x[0], lower=0.25, upper=0.25)
    result = bn.train(model, np.array([[0.5, 2, 1, -1]]))
    np.testing.assert_allclose(result.x, [0.5, 0.75], atol=1e-4)
    assert np.flatnonzero(result.y[0] > 1e-3).tolist() == [1]


def test_shards_agree_on_every_device(device):
    options = SHORT | {"steps": 3, "batch_size": 3, "x0": [1, 2, 3]}
    one = bn.train(allocation(), THETA[:, :5], **options)
    four = bn.train(allocation(), THETA[:, :5], **options, shards=4, devices=[device, "cpu", "cpu"])
    np.testing.assert_allclose(four.x, one.x, rtol=1e-12)
    np.testing.assert_allclose(four.y, one.y, rtol=1e-12)


def test_the_graph_classifier_learns_from_mini_batches_of_nodes():
    model, graph = load("graph-classifier"), community_graph()
    theta = np.vstack([np.repeat(np.eye(10), 20, axis=0) / 20, np.full(10, 2.0)])
    one, four = (bn.train(model, theta, steps=100, batch_size=5, shards=shards) for shards in (1, 4))
    np.testing.assert_allclose(four.x, one.x, atol=1e-8)
    assert (graph.predict(one.x) == graph.labels)[~graph.is_training].mean() > 0.9


def test_a_cluster_agrees_also_when_a_worker_dies():
    distributed = pytest.importorskip("distributed")
    local = bn.train(allocation(), THETA, **SHORT)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, **options) as cluster, distributed.Client(cluster) as client:
        victim = min(client.run(os.getpid).values())

        def kill(step, _):
            if step == 10:
                os.kill(victim, signal.SIGKILL)

        remote = bn.train(allocation(), THETA, **SHORT, client=client, shards=4, callback=kill)
        assert victim not in client.run(os.getpid).values()
    for name in ("x", "y", "history", "objective"):
        np.testing.assert_allclose(getattr(remote, name), getattr(local, name), rtol=1e-10)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("optimizer", [bn.Adam(0.1, lr_decay=0.1), bn.SGD(0.01, momentum=0.9)])
def test_a_checkpoint_resumes_exactly(optimizer, dtype, tmp_path):
    def interrupt(step, _):
        if step == 23:
            raise KeyboardInterrupt

    bm, options = bn.BatchModel(allocation(), dtype=dtype), SHORT | {"optimizer": optimizer, "shards": 2}
    whole = bn.train(bm, THETA, **options)
    options |= {"checkpoint": tmp_path / "run", "checkpoint_every": 7}
    with pytest.raises(KeyboardInterrupt):
        bn.train(bm, THETA, **options, callback=interrupt)
    for resumed_at in (21, 40):
        resumed = bn.train(bm, THETA, **options)
        assert resumed.resumed_at == resumed_at
        np.testing.assert_equal([resumed.x, resumed.y, resumed.history], [whole.x, whole.y, whole.history])
    assert os.listdir(tmp_path) == ["run"]


def test_a_killed_process_resumes(tmp_path):
    path, model = tmp_path / "run.npz", load("luksan-vlcek:5")
    script = (
        "import os, sys, batchnlp as bn; from batchnlp.problems import load\n"
        "bn.train(load('luksan-vlcek:5'), checkpoint=sys.argv[1], checkpoint_every=4,"
        " callback=lambda step, _: step == 10 and os._exit(9))"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == 9
    resumed = bn.train(model, steps=20, checkpoint=path)
    assert resumed.resumed_at == 8
    np.testing.assert_array_equal(resumed.x, bn.train(model, steps=20).x)


def test_another_runs_checkpoint_is_refused_and_kept(tmp_path):
    path = tmp_path / "run.npz"
    options = {"model": allocation(), "theta": THETA, "checkpoint": path, **SHORT}
    bn.train(**options)
    saved = path.read_bytes()
    for change, message in [
        ({"model": allocation(-1)}, "model's hash"),
        ({"theta": THETA + 1}, "hash of theta"),
        ({"optimizer": bn.Adam(0.2)}, "its lr is 0.1"),
        ({"batch_size": 5}, "mini-batches"),
        ({"seed": 1}, "seed"),
        ({"steps": 5}, "already at step 40"),
    ]:
        with pytest.raises(ValueError, match=message):
            bn.train(**options | change)
    assert path.read_bytes() == saved
    for content in (b"", b"notes", saved[: len(saved) // 2]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a checkpoint"):
            bn.train(**options)
        assert path.read_bytes() == content
    np.savez(path, header=json.dumps({"format": "batchnlp-checkpoint", "version": 2}))
    with pytest.raises(ValueError, match="its format is batchnlp-checkpoint 2"):
        bn.train(**options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"theta": THETA.T}, "one instance per column"),
        ({"theta": THETA * np.nan}, r"demand\[0\] is NaN in scenario 0"),
        ({"theta": -THETA}, r"no value of x\[0\]"),
        ({"theta": np.full(4, np.inf)}, "at step 1, the gradient"),
        ({"x0": np.zeros((3, 50))}, "one point"),
        ({"batch_size": 0}, "batch_size"),
        ({"penalty": 0}, "penalty"),
        ({"shards": 0}, "shards"),
        ({"devices": "cpu"}, "devices must be a list"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        bn.train(allocation(), **{"theta": THETA} | options)


def test_the_command_trains_resumes_and_writes_a_point(tmp_path, monkeypatch, capsys):
    def command(line):
        with pytest.raises(SystemExit) as exit:
            main(line.split())
        return exit.value.code, "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    (tmp_path / "beta.csv").write_text("beta\n1\n2\n5\n")
    train = "train graph-classifier:40 --theta beta.csv --batch 2 --shards 2 --checkpoint run.npz"
    code, text = command(f"{train} --steps 10")
    assert code == 0 and "Mean objective" in text
    summary = json.loads(command(f"{train} --steps 30 --out x.csv --json")[1])
    expected = bn.train(load("graph-classifier:40"), "beta.csv", batch_size=2, steps=30)
    assert (summary["resumed_at"], summary["objective"]) == (10, pytest.approx(expected.objective))
    np.testing.assert_allclose(np.loadtxt("x.csv", delimiter=",", skiprows=1), expected.x, atol=1e-9)
    for mistake, message in (("--out run.npz", "overwrite"), ("--momentum 0.9", "needs --optimizer sgd")):
        code, text = command(f"{train} {mistake}")
        assert code == 1 and message in text


def test_a_large_shard_is_evaluated_in_chunks(monkeypatch):
    whole = bn.train(allocation(), THETA, steps=20)
    monkeypatch.setattr("batchnlp.training.shards._CHUNK_ELEMENTS", 1)
    chunked = bn.train(allocation(), THETA, steps=20)
    for name in ("x", "y", "objective", "violation"):
        np.testing.assert_allclose(getattr(chunked, name), getattr(whole, name), rtol=1e-10)


def test_a_model_without_parameters():
    model = bn.Model()
    model.minimize((model.variable("x") - 1) ** 2)
    assert bn.train(model, optimizer=bn.SGD(0.25), steps=50, shards=3).x == pytest.approx([1])
