"""Release 0.1.0 wrote these files, with the commands that the tests repeat. Never write them again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import batchnlp as bn

SPIKY = "dataset shop.py --samples 80 --sampler spikes.py --json --out"


@pytest.fixture(autouse=True)
def unpacked(shop):
    shutil.unpack_archive(Path(__file__).parent / "release_0_1.zip")


def test_its_outputs_are_kept_unless_their_columns_show_them_to_be_outputs(run, refusal):
    for name in ("eval.csv", "solve.csv", "train.csv"):
        assert run(f"eval shop.py --out {name}")[0] == 0
    for name in ("eval.npy", "eval.npz", "eval.h5", "solve.npz", "solve.h5", "train.npz", "train.h5"):
        assert "as those of 0.1.0 do" in refusal(f"eval shop.py --out {name}")
    pytest.importorskip("matplotlib")
    assert "as those of 0.1.0 do" in refusal("info shop.py --plot info.png")


def test_its_datasets_are_finished_and_score(run):
    assert json.loads(run("dataset shifted.m --samples 10 --json --out grid")[1])["resumed"] == 10
    assert json.loads(run(f"{SPIKY} shop")[1])["resumed"] == 80
    for line, count in (("shifted.m --dataset grid", 2), ("shop.py --dataset shop", 16)):
        report = json.loads(run(f"eval {line} --json")[1])
        assert report["feasible"] == count and report["gap"]["mean_absolute"] < 1e-6


def test_its_runs_resume(run):
    assert json.loads(run("dataset shifted.m --samples 10 --json --out grid-unfinished")[1])["resumed"] == 4
    assert json.loads(run(f"{SPIKY} shop-unfinished")[1])["resumed"] == 60
    for name in ("grid", "shop"):
        whole, resumed = bn.load_dataset(name), bn.load_dataset(f"{name}-unfinished")
        np.testing.assert_array_equal(resumed.theta, whole.theta)
        np.testing.assert_allclose(resumed.objective, whole.objective, rtol=1e-5)
    assert (
        json.loads(run("train shifted.m --steps 7 --checkpoint checkpoint.npz --json")[1])["resumed_at"] == 5
    )


def test_what_is_wrong_with_them_is_still_found(run, refusal):
    spikes = Path("spikes.py")
    spikes.write_text(spikes.read_text().replace("10.0", "99.0"))
    for folder in ("shop", "shop-unfinished"):
        assert "price is 10.0 there and 99.0 here" in run(f"{SPIKY} {folder}")[2]
    assert "variables there and 2 here" in refusal("train shop.py --checkpoint checkpoint.npz")
    shutil.copy("shop/test.h5", "shop/train.h5")
    assert "train.h5 is damaged, or is not" in refusal("eval shop.py --dataset shop --split train")
    Path("grid/case.json").write_text("{}")
    assert "case.json is damaged, or is not" in refusal("dataset shifted.m --samples 10 --out grid")


@pytest.mark.parametrize("release", ["0.1.0", "0.0.1"])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("price * ", "2 * price * ", "the objective differs"),
        ("lower=demand", "lower=demand + 1", "the constraint served[0] differs"),
        ("lower=demand", "lower=demand - 0.5", "the constraint served[0] differs"),
        ("upper=9", "upper=1.5", "the bound on x[1] differs"),
        ('"price", 3.0', '"price", 4.0', "the default of price differs"),
        ('"served"', '"met"', "the constraints include 'served' only there"),
    ],
)
def test_another_problem_is_named_by_its_values(refusal, release, old, new, message):
    manifest = Path("shop/dataset.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"written_by": release}))
    Path("other.py").write_text(Path("shop.py").read_text().replace(old, new))
    assert message in refusal("eval other.py --dataset shop")


def test_another_release_s_nodes_may_differ_if_the_values_fit(run):
    manifest = Path("shop/dataset.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"written_by": "0.0.1"}))
    Path("same.py").write_text(Path("shop.py").read_text().replace("price * bn.sum(x)", "bn.sum(price * x)"))
    assert json.loads(run("eval same.py --dataset shop --json")[1])["feasible"] == 16
