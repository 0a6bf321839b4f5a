"""Programs that are shared out by their outputs give what the whole program gives."""

import numpy as np
import pytest

import batchnlp as bn
from batchnlp.compiler.pipeline import Compilation
from batchnlp.evaluation.outputs import METHODS, Outputs, Request
from batchnlp.kernels.cpu import shares
from batchnlp.problems import load
from tests.modes import run_terms

OUTPUTS = ["objective", "objective_gradient", "constraints", "constraints_jacobian", "lagrangian_hessian"]


def staged_sums():
    """Running sums and maxima, sums in memory, and scratch rows that later stages use again."""
    rng, m = np.random.default_rng(0), bn.Model()
    x = m.variable("x", 600)
    level = x
    for count in (300, 150, 300):
        targets = np.clip(
            np.arange(level.size) * count // level.size + rng.integers(-9, 9, level.size), 0, count - 1
        )
        level = bn.sin(bn.segment_sum(bn.tanh(level) * level[::-1], targets, count))
    m.constraint("levels", level, upper=0)
    m.constraint("peaks", bn.logsumexp(x.reshape(30, 20), axis=1), upper=0)
    m.minimize(bn.sum(x[1:] * x[:-1]))
    return m


@pytest.mark.parametrize("mode", ["interpret", "compile"])
@pytest.mark.parametrize("make", [lambda: load("ac-opf:200"), lambda: load("luksan-vlcek:700"), staged_sums])
def test_shares_give_the_same_results(make, mode, monkeypatch, restore_threads):
    used = []

    def always(program, count, threads, cycles, to_beat):
        used.append(shares.shared_out(program, 2 * count + 1, threads, cycles, np.inf))
        return used[-1]

    run_terms(monkeypatch, mode)
    monkeypatch.setattr("batchnlp.kernels.cpu.tiling.shared_out", always)
    monkeypatch.setattr(shares, "_MOST_REPEATS", np.inf)
    bm, rng = bn.BatchModel(make()), np.random.default_rng(0)
    for columns in (1, 21):
        x, y = rng.uniform(0.5, 1.5, (bm.nvar, columns)), rng.normal(size=(bm.ncon, columns))
        bn.set_num_threads(1)
        expected = bm.evaluate(x, outputs=OUTPUTS, y=y)
        for threads in (2, 3):
            bn.set_num_threads(threads)
            out = {name: np.full_like(values, np.nan) for name, values in expected.items()}
            for name, values in bm.evaluate(x, outputs=OUTPUTS, y=y, out=out).items():
                np.testing.assert_allclose(values, expected[name], rtol=1e-10, atol=1e-9)
    assert {program.shares for program in used} >= {5, 7}


def program_of(problem, method):
    nodes = Outputs(load(problem)).nodes(Request(method, "x", METHODS[method].arguments))
    return Compilation(nodes, is_host=True).program(True)


def long_call(program):
    return 1000 * program.cost


def test_a_chain_repeats_almost_nothing():
    whole = program_of("luksan-vlcek:2000", "lagrangian_hessian")
    assert shares.shared_out(whole, 8, 8, long_call, to_beat=long_call(whole) / 7.5).cost < 1.02 * whole.cost


def test_a_single_sum_is_not_shared_out():
    whole = program_of("luksan-vlcek:2000", "objective")
    assert shares.shared_out(whole, 2, 2, long_call, to_beat=0.9 * long_call(whole)) is None


def test_a_large_model_is_shared_out_even_on_one_thread(monkeypatch, restore_threads):
    bn.set_num_threads(1)
    model, rng = load("luksan-vlcek:3000"), np.random.default_rng(0)
    x, v = rng.normal(size=(3000, 40)), rng.normal(size=(2998, 40))
    expected, bm = bn.BatchModel(model).constraints_jtprod(x, v=v), bn.BatchModel(model)
    monkeypatch.setattr("batchnlp.kernels.cpu.tiling._UNCACHED_BYTES", 0)
    monkeypatch.setattr("batchnlp.kernels.cpu.tiling._CACHED_BYTES", 50_000)
    np.testing.assert_allclose(bm.constraints_jtprod(x, v=v), expected, atol=1e-9)
    assert [program.shares for program, _ in bm._call("constraints_jtprod").executor._steps] == [32]
