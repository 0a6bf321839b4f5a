"""What a user without a GPU sees. Each test needs a process of its own, free of the emulator."""

import os
import subprocess
import sys

import pytest

SMOKE_TEST = """
import numpy as np
import scipy.sparse
import batchnlp as bn
from batchnlp.kernels import SparseMatrix, spmm

m = bn.Model()
x, target = m.variable("x", 2), m.parameter("target", default=[1.0])
m.minimize(bn.sum(x**2))
m.constraint("sum", x[:1] + x[1:] - target, lower=0, upper=0)
bm = bn.BatchModel(m, "cuda")
np.testing.assert_allclose(bm.objective(np.array([[1.0, 2.0], [3.0, 4.0]])), [10, 20])
np.testing.assert_allclose(bn.solve(bm, np.array([[2.0, 4.0]])).x, [[1, 2], [1, 2]], atol=1e-6)
A, X = np.triu(np.arange(16.0).reshape(4, 4)), np.arange(12.0).reshape(4, 3)
np.testing.assert_allclose(spmm(SparseMatrix(scipy.sparse.csr_array(A), "cuda"), X), A @ X)
"""


def run(script, **variables):
    command = [sys.executable, "-c", script]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_numba_s_simulator_evaluates_solves_and_multiplies():
    result = run(SMOKE_TEST, NUMBA_ENABLE_CUDASIM="1")
    assert result.returncode == 0, result.stderr[-6000:]


def test_cuda_without_a_gpu_is_a_clear_error():
    pytest.importorskip("numba_cuda")
    result = run("import batchnlp as bn; bn.BatchModel(bn.Model(), 'cuda')", CUDA_VISIBLE_DEVICES="")
    message = result.stderr.splitlines()[-1]
    assert message.startswith("RuntimeError: device='cuda'") and "GPU" in message
