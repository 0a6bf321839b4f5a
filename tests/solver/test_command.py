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
