"""Public .nl files against values from the AMPL Solver Library."""

import json
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import batchnlp as bn
from batchnlp.problems import load

DATA = Path(__file__).resolve().parents[3] / "shared" / "data" / "nl"
if not (DATA / "expected.json").exists():
    pytest.skip("needs the public .nl files in ../shared/data/nl", allow_module_level=True)
EXPECTED = json.loads((DATA / "expected.json").read_text(encoding="utf-8"))
OUTPUTS = ["objective", "objective_gradient", "constraints", "constraints_jacobian", "lagrangian_hessian"]
REASONS = {
    "integer": "integer or binary variables",
    "imported_function": "imported function",
    "complementarity": "complementarity constraints",
    "logical_constraint": "logical constraints",
}
CROSSED_BOUNDS = ("moi_hs071", "moi_hs071_no_objective")


def named(verdict):
    return [name for name, entry in EXPECTED.items() if entry["verdict"] == verdict]


def assert_close(ours, theirs, what):
    if scipy.sparse.issparse(ours):
        at = (abs(ours) + abs(theirs)).nonzero()
        ours, theirs = (matrix[at] if len(at[0]) else np.zeros(0) for matrix in (ours, theirs))
    np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-8, err_msg=what)


@pytest.mark.parametrize("name", named("accept"))
def test_matches_the_solver_library(name):
    model, known = bn.BatchModel(load(DATA / f"{name}.nl")), dict(np.load(DATA / f"{name}.npz"))
    n, m = int(known["n"]), int(known["m"])
    assert (model.nvar, model.ncon, model.sense) == (n, m, -1 if known["maximize"] else 1)
    for ours, key in zip([model.start, *model.bounds()], ["x0", "xl", "xu", "cl", "cu"], strict=True):
        np.testing.assert_array_equal(ours, known[key], key)
    results = model.evaluate(known["x"].T, outputs=OUTPUTS, y=known["y"])
    f, gradient, c, jacobian, hessian = (results[output].T for output in OUTPUTS)
    assert_close(f, known["obj"], "objective")
    assert_close(c, known["cons"], "constraints")
    for point in [1] if "kink_at_start" in EXPECTED[name]["tags"] else [0, 1]:
        assert_close(gradient[point], known["grad"][point], "gradient")
        for key, values, pattern, shape in [
            ("jac", jacobian, model.jacobian_structure(), (m, n)),
            ("hess", hessian, model.hessian_structure(), (n, n)),
        ]:
            theirs = known[f"{key}_vals"][point], (known[f"{key}_rows"], known[f"{key}_cols"])
            ours = scipy.sparse.csr_array((values[point], pattern), shape)
            assert_close(ours, scipy.sparse.csr_array(theirs, shape), key)


@pytest.mark.parametrize("name", named("refuse"))
def test_is_refused_with_its_reason(name):
    with pytest.raises(ValueError, match=rf"{name}\.nl, (line|byte) \d+") as caught:
        load(DATA / f"{name}.nl")
    for reason in [REASONS[tag] for tag in EXPECTED[name]["tags"] if tag in REASONS] or ["counting operator"]:
        assert reason in str(caught.value)


@pytest.mark.parametrize(
    "name", [name for name in named("refuse") if EXPECTED[name]["reason"] == REASONS["integer"]]
)
def test_integers_can_be_relaxed(name):
    if name in CROSSED_BOUNDS:
        with pytest.raises(ValueError, match="is above the upper bound"):
            load(DATA / f"{name}.nl", relax_integers=True)
        return
    model = load(DATA / f"{name}.nl", relax_integers="true")
    assert (model.nvar, model.ncon) == (EXPECTED[name]["n"], EXPECTED[name]["m"])
