"""A dataset is whole, and describes the problem and the sampler that it was made with."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import batchnlp as bn
from batchnlp.datasets import Box, Scaled, generation, redrawing
from batchnlp.datasets.folder import Journal
from batchnlp.problems import ac_opf, generate_grid, load


def stopping(monkeypatch, make):
    """Run `make` until its first chunk is saved."""
    append = Journal.append

    def append_and_stop(journal, records):
        append(journal, records)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "append", append_and_stop)
        make()


@pytest.mark.parametrize("name", ["train.h5", "test.h5", "infeasible.h5", "model.h5"])
@pytest.mark.parametrize("harm", ["missing", "cut short", "another seed's", "another split's"])
def test_a_missing_or_foreign_file_is_named(tmp_path, projection, name, harm):
    def make(folder, seed=0):
        return bn.generate_dataset(projection, tmp_path / folder, 10, solve=False, test_share=0.5, seed=seed)

    make("d"), make("other", 1)
    file = tmp_path / "d" / name
    if harm == "missing":
        file.unlink()
    elif harm == "cut short":
        file.write_bytes(file.read_bytes()[:-100])
    elif harm == "another seed's":
        shutil.copy(tmp_path / "other" / name, file)
    else:
        shutil.copy(file.with_name("test.h5" if name == "train.h5" else "train.h5"), file)
    with pytest.raises(ValueError, match=f"{name} is (missing|damaged)"):
        make("d")
    with pytest.raises(ValueError, match=f"{name} is (missing|damaged)"):
        bn.load_dataset(tmp_path / "d", file.stem.replace("model", "test"))


def test_finishing_replaces_only_what_an_earlier_attempt_left(tmp_path, projection, monkeypatch):
    def make():
        return bn.generate_dataset(projection, tmp_path, 10, solve=False, chunk=4)

    stopping(monkeypatch, make)
    (tmp_path / "test.h5").write_text("mine")
    with pytest.raises(ValueError, match=r"test\.h5 is not this dataset's"):
        make()
    assert (tmp_path / "test.h5").read_text() == "mine"
    (tmp_path / "test.h5").unlink()
    with monkeypatch.context() as patch:
        patch.setattr(generation, "remove_journal", lambda folder: None)
        assert make().resumed == 10
    (tmp_path / "dataset.json").unlink()  # as if it had been killed among the renames
    assert make().splits == {"train": 8, "test": 2, "infeasible": 0}


@pytest.mark.parametrize("seed", range(6))
def test_a_sampler_that_differs_in_one_sample_is_caught(tmp_path, projection, monkeypatch, seed):
    monkeypatch.setattr(redrawing, "_PIECE_VALUES", 4 * 7)
    rng, drawn = np.random.default_rng(seed), []
    odd = int(rng.integers(8, 40))
    options = {"solve": False, "chunk": 40, "dtype": ["float64", "float32"][seed % 2], "seed": seed}

    def make(changed=None):
        def sample(rng):
            drawn.append(rng.random())
            return {"total": drawn[-1] * (1.00001 if drawn[-1] == changed else 1)}

        return bn.generate_dataset(projection, tmp_path, 60, sampler=sample, **options)

    stopping(monkeypatch, make)
    changed = list(dict.fromkeys(drawn))[odd]
    for resumed in (40, 60):
        with pytest.raises(ValueError, match=f"the sampler has changed: in sample {odd}, total is"):
            make(changed)
        assert make().resumed == resumed


def test_a_subclass_of_a_sampler_is_checked_too(tmp_path, projection):
    class Capped(Scaled):
        most = 9

        def bind(self, model):
            scaled = super().bind(model)
            return lambda rng, theta: [scaled(rng, theta), theta.clip(None, self.most, out=theta)]

    bn.generate_dataset(projection, tmp_path, 300, solve=False, sampler=Capped())
    Capped.most = 2.1
    with pytest.raises(ValueError, match="the sampler has changed"):
        bn.generate_dataset(projection, tmp_path, 300, solve=False, sampler=Capped())


def budget(weight=1, upper=1, start=0, default=2, power=1, limit=5, size=2, name="cap", sense="minimize"):
    model = bn.Model()
    x = model.variable("x", size, lower=0, upper=upper, start=start)
    getattr(model, sense)(weight * model.parameter("price", default) * bn.sum(x))
    model.constraint("first", x[0], upper=7)
    model.constraint(name, bn.sum(x**power), upper=limit)
    return model


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weight": 2}, "the objective differs"),
        ({"upper": 2}, "a bound of 'x' differs"),
        ({"start": 1}, "the start of 'x' differs"),
        ({"default": 3}, "the default of 'price' differs"),
        ({"power": 2}, "the constraint 'cap' differs"),
        ({"limit": 6}, "a bound of the constraint 'cap' differs"),
        ({"size": 3}, "'x' has 2 entries there and 3 here"),
        (
            {"name": "lid"},
            "the constraints include 'cap' only there; the constraints include 'lid' only here",
        ),
        ({"sense": "maximize"}, "the direction of optimisation differs"),
    ],
)
def test_a_refusal_says_just_what_differs(tmp_path, monkeypatch, change, message):
    def make(model, folder):
        return bn.generate_dataset(model, tmp_path / folder, 10, solve=False, chunk=5)

    make(budget(), "done")
    stopping(monkeypatch, lambda: make(budget(), "begun"))
    bn.train(budget(), steps=0, checkpoint=tmp_path / "c.npz")
    other = budget(**change)
    for call in (
        lambda: make(other, "done"),
        lambda: make(other, "begun"),
        lambda: bn.score(bn.BatchModel(other), dataset=bn.load_dataset(tmp_path / "done")),
        lambda: bn.train(other, checkpoint=tmp_path / "c.npz"),
    ):
        with pytest.raises(ValueError, match=rf"another problem.*(\(|: ){message}\)"):
            call()


def test_a_refusal_says_which_setting_of_the_sampler_differs(tmp_path, projection):
    bn.generate_dataset(projection, tmp_path, 5, solve=False)
    for sampler, message in (
        (Scaled(noise=0.2), r"sampler\[0\].noise is 0.1 there and 0.2 here"),
        (Box({"total": (1, 2)}), r"sampler\[0\] is scaled there and box here"),
        ([Scaled(), Scaled()], "sampler is scaled there and scaled then scaled here"),
    ):
        with pytest.raises(ValueError, match=message):
            bn.generate_dataset(projection, tmp_path, 5, solve=False, sampler=sampler)


def with_cost(model):
    model.minimize(500 * model["pg"][0] ** 2)


def with_limit(model):
    model.constraint("cap", model["pg"][0], upper=50)


def with_another_grid(model):
    generators = replace(model.grid.generators, pmax=2 * model.grid.generators.pmax)
    model.grid = replace(model.grid, generators=generators)


@pytest.mark.parametrize(
    ("change", "reason"), [(with_cost, "the objective"), (with_limit, "'cap'"), (with_another_grid, "'pg'")]
)
def test_a_changed_grid_model_gets_no_case_json(tmp_path, change, reason):
    model = ac_opf(generate_grid(5)).copy()
    change(model)
    (warning,) = bn.generate_dataset(model, tmp_path, 5).warnings
    assert "no case.json" in warning and reason in warning
    assert not (tmp_path / "case.json").exists()
    assert bn.generate_dataset(model, tmp_path, 5).resumed == 5
    assert bn.score(bn.BatchModel(model), dataset=bn.load_dataset(tmp_path)).gap.mean_absolute < 1e-6


def test_a_dataset_without_its_case_json_is_not_finished(tmp_path):
    bn.generate_dataset(load("ac-opf:5"), tmp_path, 5)
    (tmp_path / "case.json").unlink()
    with pytest.raises(ValueError, match=r"case\.json is missing"):
        bn.generate_dataset(load("ac-opf:5"), tmp_path, 5)


def test_a_dataset_without_a_solved_sample_exits_with_3(run):
    for _ in ("made", "found"):
        code, out, err = run("dataset dc3-nonconvex:4 --samples 5 --max-iter 0 --out d --json")
        assert (code, json.loads(out)["splits"]["infeasible"]) == (3, 5)
        assert "train and test are empty" in err
    assert Path("d/infeasible.h5").exists()
