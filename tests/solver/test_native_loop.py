"""Python takes no part in the iterations, but for the log of one instance."""

import sys

import numpy as np
import pytest

import batchnlp as bn
from tests.solver.models import hs071, perturbed


@pytest.fixture(scope="module")
def bm():
    return bn.BatchModel(hs071())


def test_the_log_follows_one_instance_and_changes_no_answer(bm, capsys):
    theta = perturbed(bm, 20)
    quiet = bn.solve(bm, theta)
    assert not capsys.readouterr().out
    logged = bn.solve(bm, theta, log=13, lanes=8)
    heading, *lines = capsys.readouterr().out.splitlines()
    table = dict(zip(heading.split(), np.loadtxt(lines).T, strict=True))
    assert table["iter"].tolist() == [*range(logged.iterations[13] + 1)]
    assert table["objective"][-1] == pytest.approx(logged.objective[13], rel=1e-8)
    assert table["dual"][-1] == pytest.approx(logged.dual_residual[13], rel=1e-2)
    np.testing.assert_array_equal(logged.iterations, quiet.iterations)
    np.testing.assert_allclose(logged.x, quiet.x, rtol=1e-10)


@pytest.mark.parametrize("log", [-1, 3, True, 0.0])
def test_the_log_needs_the_number_of_an_instance(bm, log):
    with pytest.raises(ValueError, match=r"log must be .*the number of an instance"):
        bn.solve(bm, perturbed(bm, 3), log=log)


def test_a_large_batch_makes_under_one_python_call_for_each_instance(bm, restore_threads):
    bn.set_num_threads(1)  # the profiler sees only this one
    theta, events, profiler = perturbed(bm, 4096), [], sys.getprofile()
    bn.solve(bm, theta)
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        solution = bn.solve(bm, theta)
    finally:
        sys.setprofile(profiler)
    assert solution.solved.all() and 0 < events.count("call") + events.count("c_call") < 4096
