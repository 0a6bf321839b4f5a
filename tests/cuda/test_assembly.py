import re

import numpy as np
import pytest

import batchnlp as bn
from batchnlp.problems import load
from tests.cuda.ptx import assemble
from tests.engine.test_operators import cases


def launches(model, *methods):
    pytest.importorskip("numba_cuda")
    from batchnlp.kernels.cuda.executor import plan_stages
    from benchmarks.gpu_assembly import program_of

    return [launch for stage in plan_stages(program_of(model, *methods)) for launch in stage]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("methods", "most_launches"),
    [
        (["constraints_jacobian"], 1),
        (["lagrangian_hessian"], 2),
        (["objective", "objective_gradient", "constraints", "constraints_jacobian"], 3),
    ],
)
def test_a_grid_takes_few_launches_and_spills_nothing(methods, most_launches, dtype, tmp_path):
    planned = launches(load("ac-opf:300"), *methods)
    assert len(planned) <= most_launches
    for launch in planned:
        ptx, registers = assemble(launch.kernel(np.dtype(dtype)), tmp_path)
        assert registers <= 168  # three blocks of 128 threads on a multiprocessor
        assert "atom." not in ptx
        assert re.search(r"ld\.global\.nc(\.v.)?\.u32", ptx), "the indices are known to be constant"
        assert "cuda.local" not in launch.source, "a grid's terms are all compiled"


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_every_operator_assembles(dtype, tmp_path):
    m = bn.Model()
    x = m.variable("x", 100)
    m.constraint("c", sum(expression for expression, _ in cases(x)) + bn.logsumexp(x), lower=0)
    for launch in launches(m, "constraint_violations"):
        ptx, _ = assemble(launch.kernel(np.dtype(dtype)), tmp_path)
        assert ".entry" in ptx


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_thousands_of_unlike_terms_need_little_code(dtype, tmp_path):
    rng, m = np.random.default_rng(0), bn.Model()
    x = m.variable("x", 2000)
    for i in range(2000):
        term = x[rng.integers(2000, size=20)]
        for function in rng.choice([bn.sin, bn.cos, bn.tanh, bn.atan, bn.exp], 6):
            term = function(term)
        m.constraint(f"c{i}", term, lower=0)
    planned = launches(m, "constraints")
    assert sum(source.count("\n") for source in {launch.source for launch in planned}) < 13_000
    assemble(planned[-1].kernel(np.dtype(dtype)), tmp_path)
