"""Assemble kernels for an H100 with ptxas, which needs no GPU."""

import re

import pytest

from batchnlp.kernels.runtime.launch import flat_kinds


def assemble(kernel, folder):
    """Check that the kernel has no spills, and in float32 no float64; return its PTX and its registers."""
    pytest.importorskip("numba_cuda")
    from benchmarks import gpu_assembly

    if gpu_assembly.find_ptxas() is None:
        pytest.skip("needs ptxas")
    found = gpu_assembly.assemble(kernel, folder)
    assert (found.spilled, found.widenings) == (0, 0)
    parameters = found.ptx[found.ptx.index(".entry") :].split(")")[0]
    widths = [8 * kernel.dtype.itemsize if kind is float else 64 for kind in flat_kinds(kernel.signature)]
    assert list(map(int, re.findall(r"\.param \.[a-z](\d+)", parameters))) == widths
    return found.ptx, found.registers
