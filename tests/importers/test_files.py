"""Python files that define another library's model."""

import subprocess
import sys

import numpy as np
import pytest

import batchnlp as bn
from batchnlp.cli import main
from batchnlp.datasets.fingerprints import model_hash
from batchnlp.problems import load

# Each minimises ‖x − p‖² with x ≤ 1.
SOURCES = {
    "pyomo": """
import pyomo.environ as pyo
def model(most=1):
    m = pyo.ConcreteModel()
    m.x = pyo.Var([0, 1], within=pyo.Reals, bounds=(None, most))
    m.p = pyo.Param([0, 1], default=0, mutable=True)
    m.cost = pyo.Objective(expr=sum((m.x[i] - m.p[i]) ** 2 for i in m.x))
    return m
""",
    "casadi": """
import casadi as ca
opti = ca.Opti()
x, p = opti.variable(2), opti.parameter(2)
opti.minimize(ca.sumsqr(x - p))
opti.subject_to(x <= 1)
opti.set_value(p, 0)
""",
    "casadi.tools": """
import casadi as ca
w, goal = ca.SX.sym("w", 2), ca.SX.sym("goal", 2)
nlp = {"x": w, "p": goal, "f": ca.sumsqr(w - goal), "ubx": 1}
""",
    "cvxpy": """
import cvxpy as cp
x, p = cp.Variable(2), cp.Parameter(2, value=[0, 0])
problem = cp.Problem(cp.Minimize(cp.sum_squares(x - p)), [x <= 1])
""",
}


def written(folder, library, ending=""):
    pytest.importorskip(library)
    (folder / "theirs.py").write_text(SOURCES[library] + ending)
    return folder / "theirs.py"


@pytest.mark.parametrize("library", SOURCES)
def test_a_file_gives_the_same_named_model_every_time(tmp_path, library):
    first, second = (load(written(tmp_path, library)) for _ in range(2))
    assert model_hash(first) == model_hash(second)
    sol = bn.solve(bn.BatchModel(first), {"p": np.array([0.5, 3])})
    np.testing.assert_allclose(sol["x"], [0.5, 1], atol=1e-6)


def test_a_command_reads_theta_by_the_file_s_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "goals.csv").write_text("p[1],p[0]\n3,0.5\n-1,2\n")
    with pytest.raises(SystemExit, match="0"):
        main(["solve", str(written(tmp_path, "cvxpy")), "--theta", "goals.csv", "--out", "found.npz"])
    np.testing.assert_allclose(np.load("found.npz")["x"], [[0.5, 1], [1, -1]], atol=1e-6)


def test_options_go_to_the_function_and_then_to_the_importer(tmp_path):
    path = written(tmp_path, "pyomo")
    path.write_text(path.read_text().replace("Reals", "Integers"))
    assert bn.BatchModel(load(path, most=7, relax_integers="yes")).bounds()[1].tolist() == [7, 7]
    with pytest.raises(TypeError, match="gives a Pyomo model, has no option 'least'"):
        load(path, least=7)


def test_bounds_that_only_a_solver_gets_are_missed(tmp_path):
    ending = "del nlp['ubx']\nsolver = ca.nlpsol('solver', 'ipopt', nlp)"
    with pytest.raises(ValueError, match="passes to `solver` are not in the dict"):
        load(written(tmp_path, "casadi.tools", ending))


def test_no_library_is_imported_unasked():
    libraries = "{'pyomo', 'casadi', 'cvxpy'}"
    check = (
        f"import sys, batchnlp as bn; bn.problems.load('dc3:4'); assert not {libraries} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", check], check=True)
