import json
import shutil
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest

import batchnlp as bn
from batchnlp.datasets import Box, folder
from batchnlp.datasets.fingerprints import model_hash
from batchnlp.problems import load
from tests.modes import run_terms

FROZEN = Path(__file__).parent / "format_1.zip"


def test_solutions_duals_and_sensitivities_are_the_closed_form(tmp_path, projection):
    store = ["objective_gradient", "constraints_jacobian", "objective_sensitivity", "solution_sensitivity"]
    summary = bn.generate_dataset(projection, tmp_path, 23, tol=1e-9, store=store, chunk=9)
    assert summary.splits == {"train": 18, "test": 5, "infeasible": 0}
    assert not summary.warnings
    train = bn.load_dataset(tmp_path)
    goal, total = train["theta/goal"], train["theta/total"]
    shift = (total - goal.sum(axis=1))[:, None] / 3  # no bound is active
    expected = {
        "x/x": goal + shift,
        "y/sum": -2 * shift,
        "z_lower/x": np.zeros((18, 3)),
        "objective": 3 * shift[:, 0] ** 2,
        "objective_gradient": 2 * shift * np.ones(3),
        "constraints_jacobian": np.ones((18, 3)),
        "objective_sensitivity": 2 * shift * [-1, -1, -1, 1],
        "solution_sensitivity": np.tile(np.c_[np.eye(3) - 1 / 3, np.full(3, 1 / 3)], (18, 1, 1)),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(train[name], values, atol=1e-6, err_msg=name)
    assert train.constant("jacobian_structure").tolist() == [[0, 0, 0], [0, 1, 2]]
    with h5py.File(tmp_path / "train.h5") as file:
        assert file.attrs["format_version"] == 1
        recipe = json.loads(file.attrs["recipe"])
    assert (recipe["tol"], recipe["sampler"][0]["low"], len(recipe["problem_hash"])) == (1e-9, 0.8, 64)


def test_infeasible_samples_are_kept_apart_and_warned_of(tmp_path, projection, gathered):
    sampler, store = Box({"total": (1, 5)}), "solution_sensitivity"
    summary = bn.generate_dataset(projection, tmp_path, 60, sampler=sampler, store=store, chunk=16)
    total, status = gathered(tmp_path, "theta/total"), gathered(tmp_path, "status")
    assert gathered(tmp_path, "index").tolist() == list(range(60))
    assert status.tolist() == np.where(total > 3, "infeasible", "solved").tolist()
    failed = bn.load_dataset(tmp_path, "infeasible")
    assert len(failed) == (total > 3).sum()
    assert np.isnan(failed.objective).all() and np.isnan(failed[store]).all()
    assert summary.splits["train"] == (total <= 3).sum() * 4 // 5
    assert "infeasible or failed" in str(summary)


def test_evaluating_without_solving_keeps_any_name_and_shape(tmp_path):
    model = bn.Model()
    u = model.variable("a/b", (2, 3), lower=-0.05, upper=model.parameter(".", default=2.0))
    model.minimize(bn.sum(bn.log(u)) + model.variable("free") + bn.sum(model.variable("none", 0)))
    model.constraint("c", u.sum(axis=0), upper=1)
    bn.generate_dataset(model, tmp_path, 200, solve=False)
    train, failed = bn.load_dataset(tmp_path), bn.load_dataset(tmp_path, "infeasible")
    points = train["x/a/b"]
    assert points.shape[1:] == (2, 3) and (points.max(axis=(1, 2)) <= train["theta/."]).all()
    np.testing.assert_allclose(train.objective, np.log(points).sum(axis=(1, 2)) + train["x/free"])
    np.testing.assert_allclose(train["constraints"], points.sum(axis=1))
    assert set(failed.status) == {"not_finite"} and (failed["x/a/b"].min(axis=(1, 2)) < 0).all()


def test_the_loader_gives_columns_rows_and_tensors(tmp_path, projection):
    bn.generate_dataset(projection, tmp_path, 10, solve=False)
    train = bn.load_dataset(tmp_path)
    np.testing.assert_allclose(projection.objective(train.x, train.theta), train.objective)
    np.testing.assert_array_equal(train.read("theta", slice(2, 5)), train.theta.T[2:5])
    assert bn.load_dataset(tmp_path, "infeasible").x.shape == (3, 0)
    with pytest.raises(KeyError, match="it has 'theta/goal'"):
        train["y"]
    with pytest.raises(ValueError, match="split must be"):
        bn.load_dataset(tmp_path, "validation")
    torch = pytest.importorskip("torch")
    theta, x = next(iter(torch.utils.data.DataLoader(train.torch(), batch_size=4)))
    assert (theta.shape, x.dtype) == ((4, 4), torch.float32)
    np.testing.assert_allclose(x, train["x/x"][:4], rtol=1e-6)


def test_the_hash_follows_the_problem():
    hashes = [model_hash(load("ac-opf:6", **options)) for options in ({}, {}, {"seed": 1}, {"outages": True})]
    assert hashes[0] == hashes[1] and len(set(hashes)) == 3


def test_memory_does_not_grow_with_the_samples(tmp_path, projection, monkeypatch):
    run_terms(monkeypatch, "interpret")  # compiling takes memory too
    monkeypatch.setattr(folder, "_READ_BYTES", 2**17)

    def peak(name, samples):
        tracemalloc.start()
        try:
            bn.generate_dataset(projection, tmp_path / name, samples, solve=False, sampler=[], chunk=1000)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak("warm", 4000)
    # Either run may be the one in which a table of the whole process doubles.
    assert min(peak("large", 20_000), peak("again", 20_000)) < peak("small", 4000) + 16_000 * 8


def test_datasets_of_format_1_still_open(tmp_path):
    """The files were written once, by the first release. Never write them again."""
    shutil.unpack_archive(FROZEN, tmp_path)
    train = bn.load_dataset(tmp_path / "blocks")
    goal, total = train.theta[:3], train.theta[3]
    assert (len(train), set(train.status)) == (4, {"solved"})
    np.testing.assert_allclose(train.x, goal + (total - goal.sum(axis=0)) / 3, atol=1e-5)
    np.testing.assert_allclose(train.y[0], -2 * (train.x - goal)[0], atol=1e-5)
    assert set(bn.load_dataset(tmp_path / "blocks", "infeasible").status) == {"infeasible"}

    grid = bn.load_dataset(tmp_path / "pglearn")
    assert grid.index.tolist() == [1, 2, 3, 4] and set(grid.status) == {"LOCALLY_SOLVED"}
    np.testing.assert_array_equal(grid.x[3:6], grid["primal/vm"].T)
    np.testing.assert_array_equal(grid.y[1:4], -grid["dual/kcl_p"].T)
    np.testing.assert_allclose(grid.theta[:3].sum(axis=0), grid["primal/pg"].sum(axis=1), rtol=0.05)


def test_a_later_format_and_a_damaged_file_are_named(tmp_path, projection):
    bn.generate_dataset(projection, tmp_path, 5, solve=False)
    (tmp_path / "train.h5").write_bytes(b"nothing")
    with pytest.raises(ValueError, match=r"cannot read .*train\.h5"):
        bn.load_dataset(tmp_path)["objective"]
    manifest = json.loads((tmp_path / "dataset.json").read_text())
    (tmp_path / "dataset.json").write_text(json.dumps(manifest | {"format_version": 2}))
    with pytest.raises(ValueError, match="version 2: upgrade"):
        bn.load_dataset(tmp_path)


def test_the_command_samples_plots_and_scores(run, gathered):
    pytest.importorskip("matplotlib")
    Path("own.py").write_text("print('hello')\ndef sample(rng):\n    return {'risk_aversion': 3.0}\n")
    options = (
        "--sampler own.py --box returns=0,0.5 --vary holdings --scale 2,2 --noise 0 --plot d/d.png --json"
    )
    code, out, _ = run(f"dataset portfolio:4 --samples 20 --out d {options}")
    assert (code, json.loads(out)["splits"]) == (0, {"train": 16, "test": 4, "infeasible": 0})
    assert Path("d/d.png").read_bytes().startswith(b"\x89PNG")
    model = load("portfolio:4")
    assert (gathered("d", "theta/risk_aversion") == 3).all()
    assert (
        gathered("d", "theta/holdings") == 2 * bn.BatchModel(model).theta[model.parameters["holdings"]]
    ).all()

    np.save("x.npy", bn.load_dataset("d", "test").x.T)
    report = json.loads(run("eval portfolio:4 --dataset d --x x.npy --json")[1])
    assert report["feasible"] == 4 and abs(report["gap"]["worst"]) < 1e-9
    assert "but the train split has 16" in run("eval portfolio:4 --dataset d --split train --x x.npy")[2]
    assert "another problem" in run("eval portfolio:4 --option seed=1 --dataset d")[2]
    assert "is empty" in run("eval portfolio:4 --dataset d --split infeasible")[2]
    assert "LOW,HIGH" in run("dataset portfolio:4 --samples 20 --out e --scale 0.8")[2]
