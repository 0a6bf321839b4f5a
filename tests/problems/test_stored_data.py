"""Data of release 0.1.0 for grids with a phase shift or a bent cost curve, and for shuffled Pyomo families.

The archive holds the problems, what that release stored for them, and the scripts that it ran.
"""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import batchnlp as bn
from batchnlp.cli import main
from batchnlp.problems import load

PROBLEMS = {"plan": ("plan.nl", {"parameters": "need"}), "grid": ("grid.m", {})}
UPGRADE = "does not say whether .* load with file_order=True"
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
    assert report.gap.mean_absolute < 1e-6  # the tolerance of both solves


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_dataset_scores_and_counts_as_finished(name):
    bm, split = bn.BatchModel(problem(name)), bn.load_dataset(f"{name}/finished", "test")
    file = f"{name}/finished/test.h5"
    for x in (None, file, shutil.copy(file, "copy.h5")):
        assert_optimal(bn.score(bm, x, dataset=split))
    assert_optimal(bn.score(bm, file, file, reference=file))
    bn.generate_dataset(bm, f"{name}/finished", 10, layout="blocks")
    np.testing.assert_array_equal(bn.load_dataset(f"{name}/finished", "test").x, split.x)


def test_a_split_starts_a_solve_in_the_order_of_the_subscripts():
    split = bn.load_dataset("plan/finished")
    start = bn.solve(bn.BatchModel(problem("plan")), x0=split, time_limit=0)
    np.testing.assert_array_equal(start.x, split.x[X_ROWS])
    np.testing.assert_array_equal(start.y, split.y[NEED_ROWS])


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


@pytest.fixture
def days():
    """x and θ are Mon, Tue, Wed here, and Wed, Mon, Tue in the dataset."""
    return bn.BatchModel(load("days.nl", parameters="need")), bn.load_dataset("days", "test")


def write_csv(header, rows):
    np.savetxt("mine.csv", rows, delimiter=",", header=header, comments="")
    return "mine.csv"


@pytest.mark.parametrize("suffix", ["npz", "h5", "csv"])
def test_new_solutions_score_against_an_old_dataset(days, suffix):
    bm, split = days
    file = f"new.{suffix}"
    with pytest.raises(SystemExit, match="0"):
        main(f"solve days.nl --option parameters=need --theta days/test.h5 --out {file}".split())
    assert_optimal(bn.score(bm, file, dataset=split))
    assert_optimal(bn.score(bm, file, file, reference=file))
    with pytest.raises(ValueError, match="is in the order of the subscripts"):
        bn.score(bn.BatchModel(load("days.nl", parameters="need", file_order=True)), file, dataset=split)


def test_results_for_an_old_dataset_are_in_the_model_s_order(days):
    bm, split = days
    bn.score(bm, dataset=split, out="x.npy", outputs=["x"])
    np.testing.assert_array_equal(np.load("x.npy").T, split.x[[1, 2, 0]])
    assert_optimal(bn.score(bm, "x.npy", dataset=split))


@pytest.mark.parametrize("header", ["x[Wed],x[Mon],x[Tue]", "Wed,Mon,Tue"])
def test_subscripts_tell_the_order(days, header):
    bm, split = days
    assert_optimal(bn.score(bm, write_csv(header, split.x.T), dataset=split))


def test_so_do_the_blocks_of_a_family_that_the_file_splits():
    bm, split = bn.BatchModel(problem("plan")), bn.load_dataset("plan/finished", "test")
    np.savez("old.npz", **{name: split[f"x/{name}"] for name in ("x", "z", "x#2")})
    for file in ("old.npz", write_csv("x[3],x[2],z,x[0],x[1]", split.x.T)):
        assert_optimal(bn.score(bm, file, dataset=split))
        assert_optimal(bn.score(bm, file, "plan/finished/test.h5", reference=split.objective))


def test_what_may_be_in_either_order_is_refused_with_the_upgrade_step(days):
    bm, split = days
    upgraded = bn.BatchModel(load("days.nl", parameters="need", file_order=True))
    np.save("mine.npy", split.x.T)
    for x in (split.x, "mine.npy", write_csv("x0,x1,x2", split.x.T), "solved.npz", "solved.csv"):
        with pytest.raises(ValueError, match=UPGRADE):
            bn.score(bm, x, dataset=split)
        assert_optimal(bn.score(upgraded, x, dataset=split))
    for file in ("solved.npz", "solved.csv"):
        with pytest.raises(ValueError, match=UPGRADE):
            bn.score(bm, theta=file)
    assert bn.score(bm, np.full(3, 6.0), dataset=split).feasible == 2


def test_data_for_a_misread_cost_curve_opens_and_is_refused_with_that_cause():
    model, split = load("bent.m", formulation="dc"), bn.load_dataset("bent")
    assert np.isfinite(split.x).all() and len(split) == 4
    for call in (
        lambda: bn.score(bn.BatchModel(model), dataset=split),
        lambda: bn.generate_dataset(model, "bent", 5),
        lambda: bn.train(model, steps=3, checkpoint="bent.npz"),
    ):
        with pytest.raises(ValueError, match=r"0\.1\.0 overstated a piecewise-linear cost of pg"):
            call()
