"""What ptxas makes of each CUDA kernel for an H100. It needs no GPU.

The status is 1 if a kernel spills, or computes in float64 when it was asked for float32.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from batchnlp.compiler.pipeline import Compilation
from batchnlp.evaluation.outputs import METHODS, Outputs, Request
from batchnlp.kernels.cuda.adapter import Kernel, compile_ptx
from batchnlp.kernels.cuda.block_kernel import plan_blocks
from batchnlp.kernels.cuda.executor import plan_stages
from batchnlp.kernels.cuda.interpreter import interpreted_launch
from batchnlp.kernels.ir.program import Program
from batchnlp.kernels.ldl import cuda_teams as ldl
from batchnlp.kernels.ldl.jobs import FactorJob, SolveJob
from batchnlp.kernels.margin import bodies, teams as margin
from batchnlp.kernels.relu import gate
from batchnlp.kernels.sparse.cuda_kernels import sampling_kernel, segment_kernel, window_kernel
from batchnlp.problems import load
from benchmarks.report import table
from benchmarks.workloads import WORKLOADS

_CALLS = ("constraints", "constraints_jacobian", "lagrangian_hessian")


class Assembly(NamedTuple):
    """A kernel's PTX and a thread's resources. `spilled` and `stack` are bytes of local memory."""

    ptx: str
    registers: int
    spilled: int
    stack: int
    widenings: int  # from float32 to float64


def find_ptxas() -> str | None:
    """The assembler of the CUDA toolkit or of its wheel."""
    from cuda.pathfinder import find_nvidia_binary_utility

    return find_nvidia_binary_utility("ptxas")


def assemble(kernel: Kernel, folder: Path) -> Assembly:
    """Compile and assemble the kernel, with its files in `folder`."""
    ptx = compile_ptx(kernel, (9, 0))
    (folder / "kernel.ptx").write_text(ptx)
    command = [find_ptxas() or "ptxas", "-v", "-arch=sm_90", "kernel.ptx", "-o", "kernel.cubin"]
    report = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr

    def most(pattern: str) -> int:
        return max(map(int, re.findall(pattern, report)))

    resources = most(r"Used (\d+) registers"), most(r"(\d+) bytes spill"), most(r"(\d+) bytes stack")
    # In float64, some functions of CUDA's own library start from a guess in float32.
    return Assembly(ptx, *resources, ptx.count("cvt.f64.f32") if kernel.dtype == np.float32 else 0)


def program_of(model: Any, *methods: str) -> Program:
    """What a GPU runs to compute these methods together."""
    outputs = Outputs(model)
    nodes = [node for name in methods for node in outputs.nodes(Request(name, "x", METHODS[name].arguments))]
    return Compilation(nodes).program()


def kernels(dtype: np.dtype) -> Iterator[tuple[str, Kernel]]:
    """Each kind of kernel, under a name."""
    for name, model in (("AC-OPF", load("ac-opf:300")), ("cart-pole", WORKLOADS["cart-pole"]().model())):
        for call in _CALLS:
            program = program_of(model, call)
            launches = [launch for stage in plan_stages(program) for launch in stage]
            for number, launch in enumerate(launches, 1):
                yield f"{name} {call}, {number} of {len(launches)}", launch.kernel(dtype)
            if blocks := plan_blocks(program, dtype.itemsize, True, (program.scratch - 1,)):
                yield f"{name} {call}, batch-first", blocks.launch.kernel(dtype)
    yield "interpreter", interpreted_launch(program.terms, program.scratch + 1).kernel(dtype)
    yield "SpMM", segment_kernel(dtype, 16 // dtype.itemsize, dtype.itemsize // 4)
    for precision in ("full", "tf32") if dtype == np.float32 else ("full",):
        yield f"SpMM, tensor cores, {precision}", window_kernel(dtype, precision)
    yield "SDDMM", sampling_kernel(dtype)
    for job, body in bodies.BODIES.items():
        yield body.__name__.replace("_", " "), margin.cuda_kernel(job, dtype)
    yield "sparse ReLU", gate.cuda_kernel(np.dtype(f"i{dtype.itemsize}"))
    if dtype == np.float64:
        for name, job, has_tiles in (
            ("factorise", FactorJob, False),
            ("factorise", FactorJob, True),
            ("solve", SolveJob, False),
        ):
            yield f"LDL {name}" + ", with tiles" * has_tiles, ldl.cuda_kernel(job, has_tiles)


def main(arguments: Sequence[str] | None = None) -> int:
    """Print the table."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_assembly", description=__doc__)
    parser.add_argument("--dtype", nargs="+", choices=["float64", "float32"], default=["float64", "float32"])
    parser.add_argument("--only", default="", metavar="TEXT", help="the kernels whose name has this in it")
    options, rows, is_poor = parser.parse_args(arguments), [], False
    with tempfile.TemporaryDirectory() as folder:
        for dtype in options.dtype:
            for name, kernel in kernels(np.dtype(dtype)):
                if options.only in name:
                    found = assemble(kernel, Path(folder))
                    is_poor |= bool(found.spilled or found.widenings)
                    counts = {
                        "registers": found.registers,
                        "spilled bytes": found.spilled,
                        "stack bytes": found.stack,
                        "to float64": found.widenings,
                    }
                    rows.append({"kernel": name, "dtype": dtype} | {k: str(n) for k, n in counts.items()})
    print(table(rows))
    return int(is_poor)


if __name__ == "__main__":
    sys.exit(main())
