"""The tutorials learn something at small size."""

import runpy
from pathlib import Path

import pytest

pytest.importorskip("torch")
pytest.importorskip("matplotlib")

TUTORIALS = Path(__file__).parents[2] / "docs" / "tutorials"


@pytest.fixture
def run(monkeypatch, tmp_path):
    def run(name, options):
        monkeypatch.setattr("sys.argv", [name, *options.split(), "--out", str(tmp_path)])
        names = runpy.run_path(str(TUTORIALS / name))
        assert len(list(tmp_path.glob("*.png"))) == 1
        return names

    return run


def test_dc3(run):
    names = run("dc3.py", "--size 10 --epochs 12")
    assert names["objectives"][-1] == pytest.approx(names["optimum"].mean(), rel=0.02)
    assert names["bm"].constraint_violations(names["x"], names["theta"]).mean() < 1e-3


def test_ac_opf(run, capfd):
    names = run("ac_opf.py", "--problem ac-opf:9 --samples 128 --epochs 100")
    assert names["worst"][-1]["kcl_p"] < names["worst"][0]["kcl_p"] / 3
    assert "Gap" in capfd.readouterr().out
    cold, *_, warm = names["solutions"].values()
    assert warm.solved.all()
    assert warm.objective == pytest.approx(cold.objective, rel=1e-5)
    assert warm.iterations.mean() < cold.iterations.mean()


def test_fleet_mpc(run):
    names = run("fleet_mpc.py", "--cars 3 --horizon 10 --periods 28 --budgets 3")
    cold, last, shifted = (error[0] for error in names["errors"].values())
    assert shifted < last < cold and shifted < 0.01
    paths = names["runs"]["last plan, shifted"][0]
    assert (paths[-1, 0] > 0).all() and (paths**2).sum(axis=1).min() > (0.98 * names["RADIUS"]) ** 2


def test_completion(monkeypatch):
    options = "--problem ac-opf:12 --samples 64 --epochs 60"
    monkeypatch.setattr("sys.argv", ["completion.py", *options.split()])
    names = runpy.run_path(str(TUTORIALS / "completion.py"))
    assert names["converged"].all() and names["imbalance"] <= 1e-6
    assert abs(names["gap"]).mean() < 0.01 and names["worst"].max() < 0.01  # untrained, it is 0.1


def test_ode_fits(run):
    names = run("ode_fits.py", "--towns 300")
    assert names["fits"].solved.all()
    assert (abs(names["scores"]) < 1).mean() == pytest.approx(0.68, abs=0.07)
