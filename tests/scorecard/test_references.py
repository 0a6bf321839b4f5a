"""What a gap is measured to, how it is printed, and when a stored optimum is feasible."""

import gzip
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest

import batchnlp as bn
from batchnlp.cli import main
from batchnlp.problems import ac_opf, generate_grid

SHOP = """import batchnlp as bn

m = bn.Model()
x = m.variable("x", 2, lower=0, upper=9)
m.minimize(3 * bn.sum(x))
m.constraint("served", x, lower=m.parameter("demand", [1.0, 2.0]))
"""
DEMANDS = np.array([[1.0, 2], [20, 2], [3, 1]]).T  # the second cannot be served


@pytest.fixture(scope="module")
def shop():
    exec(SHOP, names := {})
    return bn.BatchModel(names["m"])


@pytest.fixture
def solved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shop.py").write_text(SHOP)

    def solved(demands, name):
        np.save("demands.npy", demands.T)
        with pytest.raises(SystemExit, match="3"):
            main(["solve", "shop.py", "--theta", "demands.npy", "--out", name.partition("/")[0]])
        return name

    return solved


@pytest.mark.parametrize("name", ["s.npz", "s.h5", "s.csv", "s.npz/objective", "s.h5/objective"])
def test_unsolved_rows_of_a_file_are_no_reference(shop, solved, name):
    report = bn.score(shop, DEMANDS, DEMANDS, reference=solved(DEMANDS, name))
    assert report.gap.count == 2 and report.gap.mean_absolute < 1e-6
    assert "over 2 of 3 instances" in " ".join(str(report).split())
    assert bn.score(shop, DEMANDS, reference=solved(DEMANDS[:, [1]], name)).gap.count == 0


def test_nor_are_they_once_the_file_is_packed_or_saved_otherwise(shop, solved):
    Path("s.csv.gz").write_bytes(gzip.compress(Path(solved(DEMANDS, "s.csv")).read_bytes()))
    Path("sheet.csv").write_text("Objective;Solved\n9;1\n33,5;0\n12;1\n")
    with h5py.File("runs.h5", "w") as file:
        file.update({"a/objective": [9, 33, 12], "a/solved": [True, False, True], "a/best": [9, 66, 12]})
        file.update({"b/objective": [9, 66, 12], "c/objective": [9, 66, 12], "c/solved": [1, 1]})
    counts = {"s.csv.gz": 2, "sheet.csv": 2, "runs.h5/a": 2, "runs.h5/a/objective": 2}
    for name, count in (counts | {"runs.h5/a/best": 3, "runs.h5/b": 3}).items():
        gap = bn.score(shop, DEMANDS, DEMANDS, reference=name).gap
        assert gap.count == count and gap.mean_absolute < 1e-6, name
    with pytest.raises(ValueError, match="3 objectives, but 'solved' has 2"):
        bn.score(shop, DEMANDS, reference="runs.h5/c")


def test_unsolved_instances_of_a_solution_are_no_reference(shop):
    gap = bn.score(shop, DEMANDS, DEMANDS, reference=bn.solve(shop, DEMANDS)).gap
    assert gap.count == 2 and gap.mean_absolute < 1e-6
    assert bn.score(shop, DEMANDS, reference=bn.solve(shop)).gap.count == 3


@pytest.mark.parametrize(
    ("scales", "line"),
    [
        ([1.01, 0.5], "mean 25.5%, worst 50% (instance 1), mean of the feasible 1%"),
        ([1.5, 0.5, 2], "mean 66.67%, worst 100% (instance 2), mean of the feasible 75%"),
    ],
)
def test_the_printed_gap_counts_errors_on_both_sides(shop, scales, line):
    text = str(bn.score(shop, np.outer([1, 2], scales), reference=9.0))
    assert line in text and "from -50% to" in text


@pytest.fixture(scope="module")
def stiff(tmp_path_factory):
    """A grid with short lines, whose flows magnify the rounding of its voltages."""
    grid, folder = generate_grid(8), tmp_path_factory.mktemp("stiff")
    grid = replace(grid, branches=replace(grid.branches, impedance=grid.branches.impedance / 100))
    bm = bn.BatchModel(ac_opf(grid))
    bn.generate_dataset(bm, folder, 20)
    return bm, bn.load_dataset(folder)


def test_stored_float32_optima_are_feasible_however_they_are_given(stiff, tmp_path):
    bm, train = stiff
    np.savez(tmp_path / "p.npz", **{name: train[f"primal/{name}"] for name in ("pg", "qg", "vm", "va")})
    reports = [
        bn.score(bm, dataset=train),
        bn.score(bm, train.folder / "train/ACOPF/primal.h5", dataset=train),
        bn.score(bm, tmp_path / "p.npz", dataset=train),
        bn.score(bm, train.x, train.theta),
        bn.score(bn.BatchModel(bm.model, dtype="float32"), dataset=train),
    ]
    assert [report.feasible for report in reports] == [16] * 5
    assert "beyond the rounding of float32" in str(reports[0])
    assert reports[0].constraints["ohm_qf"].worst > 1e-5


def test_rounding_excuses_no_real_violation_and_no_given_tolerance(stiff):
    bm, train = stiff
    x = train.x.copy()
    x[bm.model.variables["pg"].start, 3] += 1e-4
    x[0, 5] = np.nan
    report = bn.score(bm, x, dataset=train)
    assert (report.feasible, report.constraints["kcl_p"].violated) == (14, 1)
    assert bn.score(bm, dataset=train, tol=1e-6).feasible == 0
    assert bn.score(bm, train.x.astype(float), dataset=train).feasible == 0


def test_a_rounded_bound_and_a_dataset_s_own_tolerance(tmp_path):
    model = bn.Model()
    x = model.variable("x", 2, upper=[1000.2, np.inf], start=1)
    model.minimize(-bn.sum(x))
    model.constraint("disc", x[1] ** 2, upper=model.parameter("area", 2.0))
    bn.generate_dataset(model, tmp_path, 10, dtype="float32", tol=1e-5)
    report = bn.score(bn.BatchModel(model), dataset=bn.load_dataset(tmp_path))
    assert (report.feasible, report.tol) == (8, 1e-5) and report.bounds["x"].worst > 1e-5
