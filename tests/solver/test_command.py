import json

import numpy as np
import pytest

import batchnlp as bn
from batchnlp.cli import main
from batchnlp.problems import load
from tests.solver.models import perturbed


def run(capsys, *args):
    with pytest.raises(SystemExit) as stopped:
        main(["solve", *map(str, args)])
    return stopped.value.code, *capsys.readouterr()


def test_it_solves_the_defaults(capsys):
    code, text, _ = run(capsys, "dc3:4")
    assert code == 0 and "1 of 1" in text
    assert f"{bn.solve(bn.BatchModel(load('dc3:4'))).objective:.9g}" in text


def test_a_file_of_parameters_gives_a_file_of_solutions(capsys, tmp_path):
    bm = bn.BatchModel(load("ac-opf:5"))
    theta = perturbed(bm, 3) * [1, 50, 1]
    np.savetxt(loads := tmp_path / "loads.csv", theta.T, delimiter=",")
    code, text, _ = run(capsys, "ac-opf:5", "--theta", loads, "--out", tmp_path / "r.npz", "--json")
    report, saved = json.loads(text), np.load(tmp_path / "r.npz")
    assert code == 3 and report["solved"] == 2 and report["unsolved"]["infeasible"]["first_instances"] == [1]
    assert saved["solved"].tolist() == [True, False, True]
    np.testing.assert_allclose(saved["x"], bn.solve(bm, theta).x.T, atol=1e-9)

    code, text, _ = run(capsys, "ac-opf:5", "--theta", tmp_path / "r.npz", "--x", tmp_path / "r.npz")
    assert code == 3 and "1 infeasible (instances 1)" in text
    code, _, error = run(capsys, "ac-opf:5", "--theta", loads, "--out", loads)
    assert code == 1 and "also the theta file" in error


FIELDS = ("x", "y", "z_lower", "z_upper")


def as_read(capsys, folder, problem, *args):
    """With no time to start, the output holds the start as it was read."""
    code, text, error = run(capsys, problem, *args, "--time-limit", 0, "--out", folder / "read.npz", "--json")
    assert code == 3, error
    return dict(np.load(folder / "read.npz")), " ".join(json.loads(text)["notes"])


@pytest.fixture
def awkward(tmp_path):
    """Blocks with the names of a solution's fields."""
    (path := tmp_path / "model.py").write_text(
        "import batchnlp as bn\n"
        "model = bn.Model()\n"
        "x = model.variable('x', (2, 2), lower=0, start=0.5)\n"
        "y = model.variable('y', 2, upper=1, start=0.25)\n"
        "p = model.parameter('p', default=[3.0])\n"
        "model.minimize(bn.sum((x + 1) ** 2) + bn.sum((y - p[0]) ** 2))\n"
        "model.constraint('y', x[0, 1] + y[0], lower=2)\n"
        "model.constraint('objective', x[1, 1] - y[1], lower=0)\n"
    )
    return path


@pytest.mark.parametrize("suffix", ["npz", "h5", "csv"])
def test_an_output_resumes_with_its_multipliers(capsys, tmp_path, awkward, suffix):
    np.save(theta := tmp_path / "theta.npy", [[2.0], [5], [3.5]])
    out = tmp_path / f"first.{suffix}"
    assert run(capsys, awkward, "--theta", theta, "--out", out)[0] == 0
    found, notes = as_read(capsys, tmp_path, awkward, "--theta", theta, "--x", out)
    expected = bn.solve(bn.BatchModel(load(awkward)), np.load(theta).T)
    for name in FIELDS:
        np.testing.assert_allclose(found[name], getattr(expected, name).T, atol=1e-9)
    assert "'y', 'z_lower', 'z_upper'" in notes


def test_only_multipliers_that_fit_are_used(capsys, tmp_path, awkward):
    np.savez(path := tmp_path / "start.npz", x=np.ones((2, 2)), y=[0.5, 0.75])
    found, _ = as_read(capsys, tmp_path, awkward, "--x", path)
    assert found["x"].tolist() == [[1, 1, 1, 1, 0.5, 0.75]] and not found["y"].any()
    np.savez(path, x=np.ones((3, 6)), z_lower=np.ones((3, 5)))
    found, notes = as_read(capsys, tmp_path, awkward, "--x", path)
    assert not found["z_lower"].any() and "not used" in notes and "z_lower needs 6 values" in notes
    np.savez(path, x=[[1] * 6, [np.nan] * 6], z_lower=np.ones(6))
    found, _ = as_read(capsys, tmp_path, awkward, "--x", path)
    assert found["z_lower"][:, 0].tolist() == [1, 0] and found["x"][1, 0] == 0.5


@pytest.mark.parametrize(("layout", "file"), [("blocks", "test.h5"), ("pglearn", "test/ACOPF/primal.h5")])
def test_a_split_gives_its_multipliers(capsys, tmp_path, layout, file):
    bn.generate_dataset(load("ac-opf:5"), data := tmp_path / "data", 3, layout=layout, test_share=0.6)
    split = bn.load_dataset(data, "test")
    for source in ("test", file):
        found, notes = as_read(capsys, tmp_path, "ac-opf:5", "--x", data / source)
        assert all(np.array_equal(found[name], split.read(name)) for name in FIELDS) and "test split" in notes
    assert "name one split" in run(capsys, "ac-opf:5", "--x", data)[2]
    assert "another problem" in run(capsys, "dc3:4", "--x", data / "test")[2]


def test_the_method_is_chosen_named_or_refused(capsys):
    for option, method in [("", "active-set"), ("--method interior-point", "interior-point")]:
        code, out, _ = run(capsys, "dc3:4", "--json", *option.split())
        assert (code, json.loads(out)["method"]) == (0, method)
    code, _, err = run(capsys, "dc3:4", "--method", "newton")
    assert code and "does not fit" in " ".join(err.split())
