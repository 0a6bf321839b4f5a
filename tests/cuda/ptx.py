"""Assemble kernels for an H100 with ptxas, which needs no GPU."""

import re
import subprocess

import numpy as np
import pytest


def assemble(kernel, folder):
    """Check that the kernel has no spills, and in float32 no float64; return its PTX and its registers."""
    pathfinder = pytest.importorskip("cuda.pathfinder", reason="needs numba-cuda")
    ptxas = pathfinder.find_nvidia_binary_utility("ptxas")
    if ptxas is None:
        pytest.skip("needs ptxas")
    from batchnlp.kernels.cuda.adapter import compile_ptx

    ptx = compile_ptx(kernel, (9, 0))
    (folder / "kernel.ptx").write_text(ptx)
    command = [ptxas, "-v", "-arch=sm_90", "kernel.ptx", "-o", "kernel.cubin"]
    report = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr
    assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}, report
    assert len(re.findall(r"\.param \.\w+ \w+_param_\d+", ptx[ptx.index(".entry") :].split(")")[0])) == len(
        kernel.signature
    )
    if kernel.dtype == np.float32:
        assert "cvt.f64.f32" not in ptx
    return ptx, int(re.search(r"Used (\d+) registers", report)[1])
