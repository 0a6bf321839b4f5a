import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import batchnlp as bn
from batchnlp.cli import main
from batchnlp.cli.arguments import parse_options

MODEL = """
import batchnlp as bn

print("building")
model = bn.Model()
x = model.variable("x", 3, lower=0, start=1.0)
total = model.parameter("total", default=3.0)
model.minimize(bn.sum(x * bn.log(x)))
model.constraint("[red]budget", bn.sum(x) - total, lower=0, upper=0)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("entropy.py").write_text(MODEL)
    np.save("x.npy", [[1.0, 1.0, 1.0], [2.0, 1.0, 0.5], [-1.0, 2.0, 2.0]])


@pytest.fixture
def run(capsys):
    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def run_json(run):
    def run_json(line):
        code, out, _ = run(line + " --json")
        assert code == 0
        return json.loads(out, parse_constant=pytest.fail)

    return run_json


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "batchnlp", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "eval" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "scipy", "numba", "h5py", "matplotlib"}


def test_version(run):
    assert run("--version") == (0, f"batchnlp {bn.__version__}\n", "")


def test_info_lists_the_library(run, run_json):
    assert "luksan-vlcek[:N]" in run("info")[1]
    assert "ac-opf" in run_json("info")


def test_info_describes_a_problem(run, run_json):
    found = run_json("info entropy.py")
    assert [found[key] for key in ("nvar", "npar", "ncon", "jacobian_nonzeros", "hessian_nonzeros")] == [
        3,
        1,
        1,
        3,
        3,
    ]
    assert found["constraints"] == {"[red]budget": {"start": 0, "size": 1, "equal": 1, "bounded": 0}}
    assert "[red]budget" in run("info entropy.py")[1]


def test_info_goes_on_without_a_hessian(run, run_json, monkeypatch):
    def refuse(self):
        raise bn.TooLargeError("too many entries")

    monkeypatch.setattr(bn.BatchModel, "hessian_structure", refuse)
    assert run_json("info entropy.py")["hessian_nonzeros"] is None
    assert "Hessian: too many entries" in run("info entropy.py")[1]


def test_options_reach_the_problem(run_json):
    plain, outages = (run_json(f"info dc-opf:9 --option outages={value}") for value in ("false", "True"))
    assert outages["npar"] > plain["npar"]
    parsed = parse_options(["n=3", "rate=0.5", "form=dc", "names=a, b[1,2]", "relax-integers=true"])
    assert parsed == {"n": 3, "rate": 0.5, "form": "dc", "names": ["a", "b[1,2]"], "relax_integers": True}


def test_eval_writes_one_instance_per_row(run):
    code, out, _ = run("eval luksan-vlcek:10 --batch 5 --out r.npz")
    assert code == 0
    assert "start point and 4 perturbations" in out
    with np.load("r.npz") as results:
        x = results["x"]
        expected = (100 * (x[:, :-1] ** 2 - x[:, 1:]) ** 2 + (x[:, :-1] - 1) ** 2).sum(axis=1)
        np.testing.assert_allclose(results["objective"], expected)
        shapes = {name: array.shape for name, array in results.items()}
    assert shapes == {
        "objective": (5,),
        "objective_gradient": (5, 10),
        "constraints": (5, 8),
        "constraints_jacobian": (5, 24),
        "jacobian_structure": (2, 24),
        "constraint_violations": (5, 8),
        "bound_violations": (5, 10),
        "x": (5, 10),
    }


def test_eval_scores_a_file(run, run_json):
    Path("best.csv").write_text("objective\n0\n0.5\n1\n")
    found = run_json("eval entropy.py --x x.npy --reference best.csv")
    assert (found["instances"], found["feasible"], found["nan_instances"]) == (3, 1, [2])
    assert found["constraints"]["[red]budget"]["worst"] == 0.5
    assert found["gap"]["worst"] == pytest.approx(1.5 * np.log(2) / 0.5 - 1)
    assert run_json("eval entropy.py --x x.npy --tol 0.5")["feasible"] == 2
    assert "[red]budget" in run("eval entropy.py --x x.npy")[1]


def test_results_can_be_read_back(run, run_json):
    run("eval luksan-vlcek:10 --batch 5 --outputs x,theta --outputs objective --out r.csv")
    found = run_json("eval luksan-vlcek:10 --x r.csv --theta r.csv --reference r.csv")
    assert found["instances"] == 5
    assert found["gap"]["mean_absolute"] < 1e-14
    assert found["notes"] == []


def test_eval_in_single_precision(run):
    run("eval entropy.py --x x.npy --dtype float32 --out f.npy")
    assert np.load("f.npy").dtype == np.float32
    np.testing.assert_allclose(np.load("f.npy"), [0, 1.5 * np.log(2), np.nan], atol=1e-6)


def test_check_passes_a_sound_model(run, run_json):
    assert "agree with finite differences" in run("check entropy.py")[1]
    found = run_json("check entropy.py --x x.npy --instance 1")
    assert found["ok"]
    assert found["errors"]["lagrangian_hessian"] < 1e-6


def test_check_finds_the_term_behind_a_nan(run):
    code, out, _ = run("check entropy.py --x x.npy --instance 2 --json")
    origin = json.loads(out, parse_constant=pytest.fail)["nan_origin"]
    assert (code, origin["operands"], origin["value"]) == (1, [-1.0], None)
    assert "log" in origin["term"]


@pytest.mark.parametrize("command", ["info entropy.py", "eval entropy.py --x x.npy"])
def test_plots(run, command):
    pytest.importorskip("matplotlib")
    assert run(f"{command} --plot p.svg")[0] == 0
    assert "[red]budget" in Path("p.svg").read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("eval [/nope]", "unknown problem '[/nope]'"),
        ("eval luksan-vlcek:10 --x x.npy --out old.npz", "x.npy: x needs 10 values per row"),
        ("eval entropy.py --x missing.csv --out old.npz", "missing.csv: No such file"),
        ("eval entropy.py --x x.npy --out ./x.npy", "is also the x file"),
        ("eval entropy.py --x x.npy --batch 2", "the batch has 2, x.npy has 3"),
        ("eval entropy.py --out r.xlsx", "must end in"),
        ("eval entropy.py --out old.npz --plot p.doc", "plot"),
        ("eval entropy.py --option outages", "KEY=VALUE"),
        ("eval dc-opf:9 --option outage=true", "outage"),
        ("eval entropy.py --device tpu", "tpu"),
        ("check entropy.py --x x.npy --instance 3", "from 0 to 2"),
        ("info --plot p.png", "needs a problem"),
    ],
)
def test_an_error_is_one_line_and_changes_no_file(run, line, message):
    Path("old.npz").write_text("old")
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    code, out, err = run(line)
    (error,) = err.removeprefix("building\n").splitlines()
    assert (code, out) == (1, "")
    assert error.startswith("Error: ")
    assert message in error
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


def test_check_says_what_it_assumed_about_x(run_json):
    Path("x.csv").write_text("a,b,c\n1,2,3\n")
    assert any("taken in order" in note for note in run_json("check entropy.py --x x.csv")["notes"])
