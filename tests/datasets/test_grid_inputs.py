"""A grid's own files as inputs, the warm start, and the cause of failures."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import batchnlp as bn
from batchnlp.datasets import Scaled
from batchnlp.datasets.folder import Journal
from batchnlp.problems import OneOutage, ac_opf, dc_opf, generate_grid, load
from tests.datasets.test_pglearn import awkward_grid


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder, bm = tmp_path_factory.mktemp("grid"), bn.BatchModel(ac_opf(awkward_grid()))
    bn.generate_dataset(bm, folder / "set", 15)
    return folder, bm, bn.load_dataset(folder / "set", "test")


@pytest.mark.parametrize("theta", ["set/test/input.h5", "set/test"])
def test_flows_are_completed_with_a_dataset_s_own_input(made, theta):
    folder, bm, test = made
    np.savez(folder / "guess.npz", **{name: test[f"primal/{name}"] for name in ("pg", "qg", "vm", "va")})
    report = bn.score(bm, folder / "guess.npz", folder / theta, reference=test.objective)
    assert report.feasible == 3 and report.gap.mean_absolute < 1e-6 and "computed from" in str(report.notes)
    assert bn.score(bm, folder / "set/test/ACOPF/primal.h5", folder / theta).feasible == 3


def test_flows_are_completed_with_any_theta(made, tmp_path):
    folder, bm, test = made
    np.savez(tmp_path / "guess.npz", **{name: test[f"x/{name}"] for name in ("pg", "qg", "vm", "va")})
    np.save(tmp_path / "theta.npy", test.theta.T)
    shutil.copy(folder / "set/test/input.h5", tmp_path)
    for theta in (test.theta, tmp_path / "theta.npy", tmp_path / "input.h5"):
        assert bn.score(bm, tmp_path / "guess.npz", theta).feasible == 3


def test_an_input_serves_another_formulation_but_its_outages_are_never_ignored(made, tmp_path, gathered):
    folder, bm, test = made
    bn.generate_dataset(dc_opf(awkward_grid()), tmp_path / "dc", theta=folder / "set/test/input.h5")
    np.testing.assert_array_equal(gathered(tmp_path / "dc", "input/pd"), test["input/pd"])
    bn.generate_dataset(dc_opf(awkward_grid(), outages=True), tmp_path / "out", 10)
    with pytest.raises(ValueError, match=r"out of service.*--outages"):
        bn.score(bn.BatchModel(dc_opf(awkward_grid())), theta=tmp_path / "out/train")
    with pytest.raises(ValueError, match="qd"):
        bn.score(bm, theta=tmp_path / "dc/train")


def test_the_warm_start_saves_iterations_and_survives_interruptions(made, tmp_path, monkeypatch, gathered):
    bm, append = made[1], Journal.append

    def append_and_stop(journal, records):
        append(journal, records)
        raise KeyboardInterrupt

    def make(name, **options):
        bn.generate_dataset(bm, tmp_path / name, 12, layout="blocks", **options)
        was_warm = bn.load_dataset(tmp_path / name).manifest["warm_start"]
        return was_warm, *(gathered(tmp_path / name, key) for key in ("iterations", "objective"))

    for name, choice in (("resumed", None), ("resumed cold", False)):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Journal, "append", append_and_stop)
            make(name, chunk=5, warm_start=choice)
    warm, cold = make("warm"), make("cold", warm_start=False)
    assert (warm[0], cold[0]) == (True, False) and warm[1].sum() < 0.8 * cold[1].sum()
    np.testing.assert_allclose(warm[2], cold[2], rtol=1e-5)
    for resumed, whole in ((make("resumed", chunk=3), warm), (make("resumed cold"), cold)):
        assert resumed[0] == whole[0] and (resumed[1] == whole[1]).all()
        np.testing.assert_allclose(resumed[2], whole[2], rtol=1e-12)
    with pytest.raises(ValueError, match="warm_start is True there and False here"):
        make("warm", warm_start=False)


def test_a_warm_start_that_finds_worse_optima_is_not_taken(tmp_path):
    model = bn.Model()
    x, tilt = model.variable("x", start=0.0), model.parameter("tilt", default=1.0)
    model.minimize(bn.cosh(x**2 - 1) + 0.3 * tilt * x)
    bn.generate_dataset(model, tmp_path, theta=np.resize([-1.0, -0.9, 1.0, 0.9, 1.1], 10), test_share=0)
    train = bn.load_dataset(tmp_path)
    assert (np.sign(train.x) == -np.sign(train.theta)).all()


def test_the_warning_names_the_outages_only_if_they_are_the_cause(tmp_path):
    grid = generate_grid(12)
    total, units = grid.buses.pd.sum(), len(grid.generators.bus)
    pmax = np.where(np.arange(units) == 1, 2 * total, 0.7 * total / units)
    generators = replace(grid.generators, pmin=0 * pmax, pmax=pmax)
    grid = replace(
        grid, generators=generators, branches=replace(grid.branches, rate=100 * grid.branches.rate)
    )
    bm = bn.BatchModel(dc_opf(grid.with_linear_costs(), outages=True))
    (warning,) = bn.generate_dataset(bm, tmp_path / "outages", 60, seed=1).warnings
    assert f"The worst are generator 1 at bus {grid.buses.id[generators.bus[1]]} (" in warning
    assert bn.generate_dataset(bm, tmp_path / "outages", 60, seed=1).warnings == [warning]
    (warning,) = bn.generate_dataset(bm, tmp_path / "loads", 20, sampler=[Scaled(3, 9), OneOutage()]).warnings
    assert "outages" not in warning and "Narrow it" in warning


@pytest.mark.parametrize(
    "command", ["info", "eval", "check", "solve", "train --steps 1", "bench --batch 1 --method objective"]
)
def test_every_command_takes_the_problem_s_options(run, monkeypatch, command):
    seen = []
    monkeypatch.setattr("batchnlp.problems.load", lambda _, **options: seen.append(options) or 1 / 0)
    run(f"{command} case.m --formulation dc --outages --parameters rate,cost --option periods=2")
    assert seen == [{"formulation": "dc", "outages": True, "parameters": ["rate", "cost"], "periods": 2}]
    assert "differ" in run(f"{command} case.m --outages --option outages=false")[2]


def test_the_command_s_samplers(run, tmp_path):
    (tmp_path / "year.csv").write_text("hour,wind,demand\n0,5,80\n1,6,100\n2,7,90\n")
    line = "dataset dc-opf:9 --parameters cost,impedance --samples 6 --no-solve --out d --outage-count 0,2 "
    line += "--permute-costs --perturb impedance=0.2 --profile year.csv --profile-column demand --noise 0"
    assert run(line)[0] == 0
    recipe = json.loads((tmp_path / "d/dataset.json").read_text())["recipe"]
    assert [item["kind"] for item in recipe["sampler"]] == ["profile", "permuted costs", "scaled", "outages"]
    nominal = bn.BatchModel(load("dc-opf:9")).theta
    np.testing.assert_allclose(
        bn.load_dataset("d")["theta/pd"][0], nominal * [0.8, 1, 0.9][bn.load_dataset("d").index[0]]
    )
    assert run("eval dc-opf:9 --outages --parameters cost,impedance --dataset d")[0] == 0
    for option in ("--outage-count 1,2,3", "--perturb cost", "--reserves 1", "--profile-column a"):
        assert option.split()[0] in run(f"dataset dc-opf:9 --samples 1 --out e {option}")[2]
