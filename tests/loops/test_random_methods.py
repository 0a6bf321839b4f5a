"""Each instance of a random method gets what plain Python gives it."""

import pytest

import batchnlp as bn
from tests.loops.random_methods import assert_agrees_with_python
from tests.modes import run_terms

RUNS = [(1, None), (5, 1), (23, 3), (70, 17), (70, None)]


@pytest.mark.parametrize("seed", range(60))
def test_a_random_method_agrees_with_python(seed, monkeypatch, restore_threads):
    # Or else the call would end before a second thread starts.
    monkeypatch.setattr("batchnlp.kernels.loops.cpu._FIRST_SLICE_CYCLES", 1)
    monkeypatch.setattr("batchnlp.kernels.loops.cpu._ROWS_FOR_ONE_LANE", 0 if seed % 2 else 1500)
    monkeypatch.setattr("batchnlp.loops.evaluations._LEAST_MOVED", 1 if seed % 3 else 8)
    bn.set_num_threads(1 + seed % 3)
    assert_agrees_with_python(seed, RUNS)


def test_a_random_method_agrees_with_python_when_compiled(monkeypatch):
    run_terms(monkeypatch, "compile")
    assert_agrees_with_python(3, RUNS)
