"""Data of release 0.1.0 for a grid with a phase shift, and for a Pyomo family that its file has out of order.

The archive holds both problems, what that release stored for them, and the script that it ran.
"""

import zipfile
from pathlib import Path

import numpy as np
import pytest

import batchnlp as bn
from batchnlp.problems import load

PROBLEMS = {"plan": ("plan.nl", {"parameters": "need"}), "grid": ("grid.m", {})}
# The file has x[3], x[2], z, x[0], x[1], and need[3] before the others.
X_ROWS, NEED_ROWS = [3, 4, 1, 0, 2], [1, 2, 3, 0]


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    with zipfile.ZipFile(Path(__file__).with_name("release_0_1.zip")) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)


def problem(name, **more):
    file, options = PROBLEMS[name]
    return load(file, **options, **more)


def assert_optimal(report):
    assert report.feasible == report.instances > 0
    assert report.gap.mean_absolute < 1e-8


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_dataset_scores_and_counts_as_finished(name):
    bm, split = bn.BatchModel(problem(name)), bn.load_dataset(f"{name}/finished", "test")
    file = f"{name}/finished/test.h5"
    for x in (None, split.x, file):
        assert_optimal(bn.score(bm, x, dataset=split))
    assert_optimal(bn.score(bm, file, file, reference=file))
    bn.generate_dataset(bm, f"{name}/finished", 10, layout="blocks")
    np.testing.assert_array_equal(bn.load_dataset(f"{name}/finished", "test").x, split.x)


def test_a_dataset_s_file_is_put_into_the_order_of_the_subscripts():
    bn.generate_dataset(problem("plan"), "again", theta="plan/finished/train.h5", test_share=0)
    old, new = bn.load_dataset("plan/finished"), bn.load_dataset("again")
    np.testing.assert_array_equal(new.theta, old.theta[NEED_ROWS])
    np.testing.assert_allclose(new.x, old.x[X_ROWS], atol=1e-4)
    in_file_order = bn.BatchModel(problem("plan", file_order=True))
    np.testing.assert_allclose(in_file_order.objective(old.x, old.theta), old.objective)


@pytest.mark.parametrize("name", PROBLEMS)
def test_an_unfinished_dataset_resumes(name):
    default = bn.load_dataset(f"{name}/finished").constant("theta")

    def sample(rng):
        return default * rng.uniform(0.9, 1, default.size)

    bm = bn.BatchModel(problem(name))
    assert bn.generate_dataset(bm, f"{name}/unfinished", 10, sampler=sample).resumed == 6
    report = bn.score(bm, dataset=bn.load_dataset(f"{name}/unfinished"), tol=1e-4)
    assert report.feasible == 8


@pytest.mark.parametrize(("name", "x_rows", "y_rows"), [("plan", X_ROWS, NEED_ROWS), ("grid", ..., ...)])
def test_training_resumes_and_ends_in_the_model_s_order(name, x_rows, y_rows):
    bn.train(problem(name), steps=7, checkpoint=f"{name}/run.npz")
    result = bn.train(problem(name), steps=10, checkpoint=f"{name}/run.npz")
    assert result.resumed_at == 7
    with np.load(f"{name}/after_10_steps.npz") as expected:
        np.testing.assert_allclose(result.x, expected["x"][x_rows], rtol=1e-7, atol=1e-10)
        np.testing.assert_allclose(result.y, expected["y"][y_rows], rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize(("name", "block"), [("plan", "x"), ("grid", "pg")])
def test_a_model_that_was_added_to_is_another_problem(name, block):
    model = problem(name)
    model.minimize(model[block][0] ** 2)
    with pytest.raises(ValueError, match="another problem"):
        bn.score(bn.BatchModel(model), dataset=bn.load_dataset(f"{name}/finished"))
