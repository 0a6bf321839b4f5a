"""The race against the specialists, on a tiny workload."""

import importlib
from functools import partial

import numpy as np
import pytest
import scipy.optimize


def test_only_a_peer_that_is_installed_and_agrees_counts(monkeypatch, capsys):
    pytest.importorskip("casadi")
    from benchmarks.rivals import __main__ as command, tiny
    from benchmarks.rivals.race import Peer, batched
    from benchmarks.rivals.workloads import WORKLOADS, Workload

    def build(count):
        race = tiny.kepler(count)
        e, M = race.ours().theta
        newton = partial(scipy.optimize.newton, lambda E: E - e * np.sin(E) - M, M, full_output=True)
        peers = [
            Peer("Guess", lambda: batched(M.copy, lambda E: (E, np.ones(count, bool), 0))),
            Peer("SciPy", lambda: batched(newton, lambda found: (found.root, found.converged, np.nan))),
            Peer("Absent", partial(importlib.import_module, "absent_solver")),
            Peer("Slow", pytest.fail, is_far_behind=True),
        ]
        return race._replace(peers=peers)

    monkeypatch.setitem(WORKLOADS, "kepler", Workload(build, "{} roots", [(64,)]))
    command.main(["kepler", "--size", "usual", "--warm-up", "0"])
    output = capsys.readouterr().out
    _, size, _, ours, best, theirs, ratio = output.split("\n| ")[-1].split(" |\n")[0].split(" | ")
    assert (size, best) == ("usual: 64 roots", "SciPy")
    assert float(ratio) == pytest.approx(int(ours.replace(",", "")) / int(theirs.replace(",", "")), abs=0.01)
    assert f"geometric mean {ratio}×" in output
    assert "**Guess is not counted**: it solves 64 of 64" in output
    assert "**Absent is not counted**: the package absent_solver is missing" in output
