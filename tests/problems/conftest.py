import pytest

import batchnlp as bn

# Each statement or row is on a line of its own, so that tests can name lines.
THREE_BUSES = """\
function mpc = three
mpc.version = '2';
mpc.baseMVA = 100;
mpc.bus = [
1 3 0 0 0 0 1 1 0 230 1 1.1 0.9;
2 2 40 10 0 0 1 1 0 230 1 1.1 0.9;
7 1 90 30 2 5 1 1 0 230 1 1.1 0.9;
];
mpc.gen = [
1 0 0 100 -100 1 100 1 200 0;
2 0 0 80 -80 1 100 1 150 10;
];
mpc.branch = [
1 2 0.01 0.1 0.02 150 0 0 0 0 1 -30 30;
2 7 0.02 0.2 0.04 150 0 0 1.02 3 1 -30 30;
1 7 0.01 0.15 0 0 0 0 0 0 1 -360 360;
];
mpc.gencost = [
2 0 0 3 0.01 10 5;
2 0 0 3 0.02 30 7;
];
"""


@pytest.fixture(scope="session")
def three_buses():
    return THREE_BUSES


@pytest.fixture
def case_file(tmp_path):
    """Writes the three-bus case with some text replaced, and more after it."""

    def write(replacements=None, append=""):
        text = THREE_BUSES
        for old, new in (replacements or {}).items():
            assert old in text
            text = text.replace(old, new)
        path = tmp_path / "three.m"
        path.write_bytes((text + append).encode())
        return path

    return write


@pytest.fixture(scope="session")
def optimum():
    """Solves a model with Ipopt, which shares nothing with the models under test."""
    pytest.importorskip("ipyopt")
    from batchnlp.adapters import solve_with_ipopt

    def solve(model, theta=None):
        solution = solve_with_ipopt(bn.BatchModel(model), theta, tol=1e-8)
        assert solution.solved
        return solution

    return solve
